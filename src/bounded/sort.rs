//! In place of a full sort and of the merge of its partitions, which take all of the pool and then
//! fail for want of more.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalExpr};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::TryStreamExt;

use crate::exec::{Batches, Emitter, Operator, Run, produce, spawn};
use crate::memory::{Budget, Merge, SortKeys, Sorter, Step, batch};

pub(super) fn stand_in(plan: &Arc<dyn ExecutionPlan>) -> Option<Arc<dyn ExecutionPlan>> {
    // Each spilled block would carry the whole of a dictionary.
    let is_dictionary = |field: &&Field| matches!(field.data_type(), DataType::Dictionary(..));
    let is_possible = || {
        plan.fetch().is_none()
            && !plan.boundedness().is_unbounded()
            && !plan.schema().flattened_fields().iter().any(is_dictionary)
    };
    if let Some(sort) = plan.downcast_ref::<SortExec>().filter(|_| is_possible()) {
        let partitions = plan.output_partitioning().partition_count();
        return Some(
            Sort { order: Order::try_new(sort.expr(), plan.schema()).ok()?, partitions }
                .in_place_of(plan),
        );
    }
    let merge = plan.downcast_ref::<SortPreservingMergeExec>().filter(|_| is_possible())?;
    Some(MergeSorted(Order::try_new(merge.expr(), plan.schema()).ok()?).in_place_of(plan))
}

/// An ordering. A key that is not a column is carried as one, after the others.
struct Order {
    exprs: LexOrdering,
    schema: SchemaRef,
    keyed_schema: SchemaRef,
    computed: Vec<Arc<dyn PhysicalExpr>>,
    keys: Arc<SortKeys>,
}

impl Order {
    fn try_new(exprs: &LexOrdering, schema: SchemaRef) -> Result<Self> {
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
        Ok(Self { exprs: exprs.clone(), schema, keyed_schema, computed, keys })
    }

    fn add_keys(&self, rows: RecordBatch) -> Result<RecordBatch> {
        let mut columns = rows.columns().to_vec();
        for key in &self.computed {
            columns.push(key.evaluate(&rows)?.into_array(rows.num_rows())?);
        }
        Ok(RecordBatch::try_new(self.keyed_schema.clone(), columns)?)
    }

    fn drop_keys(&self, rows: RecordBatch) -> Result<RecordBatch> {
        let (_, mut columns, count) = rows.into_parts();
        columns.truncate(self.schema.fields().len());
        batch::assemble(self.schema.clone(), columns, count)
    }
}

/// Sorts each partition with a [`Sorter`]. Together they hold at most a third of the limit.
struct Sort {
    order: Order,
    partitions: usize,
}

impl Sort {
    async fn sort(
        self: Arc<Self>,
        mut input: Batches,
        budget: Budget,
        output: Emitter,
    ) -> Result<()> {
        let mut sorter =
            Sorter::new(&budget, budget.share(3 * self.partitions), Arc::clone(&self.order.keys));
        while let Some(rows) = input.try_next().await? {
            sorter.push(self.order.add_keys(rows)?)?;
        }
        drop(input);
        for rows in sorter.finish()? {
            output.emit(self.order.drop_keys(rows?)?).await?;
        }
        Ok(())
    }
}

impl Operator for Sort {
    const NAME: &'static str = "WeirSortExec";

    fn schema(&self) -> SchemaRef {
        self.order.schema.clone()
    }

    fn partitions(&self) -> usize {
        self.partitions
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let inputs = if self.partitions == 1 { vec![run.input(0)?] } else { run.partitions(0)? };
        let sort = |input| {
            let (this, budget) = (Arc::clone(&self), run.budget.clone());
            produce(|output| this.sort(input, budget, output))
        };
        Ok(inputs.into_iter().map(sort).collect())
    }
}

impl fmt::Display for Sort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "expr=[{}]", self.order.exprs)
    }
}

/// Merges sorted partitions into one. It holds a few batches of each.
struct MergeSorted(Order);

impl MergeSorted {
    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        let start = |input| spawn(1, |ahead| async move { ahead.forward(input).await });
        let mut inputs: Vec<_> = run.partitions(0)?.into_iter().map(start).collect();
        let memory = run.budget.hold("Weir merge", 0);
        let mut merge =
            Merge::new(Arc::clone(&self.0.keys), inputs.len(), run.budget.batch_bytes());
        loop {
            match merge.step()? {
                Step::Need(partition) => {
                    if let Some(rows) = inputs[partition].try_next().await? {
                        memory.resize(
                            memory.size().max(3 * inputs.len() * batch::value_bytes(&rows)),
                        );
                        merge.feed(partition, self.0.add_keys(rows)?)?;
                    }
                }
                Step::Rows(rows) => output.emit(self.0.drop_keys(rows)?).await?,
                Step::Done => return Ok(()),
            }
        }
    }
}

impl Operator for MergeSorted {
    const NAME: &'static str = "WeirMergeSortedExec";

    fn schema(&self) -> SchemaRef {
        self.0.schema.clone()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| self.run(run, output))])
    }
}

impl fmt::Display for MergeSorted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "expr=[{}]", self.0.exprs)
    }
}
