//! What the caller of a write asks of its commit.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::SessionState;
use serde_json::{Map, Value};

use super::app_versions::AppVersions;
use super::outcome::Report;
use crate::error::{bail, error};

/// The members of `commitInfo` that Weir writes, and that readers rely on.
const OWN_MEMBERS: [&str; 10] = [
    "engineInfo",
    "inCommitTimestamp",
    "isBlindAppend",
    "operation",
    "operationMetrics",
    "operationParameters",
    "readVersion",
    "tags",
    "timestamp",
    "txnId",
];

/// What one write records with its commit, and when it makes one.
///
/// A write that is given these leaves the session's `lake.app_version` alone.
#[derive(Debug, Clone, Default)]
pub struct CommitOptions {
    pub(crate) app_versions: AppVersions,
    pub(crate) info: Map<String, Value>,
    pub(crate) allows_repeats: bool,
    pub(crate) commits_if_empty: bool,
    /// The name for the history, in place of the statement's own.
    pub(crate) operation: Option<&'static str>,
    /// The columns of the result of an INSERT, UPDATE, DELETE or MERGE, in place of `count`.
    pub(crate) report: Option<Report>,
}

impl CommitOptions {
    /// Records an application's version, as [`Append::with_app_version`](crate::Append) does.
    pub fn with_app_version(mut self, app_id: impl Into<String>, version: i64) -> Self {
        self.app_versions.0.insert(app_id.into(), version);
        self
    }

    /// Whether to write even if the table already had the application versions when the write began.
    /// It is still [skipped](crate::WriteResult::skipped) if another writer records them meanwhile.
    pub fn with_repeats(mut self, allows_repeats: bool) -> Self {
        self.allows_repeats = allows_repeats;
        self
    }

    /// Whether to commit a version even if nothing changes.
    pub fn with_empty_commit(mut self, commits_if_empty: bool) -> Self {
        self.commits_if_empty = commits_if_empty;
        self
    }

    /// Adds the members of a JSON object to the commit's `commitInfo`.
    pub fn with_info(mut self, json: &str) -> Result<Self> {
        let members: Map<String, Value> = serde_json::from_str(json).map_err(|cause| {
            error!(InvalidInput, "a commit's metadata is no JSON object: {cause}")
        })?;
        if let Some(name) = OWN_MEMBERS.iter().find(|name| members.contains_key(**name)) {
            bail!(InvalidInput, "a commit's '{name}' is Weir's to write; use another key");
        }
        self.info.extend(members);
        Ok(self)
    }

    /// The options of the statement that is being planned, if it was given any.
    pub(crate) fn of(state: &SessionState) -> Option<Self> {
        state.config().get_extension().map(Arc::unwrap_or_clone)
    }

    /// The columns of that statement's result: those that its caller asked for, or the `usual` ones.
    pub(crate) fn report_or(state: &SessionState, usual: Report) -> Report {
        Self::of(state).and_then(|options| options.report).unwrap_or(usual)
    }
}
