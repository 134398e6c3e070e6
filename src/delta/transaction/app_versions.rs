//! Application versions as `txn` actions of the log.

use datafusion::error::Result;

use crate::delta::log::{Snapshot, commit_path, keyed};
use crate::delta::protocol::action::AppTransaction;
use crate::engine::memory::Budget;
use crate::settings::Settings;
use crate::storage::Store;
use crate::table::{AppVersions, Version, now_millis};

impl AppVersions {
    /// Whether a snapshot has [all of these versions](Self::are_repeated).
    pub(crate) async fn are_in(&self, snapshot: &Snapshot, budget: &Budget) -> Result<bool> {
        if self.0.is_empty() {
            return Ok(false);
        }
        let ids: Vec<_> = self.0.keys().map(String::as_str).collect();
        self.are_repeated(&keyed::app_versions(snapshot, &ids, budget).await?)
    }

    pub(crate) fn actions(&self) -> impl Iterator<Item = AppTransaction> {
        self.0.iter().map(|(id, &version)| AppTransaction {
            app_id: id.clone(),
            version,
            last_updated: Some(now_millis()),
        })
    }

    /// Acknowledges a repeated write, which the table already had at `version`.
    pub(crate) async fn skip(&self, store: &Store, version: Version) -> Result<()> {
        // The first writer may have died between publishing that commit and making it durable.
        store.object(&commit_path(version))?.sync_name().await?;
        self.warn_of_skip(store.name());
        Ok(())
    }
}

/// Skips a `CREATE TABLE … AS` of a table that exists, if that has the session's application
/// version. Says whether it did.
pub(crate) async fn skip_creation(
    existing: &Snapshot,
    settings: &Settings,
    budget: &Budget,
) -> Result<bool> {
    let (versions, guard) = AppVersions::take(None, settings)?;
    let is_repeat = versions.are_in(existing, budget).await?;
    if is_repeat {
        versions.skip(&existing.store, existing.version()).await?;
        guard.consume();
    }
    Ok(is_repeat)
}
