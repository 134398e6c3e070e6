//! A stable external sort.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::row::{OwnedRow, RowConverter, Rows, SortField};
use datafusion::error::Result;

use super::{Budget, Reservation, SpillFile, Spool, batch};

/// Sorted batches.
pub(crate) type Sorted = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// Sorts rows by some of their columns, ascending. Equal rows keep their order of arrival.
///
/// It holds rows and their keys up to its cap. When refused, it writes them to disk as a sorted
/// run. At the end it merges as many runs at a time as the cap has room for.
pub(crate) struct Sorter {
    keys: Arc<Keys>,
    budget: Budget,
    memory: Reservation,
    held: Vec<(RecordBatch, Rows)>,
    file: Arc<SpillFile>,
    runs: Vec<Spool>,
}

struct Keys {
    columns: Vec<usize>,
    converter: RowConverter,
}

impl Keys {
    fn of(&self, batch: &RecordBatch) -> Result<Rows> {
        Ok(self.converter.convert_columns(batch.project(&self.columns)?.columns())?)
    }
}

impl Sorter {
    pub(crate) fn try_new(
        budget: &Budget,
        cap: usize,
        schema: &Schema,
        columns: Vec<usize>,
    ) -> Result<Self> {
        let fields = columns.iter().map(|&c| SortField::new(schema.field(c).data_type().clone()));
        let converter = RowConverter::new(fields.collect())?;
        Ok(Self {
            keys: Arc::new(Keys { columns, converter }),
            budget: budget.clone(),
            memory: budget.reserve("Weir sort", cap),
            held: vec![],
            file: SpillFile::new(budget),
            runs: vec![],
        })
    }

    pub(crate) fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let batch = batch::compact(batch)?;
        let keys = self.keys.of(&batch)?;
        let order_bytes = 2 * size_of::<(u32, u32)>() * batch.num_rows();
        let granted = self.memory.try_grow(batch::held_bytes(&batch) + keys.size() + order_bytes);
        self.held.push((batch, keys));
        if granted { Ok(()) } else { self.spill() }
    }

    fn spill(&mut self) -> Result<()> {
        let sorted = self.sort_held();
        let run = self.write_run(sorted)?;
        self.runs.push(run);
        self.memory.resize(0);
        Ok(())
    }

    fn write_run(&self, mut sorted: impl Iterator<Item = Result<RecordBatch>>) -> Result<Spool> {
        let mut run = Spool::on_disk(&self.budget, &self.file);
        sorted.try_for_each(|batch| run.push(batch?))?;
        Ok(run)
    }

    fn sort_held(&mut self) -> impl Iterator<Item = Result<RecordBatch>> + Send + use<> {
        let (batches, keys): (Vec<_>, Vec<_>) = std::mem::take(&mut self.held).into_iter().unzip();
        let positions = |(at, keys): (usize, &Rows)| {
            (0..keys.num_rows() as u32).map(move |row| (at as u32, row))
        };
        let mut order: Vec<_> = keys.iter().enumerate().flat_map(positions).collect();
        order.sort_by_key(|&(at, row)| keys[at as usize].row(row as usize));

        let mut block = Picks::new(&self.budget);
        let widths: Vec<_> = batches.iter().map(batch::row_bytes).collect();
        let mut order = order.into_iter().map(|(at, row)| (at as usize, row as usize));
        std::iter::from_fn(move || {
            order.find(|&(at, row)| block.push_is_full(at, row, widths[at]));
            block.gather(&batches).transpose()
        })
    }

    /// Gives the first row to have arrived with each key, without the key's columns.
    pub(crate) fn finish_first_of_each_key(self) -> Result<Sorted> {
        let (keys, mut previous) = (Arc::clone(&self.keys), None::<OwnedRow>);
        Ok(Box::new(self.finish()?.map(move |sorted| {
            let sorted = sorted?;
            let rows = keys.of(&sorted)?;
            let before =
                std::iter::once(previous.as_ref().map(OwnedRow::row)).chain(rows.iter().map(Some));
            let is_first =
                rows.iter().zip(before).map(|(row, before)| Some(row) != before).collect();
            previous = rows.iter().next_back().map(|row| row.owned());
            let others: Vec<_> =
                (0..sorted.num_columns()).filter(|c| !keys.columns.contains(c)).collect();
            batch::select(&sorted.project(&others)?, is_first)
        })))
    }

    pub(crate) fn finish(mut self) -> Result<Sorted> {
        if self.runs.is_empty() {
            let sorted = self.sort_held();
            return Ok(holding(sorted, self.memory));
        }
        self.spill()?;
        // Each run being merged holds a block and its keys, and perhaps the block before.
        let per_run = 3 * self.budget.block_bytes();
        let fan_in = (self.memory.cap() / per_run).max(4);
        self.memory.resize(per_run * fan_in.min(self.runs.len()));
        while self.runs.len() > fan_in {
            let mut runs = std::mem::take(&mut self.runs).into_iter().peekable();
            self.file = SpillFile::new(&self.budget);
            while runs.peek().is_some() {
                let merged = Merge::try_new(&self, runs.by_ref().take(fan_in))?;
                let run = self.write_run(merged)?;
                self.runs.push(run);
            }
        }
        let runs = std::mem::take(&mut self.runs);
        Ok(holding(Merge::try_new(&self, runs.into_iter())?, self.memory))
    }
}

