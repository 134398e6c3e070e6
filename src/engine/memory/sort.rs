//! A stable external sort.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::row::{OwnedRow, Rows};
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use futures::stream::{self, BoxStream, StreamExt};

use super::batch;
use super::budget::{Budget, Reservation};
use super::merge::{KeyChanges, MergeStep, Picks, SortKeys, SortedMerge};
use super::sorted_run::{ORDER_BYTES, SortedRun};
use super::spool::{Spool, SpoolGroup};
use crate::pause::pause;

/// The largest run. Sorting one run cannot be cancelled.
const MAX_RUN_BYTES: usize = 64 << 20;

/// The most runs that are sorted at once. Each more makes them all smaller.
const MAX_PARALLEL_RUNS: usize = 3;

/// The most blocks of a merge that are gathered at once.
const MAX_PARALLEL_BLOCKS: usize = 8;

/// Sorted batches.
pub(crate) type Sorted = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// Sorts rows by some of their columns. Equal rows keep their order of arrival.
///
/// Each run is as large as the memory granted. Runs spill, unless the cap has room for more than
/// one. At the end, runs are merged with as large a fan-in as the cap allows.
pub(crate) struct Sorter {
    keys: Arc<SortKeys>,
    budget: Budget,
    /// The target bytes of each batch that is spilled or returned.
    block_bytes: usize,
    memory: Reservation,
    held: Vec<(RecordBatch, Rows)>,
    spools: SpoolGroup,
    runs: Vec<Spool>,
    /// The runs after those, while tasks sort them.
    sorting: VecDeque<SpawnedTask<Result<Spool>>>,
    top: Option<TopK>,
}

