//! Splitting the input of `UnnestExec`, which repeats each row for every item of its lists, a whole
//! batch at a time.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::unnest::UnnestExec;
use futures::{StreamExt, TryStreamExt, stream};

use crate::engine::exec::{Batches, Operator, Plan, Run};
use crate::engine::memory::{Widths, next_batchful};

pub(super) fn stand_in(plan: &Plan, _: &ConfigOptions) -> Result<Option<Plan>> {
    let Some(unnest) = plan.downcast_ref::<UnnestExec>() else { return Ok(None) };
    let input = unnest.input();
    let lists = unnest.list_column_indices().iter().map(|list| list.index_in_input_schema);
    let split = SplitForUnnestExec { lists: lists.collect(), schema: input.schema() };
    replace_children_if_necessary(Arc::clone(plan), vec![split.passing_on(input)]).map(Some)
}

/// Slices its batches into as many rows as will make one batch once they are unnested.
struct SplitForUnnestExec {
    /// The columns that are unnested.
    lists: Vec<usize>,
    schema: SchemaRef,
}

impl SplitForUnnestExec {
    fn split(&self, rows: &RecordBatch, bytes: usize) -> Result<Vec<RecordBatch>> {
        let others: Vec<_> =
            (0..rows.num_columns()).filter(|at| !self.lists.contains(at)).collect();
        let (once, repeated) = (Widths::of(rows), Widths::of(&rows.project(&others)?));
        let width = |&row: &usize| {
            let items = self.lists.iter().map(|&list| list_length(rows.column(list), row)).max();
            once.get(row) + items.unwrap_or(0) * repeated.get(row)
        };
        let (mut rest, mut pieces) = (0..rows.num_rows(), vec![]);
        while !rest.is_empty() {
            pieces.push(rows.slice(rest.start, next_batchful(&mut rest, bytes, width).count()));
        }
        Ok(pieces)
    }
}

fn list_length(lists: &ArrayRef, row: usize) -> usize {
    match lists.data_type() {
        DataType::List(_) => lists.as_list::<i32>().value_length(row) as usize,
        DataType::LargeList(_) => lists.as_list::<i64>().value_length(row) as usize,
        DataType::FixedSizeList(_, size) => *size as usize,
        _ => 1,
    }
}

impl Operator for SplitForUnnestExec {
    const NAME: &'static str = "WeirSplitForUnnestExec";

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let split = |input: Batches| {
            let (this, budget) = (Arc::clone(&self), run.budget.clone());
            let pieces = input.map(move |rows| this.split(&rows?, budget.batch_bytes()));
            pieces.map_ok(|pieces| stream::iter(pieces).map(Ok)).try_flatten().boxed()
        };
        Ok(run.same_partitions(0)?.into_iter().map(split).collect())
    }

    fn details(&self) -> String {
        format!("lists={:?}", self.lists)
    }
}
