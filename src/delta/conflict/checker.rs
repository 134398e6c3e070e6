//! Conflict detection: whether a statement can commit after the *winners*, the commits that other
//! writers have made since it read the table.
//!
//! Statements take effect in the order of their commits, with one exception that the default
//! isolation allows: a blind append that a statement did not see takes effect after it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::error::{DataFusionError, Result};
use futures::{StreamExt, TryStreamExt, stream};
use percent_encoding::percent_decode_str;
use roaring::RoaringBitmap;

use super::file_history::{FileEvent, FileEventSort, FileHistory, WinnerStep};
use super::vector_union::{Union, VectorUnion};
use super::winner::Winner;
use crate::delta::log::{CommitReader, ReadSet, Segment, Snapshot};
use crate::delta::transaction::{Actions, Transaction};
use crate::engine::memory::{Budget, Share, TextSpool};
use crate::error::{ConflictReason, error};
use crate::pause::pause;
use crate::storage::NewFiles;
use crate::table::{
    AppVersions, FileAction, FileRows, Footprint, TableDefinition, Version, file_rows,
    partition_batch,
};
use crate::write::VectorWriter;

/// How many winners are checked at a time.
const WINNERS_AT_ONCE: u64 = 256;
/// After reading more winners than this, new ones are likely, so the log is listed again.
const FEW_WINNERS: u64 = 4;
const MAX_LISTINGS: usize = 8;
/// Partitions are identified by a hash of this many bits. A collision only redoes more work.
const PARTITION_BITS: u32 = 20;

/// Checks a statement against the commits that have been made since it read the table.
///
/// # Algorithm
///
/// 1. The winners are streamed. A change of protocol or metadata is a conflict. So is a new file
///    that passes one of the statement's filters, unless maintenance or a blind append added it.
/// 2. The winners' actions on existing files are sorted by file, together with the statement's
///    reads and actions.
/// 3. A winner's change to a file that the statement read is a conflict. But if the statement's
///    [`Footprint`] is row by row, only the rows that it changes matter, and the deletion vectors
///    are merged.
/// 4. If one side has moved rows that the other changes, the statement [is stale](Self::is_stale).
///    A maintenance statement drops its work in the partitions where a winner changed one of its
///    files, and keeps the rest.
///
/// # When memory runs out
///
/// The checker holds a few hundred commit summaries. The sort, the reads and the actions all spill.
pub(crate) struct ConflictChecker<'a> {
    transaction: &'a Transaction,
    base: &'a Snapshot,
    app_versions: &'a AppVersions,
    reads: &'a ReadSet,
    new_files: &'a Arc<NewFiles>,
    budget: &'a Budget,
    /// The newest version that has been checked.
    pub newest: Segment,
    /// The files that concurrent maintenance added, and that the statement would have read.
    inherited: TextSpool,
    /// The first winner that moved rows to a file that the statement would have read.
    rearranged_at: Option<Version>,
    /// The first blind append of rows that the statement would have read.
    passed_append: Option<Version>,
    /// The `txn` versions that the winners recorded for the statement's application ids.
    recorded: BTreeMap<String, i64>,
    lost_partitions: RoaringBitmap,
    /// The conflict with the earliest winner so far.
    conflict: Option<(Version, DataFusionError)>,
    /// Whether the statement has moved rows that it did not change to other files.
    pub copies_rows: bool,
    /// Whether the statement must be planned again, which is always safe.
    pub is_stale: bool,
    /// Whether any winner removed a file, or gave one a new deletion vector.
    pub is_overtaken: bool,
    /// Whether the checker has changed the statement's actions. The caller resets this.
    pub is_amended: bool,
}