/// The state of a top-k sort, which needs only the first `rows` rows.
struct TopK {
    rows: usize,
    /// The top-k threshold. `rows` rows sort at or before this key, so later rows must sort before.
    threshold: Option<OwnedRow>,
    /// The row that last set `threshold`, until `take_new_threshold` takes it.
    new_threshold: Option<RecordBatch>,
}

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
        let run_bytes = cap.min(MAX_RUN_BYTES);
        Self {
            keys,
            budget: budget.clone(),
            block_bytes: budget.block_bytes().min(run_bytes / 256).max(16 << 10),
            memory: budget.reserve("Weir sort", run_bytes),
            held: vec![],
            spools: SpoolGroup::new(budget, "Weir sorted runs", cap - run_bytes),
            runs: vec![],
            sorting: VecDeque::new(),
            top: None,
        }
    }

    /// Lets the sort drop rows that cannot be among the first `rows`. It may still return more.
    pub(crate) fn with_top(self, rows: Option<usize>) -> Self {
        Self { top: rows.map(|rows| TopK { rows, threshold: None, new_threshold: None }), ..self }
    }

    /// The last of the top-k rows so far, if it has changed since the previous call.
    pub(crate) fn take_new_threshold(&mut self) -> Option<RecordBatch> {
        self.top.as_mut()?.new_threshold.take()
    }

    pub(crate) fn push(&mut self, mut batch: RecordBatch) -> Result<()> {
        if let Some(TopK { threshold: Some(threshold), .. }) = &self.top {
            let is_before = self.keys.of(&batch)?.iter().map(|key| key < threshold.row()).collect();
            batch = batch::select(&batch, is_before)?;
        }
        if batch.num_rows() == 0 {
            return Ok(());
        } else if !self.hold(batch)? {
            return self.end_run();
        }
        // Sorting the buffered rows tightens the top-k threshold, and frees all but the top rows.
        let held_rows = || self.held.iter().map(|(batch, _)| batch.num_rows()).sum::<usize>();
        if self.top.as_ref().is_some_and(|top| held_rows() / 2 > top.rows) {
            let mut kept = vec![];
            self.sort_top(|block| {
                kept.push(block);
                Ok(())
            })?;
            let top = self.top.take();
            kept.into_iter().try_for_each(|block| self.push(block))?;
            self.top = top;
        }
        Ok(())
    }

    /// Like [`Self::push`], but once the rows have outgrown memory, tasks sort and spill each run
    /// while the next is filled. A sorter must be given all of its rows in one way or the other.
    pub(crate) async fn push_in_parallel(&mut self, batch: RecordBatch) -> Result<()> {
        pause().await;
        let has_room = batch.num_rows() == 0 || self.hold(batch)?;
        let tasks = self.budget.threads().clamp(1, MAX_PARALLEL_RUNS);
        let has_spilled = !self.runs.is_empty() || !self.sorting.is_empty();
        if has_room && !(has_spilled && self.memory.size() > self.memory.cap() / (tasks + 1)) {
            return Ok(());
        }
        self.wait_for_runs(tasks - 1).await?;
        let next_memory = self.budget.reserve("Weir sort", self.memory.cap());
        let memory = std::mem::replace(&mut self.memory, next_memory);
        let (held, block_bytes) = (std::mem::take(&mut self.held), self.block_bytes);
        let mut run = self.spools.spool();
        self.sorting.push_back(SpawnedTask::spawn(async move {
            let _memory = memory;
            for block in SortedRun::of(held).all_blocks(block_bytes)? {
                run.push(block?)?;
                pause().await;
            }
            Ok(run)
        }));
        self.wait_for_runs(if has_room { tasks } else { 0 }).await
    }

    /// Waits until at most `count` runs are being sorted.
    async fn wait_for_runs(&mut self, count: usize) -> Result<()> {
        while self.sorting.len() > count
            && let Some(task) = self.sorting.pop_front()
        {
            self.runs.push(joined(task).await?);
        }
        Ok(())
    }

    /// Adds rows to the run that is being filled, and returns whether their memory was granted.
    fn hold(&mut self, batch: RecordBatch) -> Result<bool> {
        let batch = batch::compact(batch)?;
        let keys = self.keys.of(&batch)?;
        let order_bytes = ORDER_BYTES * batch.num_rows();
        let is_granted =
            self.memory.try_grow(batch::held_bytes(&batch) + keys.size() + order_bytes);
        self.held.push((batch, keys));
        Ok(is_granted)
    }

    fn end_run(&mut self) -> Result<()> {
        let mut run = self.spools.spool();
        self.sort_top(|block| run.push(block))?;
        self.runs.push(run);
        Ok(())
    }

    /// Sorts the buffered rows and passes them to `keep`: all of them, or only the top k.
    fn sort_top(&mut self, mut keep: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        let mut wanted = self.top.as_ref().map_or(usize::MAX, |top| top.rows);
        let run = SortedRun::of(std::mem::take(&mut self.held));
        let blocks = match self.top {
            Some(_) => run.first_blocks(self.block_bytes),
            None => run.all_blocks(self.block_bytes)?,
        };
        for block in blocks {
            let block = block?;
            if let Some(top) = self.top.as_mut().filter(|_| block.num_rows() >= wanted) {
                let block = block.slice(0, wanted);
                top.threshold = self.keys.of(&block)?.iter().next_back().map(|key| key.owned());
                top.new_threshold = wanted.checked_sub(1).map(|last| block.slice(last, 1));
                keep(block)?;
                break;
            }
            wanted -= block.num_rows();
            keep(block)?;
        }
        self.memory.resize(0);
        Ok(())
    }

    /// Returns the first row that arrived with each key, without the key columns.
    pub(crate) async fn finish_first_of_each_key(self) -> Result<Sorted> {
        let (keys, mut changes) = (Arc::clone(&self.keys), KeyChanges::new(Arc::clone(&self.keys)));
        Ok(Box::new(self.finish().await?.map(move |sorted| {
            let sorted = sorted?;
            let is_first = changes.within(&sorted)?;
            let others: Vec<_> =
                (0..sorted.num_columns()).filter(|c| !keys.columns.contains(c)).collect();
            batch::select(&sorted.project(&others)?, is_first)
        })))
    }

    /// Returns the sorted rows as a spool, which keeps up to `cap` bytes in memory.
    pub(crate) async fn into_spool(self, name: &'static str, cap: usize) -> Result<Spool> {
        let mut spool = Spool::new(&self.budget, name, cap);
        for batch in self.finish().await? {
            spool.push(batch?)?;
            pause().await;
        }
        Ok(spool)
    }

    pub(crate) async fn finish(mut self) -> Result<Sorted> {
        self.wait_for_runs(0).await?;
        if self.runs.is_empty() {
            let blocks = SortedRun::of(self.held).first_blocks(self.block_bytes);
            return Ok(Box::new(holding(blocks, self.memory)));
        }
        Ok(Box::new(self.last_merge().await?.map(|picks| picks?.gather())))
    }

    /// Like [`Self::finish`], but tasks gather the next few blocks of a merge.
    pub(crate) async fn finish_in_parallel(
        mut self,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        self.wait_for_runs(0).await?;
        let Some(largest) = self.runs.iter().map(Spool::largest_batch).max() else {
            return Ok(stream::iter(self.finish().await?).boxed());
        };
        let ahead = (self.memory.cap() / (16 * largest).max(1)).clamp(1, MAX_PARALLEL_BLOCKS);
        let gather = |picks: Result<Picks>| joined(SpawnedTask::spawn(async { picks?.gather() }));
        Ok(stream::iter(self.last_merge().await?).map(gather).buffered(ahead).boxed())
    }

    /// Merges runs until one more merge can take them all, and starts that.
    async fn last_merge(mut self) -> Result<impl Iterator<Item = Result<Picks>> + Send> {
        self.end_run()?;
        // Each run being merged holds a block and its keys, and perhaps the block before.
        let per_run = 3 * self.runs.iter().map(Spool::largest_batch).max().unwrap_or(0).max(1);
        let fan_in = (self.memory.cap().max(256 << 10) / per_run).max(2);
        self.memory.resize(per_run * fan_in.min(self.runs.len()));
        while self.runs.len() > fan_in {
            let mut runs = std::mem::take(&mut self.runs).into_iter();
            self.spools = SpoolGroup::new(&self.budget, "Weir sorted runs", 0);
            while runs.len() > 1
                && let surplus @ 1.. = (self.runs.len() + runs.len()).saturating_sub(fan_in)
            {
                let mut run = self.spools.spool();
                for picks in self.merge(runs.by_ref().take(fan_in.min(surplus + 1)).collect()) {
                    run.push(picks?.gather()?)?;
                    pause().await;
                }
                self.runs.push(run);
            }
            self.runs.extend(runs);
        }
        let runs = std::mem::take(&mut self.runs);
        Ok(holding(self.merge(runs), self.memory))
    }

    fn merge(&self, runs: Vec<Spool>) -> impl Iterator<Item = Result<Picks>> + Send + use<> {
        let mut merge = SortedMerge::new(Arc::clone(&self.keys), runs.len(), self.block_bytes);
        let mut runs: Vec<_> = runs.into_iter().map(Spool::into_batches).collect();
        let mut next = move || loop {
            match merge.step()? {
                MergeStep::Need(run) => {
                    runs[run].next().into_iter().try_for_each(|rows| merge.feed(run, rows?))?
                }
                MergeStep::Rows(rows) => return Ok(Some(rows)),
                MergeStep::Done => return Ok(None),
            }
        };
        std::iter::from_fn(move || next().transpose())
    }
}

