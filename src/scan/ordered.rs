//! Reading files in a given order, for rewriting them.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::error::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use super::file::FileReader;
use super::prefetch::Prefetch;
use super::task::FileTask;
use crate::engine::exec::{Batches, Emitter, produce, spawn};
use crate::engine::memory::{Budget, Coalescer, Share};
use crate::storage::COLUMN_BYTES;

/// The most small files that one task reads.
const FILES_PER_TASK: usize = 256;
/// A guess at what reading one large file holds, since its footer is not known in advance.
const TASK_BYTES: usize = 24 << 20;

/// Reads runs of files, each in a task that works a few batches ahead. A `T` goes with each run.
pub(crate) struct ReadAhead<T> {
    reader: Arc<FileReader>,
    budget: Budget,
    running: VecDeque<(T, Batches)>,
}

impl<T> ReadAhead<T> {
    pub(crate) fn new(reader: impl Into<Arc<FileReader>>, budget: &Budget) -> Self {
        Self { reader: reader.into(), budget: budget.clone(), running: VecDeque::new() }
    }

    /// Whether another run may be started.
    pub(crate) fn has_room(&self) -> bool {
        let task_bytes = TASK_BYTES.max(COLUMN_BYTES * self.reader.projection.len());
        self.running.len() < self.budget.workers(self.budget.share(Share::Scan), task_bytes)
    }

    /// Whether so many files, of this size in all, are enough for a run.
    pub(crate) fn is_run(&self, files: usize, bytes: u64) -> bool {
        files >= FILES_PER_TASK || bytes >= self.budget.batch_bytes() as u64
    }

    pub(crate) fn start(&mut self, label: T, files: Vec<FileTask>) {
        let (reader, budget) = (Arc::clone(&self.reader), self.budget.clone());
        self.running.push_back((label, spawn(2, |output| read_run(reader, files, budget, output))));
    }

    /// The oldest run, and its live rows in order.
    pub(crate) fn take(&mut self) -> Option<(T, Batches)> {
        self.running.pop_front()
    }
}

/// The live rows of `files`, in their order.
pub(crate) fn read_in_order(
    reader: impl Into<Arc<FileReader>>,
    files: BoxStream<'static, Result<FileTask>>,
    budget: Budget,
) -> Batches {
    let (mut reads, mut files) = (ReadAhead::new(reader, &budget), files.fuse());
    produce(move |output| async move {
        loop {
            while reads.has_room() && !files.is_done() {
                let (mut run, mut bytes) = (vec![], 0);
                while !reads.is_run(run.len(), bytes)
                    && let Some(file) = files.try_next().await?
                {
                    bytes += file.action.bytes();
                    run.push(file);
                }
                reads.start((), run);
            }
            let Some(((), rows)) = reads.take() else { return Ok(()) };
            output.forward(rows).await?;
        }
    })
}

async fn read_run(
    reader: Arc<FileReader>,
    files: Vec<FileTask>,
    budget: Budget,
    output: Emitter,
) -> Result<()> {
    let mut coalescer = Coalescer::new(budget.batch_bytes());
    let prefetch_bytes = budget.share(Share::ReadAhead) / budget.threads();
    let mut prefetch = Prefetch::new(&reader.snapshot, prefetch_bytes, false, &budget);
    let mut files = files.into_iter();
    loop {
        while prefetch.has_room()
            && let Some(file) = files.next()
        {
            prefetch.push(file);
        }
        let Some(mut file) = prefetch.pop() else { break };
        let mut revision = file.revision.take();
        for group in reader.open(file, &budget).await?.0 {
            let mut rows = group.read(&reader, &budget).await?;
            while let Some(mut batch) = rows.next().await? {
                let Some(revise) = &mut revision else {
                    output.emit_some(coalescer.push(batch)?).await?;
                    continue;
                };
                while let Some(revised) = revise(&mut batch)? {
                    output.emit_some(coalescer.push(revised)?).await?;
                }
            }
        }
    }
    output.emit_some(coalescer.flush()?).await
}
