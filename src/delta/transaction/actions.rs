//! The file actions that a statement is to commit.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::error::Result;
use percent_encoding::percent_decode_str;

use crate::engine::memory::{Budget, Coalescer, Share, Spool, batch};
use crate::pause::pause;
use crate::table::{ActionPurpose, FileAction, FileCounts, FileRows, Outcome, RowCounts};

impl FileAction {
    /// The path without percent-encoding, since writers may escape one path in different ways.
    pub(crate) fn decoded_path(&self) -> String {
        percent_decode_str(&self.path).decode_utf8_lossy().into_owned()
    }

    /// The path of the deletion vector's file, unless there is no vector or it is inline.
    pub(crate) fn vector_path(&self) -> Result<Option<String>> {
        self.deletion_vector.as_ref().map_or(Ok(None), |vector| vector.path())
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

    /// Spools the buffered rows. Call this after the last push, before reading the actions.
    pub(crate) fn flush(&mut self) -> Result<()> {
        self.coalescer.flush()?.into_iter().try_for_each(|files| self.spool.push(files))
    }

    /// The counts of files and rows, with no version yet.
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
