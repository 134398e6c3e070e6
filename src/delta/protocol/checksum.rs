//! The version checksum (`.crc`) file, which holds a version's totals and definition.

use std::collections::BTreeSet;
use std::fmt;

use datafusion::arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};

use super::action::{Metadata, Protocol};
use crate::table::FileRows;

/// A version checksum file: the fields that the protocol requires, and the count of deleted rows.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Checksum {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub txn_id: Option<String>,
    #[serde(flatten)]
    pub totals: Totals,
    pub num_metadata: u64,
    pub num_protocol: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_commit_timestamp_opt: Option<i64>,
    pub metadata: Metadata,
    pub protocol: Protocol,
}

/// The count and size of a set of data files: those of a version, or those added or removed.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Totals {
    #[serde(rename = "numFiles")]
    pub files: u64,
    #[serde(rename = "tableSizeBytes")]
    pub bytes: u64,
    /// The rows that deletion vectors hide. Optional in a `.crc`.
    #[serde(rename = "numDeletedRecordsOpt", skip_serializing_if = "Option::is_none")]
    pub deleted_rows: Option<u64>,
}

impl Checksum {
    pub(crate) fn new(totals: Totals, protocol: &Protocol, metadata: &Metadata) -> Self {
        Self {
            txn_id: None,
            totals,
            num_metadata: 1,
            num_protocol: 1,
            in_commit_timestamp_opt: None,
            metadata: metadata.clone(),
            protocol: protocol.clone(),
        }
    }

    /// Whether the `.crc` has this protocol and metadata. Writers spell the same definition in
    /// different ways, so only the features, the parsed schema and the properties must match.
    pub(crate) fn describes(&self, protocol: &Protocol, metadata: &Metadata) -> bool {
        let meaning = |protocol: &Protocol, metadata: &Metadata| {
            let mut properties = metadata.configuration.clone();
            properties.retain(|_, value| value.is_some());
            (
                BTreeSet::from_iter(protocol.features().into_iter().map(str::to_owned)),
                serde_json::from_str::<serde_json::Value>(&metadata.schema_string).ok(),
                properties,
            )
        };
        (&self.protocol, &self.metadata) == (protocol, metadata)
            || meaning(&self.protocol, &self.metadata) == meaning(protocol, metadata)
    }
}

impl Totals {
    pub(crate) const EMPTY: Self = Self { files: 0, bytes: 0, deleted_rows: Some(0) };

    /// Adds one file.
    pub(crate) fn count(&mut self, bytes: u64, deleted_rows: u64) {
        *self = self.plus(Self { files: 1, bytes, deleted_rows: Some(deleted_rows) });
    }

    /// The totals of the file rows that are not tombstones.
    pub(crate) fn of_live(files: &RecordBatch) -> Self {
        let (files, mut totals) = (FileRows(files), Self::EMPTY);
        let sizes = files.sizes().enumerate().zip(files.removed().values());
        for ((row, bytes), _) in sizes.filter(|(_, is_removed)| !is_removed) {
            totals.count(bytes, files.deleted_rows(row));
        }
        totals
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        let deleted_rows = self.deleted_rows.zip(other.deleted_rows);
        Self {
            files: self.files.saturating_add(other.files),
            bytes: self.bytes.saturating_add(other.bytes),
            deleted_rows: deleted_rows.map(|(a, b)| a.saturating_add(b)),
        }
    }

    pub(crate) fn minus(self, other: Self) -> Option<Self> {
        let deleted_rows = self.deleted_rows.zip(other.deleted_rows);
        Some(Self {
            files: self.files.checked_sub(other.files)?,
            bytes: self.bytes.checked_sub(other.bytes)?,
            deleted_rows: deleted_rows.and_then(|(a, b)| a.checked_sub(b)),
        })
    }

    pub(crate) fn agrees_with(self, other: Self) -> bool {
        (self.files, self.bytes) == (other.files, other.bytes)
            && self.deleted_rows.zip(other.deleted_rows).is_none_or(|(ours, theirs)| ours == theirs)
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} files of {} bytes", self.files, self.bytes)?;
        self.deleted_rows.iter().try_for_each(|rows| write!(f, " with {rows} deleted rows"))
    }
}
