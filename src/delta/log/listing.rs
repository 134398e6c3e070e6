//! Listing `_delta_log`, to find the [`Segment`] of a version.

use std::collections::{BTreeSet, HashMap};
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use roaring::RoaringTreemap;
use serde_json::Value;

use super::files::{
    Checkpoint, DROP_MARKER, JsonFile, LAST_CHECKPOINT, LOG_FOLDER, LogFileName, Naming,
    checksum_path, commit_path, has_bytes,
};
use super::segment::{CommitFileMetas, Segment};
use crate::error::{bail, error};
use crate::storage::{Listed, Store, file_name};
use crate::table::Version;

/// A local folder cannot be listed from a name onward. Past this many entries, it is quicker to
/// ask for the versions after a known checkpoint one by one.
const MAX_LOCAL_LISTING: usize = 1024;
/// How many absent versions in a row are taken as the end of the log, rather than as a gap.
const PROBE_BEYOND: u64 = 100;
/// How far before the last known version a remote log is listed, for checkpoints written since.
/// With a `.crc` for each commit, that many versions fit in one page of the listing.
const LOOK_BACK: u64 = 300;
/// How many log compaction files are remembered. For any others, the commits are read instead.
const MAX_COMPACTIONS: usize = 1024;

impl Segment {
    /// Finds the segment of the newest version, if the table exists.
    ///
    /// A segment that is `known`, or the checkpoint named in `_last_checkpoint`, only shortens the
    /// search. If it does not lead to a whole segment, the whole log is listed.
    pub(crate) async fn latest(store: &Store, known: Option<&Self>) -> Result<Option<Self>> {
        if let Some(known) = known.filter(|known| known.commit_metas.of(known.version).is_some())
            && let Some(listing) = Listing::after(store, known).await?
            && let Some(Ok(segment)) = listing.newest_segment()
        {
            return Ok(Some(segment));
        }
        let known = known.and_then(|known| known.checkpoint);
        let hint = match known {
            Some(known) => Some(known),
            None => read_hint(store).await,
        };
        if let Some(hint) = hint {
            let mut listing = Listing::from_checkpoint(store, hint).await?;
            if listing.checkpoint.is_some() {
                listing = listing.without_gaps(store).await?;
            }
            if let Some(Ok(segment)) = listing.newest_segment()
                && (listing.checkpoint == known || listing.has_sound_checkpoint(store).await?)
            {
                return Ok(Some(segment));
            }
        }
        let listing = Listing::whole(store, Version::MAX).await?;
        match listing.newest_segment() {
            None | Some(Err(_)) if listing.is_dropped => Err(dropped()),
            None => {
                check_no_later_checksum(None, listing.last_checksum, store).await.map(|()| None)
            }
            Some(segment) => segment.map(Some),
        }
    }

