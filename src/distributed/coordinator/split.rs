//! Cutting the stream of a fragment's files into tasks.

use std::collections::VecDeque;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, UInt64Type};
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt};
use tokio::time::Instant;

use crate::engine::exec::Batches;
use crate::engine::memory::{Budget, Reservation, Share, Spool, batch};
use crate::maintain::bins_of;

/// Opening a file counts as much as reading this many bytes.
const OPEN_BYTES: u64 = 256 << 10;
/// Under the smallest limits, this much of the list is still read ahead.
const MIN_AHEAD_BYTES: usize = 1 << 20;

/// How to cut one fragment's files. Sizes are bytes of files.
pub(super) struct Sizing {
    /// The column of the files' sizes.
    pub size_column: usize,
    /// Whether they are files to rewrite, and so each bin must stay in one task.
    pub has_bins: bool,
    pub workers: u64,
    /// The least in a task, while there is that much left.
    pub least: u64,
    /// A larger least, which holds only so long as it leaves a task for each worker.
    pub preferred: u64,
    /// The most in a task, unless the least is more.
    pub most: u64,
    /// When to make no more tasks, having made one.
    pub deadline: Option<Instant>,
}

/// Reads a list of files a little ahead, and takes tasks from its front.
///
/// Each task gets half of one worker's share of what has been read ahead. So tasks shrink as the
/// list runs out, and workers end at about the same time, even if some are slow. The rows read ahead
/// take at most a thirty-second of the limit.
pub(super) struct Splitter {
    pub sizing: Sizing,
    files: Batches,
    is_ended: bool,
    /// Batches of files, and the work that each file is.
    ahead: VecDeque<(RecordBatch, Vec<u64>)>,
    ahead_work: u64,
    taken_work: u64,
    memory: Reservation,
    budget: Budget,
}

impl Splitter {
    pub(super) fn new(files: Batches, sizing: Sizing, budget: &Budget) -> Self {
        Self {
            sizing,
            files: files.fuse().boxed(),
            is_ended: false,
            ahead: VecDeque::new(),
            ahead_work: 0,
            taken_work: 0,
            memory: budget.hold("Weir files for workers", 0),
            budget: budget.clone(),
        }
    }

    /// Whether the list has under `files` files, or under `work` in all. One that is too long to be
    /// read ahead has neither.
    pub(super) async fn is_under(&mut self, files: usize, work: u64) -> Result<bool> {
        let is_under = |this: &Self| {
            this.ahead_work < work
                || this.ahead.iter().map(|own| own.1.len()).sum::<usize>() < files
        };
        self.read_while(is_under).await?;
        Ok(self.is_ended && is_under(self))
    }

    /// All the files, for one task.
    pub(super) async fn into_spool(mut self) -> Result<Spool> {
        let mut spool = self.spool(1);
        std::mem::take(&mut self.ahead).into_iter().try_for_each(|(files, _)| spool.push(files))?;
        while let Some(files) = self.files.try_next().await? {
            spool.push(files)?;
        }
        Ok(spool)
    }

    /// The files of the next task.
    pub(super) async fn next(&mut self) -> Result<Option<Spool>> {
        if self.taken_work > 0 && self.sizing.deadline.is_some_and(|end| Instant::now() >= end) {
            return Ok(None);
        }
        self.read_ahead().await?;
        let (wanted, mut work, mut last_bin) = (self.next_size(), 0, None);
        let mut task = self.spool(self.sizing.workers as usize);
        while let Some((files, mut each)) = self.ahead.pop_front() {
            let mut rows = 0;
            while rows < each.len() {
                let bin = self.sizing.has_bins.then(|| bins_of(&files).value(rows));
                if work >= wanted && (bin.is_none() || bin != last_bin) {
                    break;
                }
                (work, last_bin, rows) = (work.saturating_add(each[rows]), bin, rows + 1);
            }
            self.ahead_work -= each.drain(..rows).sum::<u64>();
            task.push(files.slice(0, rows))?;
            if !each.is_empty() {
                self.ahead.push_front((files.slice(rows, each.len()), each));
                break;
            }
            self.read_ahead().await?;
        }
        self.taken_work = self.taken_work.saturating_add(work);
        Ok((task.rows() > 0).then_some(task))
    }

    fn next_size(&self) -> u64 {
        let Sizing { workers, least, preferred, most, .. } = self.sizing;
        let share = self.taken_work.saturating_add(self.ahead_work) / workers;
        let least = least.max(if self.is_ended { preferred.min(share) } else { preferred }).max(1);
        let size = (self.ahead_work / (2 * workers)).min(most).max(least);
        // What would be left is too little for a task of its own.
        let takes_all = self.is_ended && self.ahead_work.saturating_sub(size) < least / 2;
        if takes_all { u64::MAX } else { size }
    }

    async fn read_ahead(&mut self) -> Result<()> {
        let Sizing { workers, least, preferred, most, .. } = self.sizing;
        let enough = most.max(least).max(preferred).saturating_mul(2 * workers);
        self.read_while(|this| this.ahead_work < enough).await
    }

    async fn read_while(&mut self, wants_more: impl Fn(&Self) -> bool) -> Result<()> {
        let room = self.budget.share(Share::List).max(MIN_AHEAD_BYTES);
        self.memory.resize(self.ahead.iter().map(|(files, _)| batch::held_bytes(files)).sum());
        while !self.is_ended && wants_more(self) && self.memory.size() < room {
            let Some(files) = self.files.try_next().await? else {
                self.is_ended = true;
                break;
            };
            let sizes = cast(files.column(self.sizing.size_column), &DataType::UInt64)?;
            // No real file is that large, and a damaged size must not overflow a sum.
            let work = |size: Option<u64>| size.unwrap_or(0).min(1 << 40) + OPEN_BYTES;
            let each = Vec::from_iter(sizes.as_primitive::<UInt64Type>().iter().map(work));
            let files = batch::compact(files)?;
            self.memory.grow(batch::held_bytes(&files));
            self.ahead_work += each.iter().sum::<u64>();
            self.ahead.push_back((files, each));
        }
        Ok(())
    }

    /// A spool for one of so many tasks.
    fn spool(&self, tasks: usize) -> Spool {
        Spool::new(&self.budget, "Weir files for workers", self.budget.share(Share::List) / tasks)
    }
}
