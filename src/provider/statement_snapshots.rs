//! Listing a table's log once for each statement.

use std::sync::Arc;
use std::time::Instant;

use datafusion::error::Result;
use parking_lot::Mutex;

use crate::delta::log::{Log, Snapshot};
use crate::engine::memory::Budget;
use crate::iceberg::CatalogTable;

/// The snapshots found while planning one statement, as an extension of its `DataFrame`'s session.
///
/// A statement reads the version that is newest when it runs. One that was found less than a
/// listing's time ago is as good: a commit that began since cannot have ended.
#[derive(Default)]
pub(crate) struct StatementSnapshots {
    found: Mutex<Vec<FoundSnapshot>>,
    /// The tables of Iceberg catalogs that the statement has opened.
    opened: Mutex<Vec<Arc<CatalogTable>>>,
}

struct FoundSnapshot {
    log: Arc<Log>,
    snapshot: Arc<Snapshot>,
    good_until: Instant,
}

impl StatementSnapshots {
    /// Finds a log's newest snapshot, unless this statement has already done so.
    pub(crate) async fn refresh(&self, log: &Arc<Log>, budget: &Budget) -> Result<()> {
        if !self.found.lock().iter().any(|found| Arc::ptr_eq(&found.log, log)) {
            let snapshot = log.latest(budget).await?;
            let good_until = Instant::now() + log.listing_time();
            self.found.lock().push(FoundSnapshot { log: Arc::clone(log), snapshot, good_until });
        }
        Ok(())
    }

    pub(crate) fn has_opened(&self, table: &Arc<CatalogTable>) -> bool {
        self.opened.lock().iter().any(|own| Arc::ptr_eq(own, table))
    }

    pub(crate) fn keep_open(&self, table: &Arc<CatalogTable>) {
        self.opened.lock().push(Arc::clone(table));
    }

    /// Removes a log's snapshot, and returns it if it is recent enough to save another listing.
    pub(crate) fn take(&self, log: &Arc<Log>) -> Option<Arc<Snapshot>> {
        let found =
            self.found.lock().extract_if(.., |found| Arc::ptr_eq(&found.log, log)).next()?;
        (Instant::now() < found.good_until).then_some(found.snapshot)
    }
}
