//! A stable external sort.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::row::{OwnedRow, Rows};
use datafusion::error::Result;

use super::merge::Picks;
use super::{Budget, Merge, Reservation, SortKeys, SpillFile, Spool, Step, batch};

/// Sorted batches.
pub(crate) type Sorted = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// Sorts rows by some of their columns. Equal rows keep their order of arrival.
///
/// It holds rows and their keys up to its cap. When refused, it writes them to disk as a sorted
/// run. At the end it merges as many runs at a time as the cap has room for.
pub(crate) struct Sorter {
    keys: Arc<SortKeys>,
    budget: Budget,
    /// The size of the batches that it writes and returns.
    block_bytes: usize,
    memory: Reservation,
    held: Vec<(RecordBatch, Rows)>,
    file: Arc<SpillFile>,
    runs: Vec<Spool>,
}

/// The start of a row's key, which settles most comparisons, then its batch and its place there.
type Position = ([u64; 2], u32, u32);

impl Sorter {
    /// Sorts ascending.
    pub(crate) fn try_new(
        budget: &Budget,
        cap: usize,
        schema: &Schema,
        columns: Vec<usize>,
    ) -> Result<Self> {
        let keys = columns.into_iter().map(|column| (column, SortOptions::default()));
        Ok(Self::new(budget, cap, SortKeys::try_new(schema, keys.collect())?))
    }

    pub(crate) fn new(budget: &Budget, cap: usize, keys: Arc<SortKeys>) -> Self {
        Self {
            keys,
            budget: budget.clone(),
            block_bytes: budget.block_bytes().min(cap / 128).max(16 << 10),
            memory: budget.reserve("Weir sort", cap),
            held: vec![],
            file: SpillFile::new(budget),
            runs: vec![],
        }
    }

    pub(crate) fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let batch = batch::compact(batch)?;
        let keys = self.keys.of(&batch)?;
        let order_bytes = size_of::<Position>() * batch.num_rows();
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
        let mut order: Vec<Position> = Vec::with_capacity(keys.iter().map(Rows::num_rows).sum());
        for (at, keys) in (0..).zip(&keys) {
            order
                .extend((0..).zip(keys).map(|(row, key)| (batch::key_prefix(key.data()), at, row)));
        }
        let key = |&(_, at, row): &Position| (keys[at as usize].row(row as usize), at, row);
        order.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| key(a).cmp(&key(b))));

        let mut block = Picks::new(self.block_bytes);
        let widths: Vec<_> = batches.iter().map(batch::row_bytes).collect();
        let mut order = order.into_iter().map(|(_, at, row)| (at as usize, row as usize));
        std::iter::from_fn(move || {
            while !block.is_full()
                && let Some((at, row)) = order.next()
            {
                block.push(at, row, widths[at]);
            }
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
        let per_run = 3 * self.block_bytes;
        let fan_in = (self.memory.cap() / per_run).max(4);
        self.memory.resize(per_run * fan_in.min(self.runs.len()));
        while self.runs.len() > fan_in {
            let mut runs = std::mem::take(&mut self.runs).into_iter().peekable();
            self.file = SpillFile::new(&self.budget);
            while runs.peek().is_some() {
                let merged = self.merge(runs.by_ref().take(fan_in).collect());
                let run = self.write_run(merged)?;
                self.runs.push(run);
            }
        }
        let runs = std::mem::take(&mut self.runs);
        Ok(holding(self.merge(runs), self.memory))
    }

    fn merge(&self, runs: Vec<Spool>) -> impl Iterator<Item = Result<RecordBatch>> + Send + use<> {
        let mut merge = Merge::new(Arc::clone(&self.keys), runs.len(), self.block_bytes);
        let mut runs: Vec<_> = runs.into_iter().map(Spool::into_batches).collect();
        let mut next = move || loop {
            match merge.step()? {
                Step::Need(run) => {
                    runs[run].next().into_iter().try_for_each(|rows| merge.feed(run, rows?))?
                }
                Step::Rows(rows) => return Ok(Some(rows)),
                Step::Done => return Ok(None),
            }
        };
        std::iter::from_fn(move || next().transpose())
    }
}

/// Keeps `memory` reserved for as long as `batches` lives.
fn holding(
    batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static,
    memory: Reservation,
) -> Sorted {
    Box::new(batches.scan(memory, |_, batch| Some(batch)))
}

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
