//! Mutual exclusion between vacuum and the statements that add old files to the table.
//!
//! Retention protects no file that `RESTORE` or `lake_add_files` is about to add, since the file
//! may be of any age. So each side posts a lease, and then checks for the other's. If both find
//! one, the adding statement withdraws and vacuum goes first.

use std::sync::Arc;

use datafusion::error::Result;

use super::object::{Lease, LeaseWait};
use crate::engine::exec::Run;
use crate::storage::Store;

const DELETING: &str = "deleting-";
const REVIVING: &str = "reviving-";

/// Returns a lease that stops any Weir statement from adding an old file. Waits for a running
/// `RESTORE` or `lake_add_files` to end, so that its commit is in the log.
pub(crate) async fn begin_deleting(store: &Arc<Store>, run: &Run) -> Result<Lease> {
    let lease = Lease::post(store, DELETING, run).await;
    let mut wait = LeaseWait::new(store, &[REVIVING], &run.budget);
    wait.wait_or_fail("RESTORE or lake_add_files").await?;
    Ok(lease)
}

/// Waits until no vacuum is deleting, and returns a lease that stops any vacuum from starting to.
pub(crate) async fn begin_reviving(store: &Arc<Store>, run: &Run) -> Result<Lease> {
    let mut wait = LeaseWait::new(store, &[DELETING], &run.budget);
    loop {
        let lease = Lease::post(store, REVIVING, run).await;
        if wait.first().await?.is_none() {
            return Ok(lease);
        }
        lease.withdraw().await;
        wait.wait_or_fail("VACUUM").await?;
    }
}
