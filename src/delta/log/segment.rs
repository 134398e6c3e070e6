//! Finding the checkpoint and the commits that make up a version.

use std::collections::BTreeSet;
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use roaring::RoaringTreemap;
use serde_json::Value;

use super::checksum::check_none_is_past;
use super::files::{
    Checkpoint, JsonFile, LAST_CHECKPOINT, LOG_FOLDER, LogFileName, Naming, checksum_path,
    commit_path,
};
use super::listing::Listing;
use crate::error::error;
use crate::storage::{Listed, Store, file_name};
use crate::table::Version;

/// The files of one version: perhaps a checkpoint, and every commit after it.
#[derive(Debug, Clone)]
pub(crate) struct Segment {
    pub checkpoint: Option<Checkpoint>,
    pub version: Version,
    /// The last and the first version of each log compaction file.
    pub(super) compactions: Arc<BTreeSet<(Version, Version)>>,
    pub(super) described: CommitFileMetas,
    /// The last version that was seen to have a `.crc`.
    pub(super) last_checksum: Option<Version>,
    /// Whether the log has a `DROP_MARKER`.
    pub(super) is_dropped: bool,
}

/// The object metadata of up to two commit files, from a listing. It shows if one is replaced.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct CommitFileMetas(pub [Option<(Version, Listed)>; 2]);

impl CommitFileMetas {
    pub(super) fn of(self, version: Version) -> Option<Listed> {
        self.0.into_iter().flatten().find(|(own, _)| *own == version).map(|(_, info)| info)
    }
}

/// The object metadata of a commit file, if it exists. A remote store is asked by a listing, whose
/// modification times may be more precise than those of a HEAD request.
pub(super) async fn describe(store: &Store, version: Version) -> Result<Option<Listed>> {
    let (path, mut found) = (commit_path(version), None);
    if store.is_local() {
        return Ok(store.object(&path)?.head().await?.map(|info| Listed { info, tag: 0 }));
    }
    let visit = |name: &str, info| {
        found = info;
        if name == file_name(&path) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let is_listed = store.list(LOG_FOLDER, &format!("{version:020}"), visit).await?.is_break();
    Ok(found.filter(|_| is_listed))
}

impl Segment {
    pub(crate) fn commits(&self) -> RangeInclusive<Version> {
        self.checkpoint.map_or(0, |checkpoint| checkpoint.version + 1)..=self.version
    }

    /// A commit file's object metadata: from this segment's listing if known, or else fetched now.
    pub(super) async fn describe(&self, store: &Store, version: Version) -> Result<Option<Listed>> {
        match self.described.of(version) {
            Some(info) => Ok(Some(info)),
            None => describe(store, version).await,
        }
    }

    /// The segment of another version that has the same checkpoint.
    pub(crate) fn up_to(&self, version: Version) -> Self {
        Self { version, ..self.clone() }
    }

    /// The commit files and log compaction files that cover the segment's commits, newest first.
    pub(crate) fn json_files(&self) -> impl Iterator<Item = JsonFile> + Send + use<> {
        self.json_files_from(*self.commits().start())
    }

    /// Like `json_files`, but only for the commits from `first` on.
    pub(super) fn json_files_from(
        &self,
        first: Version,
    ) -> impl Iterator<Item = JsonFile> + Send + use<> {
        let (compactions, mut next) = (Arc::clone(&self.compactions), Some(self.version));
        std::iter::from_fn(move || {
            let last = next.filter(|&last| last >= first)?;
            let longest = compactions.range((last, first)..=(last, last)).next();
            next = longest.map_or(last, |&(_, start)| start).checked_sub(1);
            Some(
                longest
                    .map_or(JsonFile::Commit(last), |&(_, start)| JsonFile::Compacted(start, last)),
            )
        })
    }

    /// The paths of the JSON files from `first` on, of the version's `.crc` if it has one, and then
    /// of the checkpoint if `has_checkpoint`.
    pub(super) fn paths_from(
        &self,
        first: Version,
        has_checkpoint: bool,
    ) -> BoxStream<'static, String> {
        let checkpoint =
            self.checkpoint.filter(|_| has_checkpoint).into_iter().flat_map(Checkpoint::paths);
        let checksum = self.last_checksum.filter(|&last| last == self.version).map(checksum_path);
        let commits = self.json_files_from(first).map(JsonFile::path);
        stream::iter(commits.chain(checksum).chain(checkpoint)).boxed()
    }

    /// Finds the segment of the newest version, if the table exists.
    ///
    /// A segment that is `known`, or the checkpoint named in `_last_checkpoint`, only shortens the
    /// search. If it does not lead to a whole segment, the whole log is listed.
    pub(crate) async fn latest(store: &Store, known: Option<&Self>) -> Result<Option<Self>> {
        if let Some(known) = known.filter(|known| known.described.of(known.version).is_some())
            && let Some(listing) = Listing::after(store, known).await?
            && let Some(Ok(segment)) = listing.newest().map(|newest| listing.segment(newest))
        {
            return Ok(Some(segment));
        }
        let known = known.and_then(|known| known.checkpoint);
        let hint = match known {
            Some(known) => Some(known),
            None => read_hint(store).await,
        };
        if let Some(hint) = hint {
            let mut listing = Listing::from(store, hint).await?;
            if listing.checkpoint.is_some() {
                listing = listing.without_gaps(store).await?;
            }
            if let Some(Ok(segment)) = listing.newest().map(|newest| listing.segment(newest))
                && (listing.checkpoint == known || listing.has_sound_checkpoint(store).await?)
            {
                return Ok(Some(segment));
            }
        }
        let listing = Listing::whole(store, Version::MAX).await?;
        match listing.newest().map(|newest| listing.segment(newest)) {
            None | Some(Err(_)) if listing.is_dropped => Err(dropped()),
            None => check_none_is_past(None, listing.last_checksum, store).await.map(|()| None),
            Some(segment) => segment.map(Some),
        }
    }

    /// Finds the segment of a version, given that of the newest.
    pub(crate) async fn at(store: &Store, version: Version, newest: &Self) -> Result<Self> {
        if newest.commits().contains(&version) && newest.compactions.is_empty() {
            return Ok(newest.up_to(version));
        }
        let listing = Listing::whole(store, version).await?;
        if version > newest.version || listing.checkpoint.is_none() && !listing.commits.contains(0)
        {
            return Err(no_version(
                version,
                listing.oldest().unwrap_or(newest.version),
                newest.version,
            ));
        }
        listing.segment(version)
    }
}

