//! Listing a table's log once for each statement.

use std::sync::Arc;
use std::time::Instant;

use datafusion::error::Result;
use parking_lot::Mutex;

use crate::delta::log::{Log, Snapshot};
use crate::engine::memory::Budget;

/// The snapshots that planning one statement has found. Its frame has them as an extension.
///
/// A statement reads the version that is newest when it runs. One that was found less than a
/// listing's time ago is as good: a commit that began since cannot have ended.
#[derive(Default)]
pub(crate) struct StatementSnapshots(Mutex<Vec<FoundSnapshot>>);

struct FoundSnapshot {
    log: Arc<Log>,
    snapshot: Arc<Snapshot>,
    good_until: Instant,
}

impl StatementSnapshots {
    /// Brings a log up to date, unless this statement has.
    pub(crate) async fn refresh(&self, log: &Arc<Log>, budget: &Budget) -> Result<()> {
        if !self.0.lock().iter().any(|look| Arc::ptr_eq(&look.log, log)) {
            let snapshot = log.latest(budget).await?;
            let good_until = Instant::now() + log.listing_time();
            self.0.lock().push(FoundSnapshot { log: Arc::clone(log), snapshot, good_until });
        }
        Ok(())
    }

    /// Uses up the snapshot that was found of a log, if it is still as good as a new one.
    pub(crate) fn take(&self, log: &Arc<Log>) -> Option<Arc<Snapshot>> {
        let look = self.0.lock().extract_if(.., |look| Arc::ptr_eq(&look.log, log)).next()?;
        (Instant::now() < look.good_until).then_some(look.snapshot)
    }
}
