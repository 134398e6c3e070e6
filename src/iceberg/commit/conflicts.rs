//! Whether a statement's changes still hold after the snapshots that other writers have committed.

use std::sync::Arc;

use datafusion::error::Result;
use futures::TryStreamExt;
use itertools::Itertools;

use super::touched::{TouchedFiles, TouchedSet};
use super::transaction::Transaction;
use crate::engine::memory::Budget;
use crate::error::{ConflictReason, Error};
use crate::iceberg::definition::Definition;
use crate::iceberg::manifest::{Entries, FileKind, Status, read_entries, read_manifests};
use crate::iceberg::metadata_file::MetadataFile;
use crate::iceberg::prune::Pruning;
use crate::iceberg::read_set::ReadSet;
use crate::iceberg::spec::{Snapshot, SnapshotId};
use crate::pause::pause;
use crate::table::{Footprint, ReplayExec};

/// Checks the *winners*, which are the snapshots since the one that a statement read.
///
/// | A winner has | The statement is stale if |
/// |---|---|
/// | Removed a data file, or deleted rows of it | It touches that file; or it is a query of the table, and read the file |
/// | Added deletes that name no one file | It read their partition. Maintenance outlives equality deletes, since its files keep their old sequence number |
/// | Added a data file | It would have read the file, and is `serializable` |
///
/// An append or an overwrite that read nothing is never stale.
pub(super) struct ConflictChecker<'a> {
    transaction: &'a Transaction,
    touched: &'a TouchedFiles,
    listings: Vec<(Arc<Definition>, Arc<ReplayExec>)>,
    /// The newest snapshot that has been checked.
    checked: Option<SnapshotId>,
    /// Whether a winner removed files or added deletes, or the commit gives old files their row ids.
    pub is_overtaken: bool,
    budget: &'a Budget,
}

impl<'a> ConflictChecker<'a> {
    pub(super) fn try_new(
        transaction: &'a Transaction,
        touched: &'a TouchedFiles,
        reads: &ReadSet,
        budget: &'a Budget,
    ) -> Result<Self> {
        let with_definition = |own: &Arc<ReplayExec>| {
            Definition::of(Arc::clone(&own.snapshot.definition))
                .map(|table| (table, Arc::clone(own)))
        };
        let listings = reads.listings.lock().iter().map(with_definition).try_collect()?;
        let checked = transaction.base.snapshot.as_ref().map(|own| own.snapshot_id);
        let is_overtaken = transaction.awaits_row_ids();
        Ok(Self { transaction, touched, listings, checked, is_overtaken, budget })
    }

    /// Checks the winners up to the current snapshot of `current`.
    pub(super) async fn is_stale(&mut self, current: &MetadataFile) -> Result<bool> {
        self.check_definition(current)?;
        if matches!(self.transaction.footprint, Footprint::BlindAppend | Footprint::BlindOverwrite)
        {
            return Ok(false);
        }
        let (table, checked) = (&current.table, self.checked);
        let winners = || {
            table
                .ancestors(table.current_snapshot_id)
                .take_while(|own| Some(own.snapshot_id) != checked)
        };
        // After a rollback or an expiry, nothing says what has changed.
        if winners().last().map_or(table.current_snapshot_id, |own| own.parent_snapshot_id)
            != checked
        {
            self.is_overtaken = true;
            return Ok(true);
        }
        if winners().next().is_some() {
            // The rows that the statement has rewritten lack the ids that a winner gave them.
            if self.transaction.awaits_row_ids() {
                return Ok(true);
            }
            for touched in self.touched.sets(self.budget) {
                let touched = touched?;
                for winner in winners() {
                    if self.conflicts_with(winner, current, &touched).await? {
                        return Ok(true);
                    }
                }
            }
        }
        self.checked = table.current_snapshot_id;
        Ok(false)
    }

