//! What the commits say about themselves.

use datafusion::error::Result;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::commit::CommitReader;
use super::segment::{commit_path, retained_commits};
use crate::error::bail;
use crate::protocol::Version;
use crate::storage::Store;

/// A line of a commit, for the sake of its `commitInfo`, which may be any JSON.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct InfoLine {
    commit_info: Option<Value>,
}

/// A commit's provenance.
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

    /// When the commit was made, in milliseconds: by its own word if the protocol makes that
    /// binding, and otherwise by the time of its file.
    pub(crate) async fn timestamp(&self, store: &Store) -> Result<Option<i64>> {
        if let Some(recorded) = self.fields.get("inCommitTimestamp").and_then(Value::as_i64) {
            return Ok(Some(recorded));
        }
        let info = store.object(&commit_path(self.version))?.head().await?;
        Ok(info.map(|info| info.modified.timestamp_millis()))
    }
}

/// The newest version that was committed at or before a time, in milliseconds.
pub(crate) async fn version_at(store: &Store, time: i64) -> Result<Version> {
    let versions = retained_commits(store).await?;
    let committed_by = async |rank| -> Result<Option<Version>> {
        let Some(version) = versions.select(rank) else { return Ok(None) };
        let committed = CommitInfo::of(store, version).await?.timestamp(store).await?;
        Ok(committed.filter(|committed| *committed <= time).map(|_| version))
    };
    let (mut low, mut high, mut newest) = (0, versions.len(), None);
    while low < high {
        let middle = low + (high - low) / 2;
        match committed_by(middle).await? {
            Some(version) => (low, newest) = (middle + 1, Some(version)),
            None => high = middle,
        }
    }
    match newest {
        Some(version) => Ok(version),
        None => bail!(NotFound, "its log has no commit as old as that; lake_history lists them"),
    }
}