impl<'a> ConflictChecker<'a> {
    pub(crate) fn new(
        transaction: &'a Transaction,
        base: &'a Snapshot,
        app_versions: &'a AppVersions,
        reads: &'a ReadSet,
        new_files: &'a Arc<NewFiles>,
        budget: &'a Budget,
    ) -> Self {
        Self {
            transaction,
            base,
            app_versions,
            reads,
            new_files,
            budget,
            newest: base.segment.clone(),
            inherited: TextSpool::new(budget, "Weir read set", budget.share(Share::ShortList)),
            rearranged_at: None,
            passed_append: None,
            recorded: BTreeMap::new(),
            lost_partitions: RoaringBitmap::new(),
            conflict: None,
            copies_rows: false,
            is_stale: false,
            is_overtaken: false,
            is_amended: false,
        }
    }

    /// Whether the winners' `txn` actions show that this same write is already committed.
    pub(crate) fn is_repeat(&self) -> bool {
        self.app_versions.are_among(&self.recorded)
    }

    /// Checks the winners up to the newest version, and amends `actions` to commit after them.
    /// Fails on a conflict, unless the statement is a repeat.
    pub(crate) async fn catch_up(&mut self, actions: &mut Actions) -> Result<()> {
        for _ in 0..MAX_LISTINGS {
            let checked = self.newest.version;
            let newest = Segment::latest(&self.base.store, Some(&self.newest)).await?;
            let Some(newest) = newest.filter(|newest| newest.version >= checked) else {
                return Err(log_changed(checked));
            };
            for first in (checked + 1..=newest.version).step_by(WINNERS_AT_ONCE as usize) {
                let last = newest.version.min(first + WINNERS_AT_ONCE - 1);
                self.check(first..=last, actions).await?;
                // With application ids, a later winner may still show this to be a repeat.
                if self.conflict.is_some() && self.app_versions.0.is_empty() {
                    break;
                }
            }
            let looked_at = newest.version - checked;
            self.newest = newest;
            if self.is_repeat() {
                return Ok(());
            }
            if let Some((_, conflict)) = self.conflict.take() {
                return Err(conflict);
            }
            if looked_at <= FEW_WINNERS {
                break;
            }
        }
        Ok(())
    }

    async fn check(
        &mut self,
        versions: RangeInclusive<Version>,
        actions: &mut Actions,
    ) -> Result<()> {
        let (mut winners, mut events) = (vec![], FileEventSort::try_new(self.budget)?);
        let mut commits = CommitReader::open_each(&self.base.store, versions);
        while let Some(commit) = commits.try_next().await? {
            let (ours, ids) = (self.transaction, self.app_versions);
            let winner = Winner::read(commit, ours, ids, self.reads, &mut events).await?;
            self.check_winner(&winner)?;
            winners.push(winner);
        }
        if !events.is_empty() {
            self.is_overtaken = true;
            self.check_files(events, &winners, actions).await?;
        }
        // The statement is ordered before a blind append that it missed. That order is impossible
        // if the statement also follows a winner that may depend on the append.
        self.is_stale |= self
            .passed_append
            .is_some_and(|append| winners.iter().any(|winner| winner.may_depend_on(append)));
        Ok(())
    }

    fn check_winner(&mut self, winner: &Winner) -> Result<()> {
        match winner.redefinition {
            Some(reason @ ConflictReason::ProtocolChanged) => {
                self.lose_to(winner, reason, "changed the table's protocol");
            }
            Some(reason) => self.lose_to(winner, reason, "changed its schema or properties"),
            None => {}
        }
        if let Some((id, version)) = winner.app_versions.first_key_value() {
            let did = format!("recorded version {version} of application '{id}'");
            self.lose_to(winner, ConflictReason::AppVersion, &did);
            self.recorded.extend(winner.app_versions.clone());
        }
        match &winner.wanted_file {
            Some(_) if winner.is_maintenance() => {
                _ = self.rearranged_at.get_or_insert(winner.version)
            }
            Some(path) => self.check_added_rows(winner, path)?,
            None => {}
        }
        Ok(())
    }