    /// New files have the old schema's columns. Only an append may go on with those, and only if no
    /// column has become required.
    fn check_definition(&self, current: &MetadataFile) -> Result<()> {
        let (old, new) = (&self.transaction.base.file.table, &current.table);
        let written = &self.transaction.definition.columns;
        let required =
            || written.all_fields().filter(|own| own.required).map(|own| own.id).collect_vec();
        let has_same_columns = old.current_schema_id == new.current_schema_id
            && old.last_column_id == new.last_column_id
            && !(self.transaction.evolves_schema()
                && new.schemas.iter().any(|own| own.schema_id == written.schema_id));
        let is_valid = has_same_columns
            || self.transaction.footprint == Footprint::BlindAppend
                && !self.transaction.evolves_schema()
                && new
                    .schema(None)?
                    .all_fields()
                    .all(|own| !own.required || required().contains(&own.id));
        if !is_valid || old.format_version != new.format_version || old.location != new.location {
            let message = "another writer changed its columns, format version or location; nothing was changed, so run the statement again";
            let version = new.last_sequence_number;
            return Err(Error::lost_to(
                version,
                ConflictReason::MetadataChanged,
                message.to_owned(),
            )
            .into());
        }
        Ok(())
    }

    async fn conflicts_with(
        &mut self,
        winner: &Snapshot,
        current: &MetadataFile,
        touched: &TouchedSet,
    ) -> Result<bool> {
        let operation = winner.summary.as_ref().and_then(|own| own.operation.as_deref());
        let (id, adds_rows) = (winner.snapshot_id as i64, operation != Some("replace"));
        let mut manifests = read_manifests(winner, &current.paths, self.budget)?;
        while let Some(manifest) = manifests.try_next().await? {
            if manifest.snapshot_id != id {
                continue;
            }
            let mut batches = read_entries(manifest, &current.table, &current.paths, self.budget)?;
            while let Some(mut entries) = batches.try_next().await? {
                let is_touched =
                    |path| current.paths.logged(path).is_ok_and(|own| touched.fate(&own).is_some());
                let mut if_read = vec![];
                for row in (0..entries.len()).filter(|&row| entries.snapshot_id(row) == id) {
                    match self.judge(&entries, row, adds_rows, &is_touched)? {
                        Verdict::Harmless => {}
                        Verdict::Conflict => return Ok(true),
                        Verdict::ConflictIfRead => if_read.push(row),
                    }
                }
                entries.live = if_read;
                if self.has_read(&entries)? {
                    return Ok(true);
                }
                pause().await;
            }
        }
        Ok(false)
    }

    /// Judges an entry that a winner has written. It `adds_rows` unless it only moved them.
    fn judge<'e>(
        &mut self,
        entries: &'e Entries,
        row: usize,
        adds_rows: bool,
        is_touched: &dyn Fn(&'e str) -> bool,
    ) -> Result<Verdict> {
        let footprint = self.transaction.footprint;
        let is_maintenance = footprint == Footprint::Rearrangement;
        let if_read = |matters| if matters { Verdict::ConflictIfRead } else { Verdict::Harmless };
        let changed_file = match (entries.status(row), entries.kind(row)?) {
            (Status::Existing, _) => return Ok(Verdict::Harmless),
            (Status::Added, FileKind::Data) => {
                return Ok(if_read(
                    adds_rows
                        && !is_maintenance
                        && self.transaction.definition.is_serializable()?,
                ));
            }
            (Status::Deleted, FileKind::Data) => Some(entries.path(row)?),
            (Status::Added, _) => entries.only_target(row),
            (Status::Deleted, _) => {
                self.is_overtaken = true;
                return Ok(Verdict::Harmless);
            }
        };
        self.is_overtaken = true;
        Ok(match changed_file {
            Some(path) if is_touched(path) => Verdict::Conflict,
            Some(_) => if_read(adds_rows && footprint == Footprint::Query),
            None if !is_maintenance => Verdict::ConflictIfRead,
            None if entries.kind(row)? == FileKind::Equality => Verdict::Harmless,
            None => Verdict::Conflict,
        })
    }

    /// Whether a listing of the statement would keep the file of any live entry.
    fn has_read(&self, entries: &Entries) -> Result<bool> {
        let Some(&first) = entries.live.first() else { return Ok(false) };
        for (table, listing) in &self.listings {
            // A spec that is newer than the listing says nothing to it.
            let filter =
                listing.filter.as_deref().filter(|_| table.table.spec(entries.spec_id).is_ok());
            let kept = match filter.and_then(|own| Pruning::new(table, own)) {
                None => return Ok(true),
                Some(pruning) if entries.kind(first)? == FileKind::Data => {
                    pruning.by_partition_and_metrics(entries)?
                }
                Some(pruning) => pruning.by_partition(entries)?,
            };
            if !kept.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

enum Verdict {
    Harmless,
    Conflict,
    ConflictIfRead,
}