async fn joined<T: 'static>(task: SpawnedTask<Result<T>>) -> Result<T> {
    task.join_unwind().await.map_err(|cause| DataFusionError::ExecutionJoin(Box::new(cause)))?
}

/// Keeps `memory` reserved for as long as `items` lives.
fn holding<T>(items: impl Iterator<Item = T>, memory: Reservation) -> impl Iterator<Item = T> {
    items.scan(memory, |_, item| Some(item))
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{ArrayRef, AsArray, Int32Array};
    use datafusion::arrow::datatypes::Int32Type;

    use super::*;

    #[tokio::test]
    async fn matches_a_stable_sort_under_every_limit() {
        let mut random = fastrand::Rng::with_seed(1);
        let rows: Vec<(i32, i32)> = (0..30_000).map(|at| (random.i32(0..500), at)).collect();
        let mut expected = rows.clone();
        expected.sort_by_key(|(key, _)| *key);
        let to_batch = |rows: &[(i32, i32)]| {
            let keys: ArrayRef = Arc::new(Int32Array::from_iter_values(rows.iter().map(|r| r.0)));
            let order: ArrayRef = Arc::new(Int32Array::from_iter_values(rows.iter().map(|r| r.1)));
            let copies = || Int32Array::from_iter_values(rows.iter().map(|r| r.1));
            let copies = ["a", "b"].map(|name| (name, Arc::new(copies()) as ArrayRef));
            RecordBatch::try_from_iter([("key", keys), ("order", order)].into_iter().chain(copies))
                .unwrap()
        };
        for (limit, top) in [1, 200_000, 1 << 30]
            .into_iter()
            .flat_map(|limit| [None, Some(1), Some(900), Some(9000)].map(|top| (limit, top)))
        {
            let budget = Budget::of(limit);
            let mut sorter = Sorter::try_new(&budget, limit, &to_batch(&[]).schema(), vec![0])
                .unwrap()
                .with_top(top);
            rows.chunks(700).for_each(|rows| sorter.push(to_batch(rows)).unwrap());
            let mut sorted = vec![];
            for batch in sorter.finish().await.unwrap() {
                let batch = batch.unwrap();
                let values =
                    |c: usize| batch.column(c).as_primitive::<Int32Type>().values().to_vec();
                sorted.extend(values(0).into_iter().zip(values(1)));
            }
            let wanted = top.unwrap_or(rows.len());
            assert_eq!(sorted[..wanted], expected[..wanted]);
            assert!(
                top.is_some() || (budget.spills().spilled_bytes.value() > 0) == (limit < 1 << 30)
            );
            assert_eq!(budget.runtime().memory_pool.reserved(), 0);
        }
    }
}