pub(super) fn dropped() -> DataFusionError {
    error!(
        NotFound,
        "it has been dropped; in its warehouse, UNDROP it, or DROP it again to free its folder"
    )
}

fn no_version(version: Version, oldest: Version, newest: Version) -> DataFusionError {
    let cause = match version > newest {
        true => format!("there is no version {version}"),
        false => format!("version {version} has been cleaned from the log"),
    };
    error!(NotFound, "{cause}; it has versions {oldest} to {newest}")
}

/// The versions whose commits are still in the log.
pub(crate) async fn retained_commits(store: &Store) -> Result<RoaringTreemap> {
    Ok(Listing::whole(store, Version::MAX).await?.commits)
}

/// The oldest version that can be loaded, and whose commit is still in the log.
pub(crate) async fn oldest_version(store: &Store) -> Result<Version> {
    let listing = Listing::whole(store, Version::MAX).await?;
    Ok(listing.oldest().max(listing.commits.min()).unwrap_or(0))
}

/// The newest complete checkpoint at or before `version`.
pub(crate) async fn checkpoint_before(
    store: &Store,
    version: Version,
) -> Result<Option<Checkpoint>> {
    Ok(Listing::whole(store, version).await?.checkpoint)
}

/// What `_last_checkpoint` says, if it can be read.
pub(crate) async fn read_hint(store: &Store) -> Option<Checkpoint> {
    let hint: Value = store.read_json(LAST_CHECKPOINT, 1 << 20).await?;
    let version = u64::try_from(hint["version"].as_i64()?).ok()?;
    let named = hint["v2Checkpoint"]["path"].as_str().and_then(|path| path.rsplit('/').next());
    match (named.and_then(LogFileName::parse), hint["parts"].as_u64()) {
        (Some(LogFileName::Checkpoint(checkpoint)), _) => Some(checkpoint),
        (_, Some(parts)) => {
            Some(Checkpoint { version, naming: Naming::Parts(parts.try_into().ok()?) })
        }
        _ => Some(Checkpoint::classic(version)),
    }
}

/// The version of the next commit: 0 if the table does not exist yet.
pub(crate) fn version_after(newest: Option<&Segment>) -> Version {
    newest.map_or(0, |newest| newest.version + 1)
}
