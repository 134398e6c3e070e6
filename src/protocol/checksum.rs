//! The `.crc` file that sums up a version.

use serde::{Deserialize, Serialize};

use super::action::{Metadata, Protocol};

/// The fields that the protocol requires.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Checksum {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub txn_id: Option<String>,
    pub table_size_bytes: u64,
    pub num_files: u64,
    pub num_metadata: u64,
    pub num_protocol: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_commit_timestamp_opt: Option<i64>,
    pub metadata: Metadata,
    pub protocol: Protocol,
}
