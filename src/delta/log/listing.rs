//! Listing `_delta_log`, to find its commits, checkpoints, `.crc` files and log compaction files.

use std::collections::{BTreeSet, HashMap};
use std::ops::{ControlFlow, RangeInclusive};
use std::sync::Arc;

use datafusion::error::Result;
use roaring::RoaringTreemap;

use super::files::{
    Checkpoint, DROP_MARKER, JsonFile, LOG_FOLDER, LogFileName, checksum_path, commit_path,
    has_bytes,
};
use super::segment::{CommitFileMetas, Segment};
use crate::error::bail;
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

/// The files found in `_delta_log`. A listing takes about one bit of memory for each commit.
#[derive(Default)]
pub(super) struct Listing {
    pub commits: RoaringTreemap,
    /// The newest checkpoint that has all of its parts.
    pub checkpoint: Option<Checkpoint>,
    /// How many parts have been seen of each newer, incomplete checkpoint.
    partial: HashMap<Checkpoint, u32>,
    oldest_checkpoint: Option<Version>,
    pub last_checksum: Option<Version>,
    pub is_dropped: bool,
    /// The last and the first version of each log compaction file.
    compactions: BTreeSet<(Version, Version)>,
    /// Checkpoints from this version on are ignored, since one had a missing or empty part.
    unsound_from: Option<Version>,
    /// The object metadata of the newest commit and of the `watched` one, if the listing gave it.
    described: CommitFileMetas,
    watched: Option<Version>,
}

impl Listing {
    pub(super) async fn whole(store: &Store, up_to: Version) -> Result<Self> {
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
    pub(super) async fn without_gaps(mut self, store: &Store) -> Result<Self> {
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

    pub(super) async fn has_sound_checkpoint(&self, store: &Store) -> Result<bool> {
        match self.checkpoint {
            // A remote listing has left out the parts that are empty.
            Some(checkpoint) if store.is_local() => checkpoint.exists(store).await,
            _ => Ok(true),
        }
    }

    /// Lists a remote log from near the end of the `known` segment, and takes earlier files from
    /// that segment. `None` if the segment's last commit is gone or has been replaced.
    pub(super) async fn after(store: &Store, known: &Segment) -> Result<Option<Self>> {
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
        let last = listing.described.of(known.version);
        if last.is_none() || last != known.described.of(known.version) {
            return Ok(None);
        }
        if listing.checkpoint.is_none() && !listing.commits.contains(0) {
            return Ok(None);
        }
        listing.without_gaps(store).await.map(Some)
    }

    pub(super) async fn from(store: &Store, start: Checkpoint) -> Result<Self> {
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
                let described = info.map(|info| (version, info));
                if self.commits.max() == Some(version) {
                    self.described.0[0] = described;
                }
                if self.watched == Some(version) {
                    self.described.0[1] = described;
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

    /// The oldest version that a replay can start from: commit 0, or else the oldest checkpoint.
    pub(super) fn oldest(&self) -> Option<Version> {
        self.commits.contains(0).then_some(0).or(self.oldest_checkpoint)
    }

    pub(super) fn newest(&self) -> Option<Version> {
        self.commits.max().max(self.checkpoint.map(|checkpoint| checkpoint.version))
    }

    pub(super) fn segment(&self, version: Version) -> Result<Segment> {
        let compactions = Arc::new(self.compactions.clone());
        let segment = Segment {
            checkpoint: self.checkpoint,
            version,
            compactions,
            described: self.described,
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
