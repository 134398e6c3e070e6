//! Reading files in a given order, for rewriting them.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::error::Result;
use futures::TryStreamExt;
use futures::stream::BoxStream;

use super::{FileReader, FileTask};
use crate::exec::{Batches, Emitter, produce, spawn};
use crate::memory::Budget;
use crate::memory::batch::Coalescer;
use crate::storage::parquet::COLUMN_BYTES;

/// The most small files that one task reads.
const FILES_PER_TASK: usize = 256;
/// A guess at what reading one large file holds, since its footer is not known in advance.
const TASK_BYTES: usize = 24 << 20;

/// The live rows of `files`, in their order.
///
/// Runs of small files, and large files singly, are read by tasks that work a few batches ahead.
pub(crate) fn read_in_order(
    reader: impl Into<Arc<FileReader>>,
    mut files: BoxStream<'static, Result<FileTask>>,
    budget: Budget,
) -> Batches {
    let reader = reader.into();
    produce(move |output| async move {
        let task_bytes = TASK_BYTES.max(COLUMN_BYTES * reader.projection.len());
        let ahead = budget.workers(budget.share(4), task_bytes);
        let mut running = VecDeque::new();
        loop {
            let (mut run, mut bytes) = (vec![], 0);
            while run.len() < FILES_PER_TASK
                && bytes < budget.batch_bytes() as u64
                && let Some(file) = files.try_next().await?
            {
                bytes += file.action.bytes();
                run.push(file);
            }
            let is_last = run.is_empty();
            let (reader, budget) = (Arc::clone(&reader), budget.clone());
            running.push_back(spawn(2, |output| read_run(reader, run, budget, output)));
            while let Some(oldest) = running.pop_front() {
                if !is_last && running.len() + 1 < ahead {
                    running.push_front(oldest);
                    break;
                }
                output.forward(oldest).await?;
            }
            if is_last {
                return Ok(());
            }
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
    for file in files {
        for group in reader.open(file, &budget).await?.0 {
            let mut rows = group.read(&reader, &budget).await?;
            while let Some(batch) = rows.next().await? {
                output.emit_some(coalescer.push(batch)?).await?;
            }
        }
    }
    output.emit_some(coalescer.flush()?).await
}