    /// Finds the segment of a version, given that of the newest.
    pub(crate) async fn at(store: &Store, version: Version, newest: &Self) -> Result<Self> {
        if newest.commits().contains(&version) && newest.compactions.is_empty() {
            return Ok(newest.up_to(version));
        }
        let listing = Listing::whole(store, version).await?;
        if version > newest.version || !listing.has_start() {
            let cause = match version > newest.version {
                true => format!("there is no version {version}"),
                false => format!("version {version} has been cleaned from the log"),
            };
            let oldest = listing.oldest().unwrap_or(newest.version);
            bail!(NotFound, "{cause}; it has versions {oldest} to {}", newest.version);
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

/// Fails if a `.crc` exists for a version after the newest commit, which shows a lost commit.
pub(super) async fn check_no_later_checksum(
    newest: Option<Version>,
    last_checksum: Option<Version>,
    store: &Store,
) -> Result<()> {
    let Some(last) = last_checksum.filter(|_| last_checksum > newest) else { return Ok(()) };
    // A listing may miss a commit that is made while it runs, yet see that commit's `.crc`.
    if store.object(&commit_path(last))?.head().await?.is_none() {
        let end = newest.map_or("has no commit".into(), |own| format!("ends at version {own}"));
        bail!(
            Damaged,
            "its log {end}, but '{}' shows that it reached {last}; restore the later commits from \
             a backup, or delete their .crc files to go on without them",
            checksum_path(last)
        );
    }
    Ok(())
}

/// The files found in `_delta_log`. A listing takes about one bit of memory for each commit.
#[derive(Default)]
struct Listing {
    commits: RoaringTreemap,
    /// The newest checkpoint that has all of its parts.
    checkpoint: Option<Checkpoint>,
    /// How many parts have been seen of each newer, incomplete checkpoint.
    partial: HashMap<Checkpoint, u32>,
    oldest_checkpoint: Option<Version>,
    last_checksum: Option<Version>,
    is_dropped: bool,
    /// The last and the first version of each log compaction file.
    compactions: BTreeSet<(Version, Version)>,
    /// Checkpoints from this version on are ignored, since one had a missing or empty part.
    unsound_from: Option<Version>,
    /// The object metadata of the newest commit and of the `watched` one, if the listing gave it.
    commit_metas: CommitFileMetas,
    watched: Option<Version>,
}

impl Listing {
    /// Lists the whole log, and keeps the files of the versions up to `up_to`.
    async fn whole(store: &Store, up_to: Version) -> Result<Self> {
        let mut unsound_from = None;
        loop {
            let mut listing = Self { unsound_from, ..Self::default() };
            let visit = |name: &str, info| {
                listing.add(name, info, 0..=up_to);
                ControlFlow::Continue(())
            };
            let _ = store.list(LOG_FOLDER, "0", visit).await?;
            if listing.has_sound_checkpoint(store).await? {
                return listing.without_gaps(store).await;
            }
            unsound_from = listing.checkpoint.map(|checkpoint| checkpoint.version);
        }
    }

    /// A listing is not atomic: it may miss a commit that is made while it runs, yet see the next.
    /// So each missing commit is requested by name, up to the first that is really absent.
    async fn without_gaps(mut self, store: &Store) -> Result<Self> {
        let Some(version) = self.newest() else { return Ok(self) };
        let first = self.checkpoint.map_or(0, |checkpoint| checkpoint.version + 1);
        for (last, start) in std::mem::take(&mut self.compactions) {
            let path = JsonFile::Compacted(start, last).path();
            if start >= first && (!store.is_local() || has_bytes(store, &path).await?) {
                self.compactions.insert((last, start));
            }
        }
        for commit in first..=version {
            if !self.commits.contains(commit) {
                match store.object(&commit_path(commit))?.head().await? {
                    Some(_) => self.commits.insert(commit),
                    None => break,
                };
            }
        }
        Ok(self)
    }

    /// Whether no part of the checkpoint is missing or empty.
    async fn has_sound_checkpoint(&self, store: &Store) -> Result<bool> {
        match self.checkpoint {
            // A remote listing has left out the parts that are empty.
            Some(checkpoint) if store.is_local() => checkpoint.exists(store).await,
            _ => Ok(true),
        }
    }

    /// Lists a remote log from near the end of the `known` segment, and takes earlier files from
    /// that segment. `None` if the segment's last commit is gone or has been replaced.
    async fn after(store: &Store, known: &Segment) -> Result<Option<Self>> {
        let first = known.checkpoint.map_or(0, |checkpoint| checkpoint.version);
        let start = first.max(known.version.saturating_sub(LOOK_BACK));
        let mut listing = Self { watched: Some(known.version), ..Self::default() };
        if start > first {
            (listing.checkpoint, listing.compactions) =
                (known.checkpoint, (*known.compactions).clone());
            listing.commits.insert_range(first..start);
        }
        let visit = |name: &str, info| {
            listing.add(name, info, start..=Version::MAX);
            ControlFlow::Continue(())
        };
        let _ = store.list(LOG_FOLDER, &format!("{start:020}"), visit).await?;
        let last = listing.commit_metas.of(known.version);
        if last.is_none() || last != known.commit_metas.of(known.version) || !listing.has_start() {
            return Ok(None);
        }
        listing.without_gaps(store).await.map(Some)
    }

    /// Lists the log from a checkpoint on. A long local log is probed instead.
    async fn from_checkpoint(store: &Store, start: Checkpoint) -> Result<Self> {
        let (mut listing, mut entries) = (Self::default(), 0);
        let visit = |name: &str, info| {
            listing.add(name, info, start.version..=Version::MAX);
            entries += 1;
            match store.is_local() && entries > MAX_LOCAL_LISTING {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        };
        match store.list(LOG_FOLDER, &format!("{:020}", start.version), visit).await? {
            ControlFlow::Continue(()) => Ok(listing),
            ControlFlow::Break(()) => {
                // Any commit already seen past a long gap shows that the gap is not the end.
                let mut probed = Self::probe(store, start).await?;
                probed.commits |= listing.commits;
                probed.last_checksum = probed.last_checksum.max(listing.last_checksum);
                probed.is_dropped = store.object(DROP_MARKER)?.head().await?.is_some();
                Ok(probed)
            }
        }
    }

    /// Asks for each version after `start` by name, until `PROBE_BEYOND` in a row are absent.
    async fn probe(store: &Store, start: Checkpoint) -> Result<Self> {
        let mut listing = Self::default();
        if !start.exists(store).await? {
            return Ok(listing);
        }
        listing.checkpoint = Some(start);
        let (mut version, mut newest) = (start.version, start.version);
        while version < newest + PROBE_BEYOND {
            version += 1;
            if store.object(&commit_path(version))?.head().await?.is_some() {
                listing.commits.insert(version);
                newest = version;
                let checkpoint = Checkpoint::classic(version);
                if checkpoint.exists(store).await? {
                    listing.checkpoint = Some(checkpoint);
                }
            }
        }
        let next = store.object(&checksum_path(newest + 1))?.head().await?;
        listing.last_checksum = next.map(|_| newest + 1);
        Ok(listing)
    }

    fn add(&mut self, name: &str, info: Option<Listed>, wanted: RangeInclusive<Version>) {
        let is_empty = info.is_some_and(|listed| listed.info.size == 0);
        self.is_dropped |= name == file_name(DROP_MARKER);
        match LogFileName::parse(name) {
            Some(LogFileName::Commit(version)) if wanted.contains(&version) => {
                self.commits.insert(version);
                let commit_metas = info.map(|info| (version, info));
                if self.commits.max() == Some(version) {
                    self.commit_metas.0[0] = commit_metas;
                }
                if self.watched == Some(version) {
                    self.commit_metas.0[1] = commit_metas;
                }
            }
            Some(LogFileName::Checksum(version)) if wanted.contains(&version) => {
                self.last_checksum = self.last_checksum.max(Some(version));
            }
            Some(LogFileName::Compacted(first, last))
                if wanted.contains(&first) && wanted.contains(&last) && !is_empty =>
            {
                self.compactions.insert((last, first));
                if self.compactions.len() > MAX_COMPACTIONS {
                    self.compactions.pop_first();
                }
            }
            Some(LogFileName::Checkpoint(checkpoint)) => {
                self.oldest_checkpoint =
                    self.oldest_checkpoint.into_iter().chain([checkpoint.version]).min();
                if wanted.contains(&checkpoint.version) && !is_empty {
                    self.add_part(checkpoint);
                }
            }
            _ => {}
        }
    }

    fn add_part(&mut self, checkpoint: Checkpoint) {
        if self.checkpoint.is_some_and(|best| best.version >= checkpoint.version)
            || self.unsound_from.is_some_and(|unsound| checkpoint.version >= unsound)
        {
            return;
        }
        let seen = self.partial.entry(checkpoint).or_default();
        *seen += 1;
        if *seen == checkpoint.parts() {
            self.checkpoint = Some(checkpoint);
            self.partial.retain(|other, _| other.version > checkpoint.version);
        }
    }

    /// Whether a replay has somewhere to start: a complete checkpoint, or commit 0.
    fn has_start(&self) -> bool {
        self.checkpoint.is_some() || self.commits.contains(0)
    }

    /// The oldest version that a replay can start from: commit 0, or else the oldest checkpoint.
    fn oldest(&self) -> Option<Version> {
        self.commits.contains(0).then_some(0).or(self.oldest_checkpoint)
    }

    fn newest(&self) -> Option<Version> {
        self.commits.max().max(self.checkpoint.map(|checkpoint| checkpoint.version))
    }

    fn newest_segment(&self) -> Option<Result<Segment>> {
        self.newest().map(|newest| self.segment(newest))
    }

    /// The segment that ends at `version`. Fails if one of its commits is missing.
    fn segment(&self, version: Version) -> Result<Segment> {
        let segment = Segment {
            checkpoint: self.checkpoint,
            version,
            compactions: Arc::new(self.compactions.clone()),
            commit_metas: self.commit_metas,
            last_checksum: self.last_checksum,
            is_dropped: self.is_dropped,
        };
        let is_missing =
            |file: &JsonFile| matches!(*file, JsonFile::Commit(v) if !self.commits.contains(v));
        let first_missing = || segment.commits().map(JsonFile::Commit).find(is_missing);
        match segment.json_files().find(is_missing).and_then(|_| first_missing()) {
            None => Ok(segment),
            Some(missing) => bail!(
                Damaged,
                "the log has a gap: version {version} needs {missing}, which is missing; restore \
                 '{}' from a backup",
                missing.path()
            ),
        }
    }
}
