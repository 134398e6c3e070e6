//! Checking a version against its `.crc` file, which shows if lines or commits have been lost.
//!
//! A `.crc` never answers a query. A version with no `.crc`, or an unreadable one, passes.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use serde::Deserialize;

use super::checkpoint::StatsRequest;
use super::commit::CommitReader;
use super::files::checksum_path;
use super::pass::{FileLine, ReplayPass, ReplaySink};
use super::snapshot::Snapshot;
use crate::delta::protocol::action::MAX_LINE_BYTES;
use crate::delta::protocol::checksum::{Checksum, Totals};
use crate::engine::memory::Budget;
use crate::error::{ErrorKind, bail};
use crate::storage::Store;
use crate::table::{FileAction, Version};

/// The field in which Spark lists the live files of a small table.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListedFiles {
    all_files: Vec<FileAction>,
}

pub(crate) async fn read(store: &Store, version: Version) -> Option<Checksum> {
    let path = checksum_path(version);
    match store.recall(&path) {
        Some(bytes) => serde_json::from_slice(&bytes).ok(),
        None => store.read_json(&path, MAX_LINE_BYTES).await,
    }
}

impl<S: ReplaySink> ReplayPass<S> {
    /// Replays the whole log, and then fails if the version's `.crc` gives other totals.
    pub(super) async fn run_checked(self: &Arc<Self>) -> Result<()> {
        let recorded = self.snapshot.recorded_totals().await?;
        match self.run(recorded.is_some()).await?.zip(recorded) {
            Some((found, recorded)) => self.snapshot.check_totals(found, recorded).await,
            None => self.snapshot.check_last_checksum(&self.budget).await,
        }
    }
}

impl Snapshot {
    /// The totals of a version, if they have been found to agree with its log.
    pub(crate) fn checked_totals(&self, version: Version) -> Option<Totals> {
        self.last_checked.lock().filter(|(own, _)| *own == version).map(|(_, totals)| totals)
    }

    /// Records the verified totals of `version`, which is this snapshot's version or a later one.
    pub(crate) fn note_checked(&self, version: Version, totals: Totals) {
        let mut last = self.last_checked.lock();
        if last.is_none_or(|(own, _)| own <= version) {
            *last = Some((version, totals));
        }
    }

    /// The totals in this version's `.crc`. Fails if the `.crc` has another protocol or metadata.
    async fn recorded_totals(&self) -> Result<Option<Totals>> {
        let version = self.version();
        let known = self.checked_totals(version);
        if known.is_some() || !self.store.is_local() && self.segment.last_checksum < Some(version) {
            return Ok(known);
        }
        let Some(checksum) = read(&self.store, version).await else { return Ok(None) };
        if let Some(logged) = &self.logged
            && !checksum.describes(&logged.protocol, &logged.metadata)
        {
            return self.disagrees("another schema, protocol or set of properties");
        }
        Ok(Some(checksum.totals))
    }

    /// Fails unless the totals `found` by a full replay agree with those `recorded` in the `.crc`.
    async fn check_totals(&self, found: Totals, recorded: Totals) -> Result<()> {
        if !found.agrees_with(recorded) && !self.has_stray_checksum().await? {
            return self.disagrees(&format!("{recorded}, but the log has {found}"));
        }
        self.note_checked(self.version(), found);
        Ok(())
    }

    /// Whether this version's `.crc` lists data files, none of which exists. Such a `.crc` does not
    /// describe this table's rows, so a mismatch with it is no sign of lost rows.
    async fn has_stray_checksum(&self) -> Result<bool> {
        let path = checksum_path(self.version());
        let listed = self.store.read_json::<ListedFiles>(&path, MAX_LINE_BYTES).await;
        let all_files = listed.map_or(vec![], |listed| listed.all_files);
        for file in &all_files {
            if self.store.resolve(&file.path)?.head().await?.is_some() {
                return Ok(false);
            }
        }
        if !all_files.is_empty() {
            let table = self.store.name();
            tracing::warn!("'{path}' of '{table}' lists only absent files, and is passed over");
        }
        Ok(!all_files.is_empty())
    }

    fn disagrees<T>(&self, difference: &str) -> Result<T> {
        let version = self.version();
        bail!(
            Damaged,
            "'{}' says that version {version} has {difference}, so a commit has lost lines or been \
             replaced; restore the log from a backup, or delete that file to go on with the log \
             as it is",
            checksum_path(version)
        )
    }

    /// Fails if this version disagrees with its `.crc`. For statements that do not replay the log:
    /// it adds up the commits since a version whose totals are known. The log is replayed only if
    /// that sum disagrees, which also happens when a file is logged twice.
    pub(crate) async fn check_against_checksum(self: &Arc<Self>, budget: &Budget) -> Result<()> {
        let Some(recorded) = self.recorded_totals().await? else {
            return self.check_last_checksum(budget).await;
        };
        match self.totals_by_commits().await?.filter(|found| found.agrees_with(recorded)) {
            Some(_) => self.check_totals(recorded, recorded).await,
            None => ReplayPass::new(self, Discard, budget).run_checked().await,
        }
    }

    /// Checks the last version that has a `.crc`, if later commits were written without one.
    fn check_last_checksum<'a>(&'a self, budget: &'a Budget) -> BoxFuture<'a, Result<()>> {
        let checked = self.last_checked.lock().map(|(version, _)| version);
        let last = self.segment.last_checksum.filter(|&last| {
            last < self.version() && self.segment.commits().contains(&last) && checked < Some(last)
        });
        let check = async move {
            let Some(last) = last else { return Ok(()) };
            let segment = self.segment.up_to(last);
            let mut earlier = match Self::load(&self.store, segment, None, budget).await {
                Err(error) if ErrorKind::of(&error) == Some(ErrorKind::Unsupported) => {
                    return Ok(());
                }
                earlier => earlier?,
            };
            earlier.last_checked = Arc::clone(&self.last_checked);
            Arc::new(earlier).check_against_checksum(budget).await
        };
        check.boxed()
    }

    /// This version's totals: those of an earlier version, if known, plus the commits since.
    async fn totals_by_commits(&self) -> Result<Option<Totals>> {
        let (first, last) = self.segment.commits().into_inner();
        let checked =
            self.last_checked.lock().filter(|(own, _)| (first..=last + 1).contains(&(own + 1)));
        let (first, start) = match (checked, self.segment.checkpoint) {
            (Some((version, totals)), _) => (version + 1, Some(totals)),
            (None, Some(found)) => {
                (first, read(&self.store, found.version).await.map(|c| c.totals))
            }
            (None, None) => (first, Some(Totals::EMPTY)),
        };
        let Some(mut added) = start else { return Ok(None) };
        let mut removed = Totals::EMPTY;
        let mut commits = CommitReader::open_each(&self.store, self.segment.json_files_from(first));
        while let Some(mut commit) = commits.try_next().await? {
            while let Some::<Vec<FileLine>>(lines) = commit.next().await? {
                for FileLine { add, remove } in lines {
                    add.iter().for_each(|file| added.count(file.bytes(), file.deleted_rows()));
                    remove.iter().for_each(|file| removed.count(file.bytes(), file.deleted_rows()));
                }
            }
        }
        Ok(added.minus(removed))
    }
}

/// The sink of a replay that runs only to count the files.
struct Discard;

impl ReplaySink for Discard {
    fn stats(&self) -> StatsRequest<'_> {
        StatsRequest::default()
    }

    async fn take(&self, _: RecordBatch) -> Result<()> {
        Ok(())
    }
}
