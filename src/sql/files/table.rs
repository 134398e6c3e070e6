//! Surveyed files as a [`TableProvider`].

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, TableType};
use datafusion::physical_plan::ExecutionPlan;

use crate::load::Survey;

#[derive(Debug, Clone)]
pub(crate) struct FileTable {
    pub(super) survey: Arc<Survey>,
    pub(super) schema: SchemaRef,
    /// Whether a destination has had its say in the types.
    pub(super) is_fitted: bool,
}

impl FileTable {
    pub(super) fn new(survey: Survey) -> Self {
        let schema = Arc::new(Schema::new(survey.fields.clone()));
        Self { survey: Arc::new(survey), schema, is_fitted: false }
    }

    /// The files that a plan scans, if that is what it is.
    pub(super) fn scanned_by(plan: &LogicalPlan) -> Option<Self> {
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
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let columns =
            projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        Ok(self.survey.plan(&columns, Arc::new(self.schema.project(&columns)?), limit))
    }
}
