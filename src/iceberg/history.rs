//! The snapshots of a table's main branch, with their whole summaries.

use std::collections::HashMap;

use datafusion::error::Result;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::metadata_file::MetadataFile;
use super::spec::SnapshotId;
use crate::error::error;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct PastSnapshot<'a> {
    pub snapshot_id: SnapshotId,
    #[serde(default)]
    pub timestamp_ms: i64,
    #[serde(borrow)]
    pub summary: Option<&'a RawValue>,
}

/// The current snapshot and its ancestors, newest first.
pub(crate) fn history(file: &MetadataFile) -> Result<Vec<PastSnapshot<'_>>> {
    #[derive(Deserialize)]
    struct Metadata<'a> {
        #[serde(borrow)]
        snapshots: Option<Vec<PastSnapshot<'a>>>,
    }
    let Metadata { snapshots } = serde_json::from_slice(&file.json)
        .map_err(|cause| error!(Damaged, "its snapshots are malformed: {cause}"))?;
    let mut by_id: HashMap<_, _> =
        snapshots.into_iter().flatten().map(|own| (own.snapshot_id, own)).collect();
    let line = file.table.ancestors(file.table.current_snapshot_id);
    Ok(line.filter_map(|own| by_id.remove(&own.snapshot_id)).collect())
}