    /// Handles a winner's new file that may hold rows which the statement would have read.
    fn check_added_rows(&mut self, winner: &Winner, path: &str) -> Result<()> {
        if winner.is_blind_append()
            && !self.transaction.redefines()
            && !self.base.definition.properties().is_serializable()?
        {
            self.passed_append = self.passed_append.into_iter().chain([winner.version]).min();
        } else {
            let did =
                format!("added '{path}', which may hold rows that the statement would have read");
            self.lose_to(winner, ConflictReason::RowsAdded, &did);
        }
        Ok(())
    }

    fn lose_to(&mut self, winner: &Winner, reason: ConflictReason, did: &str) {
        let is_about_rows =
            matches!(reason, ConflictReason::RowsAdded | ConflictReason::RowsChanged);
        // A winner that patched or rewrote a file must not cause a conflict that merging deletion
        // vectors would have avoided, so it counts as having moved rows.
        let has_vectors = self.base.definition.writes_deletion_vectors().unwrap_or(false);
        if is_about_rows && has_vectors && winner.copies_rows {
            self.rearranged_at.get_or_insert(winner.version);
        }
        if is_about_rows && self.rearranged_at.is_some_and(|version| version <= winner.version)
            || reason == ConflictReason::RowsChanged && has_vectors && self.copies_rows
        {
            // The two may touch the same file only because rows were moved, so plan again.
            self.is_stale = true;
        } else if self.conflict.as_ref().is_none_or(|(earliest, _)| winner.version < *earliest) {
            self.conflict = Some((winner.version, winner.conflict(reason, did)));
        }
    }

    fn is_row_by_row(&self) -> bool {
        matches!(self.transaction.footprint, Footprint::Deletes | Footprint::RowChanges)
    }

    /// Checks each file that the winners touched. The statement's actions on those files are taken
    /// out of `actions`, and put back amended.
    async fn check_files(
        &mut self,
        mut events: FileEventSort,
        winners: &[Winner],
        actions: &mut Actions,
    ) -> Result<()> {
        let named = |path: &str| FileAction { path: path.to_owned(), ..FileAction::default() };
        for (paths, event) in
            [(&*self.reads.paths(), FileEvent::Read), (&self.inherited, FileEvent::Inherited)]
        {
            for path in paths.iter() {
                let path = path?;
                events.push_ours(&path, event, || named(&path))?;
            }
        }
        let take = |files: &RecordBatch| {
            let rows = FileRows(files);
            let stays =
                |row| Ok(!events.push_ours(rows.path(row), FileEvent::Ours, || rows.action(row))?);
            (0..files.num_rows()).map(stays).collect()
        };
        actions.retain(self.budget, take).await?;

        let new_files = Arc::clone(self.new_files);
        let mut unite = VectorUnion {
            table: Arc::new(self.base.clone()).to_table(),
            vectors: VectorWriter::try_new(&*self.base.definition, new_files, self.budget)?,
            may_share_rows: self.transaction.footprint == Footprint::Deletes,
            budget: self.budget,
        };
        let winner = |version: Version| &winners[(version - winners[0].version) as usize];
        for file in events.by_file().await? {
            let mut file = file?;
            if self.check_file(&mut file, winner)? {
                let shared_rows = self.unite(&mut file, &mut unite, winner).await?;
                actions.rows.deleted = actions.rows.deleted.saturating_sub(shared_rows);
            }
            if !file.ours.is_empty() {
                actions.push(file_rows::encode(&file.ours)?)?;
            }
            pause().await;
        }
        unite.vectors.finish().await?;
        actions.flush()?;
        self.drop_lost_partitions(actions).await
    }

