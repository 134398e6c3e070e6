//! One data file of a table, or a change to it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A map in an action. Its values may be null.
pub(crate) type StringMap = BTreeMap<String, Option<String>>;

/// A file that a table has, gains or loses.
///
/// Only the format's [`FileCodec`](super::FileCodec) decodes `partition_values`, `stats` and
/// `deletion_vector`. The fields serialize as those of Delta's `add`, `remove` and `cdc`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct FileAction {
    /// Exactly as logged: a URI, usually relative to the table.
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition_values: Option<StringMap>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modification_time: Option<i64>,
    #[serde(default)]
    pub data_change: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stats: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tags: Option<StringMap>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_vector: Option<Descriptor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_row_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_row_commit_version: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clustering_provider: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_timestamp: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extended_file_metadata: Option<bool>,
    /// Whether this is a `remove`. In JSON, the key around the action says so.
    #[serde(skip)]
    pub removed: bool,
    #[serde(skip)]
    pub purpose: ActionPurpose,
}

/// What an action that Weir is about to commit is for, where its fields do not show that.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum ActionPurpose {
    /// A `remove`, a new file, or an old one with a new deletion vector.
    #[default]
    Plain,
    /// A `cdc` action: a change data file, which holds none of the table's rows.
    Feed,
    /// A patched copy of a data file. It keeps the row positions, so may have a deletion vector.
    Patch,
    /// An `add` of a file that is already in the table, only to assign it row ids.
    RowIdBackfill,
    /// Not a file: carries an operator's counts, as JSON in `stats`.
    Counts,
}

impl ActionPurpose {
    pub(super) const ALL: [Self; 5] =
        [Self::Plain, Self::Feed, Self::Patch, Self::RowIdBackfill, Self::Counts];
}

impl FileAction {
    /// The `remove` that undoes this `add`. It repeats the path byte for byte.
    pub(crate) fn removal(&self, data_change: bool) -> Self {
        Self {
            path: self.path.clone(),
            partition_values: self.partition_values.clone(),
            size: self.size,
            data_change,
            deletion_vector: self.deletion_vector.clone(),
            base_row_id: self.base_row_id,
            default_row_commit_version: self.default_row_commit_version,
            deletion_timestamp: Some(now_millis()),
            extended_file_metadata: Some(self.partition_values.is_some() && self.size.is_some()),
            removed: true,
            ..Self::default()
        }
    }

    /// Roughly the memory that this action takes.
    pub(crate) fn memory_size(&self) -> usize {
        let vector = self.deletion_vector.as_ref().map_or(0, |own| own.path_or_inline_dv.len());
        1024 + self.path.len() + self.stats.as_ref().map_or(0, String::len) + vector
    }

    /// The size of the data file.
    pub(crate) fn bytes(&self) -> u64 {
        self.size.unwrap_or(0).max(0) as u64
    }

    /// The stored size of the deletion vector.
    pub(crate) fn vector_bytes(&self) -> usize {
        self.deletion_vector.as_ref().map_or(0, |vector| vector.size_in_bytes.max(0) as usize)
    }

    /// The rows that the deletion vector hides.
    pub(crate) fn deleted_rows(&self) -> u64 {
        self.deletion_vector.as_ref().map_or(0, |vector| vector.cardinality.max(0) as u64)
    }
}

/// Where a file's deletion vector is, and its size.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Descriptor {
    pub storage_type: String,
    pub path_or_inline_dv: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<i32>,
    pub size_in_bytes: i32,
    pub cardinality: i64,
}

/// The time as file rows have it, in milliseconds since the epoch.
pub(crate) fn now_millis() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

/// The time `age` ago, in milliseconds since the epoch.
pub(crate) fn millis_ago(age: std::time::Duration) -> i64 {
    now_millis().saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX))
}
