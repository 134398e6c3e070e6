//! The files that a scan has yet to open.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::physical_plan::metrics::Count;
use futures::{StreamExt, TryStreamExt};

use super::prefetch::Prefetch;
use super::task::FileTask;
use crate::engine::exec::Batches;
use crate::pause::pause;
use crate::table::{FileFilter, FileRows, file_rows};

/// The next files of a scan, some of which may be in the course of being opened.
pub(super) struct FileCursor {
    files: ReplayedFiles,
    prefetch: Option<Prefetch>,
}

/// A filter that may have narrowed since the replay applied it, and a count of the files it skips.
type TopKFilter = (Arc<dyn FileFilter>, Count);

/// Takes file rows from a replay one at a time, and numbers them by their positions.
struct ReplayedFiles {
    input: Batches,
    batch: RecordBatch,
    row: usize,
    next_id: u64,
    top_k_filter: Option<TopKFilter>,
}

impl FileCursor {
    pub(super) fn new(
        input: Batches,
        top_k_filter: Option<TopKFilter>,
        prefetch: Option<Prefetch>,
    ) -> Self {
        let (input, batch) = (input.fuse().boxed(), RecordBatch::new_empty(file_rows::schema()));
        Self { files: ReplayedFiles { input, batch, row: 0, next_id: 0, top_k_filter }, prefetch }
    }

    /// While it waits for the next file to be opened, it starts to open those after it.
    pub(super) async fn next(&mut self) -> Result<Option<FileTask>> {
        let Some(prefetch) = &mut self.prefetch else { return self.files.next().await };
        while prefetch.has_room() {
            let file = tokio::select! {
                biased;
                file = self.files.next() => file?,
                () = prefetch.first_is_open(), if !prefetch.is_empty() => None,
            };
            let Some(file) = file else { break };
            prefetch.push(file);
        }
        Ok(prefetch.pop())
    }
}

impl ReplayedFiles {
    /// No file is lost if this is cancelled.
    async fn next(&mut self) -> Result<Option<FileTask>> {
        loop {
            while self.row == self.batch.num_rows() {
                let Some(batch) = self.input.try_next().await? else { return Ok(None) };
                (self.batch, self.row) = (batch, 0);
            }
            let (row, id) = (self.row, self.next_id);
            (self.row, self.next_id) = (row + 1, id + 1);
            match &self.top_k_filter {
                Some((filter, skipped)) if !filter.keep(&self.batch.slice(row, 1))?.value(0) => {
                    skipped.add(1)
                }
                _ => {
                    return Ok(Some(FileTask::from(FileRows(&self.batch).action(row)).with_id(id)));
                }
            }
            pause().await;
        }
    }
}
