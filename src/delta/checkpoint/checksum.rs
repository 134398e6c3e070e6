//! Writing a version's `.crc` file. A checkpoint counts every file, so it can restart their chain.

use datafusion::error::{DataFusionError, Result};

use crate::delta::log::files::checksum_path;
use crate::delta::log::{CommitInfo, Snapshot};
use crate::delta::protocol::checksum::{Checksum, Totals};
use crate::engine::memory::Budget;
use crate::storage::{Publish, Store, Upload};
use crate::table::Version;

/// Writes a version's `.crc` file if it has none. `totals` must count all of its live files.
pub(crate) async fn write_if_absent(snapshot: &Snapshot, totals: Totals, budget: &Budget) {
    let (Snapshot { store, definition, .. }, version) = (snapshot, snapshot.version());
    let attempt = async {
        if store.object(&checksum_path(version))?.head().await?.is_some() {
            return Ok(());
        }
        let info = CommitInfo::of(store, version).await?;
        let has_timestamps = definition.has_commit_timestamps().unwrap_or(false);
        let checksum = Checksum {
            txn_id: info.id(),
            in_commit_timestamp_opt: info.in_commit_timestamp().filter(|_| has_timestamps),
            ..Checksum::new(totals, &definition.protocol, &definition.metadata)
        };
        write(store, version, &checksum, budget).await
    };
    attempt.await.unwrap_or_else(warn);
}

pub(crate) async fn write(
    store: &Store,
    version: Version,
    checksum: &Checksum,
    budget: &Budget,
) -> Result<()> {
    let name = store.object(&checksum_path(version))?;
    let mut upload = Upload::start(name.clone(), Publish::IfAbsent, budget)?;
    upload.send(&serde_json::to_vec(checksum).map_err(std::io::Error::from)?).await?;
    // The file's directory entry need not be durable, so the folder is not synced again.
    upload.stage().await?.publish(&name).await.map(drop)
}

pub(crate) fn warn(error: DataFusionError) {
    tracing::warn!(%error, "a version's .crc file was not written; no row depends on it");
}
