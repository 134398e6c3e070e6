//! The stand-in for `FilterExec`, which coalesces its output to a row count, however wide the rows.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::filter::FilterExec;
use futures::{StreamExt, TryStreamExt, future};

use crate::engine::exec::{Batches, ColumnSource, Operator, Plan, Run, detail, limited};
use crate::engine::memory::batch;

pub(super) fn stand_in(plan: &Plan, _: &ConfigOptions) -> Result<Option<Plan>> {
    Ok(plan.downcast_ref::<FilterExec>().map(|filter| {
        let partitions = plan.output_partitioning().partition_count();
        BoundedFilterExec {
            columns: filter.projection().as_deref().map(Vec::from),
            fetch: plan.fetch(),
            ..BoundedFilterExec::new(Arc::clone(filter.predicate()), plan.schema(), partitions)
        }
        .in_place_of(plan)
    }))
}

/// Keeps the rows that pass a predicate. It holds nothing.
pub(crate) struct BoundedFilterExec {
    pub predicate: Arc<dyn PhysicalExpr>,
    /// The input's columns to keep, unless all are.
    pub columns: Option<Vec<usize>>,
    pub fetch: Option<usize>,
    pub schema: SchemaRef,
    pub partitions: usize,
}

impl BoundedFilterExec {
    pub(crate) fn new(
        predicate: Arc<dyn PhysicalExpr>,
        schema: SchemaRef,
        partitions: usize,
    ) -> Self {
        Self { predicate, columns: None, fetch: None, schema, partitions }
    }

    /// Projects the input to these columns, which must match the filter's schema.
    pub(super) fn with_columns(self, columns: Vec<usize>) -> Self {
        Self { columns: Some(columns), ..self }
    }

    fn apply(&self, mut rows: RecordBatch) -> Result<RecordBatch> {
        let passed = batch::passing(&self.predicate, &rows)?;
        if let Some(columns) = &self.columns {
            rows = rows.project(columns)?;
        }
        let (_, columns, count) = batch::select(&rows, passed)?.into_parts();
        batch::assemble(self.schema.clone(), columns, count)
    }
}

impl Operator for BoundedFilterExec {
    const NAME: &'static str = "WeirFilterExec";

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn partitions(&self) -> usize {
        self.partitions
    }

    fn source_of(&self, column: usize) -> Option<ColumnSource> {
        let column = self.columns.as_ref().map_or(column, |columns| columns[column]);
        self.fetch.is_none().then_some(ColumnSource::Input { input: 0, column })
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let filter = |input: Batches| {
            let this = Arc::clone(&self);
            let filtered = input.map(move |rows| this.apply(rows?));
            let filtered = filtered.try_filter(|rows| future::ready(rows.num_rows() > 0));
            limited(filtered.boxed(), self.fetch)
        };
        Ok(run.same_partitions(0)?.into_iter().map(filter).collect())
    }

    fn details(&self) -> String {
        format!("{}{}", self.predicate, detail("fetch", self.fetch))
    }
}
