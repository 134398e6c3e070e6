//! Splitting the input of `UnnestExec`, which repeats each row for every item of its lists, a whole
//! batch at a time.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, GenericListArray, OffsetSizeTrait, RecordBatch,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::unnest::{ListUnnest, UnnestExec};
use futures::TryStreamExt;
use itertools::Itertools;

use crate::engine::exec::{Batches, Emitter, Operator, Plan, Run, produce};
use crate::engine::memory::{Budget, InputLimit, Widths, batch, next_batchful};

pub(super) fn stand_in(plan: &Plan, _: &ConfigOptions) -> Result<Option<Plan>> {
    let Some(unnest) = plan.downcast_ref::<UnnestExec>() else { return Ok(None) };
    let (input, lists) = (unnest.input(), unnest.list_column_indices().to_vec());
    let split = SplitForUnnestExec { lists, schema: input.schema() };
    replace_children_if_necessary(Arc::clone(plan), vec![split.passing_on(input)]).map(Some)
}

/// Slices its batches into as many rows as will make one batch once they are unnested. A row that
/// would make more by itself becomes several, each with a part of its lists.
struct SplitForUnnestExec {
    lists: Vec<ListUnnest>,
    schema: SchemaRef,
}

impl SplitForUnnestExec {
    fn columns(&self) -> Vec<usize> {
        self.lists.iter().map(|list| list.index_in_input_schema).collect()
    }

    /// How many rows one row becomes.
    fn items(&self, rows: &RecordBatch, row: usize) -> usize {
        let count = |list: &ListUnnest| {
            item_count(rows.column(list.index_in_input_schema), row, list.depth)
        };
        self.lists.iter().map(count).max().unwrap_or(0)
    }

    async fn split(&self, rows: RecordBatch, budget: &Budget, output: &Emitter) -> Result<()> {
        let (lists, bytes) = (self.columns(), budget.batch_bytes());
        let others = Vec::from_iter((0..rows.num_columns()).filter(|at| !lists.contains(at)));
        let (once, repeated) = (Widths::of(&rows), Widths::of(&rows.project(&others)?));
        let copies = |row| self.items(&rows, row).saturating_mul(repeated.get(row));
        let mut rest = 0..rows.num_rows();
        while !rest.is_empty() {
            let start = rest.start;
            let width = |&row: &usize| once.get(row).saturating_add(copies(row));
            let piece = rows.slice(start, next_batchful(&mut rest, bytes, width).count());
            // Only a batchful's last row can be too large for it.
            let (last, count) = (rest.start - 1, piece.num_rows());
            if copies(last) <= 2 * bytes {
                output.emit(piece).await?;
                continue;
            }
            output.emit_some((count > 1).then(|| piece.slice(0, count - 1))).await?;
            for part in self.parts(rows.slice(last, 1), copies(last).div_ceil(bytes)) {
                let part = part?;
                let copies = self.items(&part, 0).saturating_mul(repeated.get(last));
                budget.admit(InputLimit::Result, copies, "a row that unnest repeats")?;
                output.emit(part).await?;
            }
        }
        Ok(())
    }

    /// Cuts one row's lists at the same places, into about `count` parts.
    ///
    /// The row stays whole if a list has a fixed size, or if lists are unnested to different depths,
    /// for then their items are not paired by position.
    fn parts(&self, row: RecordBatch, count: usize) -> impl Iterator<Item = Result<RecordBatch>> {
        let lists = self.columns();
        let can_cut = self.lists.iter().map(|list| list.depth).all_equal()
            && lists.iter().all(|&at| {
                matches!(row.column(at).data_type(), DataType::List(_) | DataType::LargeList(_))
            });
        let length = lists.iter().map(|&at| item_count(row.column(at), 0, 1)).max().unwrap_or(0);
        let step = length.div_ceil(if can_cut { count } else { 1 }).max(1);
        (0..length.max(1)).step_by(step).map(move |start| {
            let cut = |(at, column): (usize, &ArrayRef)| match column.data_type() {
                DataType::List(_) if lists.contains(&at) => part_of::<i32>(column, start, step),
                DataType::LargeList(_) if lists.contains(&at) => {
                    part_of::<i64>(column, start, step)
                }
                _ => Ok(Arc::clone(column)),
            };
            let columns = row.columns().iter().enumerate().map(cut).try_collect()?;
            batch::assemble(row.schema(), columns, 1)
        })
    }
}

/// At most `length` items of an array's only list, from `start` on.
fn part_of<O: OffsetSizeTrait>(list: &ArrayRef, start: usize, length: usize) -> Result<ArrayRef> {
    let items = list.as_list::<O>().value(0);
    let (field, _, _, nulls) = list.as_list::<O>().clone().into_parts();
    let start = start.min(items.len());
    let items = items.slice(start, length.min(items.len() - start));
    let offsets = OffsetBuffer::from_lengths([items.len()]);
    Ok(Arc::new(GenericListArray::<O>::try_new(field, offsets, items, nulls)?))
}

/// How many items a row's list has, once `depth` levels of it are flattened.
fn item_count(lists: &ArrayRef, row: usize, depth: usize) -> usize {
    let items = match lists.data_type() {
        DataType::List(_) if depth == 1 => {
            return lists.as_list::<i32>().value_length(row) as usize;
        }
        DataType::List(_) => lists.as_list::<i32>().value(row),
        DataType::LargeList(_) => lists.as_list::<i64>().value(row),
        DataType::FixedSizeList(..) => lists.as_fixed_size_list().value(row),
        _ => return 1,
    };
    match depth {
        ..=1 => items.len(),
        _ => (0..items.len()).map(|at| item_count(&items, at, depth - 1).max(1)).sum(),
    }
}

impl Operator for SplitForUnnestExec {
    const NAME: &'static str = "WeirSplitForUnnestExec";

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let split = |mut input: Batches| {
            let (this, budget) = (Arc::clone(&self), run.budget.clone());
            produce(|output| async move {
                while let Some(rows) = input.try_next().await? {
                    this.split(rows, &budget, &output).await?;
                }
                Ok(())
            })
        };
        Ok(run.same_partitions(0)?.into_iter().map(split).collect())
    }

    fn details(&self) -> String {
        format!("lists={:?}", self.columns())
    }
}
