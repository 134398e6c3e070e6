//! The stand-ins for `SortExec` and `SortPreservingMergeExec`, which take all of the pool and then
//! fail when they need more.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalExpr};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use futures::TryStreamExt;
use tokio::sync::Semaphore;

use crate::engine::exec::{Batches, Emitter, Operator, Plan, Run, limited, produce, spawn};
use crate::engine::join::{DynamicFilters, KeyFilter};
use crate::engine::memory::{
    Budget, MergeStep, Share, SortKeys, SortedMerge, Sorter, batch, rows_per_evaluation,
};
use crate::pause::pause;

pub(super) fn stand_in(plan: &Plan, config: &ConfigOptions) -> Result<Option<Plan>> {
    let (fetch, partitions) = (plan.fetch(), plan.output_partitioning().partition_count());
    // An order that Arrow's row format lacks is left to DataFusion.
    let order = |exprs| SortOrder::try_new(exprs, plan.schema(), fetch).ok();
    Ok(match plan.downcast_ref::<SortExec>() {
        Some(sort) => {
            let dynamic_filters = config.optimizer.enable_topk_dynamic_filter_pushdown
                && !plan.dynamic_expressions_produced().is_empty();
            order(sort.expr()).map(|order| {
                ExternalSortExec { order, partitions, dynamic_filters }.in_place_of(plan)
            })
        }
        None => plan
            .downcast_ref::<SortPreservingMergeExec>()
            .and_then(|merge| Some(MergeSortedExec(order(merge.expr())?).in_place_of(plan))),
    })
}

/// A sort order. A key that is not a column is computed once, and carried as an extra column.
struct SortOrder {
    exprs: LexOrdering,
    schema: SchemaRef,
    keyed_schema: SchemaRef,
    computed: Vec<Arc<dyn PhysicalExpr>>,
    keys: Arc<SortKeys>,
    /// How many rows are wanted of each partition, unless all are.
    fetch: Option<usize>,
}

impl SortOrder {
    fn try_new(exprs: &LexOrdering, schema: SchemaRef, fetch: Option<usize>) -> Result<Self> {
        let (mut fields, mut computed, mut keys) = (schema.fields().to_vec(), vec![], vec![]);
        for key in exprs {
            let column = key.expr.downcast_ref::<Column>().map(Column::index);
            keys.push((column.unwrap_or(fields.len()), key.options));
            if column.is_none() {
                fields.push(Arc::new(Field::new("key", key.expr.data_type(&schema)?, true)));
                computed.push(Arc::clone(&key.expr));
            }
        }
        let keyed_schema = Arc::new(Schema::new(fields));
        let keys = SortKeys::try_new(&keyed_schema, keys)?;
        Ok(Self { exprs: exprs.clone(), schema, keyed_schema, computed, keys, fetch })
    }

    fn add_keys(&self, rows: RecordBatch) -> Result<RecordBatch> {
        let mut columns = rows.columns().to_vec();
        for key in &self.computed {
            columns.push(batch::evaluate(key, &rows)?);
        }
        Ok(RecordBatch::try_new(self.keyed_schema.clone(), columns)?)
    }

    fn drop_keys(&self, rows: RecordBatch) -> Result<RecordBatch> {
        let (_, mut columns, count) = rows.into_parts();
        columns.truncate(self.schema.fields().len());
        batch::assemble(self.schema.clone(), columns, count)
    }
}

impl fmt::Display for SortOrder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "expr=[{}]", self.exprs)?;
        self.fetch.iter().try_for_each(|fetch| write!(f, ", fetch={fetch}"))
    }
}

/// Sorts each partition with a [`Sorter`]. Together they hold at most a third of the limit.
struct ExternalSortExec {
    order: SortOrder,
    partitions: usize,
    /// Whether a top-k gives the scans below it a dynamic filter, by which they skip later rows.
    dynamic_filters: bool,
}

impl ExternalSortExec {
    async fn sort(
        self: Arc<Self>,
        mut input: Batches,
        permits: Arc<Semaphore>,
        filter: Option<Arc<KeyFilter>>,
        budget: Budget,
        output: Emitter,
    ) -> Result<()> {
        let cap = budget.share(Share::Sort) / self.partitions;
        let mut sorter =
            Sorter::new(&budget, cap, Arc::clone(&self.order.keys)).with_top(self.order.fetch);
        let permit = permits.acquire().await;
        while let Some(rows) = input.try_next().await? {
            for rows in batch::in_steps(rows, rows_per_evaluation(&self.order.computed)) {
                sorter.push(self.order.add_keys(rows)?)?;
            }
            if let Some((filter, last)) = filter.as_ref().zip(sorter.take_new_threshold()) {
                filter.end_at(&self.order.exprs.first().expr.evaluate(&last)?.into_array(1)?)?;
            }
            pause().await;
        }
        drop(input);
        let sorted = sorter.finish().await?;
        drop(permit);
        for rows in sorted {
            output.emit(self.order.drop_keys(rows?)?).await?;
        }
        Ok(())
    }
}

impl Operator for ExternalSortExec {
    const NAME: &'static str = "WeirSortExec";

    fn schema(&self) -> SchemaRef {
        self.order.schema.clone()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let run = run.holding_rows();
        let permits = Arc::new(Semaphore::new(run.budget.threads()));
        let (mut dynamic_filters, first) = (DynamicFilters::of(&run), self.order.exprs.first());
        let is_top_k = self.dynamic_filters && self.order.fetch.is_some();
        let filter =
            is_top_k.then(|| dynamic_filters.add(&run, &first.expr, Some(first.options))).flatten();
        let run = if filter.is_some() { dynamic_filters.attach_to(&run) } else { run };
        let inputs =
            if self.partitions == 1 { vec![run.input(0)?] } else { run.same_partitions(0)? };
        let sort = |input| {
            let (this, budget) = (Arc::clone(&self), run.budget.clone());
            let (permits, filter) = (Arc::clone(&permits), filter.clone());
            let sorted = produce(|output| this.sort(input, permits, filter, budget, output));
            limited(sorted, self.order.fetch)
        };
        Ok(inputs.into_iter().map(sort).collect())
    }

    fn details(&self) -> String {
        self.order.to_string()
    }
}

/// Merges sorted partitions into one. It holds a few batches of each.
struct MergeSortedExec(SortOrder);

impl MergeSortedExec {
    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        let start = |input| spawn(1, |ahead| async move { ahead.forward(input).await });
        let mut inputs: Vec<_> = run.partitions(0)?.into_iter().map(start).collect();
        let memory = run.budget.hold("Weir merge", 0);
        let mut merge =
            SortedMerge::new(Arc::clone(&self.0.keys), inputs.len(), run.budget.batch_bytes());
        loop {
            match merge.step()? {
                MergeStep::Need(partition) => {
                    if let Some(rows) = inputs[partition].try_next().await? {
                        let bytes = 3 * inputs.len() * batch::value_bytes(&rows);
                        memory.resize(memory.size().max(bytes));
                        merge.feed(partition, self.0.add_keys(rows)?)?;
                    }
                }
                MergeStep::Rows(rows) => output.emit(self.0.drop_keys(rows.gather()?)?).await?,
                MergeStep::Done => return Ok(()),
            }
        }
    }
}

impl Operator for MergeSortedExec {
    const NAME: &'static str = "WeirMergeSortedExec";

    fn schema(&self) -> SchemaRef {
        self.0.schema.clone()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let fetch = self.0.fetch;
        Ok(vec![limited(produce(|output| self.run(run, output)), fetch)])
    }

    fn details(&self) -> String {
        self.0.to_string()
    }
}
