//! Finding the checkpoint and the commits that make up a version.

use std::collections::HashMap;
use std::ops::{ControlFlow, RangeInclusive};

use datafusion::error::Result;
use futures::TryStreamExt;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use crate::error::bail;
use crate::protocol::Version;
use crate::storage::Store;

pub(crate) const FOLDER: &str = "_delta_log";
pub(crate) const LAST_CHECKPOINT: &str = "_delta_log/_last_checkpoint";

/// A local folder cannot be listed from a name onward. Past this many entries, it is quicker to
/// ask for the versions after a known checkpoint one by one.
const MAX_LOCAL_LISTING: usize = 1024;
/// How many absent versions in a row are taken as the end of the log, rather than as a gap.
const PROBE_BEYOND: u64 = 100;

pub(crate) fn commit_path(version: Version) -> String {
    format!("{FOLDER}/{version:020}.json")
}

/// A checkpoint in one file, or in numbered parts. `_last_checkpoint` spells it the same way.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub version: Version,
    pub parts: Option<u32>,
}

impl Checkpoint {
    /// The path of a part, counted from one.
    pub(crate) fn path(self, part: u32) -> String {
        let version = self.version;
        match self.parts {
            None => format!("{FOLDER}/{version:020}.checkpoint.parquet"),
            Some(parts) => {
                format!("{FOLDER}/{version:020}.checkpoint.{part:010}.{parts:010}.parquet")
            }
        }
    }

    pub(crate) fn paths(self) -> impl Iterator<Item = String> {
        (1..=self.parts.unwrap_or(1)).map(move |part| self.path(part))
    }

    pub(crate) async fn exists(self, store: &Store) -> Result<bool> {
        for path in self.paths() {
            if store.object(&path)?.head().await?.is_none_or(|info| info.size == 0) {
                return Ok(false);
            }
        }
        Ok(self.parts != Some(0))
    }
}

/// The files of one version: perhaps a checkpoint, and every commit after it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Segment {
    pub checkpoint: Option<Checkpoint>,
    pub version: Version,
}

impl Segment {
    pub(crate) fn commits(&self) -> RangeInclusive<Version> {
        self.checkpoint.map_or(0, |checkpoint| checkpoint.version + 1)..=self.version
    }

    /// Finds the segment of the newest version, if the table exists.
    ///
    /// A checkpoint that is `known`, or named in `_last_checkpoint`, only shortens the search. If
    /// it does not lead to a whole segment, the whole log is listed.
    pub(crate) async fn latest(store: &Store, known: Option<Checkpoint>) -> Result<Option<Self>> {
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
        listing.newest().map(|newest| listing.segment(newest)).transpose()
    }

    /// Finds the segment of a version that is no later than the newest.
    pub(crate) async fn at(store: &Store, version: Version) -> Result<Self> {
        let listing = Listing::whole(store, version).await?;
        if listing.checkpoint.is_none() && !listing.commits.contains(0) {
            bail!(NotFound, "version {version} has been cleaned from the log; read a later one");
        }
        listing.segment(version)
    }
}

/// The versions whose commits are still in the log.
pub(crate) async fn retained_commits(store: &Store) -> Result<RoaringTreemap> {
    Ok(Listing::whole(store, Version::MAX).await?.commits)
}

/// What `_last_checkpoint` says, if it can be read.
pub(crate) async fn read_hint(store: &Store) -> Option<Checkpoint> {
    const MAX_BYTES: usize = 1 << 20;
    let mut chunks = store.object(LAST_CHECKPOINT).ok()?.stream(MAX_BYTES).await.ok()?;
    let mut text = vec![];
    while let Some(chunk) = chunks.try_next().await.ok()?.filter(|_| text.len() < MAX_BYTES) {
        text.extend_from_slice(&chunk);
    }
    serde_json::from_slice(&text)
        .ok()
        .filter(|hint: &Checkpoint| i64::try_from(hint.version).is_ok())
}

/// What the names in the log say, in about a bit for each commit.
#[derive(Default)]
struct Listing {
    commits: RoaringTreemap,
    /// The newest checkpoint that has all of its parts.
    checkpoint: Option<Checkpoint>,
    /// The parts seen of checkpoints that are newer still.
    partial: HashMap<Checkpoint, u32>,
    has_v2_checkpoint: bool,
    /// Checkpoints from this version on are passed over.
    unsound_from: Option<Version>,
}

