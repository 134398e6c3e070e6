//! Mutual exclusion for the statements that move or delete a table's whole folder.

use std::sync::Arc;
use std::time::Duration;

use datafusion::error::Result;

use super::object::{FOLDER, Lease, LeaseWait};
use crate::engine::exec::{Background, back_off};
use crate::engine::memory::Budget;
use crate::error::bail;
use crate::storage::Store;

const PREFIX: &str = "turn-";

/// A lease on a folder, held by one statement at a time. It expires if its process dies.
pub(crate) struct FolderLock {
    lease: Lease,
    store: Arc<Store>,
}

impl FolderLock {
    /// Posts a lease, and then checks for any other. If two statements see each other, both retry.
    pub(crate) async fn take(
        store: Arc<Store>,
        background: Option<Arc<Background>>,
        budget: &Budget,
    ) -> Result<Self> {
        let (mut wait, mut tries) = (LeaseWait::new(&store, &[PREFIX], budget), 0);
        loop {
            let (lease, posted) = Lease::try_post(&store, PREFIX, background.clone(), budget).await;
            wait.ignore(&lease);
            let other = match posted {
                Ok(()) => wait.first().await,
                Err(error) => Err(error),
            };
            if let Ok(None) = other {
                return Ok(Self { lease, store: Arc::clone(&store) });
            }
            lease.withdraw().await;
            other?;
            back_off(Duration::from_millis(20), tries).await;
            wait.wait_or_fail("DROP or UNDROP").await?;
            tries += 1;
        }
    }

    /// Makes `folder` refuse to delete, copy or move once the lease has lapsed, since another
    /// process may then hold the lock.
    pub(crate) fn fence(&self, folder: Store) -> Store {
        let has_lapsed = self.lease.lapse_test();
        folder.fenced(Arc::new(move || match has_lapsed() {
            true => bail!(
                Conflict,
                "this statement stalled, and another may have taken over; see with SHOW TABLES \
                 whether to run it again"
            ),
            false => Ok(()),
        }))
    }

    pub(crate) async fn end(self) {
        self.lease.withdraw().await;
        self.store.remove_if_empty(FOLDER);
        self.store.remove_root_if_empty();
    }
}
