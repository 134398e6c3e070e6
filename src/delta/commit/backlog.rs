//! Warning of deleted rows that are piling up.

use std::sync::atomic::Ordering;

use crate::delta::protocol::properties::MAX_PENDING;
use crate::delta::transaction::Transaction;
use crate::table::{Backlog, FileCounts, TableDefinition};

/// The percentage of a table's bytes in deleted rows at which to warn.
const WARN_PERCENT: f64 = 20.0;
/// Fewer rows than this cost nothing, whatever their share.
const FEW_ROWS: f64 = 100.0;

/// Warns if a statement has left too many deleted rows in a table, unless the previous one did too.
/// `before` sums the files that the statement's replay met, so this reads nothing.
pub(super) fn warn_if_large(transaction: &Transaction, before: Backlog, counts: &FileCounts) {
    let added = counts.backlog_added;
    if added.deleted_rows == 0 || transaction.definition.has_upkeep() {
        return;
    }
    let new_rows = added.deleted_rows as f64 - counts.backlog_removed as f64;
    let new_bytes = new_rows * added.deleted_bytes as f64 / added.deleted_rows as f64;
    let bytes = (before.bytes + counts.bytes_added).saturating_sub(counts.bytes_removed());
    let percent = 100.0 * (before.deleted_bytes as f64 + new_bytes) / bytes.max(1) as f64;
    let deleted_rows = before.deleted_rows as f64 + new_rows;
    let is_large = percent >= WARN_PERCENT && deleted_rows >= FEW_ROWS;
    if !transaction.log.has_warned.swap(is_large, Ordering::Relaxed) && is_large {
        tracing::warn!(
            "the files of '{}' hold {deleted_rows} deleted rows, about {percent:.0}% of their \
             bytes, which every scan reads; schedule lake_maintain, or set the table property \
             {MAX_PENDING}",
            transaction.log.name()
        );
    }
}