    /// Returns whether the statement's deletion vector for the file must merge with the winners'.
    fn check_file<'w>(
        &mut self,
        file: &mut FileHistory,
        winner: impl Fn(Version) -> &'w Winner,
    ) -> Result<bool> {
        let is_ours = !file.ours.is_empty();
        if self.transaction.footprint == Footprint::Rearrangement {
            if is_ours && !file.steps.is_empty() {
                self.lost_partitions.extend(self.partitions(&file_rows::encode(&file.ours)?)?);
            }
            return Ok(false);
        }
        let can_unite = !is_ours || self.base.definition.writes_deletion_vectors()?;
        for WinnerStep { version, is_removed, added, is_wanted } in &file.steps {
            let winner = winner(*version);
            let only_loses_rows = *is_removed && (added.is_none() || winner.only_hides_rows());
            if winner.is_maintenance() {
                self.is_stale |= is_ours;
                if *is_wanted && !file.is_read && !file.is_inherited {
                    file.is_inherited = true;
                    self.inherited.push(&file.path)?;
                }
            } else if only_loses_rows && self.is_row_by_row() && can_unite {
                continue;
            } else if is_ours || file.is_read {
                self.lose_file(winner, &file.path);
            } else if file.is_inherited {
                // Only reading the file can show whether the winner changed the statement's rows.
                self.is_stale = true;
            } else if *is_wanted && !only_loses_rows {
                self.check_added_rows(winner, &file.path)?;
            }
        }
        Ok(is_ours && !file.steps.is_empty() && self.conflict.is_none() && !self.is_stale)
    }

    fn lose_file(&mut self, winner: &Winner, path: &str) {
        let did = format!("changed rows in '{path}' that the statement read or changes");
        self.lose_to(winner, ConflictReason::RowsChanged, &did);
    }

    /// Merges a file's deletion vectors. Returns how many rows both sides deleted.
    async fn unite<'w>(
        &mut self,
        file: &mut FileHistory,
        unite: &mut VectorUnion<'_>,
        winner: impl Fn(Version) -> &'w Winner,
    ) -> Result<u64> {
        let ours = |removed| file.ours.iter().find(|action| action.removed == removed);
        let union = match ours(true) {
            Some(remove) => unite.unite(remove, ours(false), &file.steps).await?,
            None => Union::Clash(file.steps[0].version),
        };
        match union {
            Union::Clash(version) => self.lose_file(winner(version), &file.path),
            Union::Actions { actions, shared_rows } => {
                (file.ours, self.is_amended) = (actions, true);
                return Ok(shared_rows);
            }
        }
        Ok(0)
    }

    /// Drops maintenance's actions and new files in each partition where a winner changed one of
    /// its files. A new file may hold rows of any old file of its partition, so none can stay.
    async fn drop_lost_partitions(&mut self, actions: &mut Actions) -> Result<()> {
        if self.lost_partitions.is_empty() {
            return Ok(());
        }
        let mut unwanted =
            TextSpool::new(self.budget, "Weir new files", self.budget.share(Share::ShortList));
        let keep = |files: &RecordBatch| {
            let partitions = self.partitions(files)?.into_iter();
            let kept: BooleanBuffer =
                partitions.map(|p| !self.lost_partitions.contains(p)).collect();
            let rows = FileRows(files);
            for row in (!&(&kept | rows.removed().values())).set_indices() {
                unwanted.push(&percent_decode_str(rows.path(row)).decode_utf8_lossy())?;
            }
            Ok(kept)
        };
        actions.retain(self.budget, keep).await?;
        let unwanted = stream::iter(unwanted.into_texts().map_while(Result::ok));
        self.base.store.delete_new(unwanted.boxed()).await;
        self.lost_partitions.clear();
        (self.is_stale, self.is_amended) = (true, true);
        Ok(())
    }

    /// A hash of each file's parsed partition values, so that their spelling does not matter.
    fn partitions(&self, files: &RecordBatch) -> Result<Vec<u32>> {
        let values = partition_batch(files, &*self.base.definition)?;
        let mut hashes = vec![0; files.num_rows()];
        create_hashes(values.columns(), &RandomState::with_seed(0), &mut hashes)?;
        Ok(hashes.into_iter().map(|hash| (hash >> (u64::BITS - PARTITION_BITS)) as u32).collect())
    }
}

/// The error for a statement whose read version has since been cleaned from the log, or replaced.
pub(crate) fn log_changed(version: Version) -> DataFusionError {
    error!(
        Conflict,
        "its log was cleaned or replaced after this statement read version {version}; nothing was \
         changed, so run it again"
    )
}
