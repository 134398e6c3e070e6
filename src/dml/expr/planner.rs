//! Planning the user's queries and expressions inside a statement that writes.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;

use crate::error::bail;
use crate::semantics::{Semantics, Simplifier};
use crate::settings::{Settings, UpdateMethod};

/// Plans the user's queries inside one statement, against the snapshots of that statement.
#[async_trait]
pub(crate) trait Queries: Sync {
    async fn plan(&self, query: LogicalPlan) -> Result<Arc<dyn ExecutionPlan>>;

    /// Whether any query planned so far reads the table that the statement writes.
    fn read_target(&self) -> bool;
}

/// Hands queries and expressions to the session, so that they get the host's own rules and planner.
#[derive(Clone, Copy)]
pub(crate) struct Planner<'a> {
    pub state: &'a SessionState,
    pub semantics: &'a Semantics,
    pub queries: &'a dyn Queries,
}

impl Planner<'_> {
    pub(crate) async fn query(&self, plan: LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        self.queries.plan(plan).await
    }

    /// Whether a statement adds to the table the columns that its rows have.
    pub(crate) fn merges_schema(&self) -> bool {
        Settings::of(self.state.config_options()).merge_schema
    }

    pub(crate) fn update_method(&self) -> UpdateMethod {
        Settings::of(self.state.config_options()).update_method
    }

    pub(crate) fn partitions(&self) -> usize {
        self.state.config().target_partitions()
    }

    /// Coerces and simplifies an expression that has no subquery.
    pub(crate) fn simplify(&self, expr: Expr, schema: &DFSchemaRef) -> Result<Expr> {
        Simplifier::for_rule(Arc::clone(schema), self.state)
            .simplify(self.semantics.coerce(expr, schema)?)
    }

    pub(crate) fn expr(&self, expr: Expr, schema: &DFSchemaRef) -> Result<Arc<dyn PhysicalExpr>> {
        self.state.create_physical_expr(self.simplify(expr, schema)?, schema)
    }

    /// Plans an expression that must be true, false or null.
    pub(crate) fn predicate(
        &self,
        expr: Expr,
        schema: &DFSchemaRef,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        self.expr(boolean(expr, schema)?, schema)
    }
}

/// Checks that an expression is a condition, and gives a bare NULL the type of one.
pub(crate) fn boolean(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    match expr.get_type(schema)? {
        DataType::Boolean => Ok(expr),
        DataType::Null => expr.cast_to(&DataType::Boolean, schema),
        other => bail!(InvalidInput, "the condition {expr} is {other}, not boolean"),
    }
}