impl Listing {
    async fn whole(store: &Store, up_to: Version) -> Result<Self> {
        let mut unsound_from = None;
        loop {
            let mut listing = Self { unsound_from, ..Self::default() };
            let visit = |name: &str| {
                listing.add(name, 0..=up_to);
                ControlFlow::Continue(())
            };
            let _ = store.list(FOLDER, "0", visit).await?;
            if listing.has_sound_checkpoint(store).await? {
                return listing.without_gaps(store).await;
            }
            unsound_from = listing.checkpoint.map(|checkpoint| checkpoint.version);
        }
    }

    /// A listing is no snapshot: it may miss a commit that is made while it runs, and see the next.
    /// So each commit that it lacks is asked for by name, up to the first that is really absent.
    async fn without_gaps(mut self, store: &Store) -> Result<Self> {
        let Some(version) = self.newest() else { return Ok(self) };
        for commit in (Segment { checkpoint: self.checkpoint, version }).commits() {
            if !self.commits.contains(commit) {
                match store.object(&commit_path(commit))?.head().await? {
                    Some(_) => self.commits.insert(commit),
                    None => break,
                };
            }
        }
        Ok(self)
    }

    /// A writer that crashed may have left an empty file under a checkpoint's name.
    async fn has_sound_checkpoint(&self, store: &Store) -> Result<bool> {
        match self.checkpoint {
            Some(checkpoint) => checkpoint.exists(store).await,
            None => Ok(true),
        }
    }

    async fn from(store: &Store, start: Checkpoint) -> Result<Self> {
        let (mut listing, mut entries) = (Self::default(), 0);
        let visit = |name: &str| {
            listing.add(name, start.version..=Version::MAX);
            entries += 1;
            match store.is_local() && entries > MAX_LOCAL_LISTING {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        };
        match store.list(FOLDER, &format!("{:020}", start.version), visit).await? {
            ControlFlow::Continue(()) => Ok(listing),
            ControlFlow::Break(()) => {
                // Any commit already seen past a long gap shows that the gap is not the end.
                let mut probed = Self::probe(store, start).await?;
                probed.commits |= listing.commits;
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
                let checkpoint = Checkpoint { version, parts: None };
                if checkpoint.exists(store).await? {
                    listing.checkpoint = Some(checkpoint);
                }
            }
        }
        Ok(listing)
    }

    fn add(&mut self, name: &str, wanted: RangeInclusive<Version>) {
        let number = |text: &str, digits: usize| {
            let is_number = text.len() == digits && text.bytes().all(|b| b.is_ascii_digit());
            is_number.then(|| text.parse::<i64>().ok()).flatten().map(|number| number as u64)
        };
        let Some((version, rest)) = name.split_once('.') else { return };
        let Some(version) = number(version, 20).filter(|version| wanted.contains(version)) else {
            return;
        };
        match rest.split('.').collect::<Vec<_>>()[..] {
            ["json"] => drop(self.commits.insert(version)),
            ["checkpoint", "parquet"] => self.add_part(Checkpoint { version, parts: None }),
            ["checkpoint", part, parts, "parquet"] => {
                if let (Some(part), Some(parts)) = (number(part, 10), number(parts, 10))
                    && (1..=parts).contains(&part)
                    && let Ok(parts) = u32::try_from(parts)
                {
                    self.add_part(Checkpoint { version, parts: Some(parts) });
                }
            }
            ["checkpoint", _, "parquet" | "json"] => self.has_v2_checkpoint = true,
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
        if *seen == checkpoint.parts.unwrap_or(1) {
            self.checkpoint = Some(checkpoint);
            self.partial.retain(|other, _| other.version > checkpoint.version);
        }
    }

    fn newest(&self) -> Option<Version> {
        self.commits.max().max(self.checkpoint.map(|checkpoint| checkpoint.version))
    }

    fn segment(&self, version: Version) -> Result<Segment> {
        let segment = Segment { checkpoint: self.checkpoint, version };
        match segment.commits().find(|&commit| !self.commits.contains(commit)) {
            None => Ok(segment),
            Some(_) if self.has_v2_checkpoint => {
                bail!(Unsupported, "Weir does not implement reading a table that uses v2Checkpoint")
            }
            Some(missing) => bail!(
                Damaged,
                "the log has a gap: version {version} needs commit {missing}, which is missing; \
                 restore '{}' from a backup",
                commit_path(missing)
            ),
        }
    }
}
