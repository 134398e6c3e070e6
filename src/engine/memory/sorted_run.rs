//! Sorting the rows that are in memory.

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::interleave;
use datafusion::arrow::row::Rows;
use datafusion::error::Result;

use super::batch::{self, next_batchful};
use super::widths::Widths;

/// A row's key prefix, which decides most comparisons, then its batch index and row index.
type Position = ([u64; 2], u32, u32);

/// What sorting takes for each row. A stable sort needs half as many positions again.
pub(super) const ORDER_BYTES: usize = size_of::<Position>() * 3 / 2 + size_of::<u32>();

/// Interleaving costs something for each batch, so more than this are gathered a block at a time.
const MAX_INTERLEAVED_BATCHES: usize = 256;

type SortedBlocks = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// Batches, and the order of their rows. Equal rows keep their order of arrival.
pub(super) struct SortedRun {
    batches: Vec<RecordBatch>,
    order: Vec<Position>,
}

impl SortedRun {
    /// Sorts batches, each of which comes with its keys.
    pub(super) fn of(held: Vec<(RecordBatch, Rows)>) -> Self {
        let (batches, keys): (Vec<_>, Vec<_>) = held.into_iter().unzip();
        let mut order: Vec<Position> = Vec::with_capacity(keys.iter().map(Rows::num_rows).sum());
        for (at, keys) in (0..).zip(&keys) {
            let rows = (0..).zip(keys);
            order.extend(rows.map(|(row, key)| (batch::key_prefix(key.data()), at, row)));
        }
        if keys.iter().flatten().all(|key| key.data().len() <= size_of::<[u64; 2]>()) {
            order.sort_by_key(|&([high, low], ..)| u128::from(high) << 64 | u128::from(low));
        } else {
            let key = |&(_, at, row): &Position| (keys[at as usize].row(row as usize), at, row);
            order.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| key(a).cmp(&key(b))));
        }
        Self { batches, order }
    }

    /// The sorted rows. Each block is gathered when it is asked for.
    pub(super) fn first_blocks(self, block_bytes: usize) -> SortedBlocks {
        let picks = picks(&self.batches, self.order, block_bytes);
        Box::new(picks.map(move |rows| batch::gather(&self.batches, &rows)))
    }

    /// Like [`Self::first_blocks`], for a reader of them all. They are gathered a column at a time if
    /// that takes little more memory, since a column fits the processor's cache and a run does not.
    pub(super) fn all_blocks(self, block_bytes: usize) -> Result<SortedBlocks> {
        let Some(first) = self.batches.first().filter(|_| self.has_small_columns()) else {
            return Ok(self.first_blocks(block_bytes));
        };
        let schema = first.schema();
        let picks = Vec::from_iter(picks(&self.batches, self.order, block_bytes));
        let mut sources =
            Vec::from_iter(self.batches.into_iter().map(|own| own.into_parts().1.into_iter()));
        let mut blocks: Vec<Vec<ArrayRef>> = vec![vec![]; picks.len()];
        for _ in schema.fields() {
            let column = Vec::from_iter(sources.iter_mut().filter_map(Iterator::next));
            let column = Vec::from_iter(column.iter().map(AsRef::as_ref));
            for (block, rows) in blocks.iter_mut().zip(&picks) {
                block.push(batch::compact_array(&interleave(&column, rows)?)?);
            }
        }
        let assemble = move |columns| Ok(RecordBatch::try_new(schema.clone(), columns)?);
        Ok(Box::new(blocks.into_iter().map(assemble)))
    }

    /// Whether each column is at most a third of the run, and has buffers that can be freed alone.
    fn has_small_columns(&self) -> bool {
        let held: usize = self.batches.iter().map(batch::held_bytes).sum();
        let bytes = |at| {
            self.batches.iter().map(|own| own.column(at).get_buffer_memory_size()).sum::<usize>()
        };
        self.batches.len() <= MAX_INTERLEAVED_BATCHES
            && (0..self.batches[0].num_columns()).all(|column| 3 * bytes(column) <= held)
    }
}

/// The `(batch, row)` positions of each block.
fn picks(
    batches: &[RecordBatch],
    order: Vec<Position>,
    block_bytes: usize,
) -> impl Iterator<Item = Vec<(usize, usize)>> + use<> {
    let widths = Vec::from_iter(batches.iter().map(Widths::of));
    let mut order = order.into_iter().map(|(_, at, row)| (at as usize, row as usize));
    std::iter::from_fn(move || {
        let rows = next_batchful(&mut order, block_bytes, |&(at, row)| widths[at].get(row));
        Some(Vec::from_iter(rows)).filter(|rows| !rows.is_empty())
    })
}
