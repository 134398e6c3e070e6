//! Reading `commitInfo`, and finding a version by timestamp.

use chrono::DateTime;
use datafusion::error::Result;
use futures::TryStreamExt;
use roaring::RoaringTreemap;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::commit::CommitReader;
use super::files::{LOG_FOLDER, LogFileName, commit_path};
use super::listing::retained_commits;
use super::snapshot::Snapshot;
use crate::error::{bail, error};
use crate::pause::pause;
use crate::storage::Store;
use crate::table::Version;

/// A line of a commit, parsed only for its `commitInfo`, which may be any JSON.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct InfoLine {
    commit_info: Option<Value>,
}

/// The fields of a commit's `commitInfo` action. Empty if it has none.
#[derive(Debug)]
pub(crate) struct CommitInfo {
    pub version: Version,
    pub fields: Map<String, Value>,
}

impl CommitInfo {
    /// Reads a commit as far as its `commitInfo`, which is usually first.
    pub(crate) async fn read(mut commit: CommitReader<InfoLine>) -> Result<Self> {
        let version = commit.version();
        while let Some(lines) = commit.next().await? {
            if let Some(Value::Object(fields)) = lines.into_iter().find_map(|line| line.commit_info)
            {
                return Ok(Self { version, fields });
            }
        }
        Ok(Self { version, fields: Map::new() })
    }

    pub(crate) async fn of(store: &Store, version: Version) -> Result<Self> {
        Self::read(CommitReader::open(store, version).await?).await
    }

    /// The commit's unique `txnId`, if its writer recorded one.
    pub(crate) fn id(&self) -> Option<String> {
        self.fields.get("txnId")?.as_str().map(str::to_owned)
    }

    /// The commit's in-commit timestamp, in milliseconds.
    pub(crate) fn in_commit_timestamp(&self) -> Option<i64> {
        self.fields.get("inCommitTimestamp")?.as_i64()
    }

    /// When the commit was made, in milliseconds: its in-commit timestamp if it has one, or else
    /// the modification time of its file.
    pub(crate) async fn timestamp(&self, store: &Store) -> Result<Option<i64>> {
        if let Some(recorded) = self.in_commit_timestamp() {
            return Ok(Some(recorded));
        }
        let info = store.object(&commit_path(self.version))?.head().await?;
        Ok(info.map(|info| info.modified.timestamp_millis()))
    }
}

/// The newest version that was committed at or before a time, in milliseconds, if the log has one.
pub(crate) async fn find_version_at(newest: &Snapshot, time: i64) -> Result<Option<Version>> {
    let (store, definition) = (&newest.store, &newest.definition);
    let versions = retained_commits(store).await?;
    let since = match definition.has_commit_timestamps()? {
        true => Some(definition.properties().timestamps_since()?.unwrap_or((0, i64::MIN))),
        false => None,
    };
    match since {
        Some((first, since)) if time >= since => {
            search_in_commit_timestamps(store, versions, first, time).await
        }
        _ => {
            let later = first_later_file(store, time).await?;
            let end = later.into_iter().chain(since.map(|(first, _)| first)).min();
            Ok(versions.iter().rev().find(|&version| end.is_none_or(|end| version < end)))
        }
    }
}

/// Like `find_version_at`, but if no version is that old, fails and names the oldest commit.
pub(crate) async fn version_at(newest: &Snapshot, time: i64) -> Result<Version> {
    if let Some(version) = find_version_at(newest, time).await? {
        return Ok(version);
    }
    let store = &newest.store;
    let oldest = retained_commits(store).await?.min();
    let oldest =
        oldest.ok_or_else(|| error!(NotFound, "its log has no commit, so give a version"))?;
    let made = CommitInfo::of(store, oldest).await?.timestamp(store).await?;
    let made = made.and_then(DateTime::from_timestamp_millis).unwrap_or_default();
    bail!(
        NotFound,
        "its log has no commit as old as that; the oldest is version {oldest}, of {made}"
    )
}

/// A binary search of the commits from `first` on, whose in-commit timestamps increase.
async fn search_in_commit_timestamps(
    store: &Store,
    mut versions: RoaringTreemap,
    first: Version,
    time: i64,
) -> Result<Option<Version>> {
    versions.remove_range(..first);
    let (mut low, mut high, mut newest) = (0u64, versions.len(), None);
    while let Some(version) = versions.select(low.midpoint(high)).filter(|_| low < high) {
        match CommitInfo::of(store, version).await?.timestamp(store).await? {
            Some(made) if made <= time => (low, newest) = (low.midpoint(high) + 1, Some(version)),
            _ => high = low.midpoint(high),
        }
    }
    Ok(newest)
}

/// The first commit whose file was modified after `time`. Later commits count as later too, even if
/// their files have earlier times, as they may after a copy or through clock skew.
pub(crate) async fn first_later_file(store: &Store, time: i64) -> Result<Option<Version>> {
    let (mut files, mut first) = (store.files(LOG_FOLDER)?, None);
    while let Some((name, info)) = files.try_next().await? {
        if let Some(LogFileName::Commit(version)) = LogFileName::parse(&name)
            && info.modified.timestamp_millis() > time
        {
            first = first.into_iter().chain([version]).min();
        }
        pause().await;
    }
    Ok(first)
}
