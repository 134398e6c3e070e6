//! File actions on their way to the commit, and waiting in it.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::error::Result;

use super::outcome::FileCounts;
use crate::exec::Emitter;
use crate::memory::batch::{self, Coalescer};
use crate::memory::{Budget, Spool};
use crate::pause::pause;
use crate::protocol::action::FileAction;
use crate::protocol::file_rows::{self, FileRows};

/// Gathers actions into batches of file rows.
pub(crate) struct ActionSink {
    pending: Vec<FileAction>,
    bytes: usize,
    batch_bytes: usize,
    output: Emitter,
}

impl ActionSink {
    pub(crate) fn new(output: Emitter, budget: &Budget) -> Self {
        Self { pending: vec![], bytes: 0, batch_bytes: budget.batch_bytes(), output }
    }

    pub(crate) async fn push(&mut self, action: FileAction) -> Result<()> {
        self.bytes += action.memory_size();
        self.pending.push(action);
        if self.bytes < self.batch_bytes { Ok(()) } else { self.flush().await }
    }

    pub(crate) async fn flush(&mut self) -> Result<()> {
        self.bytes = 0;
        self.output.emit(file_rows::encode(&std::mem::take(&mut self.pending))?).await
    }
}

/// The file rows that are to be committed. At most a sixteenth of the limit is in memory.
pub(super) struct Actions {
    spool: Spool,
    coalescer: Coalescer,
    pub counts: FileCounts,
}

impl Actions {
    pub(super) fn new(budget: &Budget) -> Self {
        Self {
            spool: Spool::new(budget, "Weir commit", budget.share(16)),
            coalescer: Coalescer::new(budget.batch_bytes()),
            counts: FileCounts::default(),
        }
    }

    pub(super) fn push(&mut self, files: RecordBatch) -> Result<()> {
        FileRows(&files).actions().for_each(|action| self.counts.record(&action));
        self.coalescer.push(files)?.into_iter().try_for_each(|files| self.spool.push(files))
    }

    /// Must follow the last push, before any are read.
    pub(super) fn flush(&mut self) -> Result<()> {
        self.coalescer.flush()?.into_iter().try_for_each(|files| self.spool.push(files))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.spool.rows() == 0
    }

    pub(super) fn batches(&self) -> impl Iterator<Item = Result<RecordBatch>> + Send + '_ {
        self.spool.batches()
    }

    /// Keeps the rows that `keep` chooses of each batch.
    pub(super) async fn retain(
        &mut self,
        budget: &Budget,
        mut keep: impl FnMut(&RecordBatch) -> Result<BooleanBuffer>,
    ) -> Result<()> {
        for files in std::mem::replace(self, Self::new(budget)).spool.into_batches() {
            let files = files?;
            self.push(batch::select(&files, keep(&files)?)?)?;
            pause().await;
        }
        self.flush()
    }
}
