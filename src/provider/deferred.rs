//! Carrying Weir's physical plans through any host's planner.
//!
//! A host may have a query planner of its own, which knows no logical node of ours. Every planner
//! knows a table scan, so each of Weir's statements is the scan of a provider that plans it.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Column, DFSchema, internal_datafusion_err};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column as PhysicalColumn;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::engine::exec::seal;

type PlanFuture = BoxFuture<'static, Result<Arc<dyn ExecutionPlan>>>;

/// A provider whose scan is whatever plan a function makes.
pub(crate) struct Deferred {
    schema: SchemaRef,
    plan: Box<dyn Fn(SessionState) -> PlanFuture + Send + Sync>,
    /// Whether this is a table function that writes, and so must run even if no row is wanted.
    pub is_effect: bool,
}

impl Deferred {
    /// `plan` is cloned for each physical planning.
    pub(crate) fn new<F>(
        schema: SchemaRef,
        plan: impl FnOnce(SessionState) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Arc<dyn ExecutionPlan>>> + Send + 'static,
    {
        Self { schema, plan: Box::new(move |state| plan.clone()(state).boxed()), is_effect: false }
    }

    /// A logical plan with the columns of a query. `plan` is given the schema of its provider.
    pub(crate) fn in_place_of<P, F>(
        name: &str,
        query: &DFSchema,
        plan: impl FnOnce(SchemaRef) -> P,
    ) -> Result<LogicalPlan>
    where
        P: FnOnce(SessionState) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Result<Arc<dyn ExecutionPlan>>> + Send + 'static,
    {
        // A provider's columns have no qualifiers, so they are numbered to keep their names unique.
        let field = |(at, field): (usize, &Arc<Field>)| {
            Field::clone(field).with_name(format!("c{at}")).with_nullable(true)
        };
        let schema =
            Arc::new(Schema::new(Vec::from_iter(query.fields().iter().enumerate().map(field))));
        Self::new(Arc::clone(&schema), plan(schema)).into_plan(name, query.columns())
    }

    pub(crate) fn into_effect(self) -> Self {
        Self { is_effect: true, ..self }
    }

    pub(crate) fn plan(&self, state: SessionState) -> PlanFuture {
        (self.plan)(state)
    }

    /// A logical plan of this provider, whose columns have these names.
    pub(crate) fn into_plan(self, name: &str, names: Vec<Column>) -> Result<LogicalPlan> {
        let scan = LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(self)), None)?;
        let columns = scan.schema().columns().into_iter().zip(names);
        let alias = |(own, name): (Column, Column)| {
            Expr::from(own).alias_qualified(name.relation, name.name)
        };
        scan.project(columns.map(alias))?.build()
    }
}

pub(crate) fn session_state(session: &dyn Session) -> Result<&SessionState> {
    let state = session.as_any().downcast_ref();
    state.ok_or_else(|| internal_datafusion_err!("Weir needs a session that is a SessionState"))
}

#[async_trait]
impl TableProvider for Deferred {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = self.plan(session_state(session)?.clone()).await?;
        let found = plan.schema();
        let all: Vec<_> = (0..found.fields().len()).collect();
        let projection = projection.unwrap_or(&all);
        if *projection == all && found == self.schema {
            return Ok(seal(plan));
        }
        let column = |&at: &usize| {
            let column = Arc::new(PhysicalColumn::new(found.field(at).name(), at));
            (column as _, self.schema.field(at).name().clone())
        };
        let columns: Vec<(Arc<dyn PhysicalExpr>, String)> = projection.iter().map(column).collect();
        Ok(seal(Arc::new(ProjectionExec::try_new(columns, plan)?)))
    }
}

impl fmt::Debug for Deferred {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deferred").field("schema", &self.schema).finish_non_exhaustive()
    }
}
