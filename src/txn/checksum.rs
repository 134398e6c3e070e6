//! Writing the `.crc` file of a version, by which other engines check and open it.
//!
//! A commit's comes from the one before and its own actions. Where another writer has broken that
//! chain, the next checkpoint starts it again. Weir answers no query from one, and vacuum
//! only checks the log against it.

use datafusion::arrow::array::RecordBatch;
use datafusion::error::{DataFusionError, Result};

use super::Transaction;
use super::outcome::FileCounts;
use super::publish::Stamp;
use crate::error::bail;
use crate::log::Snapshot;
use crate::log::files::checksum_path;
use crate::log::history::CommitInfo;
use crate::memory::Budget;
use crate::protocol::Version;
use crate::protocol::action::{MAX_LINE_BYTES, Metadata, Protocol};
use crate::protocol::checksum::Checksum;
use crate::protocol::file_rows::FileRows;
use crate::storage::{Publish, Store, Upload};

/// The live files of a version.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Totals {
    files: u64,
    bytes: u64,
}

impl Totals {
    pub(super) fn add_live(&mut self, files: &RecordBatch) {
        for (size, _) in FileRows(files)
            .sizes()
            .zip(FileRows(files).removed().values())
            .filter(|(_, removed)| !removed)
        {
            self.files += 1;
            self.bytes = self.bytes.saturating_add(size);
        }
    }

    fn after(self, counts: &FileCounts) -> Option<Self> {
        let ((files_in, bytes_in), (files_out, bytes_out)) =
            (counts.entries_added(), counts.entries_removed());
        Some(Self {
            files: self.files.checked_add(files_in)?.checked_sub(files_out)?,
            bytes: self.bytes.checked_add(bytes_in)?.checked_sub(bytes_out)?,
        })
    }

    fn checksum(self, protocol: &Protocol, metadata: &Metadata) -> Checksum {
        Checksum {
            txn_id: None,
            table_size_bytes: self.bytes,
            num_files: self.files,
            num_metadata: 1,
            num_protocol: 1,
            in_commit_timestamp_opt: None,
            metadata: metadata.clone(),
            protocol: protocol.clone(),
        }
    }
}

/// Writes that of a version that has just been committed, if the one before has a sound one.
pub(super) async fn write_next(
    transaction: &Transaction,
    version: Version,
    stamp: &Stamp,
    counts: &FileCounts,
    budget: &Budget,
) {
    let store = &transaction.log.store;
    let before = async {
        let Some(base) = &transaction.base else { return Some(Totals::default()) };
        let found: Checksum = store.read_json(&checksum_path(version - 1), MAX_LINE_BYTES).await?;
        // One that outlived its commit, as when a log is put back from a copy, has another's id.
        let made_by = CommitInfo::of(store, version - 1).await.ok()?.id();
        let is_sound = found.metadata == base.definition.metadata
            && found.protocol == base.definition.protocol
            && found.txn_id == made_by;
        is_sound.then_some(Totals { files: found.num_files, bytes: found.table_size_bytes })
    };
    let Some(totals) = before.await.and_then(|totals| totals.after(counts)) else { return };
    let checksum = Checksum {
        txn_id: Some(stamp.id.clone()),
        in_commit_timestamp_opt: stamp.time,
        ..totals.checksum(&transaction.definition.protocol, &stamp.metadata)
    };
    write(store, version, &checksum, budget).await.unwrap_or_else(warn);
}

/// Writes that of a version whose files have all been counted.
pub(super) async fn write_if_absent(snapshot: &Snapshot, totals: Totals, budget: &Budget) {
    let (Snapshot { store, definition, .. }, version) = (snapshot, snapshot.version());
    let attempt = async {
        if store.object(&checksum_path(version))?.head().await?.is_some() {
            return Ok(());
        }
        let info = CommitInfo::of(store, version).await?;
        let checksum = Checksum {
            txn_id: info.id(),
            in_commit_timestamp_opt: info
                .own_time()
                .filter(|_| definition.has_commit_timestamps().unwrap_or(false)),
            ..totals.checksum(&definition.protocol, &definition.metadata)
        };
        write(store, version, &checksum, budget).await
    };
    attempt.await.unwrap_or_else(warn);
}

/// Fails if a version's own file counts other live files than its log comes to.
pub(crate) async fn check_file_count(snapshot: &Snapshot, files: u64) -> Result<()> {
    let (store, version) = (&snapshot.store, snapshot.version());
    let path = checksum_path(version);
    match store.read_json::<Checksum>(&path, MAX_LINE_BYTES).await {
        Some(Checksum { num_files, .. }) if num_files != files => bail!(
            Damaged,
            "its log gives version {version} {files} files, but '{path}' says {num_files}; restore \
             the log from a backup, or delete that file if it is the one that is wrong"
        ),
        _ => Ok(()),
    }
}

async fn write(
    store: &Store,
    version: Version,
    checksum: &Checksum,
    budget: &Budget,
) -> Result<()> {
    let name = store.object(&checksum_path(version))?;
    let mut upload = Upload::start(name.clone(), Publish::IfAbsent, budget)?;
    upload.send(&serde_json::to_vec(checksum).map_err(std::io::Error::from)?).await?;
    // Its name need not be durable, so the folder is not synced again.
    upload.stage().await?.publish(&name).await.map(drop)
}

fn warn(error: DataFusionError) {
    tracing::warn!(%error, "a version's .crc file was not written; no row depends on it");
}
