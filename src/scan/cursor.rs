//! The files that a scan has yet to open.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::physical_plan::metrics::Count;
use futures::{FutureExt, StreamExt, TryStreamExt};

use super::prefetch::Prefetch;
use super::task::FileTask;
use crate::engine::exec::Batches;
use crate::pause::pause;
use crate::table::{FileFilter, FileRows, file_rows};

/// Takes file rows from a replay one at a time, and numbers them by their positions.
pub(super) struct FileCursor {
    input: Batches,
    batch: RecordBatch,
    row: usize,
    next_id: u64,
    /// A filter that may have narrowed since the replay applied it, and a count of files it skips.
    pub top_k_filter: Option<(Arc<dyn FileFilter>, Count)>,
    pub prefetch: Option<Prefetch>,
}

impl FileCursor {
    pub(super) fn new(input: Batches) -> Self {
        Self {
            input: input.fuse().boxed(),
            batch: RecordBatch::new_empty(file_rows::schema()),
            row: 0,
            next_id: 0,
            top_k_filter: None,
            prefetch: None,
        }
    }

    pub(super) async fn next(&mut self) -> Result<Option<FileTask>> {
        while self.prefetch.as_ref().is_some_and(Prefetch::has_room) {
            let may_wait = self.prefetch.as_ref().is_some_and(Prefetch::is_empty);
            let Some(file) = self.take(may_wait).await? else { break };
            if let Some(prefetch) = &mut self.prefetch {
                prefetch.push(file);
            }
        }
        match &mut self.prefetch {
            Some(prefetch) => Ok(prefetch.pop()),
            None => self.take(true).await,
        }
    }

    async fn take(&mut self, may_wait: bool) -> Result<Option<FileTask>> {
        loop {
            while self.row == self.batch.num_rows() {
                let next = if may_wait {
                    self.input.try_next().await
                } else {
                    // A ready batch may come only at the second poll, since the input yields.
                    (0..2).find_map(|_| self.input.try_next().now_or_never()).unwrap_or(Ok(None))
                };
                let Some(batch) = next? else { return Ok(None) };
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
