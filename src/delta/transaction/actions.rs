//! File actions on their way to the commit, and waiting in it.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::error::Result;

use super::outcome::{FileCounts, Outcome};
use super::row_counts::RowCounts;
use crate::delta::protocol::action::{ActionPurpose, FileAction};
use crate::delta::protocol::file_rows;
use crate::delta::protocol::file_rows::FileRows;
use crate::engine::exec::Emitter;
use crate::engine::memory::{Budget, Coalescer, Share, Spool, batch};
use crate::pause::pause;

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
pub(crate) struct Actions {
    spool: Spool,
    coalescer: Coalescer,
    pub counts: FileCounts,
    pub rows: RowCounts,
}

impl Actions {
    pub(crate) fn new(budget: &Budget) -> Self {
        Self {
            spool: Spool::new(budget, "Weir commit", budget.share(Share::Spool)),
            coalescer: Coalescer::new(budget.batch_bytes()),
            counts: FileCounts::default(),
            rows: RowCounts::default(),
        }
    }

    /// Adds file rows, sums any counts among them, and returns how many were files.
    pub(crate) fn push(&mut self, files: RecordBatch) -> Result<usize> {
        let is_file = |action: FileAction| match action.purpose {
            ActionPurpose::Counts => self.rows.add(&action).map(|()| false),
            _ => {
                self.counts.record(&action);
                Ok(true)
            }
        };
        let is_file = FileRows(&files).actions().map(is_file).collect::<Result<_>>()?;
        let files = batch::select(&files, is_file)?;
        let count = files.num_rows();
        self.coalescer.push(files)?.into_iter().try_for_each(|files| self.spool.push(files))?;
        Ok(count)
    }

    /// Must follow the last push, before any are read.
    pub(crate) fn flush(&mut self) -> Result<()> {
        self.coalescer.flush()?.into_iter().try_for_each(|files| self.spool.push(files))
    }

    /// What they come to, whatever version they are committed as.
    pub(crate) fn outcome(&self) -> Outcome {
        Outcome { files: self.counts, rows: self.rows.clone(), ..Outcome::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.spool.rows() == 0
    }

    pub(crate) fn batches(&self) -> impl Iterator<Item = Result<RecordBatch>> + Send + '_ {
        self.spool.batches()
    }

    /// Keeps the rows that `keep` chooses of each batch.
    pub(crate) async fn retain(
        &mut self,
        budget: &Budget,
        mut keep: impl FnMut(&RecordBatch) -> Result<BooleanBuffer>,
    ) -> Result<()> {
        let Self { spool, rows, .. } = std::mem::replace(self, Self::new(budget));
        self.rows = rows;
        for files in spool.into_batches() {
            let files = files?;
            self.push(batch::select(&files, keep(&files)?)?)?;
            pause().await;
        }
        self.flush()
    }
}
