//! The files that a scan has numbered.

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use parking_lot::Mutex;

use crate::memory::{Budget, Spool};

/// The file rows that a scan took, in order: a file's id is its position here.
///
/// Rows carry only that id through a join. The operator that changes files reads the ledger
/// afterwards, in step with its own sorted ids. It spills like any [`Spool`].
#[derive(Default)]
pub(crate) struct Ledger(Mutex<Option<Spool>>);

impl Ledger {
    pub(super) fn record(&self, files: RecordBatch, budget: &Budget) -> Result<()> {
        let new = || Spool::new(budget, "Weir file ledger", budget.share(16));
        self.0.lock().get_or_insert_with(new).push(files)
    }

    /// Takes all that has been recorded.
    pub(crate) fn take(&self) -> impl Iterator<Item = Result<RecordBatch>> + Send + use<> {
        self.0.lock().take().into_iter().flat_map(Spool::into_batches)
    }
}