/// Keeps `memory` reserved for as long as `batches` lives.
fn holding(
    batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static,
    memory: Reservation,
) -> Sorted {
    Box::new(batches.scan(memory, |_, batch| Some(batch)))
}

/// The rows chosen for the next block.
struct Picks {
    rows: Vec<(usize, usize)>,
    bytes: usize,
    target_bytes: usize,
}

impl Picks {
    fn new(budget: &Budget) -> Self {
        Self { rows: vec![], bytes: 0, target_bytes: budget.block_bytes() }
    }

    fn push_is_full(&mut self, batch: usize, row: usize, width: usize) -> bool {
        self.rows.push((batch, row));
        self.bytes += width;
        self.rows.len() >= batch::MAX_ROWS || self.bytes >= self.target_bytes
    }

    fn gather(&mut self, batches: &[RecordBatch]) -> Result<Option<RecordBatch>> {
        let block = (!self.rows.is_empty()).then(|| batch::gather(batches, &self.rows));
        self.rows.clear();
        self.bytes = 0;
        block.transpose()
    }
}

/// A merge of sorted runs.
struct Merge {
    keys: Arc<Keys>,
    runs: Vec<Sorted>,
    cursors: BinaryHeap<Cursor>,
    /// The blocks that cursors and picks point into.
    blocks: Vec<RecordBatch>,
    picks: Picks,
}

/// The next row of a run.
struct Cursor {
    run: usize,
    block: usize,
    keys: Rows,
    row: usize,
    width: usize,
}

impl Merge {
    fn try_new(sorter: &Sorter, runs: impl Iterator<Item = Spool>) -> Result<Self> {
        let mut merge = Self {
            keys: Arc::clone(&sorter.keys),
            runs: runs.map(|run| Box::new(run.into_batches()) as Sorted).collect(),
            cursors: BinaryHeap::new(),
            blocks: vec![],
            picks: Picks::new(&sorter.budget),
        };
        (0..merge.runs.len()).try_for_each(|run| merge.load(run))?;
        Ok(merge)
    }

    fn load(&mut self, run: usize) -> Result<()> {
        if let Some(block) = self.runs[run].next().transpose()? {
            let (keys, width) = (self.keys.of(&block)?, batch::row_bytes(&block));
            self.cursors.push(Cursor { run, block: self.blocks.len(), keys, row: 0, width });
            self.blocks.push(block);
        }
        Ok(())
    }

    fn next_block(&mut self) -> Result<Option<RecordBatch>> {
        let mut full = false;
        while !full {
            let Some(mut least) = self.cursors.peek_mut() else { break };
            full = self.picks.push_is_full(least.block, least.row, least.width);
            if least.row + 1 < least.keys.num_rows() {
                least.row += 1;
            } else {
                let run = PeekMut::pop(least).run;
                self.load(run)?;
            }
        }
        let block = self.picks.gather(&self.blocks)?;
        let blocks = std::mem::take(&mut self.blocks);
        for mut cursor in std::mem::take(&mut self.cursors) {
            self.blocks.push(blocks[cursor.block].clone());
            cursor.block = self.blocks.len() - 1;
            self.cursors.push(cursor);
        }
        Ok(block)
    }
}

impl Iterator for Merge {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_block().transpose()
    }
}

/// The heap is a max-heap, so the least key, and then the earliest run, is the greatest.
impl Ord for Cursor {
    fn cmp(&self, other: &Self) -> Ordering {
        (other.keys.row(other.row), other.run).cmp(&(self.keys.row(self.row), self.run))
    }
}

impl PartialOrd for Cursor {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Cursor {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Cursor {}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{ArrayRef, AsArray, Int32Array};
    use datafusion::arrow::datatypes::Int32Type;

    use super::*;

    #[test]
    fn matches_a_stable_sort_under_every_limit() {
        let mut random = fastrand::Rng::with_seed(1);
        let rows: Vec<(i32, i32)> = (0..30_000).map(|at| (random.i32(0..500), at)).collect();
        let mut expected = rows.clone();
        expected.sort_by_key(|(key, _)| *key);
        let to_batch = |rows: &[(i32, i32)]| {
            let keys: ArrayRef = Arc::new(Int32Array::from_iter_values(rows.iter().map(|r| r.0)));
            let order: ArrayRef = Arc::new(Int32Array::from_iter_values(rows.iter().map(|r| r.1)));
            RecordBatch::try_from_iter([("key", keys), ("order", order)]).unwrap()
        };
        for limit in [1, 200_000, 1 << 30] {
            let budget = Budget::of(limit);
            let mut sorter =
                Sorter::try_new(&budget, limit, &to_batch(&[]).schema(), vec![0]).unwrap();
            rows.chunks(700).for_each(|rows| sorter.push(to_batch(rows)).unwrap());
            let mut sorted = vec![];
            for batch in sorter.finish().unwrap() {
                let batch = batch.unwrap();
                let values =
                    |c: usize| batch.column(c).as_primitive::<Int32Type>().values().to_vec();
                sorted.extend(values(0).into_iter().zip(values(1)));
            }
            assert_eq!(sorted, expected);
            assert_eq!(budget.spills().spilled_bytes.value() > 0, limit < 1 << 30);
            assert_eq!(budget.runtime().memory_pool.reserved(), 0);
        }
    }
}
