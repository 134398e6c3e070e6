//! Writing the `.crc` file of a version, by which other engines check and open it.
//!
//! A commit's checksum is computed from the previous version's and the commit's own actions. Where
//! another writer has broken that chain, the next checkpoint starts it again.

use std::sync::Arc;

use super::publish::Stamp;
use crate::delta::checkpoint::checksum::{warn, write};
use crate::delta::log::{CommitInfo, Snapshot, checksum};
use crate::delta::protocol::checksum::{Checksum, Totals};
use crate::delta::transaction::Transaction;
use crate::engine::memory::Budget;
use crate::table::{FileCounts, Version};

/// Writes the `.crc` of a version just committed, if the previous version has a valid one.
pub(super) async fn write_next(
    transaction: &Transaction,
    version: Version,
    stamp: &Stamp,
    counts: &FileCounts,
    budget: &Budget,
) {
    let Transaction { log, base, definition, .. } = transaction;
    // The metadata must be known to be the previous version's, and a commit that won a race may
    // have moved an identity column's high-water mark.
    let is_just_before =
        |base: &&Arc<Snapshot>| base.logged.is_some() && base.version() + 1 == version;
    let checked =
        base.as_ref().filter(is_just_before).and_then(|base| base.checked_totals(version - 1));
    let before = match base {
        None => Some(Totals::EMPTY),
        Some(_) if checked.is_some() => checked,
        Some(base) => totals_of_winner(base, version - 1).await,
    };
    let after =
        |before: Totals| before.plus(counts.entries_added()).minus(counts.entries_removed());
    let Some(totals) = before.and_then(after) else { return };
    base.iter().filter(|_| checked.is_some()).for_each(|base| base.note_checked(version, totals));
    let checksum = Checksum {
        txn_id: Some(stamp.id.clone()),
        in_commit_timestamp_opt: stamp.time,
        ..Checksum::new(totals, &definition.protocol, &stamp.metadata)
    };
    write(&log.store, version, &checksum, budget).await.unwrap_or_else(warn);
}

/// The totals in the `.crc` of a version that another writer committed after `base`.
async fn totals_of_winner(base: &Snapshot, version: Version) -> Option<Totals> {
    let found = checksum::read(&base.store, version).await?;
    // A `.crc` that outlived its commit, as when a log is restored from a copy, has another id.
    let made_by = CommitInfo::of(&base.store, version).await.ok()?.id();
    let is_sound = found.describes(&base.definition.protocol, &base.definition.metadata);
    (is_sound && found.txn_id == made_by).then_some(found.totals)
}
