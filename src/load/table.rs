//! Surveyed files as a [`TableProvider`].

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Statistics;
use datafusion::common::project_schema;
use datafusion::common::stats::Precision;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, TableType};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};

use super::operator::LoadExec;
use super::rejects;
use super::survey::Survey;
use crate::engine::exec::Operator;
use crate::storage::Object;

/// A guess at the bytes that a value takes in a file.
const STORED_VALUE_BYTES: usize = 6;

#[derive(Debug, Clone)]
pub(crate) struct FileTable {
    pub(crate) survey: Arc<Survey>,
    pub(crate) schema: SchemaRef,
    /// For each column, whether the statement depends on its inferred type.
    pub(crate) needs_guess: Vec<bool>,
}

impl FileTable {
    pub(crate) fn new(survey: Arc<Survey>) -> Self {
        let schema = Arc::new(Schema::new(survey.fields.clone()));
        Self { schema, needs_guess: survey.is_guessed.clone(), survey }
    }

    /// The plan that reads some columns. It passes over any rejects, and does not list them.
    pub(crate) fn load(&self, schema: SchemaRef, limit: Option<usize>) -> Arc<dyn ExecutionPlan> {
        self.load_listing(schema, limit, None)
    }

    fn load_listing(
        &self,
        schema: SchemaRef,
        limit: Option<usize>,
        rejects: Option<Object>,
    ) -> Arc<dyn ExecutionPlan> {
        let (survey, needs_guess) = (Arc::clone(&self.survey), self.needs_guess.clone());
        // The join order needs only the size's magnitude. A pipe has none.
        let rows =
            survey.source.files.bytes as usize / (STORED_VALUE_BYTES * survey.fields.len().max(1));
        let mut estimates = Statistics::new_unknown(&schema);
        if survey.source.files.bytes > 0 {
            estimates.num_rows =
                Precision::Inexact(rows.clamp(1, limit.unwrap_or(usize::MAX).max(1)));
        }
        LoadExec { survey, schema, needs_guess, limit, rejects }.estimated_as(estimates, vec![])
    }

    /// Whether both are the same relation of a statement, perhaps with different types.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.survey, &other.survey)
    }

    /// The `FileTable` that `plan` scans, if `plan` is a scan of one.
    pub(crate) fn scanned_by(plan: &LogicalPlan) -> Option<Self> {
        let LogicalPlan::TableScan(scan) = plan else { return None };
        source_as_provider(&scan.source).ok()?.downcast_ref::<Self>().cloned()
    }
}

#[async_trait]
impl TableProvider for FileTable {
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
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let source = &self.survey.source;
        let Some(location) = &source.options.rejects else {
            return Ok(self.load(project_schema(&self.schema, projection)?, limit));
        };
        // Which rows are rejected must not depend on the columns that a statement uses.
        let rejects = rejects::locate(location, &source.files, session)?;
        let rows = self.load_listing(self.schema(), limit, Some(rejects));
        let Some(projection) = projection else { return Ok(rows) };
        let column = |&at: &usize| {
            let name = self.schema.field(at).name();
            ProjectionExpr::new(Arc::new(Column::new(name, at)), name)
        };
        Ok(Arc::new(ProjectionExec::try_new(projection.iter().map(column), rows)?))
    }
}
