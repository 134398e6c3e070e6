//! The changes that a commit makes to a table's metadata.
//!
//! A REST catalog is sent them, and makes them itself. For any other catalog they are made here, in
//! the text of the metadata file, so that the members which Weir does not know stay as they are.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use datafusion::error::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use super::metadata::{LoggedMetadata, MAIN_BRANCH, Reference, SnapshotId, TableMetadata};
use super::name_mapping::NameMapping;
use super::schema::Schema;
use crate::table::now_millis;

/// A change, as the REST protocol spells it.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "action", rename_all = "kebab-case", rename_all_fields = "kebab-case")]
pub(crate) enum Update {
    UpgradeFormatVersion {
        format_version: u64,
    },
    AddSchema {
        schema: Schema,
        last_column_id: i32,
    },
    SetCurrentSchema {
        schema_id: i32,
    },
    AddSnapshot {
        snapshot: NewSnapshot,
    },
    SetSnapshotRef {
        ref_name: String,
        #[serde(flatten)]
        reference: Reference,
    },
    RemoveSnapshotRef {
        ref_name: String,
    },
    RemoveSnapshots {
        snapshot_ids: BTreeSet<SnapshotId>,
    },
    SetProperties {
        updates: BTreeMap<String, String>,
    },
    RemoveProperties {
        removals: Vec<String>,
    },
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct NewSnapshot {
    pub snapshot_id: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_snapshot_id: Option<SnapshotId>,
    pub sequence_number: u64,
    pub timestamp_ms: i64,
    pub manifest_list: String,
    pub summary: BTreeMap<String, String>,
    pub schema_id: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_row_id: Option<i64>,
    /// How many row ids the snapshot takes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added_rows: Option<i64>,
}

impl Update {
    /// The id that stands for the schema which the same commit has added.
    const LAST_ADDED: i32 = -1;

    /// Makes a schema current, whose id `table` does not have yet.
    pub(crate) fn new_schema(schema: Schema, table: &TableMetadata) -> Result<Vec<Self>> {
        let mapping = NameMapping::after(table, &schema)?.map(|own| Self::SetProperties {
            updates: [(NameMapping::PROPERTY.to_owned(), json!(own).to_string())].into(),
        });
        let last_column_id = table.last_column_id.max(schema.greatest_id());
        let updates = [
            Self::AddSchema { schema, last_column_id },
            Self::SetCurrentSchema { schema_id: Self::LAST_ADDED },
        ];
        Ok(updates.into_iter().chain(mapping).collect())
    }

    /// Adds a snapshot at the head of the main branch, which keeps its retention.
    pub(crate) fn new_snapshot(snapshot: NewSnapshot, table: &TableMetadata) -> [Self; 2] {
        let snapshot_id = snapshot.snapshot_id.into();
        let reference = match table.refs.get(MAIN_BRANCH) {
            Some(main) => Reference { snapshot_id, ..main.clone() },
            None => Reference::branch(snapshot_id),
        };
        let ref_name = MAIN_BRANCH.to_owned();
        [Self::AddSnapshot { snapshot }, Self::SetSnapshotRef { ref_name, reference }]
    }
}

/// The members of a JSON object, each as its text.
struct Members(BTreeMap<String, Box<RawValue>>);

type Items = Vec<Box<RawValue>>;

impl Members {
    /// Changes a member, which is empty if it is absent or null.
    fn change<T: Default + Serialize + DeserializeOwned>(
        &mut self,
        key: &str,
        change: impl FnOnce(&mut T),
    ) -> serde_json::Result<()> {
        let old = self.0.remove(key).map(|own| serde_json::from_str::<Option<T>>(own.get()));
        let mut value = old.transpose()?.flatten().unwrap_or_default();
        change(&mut value);
        self.set(key, value)
    }

    fn set(&mut self, key: &str, value: impl Serialize) -> serde_json::Result<()> {
        self.0.insert(key.to_owned(), to_raw_value(&value)?);
        Ok(())
    }

    fn push(&mut self, key: &str, item: impl Serialize) -> serde_json::Result<()> {
        let item = to_raw_value(&item)?;
        self.change(key, |items: &mut Items| items.push(item))
    }

    fn remove_snapshots(&mut self, ids: &BTreeSet<SnapshotId>) -> serde_json::Result<()> {
        #[derive(Deserialize)]
        #[serde(rename_all = "kebab-case")]
        struct OfSnapshot {
            snapshot_id: SnapshotId,
        }
        let is_removed = |item: &RawValue| {
            serde_json::from_str(item.get())
                .is_ok_and(|own: OfSnapshot| ids.contains(&own.snapshot_id))
        };
        for key in ["snapshots", "statistics", "partition-statistics"] {
            self.change(key, |items: &mut Items| items.retain(|item| !is_removed(item)))?;
        }
        // After a gap in the log, time travel would choose a snapshot that was no longer current.
        self.change("snapshot-log", |log: &mut Items| {
            let last_removed = log.iter().rposition(|item| is_removed(item));
            log.drain(..last_removed.map_or(0, |at| at + 1));
        })
    }
}

/// The text of the metadata file that follows `json`, which is that of `table`. The `location` of
/// `json` goes into the log of earlier files, which keeps `max_logged` of them.
pub(crate) fn updated(
    (json, table): (&[u8], &TableMetadata),
    location: Option<&str>,
    max_logged: usize,
    updates: &[Update],
) -> io::Result<Vec<u8>> {
    type Refs = BTreeMap<String, Box<RawValue>>;
    let mut members = Members(serde_json::from_slice(json)?);
    let (mut properties, mut added_schema) = (table.properties.clone(), None);
    let mut now = now_millis().max(table.last_updated_ms);
    for update in updates {
        match update {
            Update::UpgradeFormatVersion { format_version } => {
                members.set("format-version", format_version)?;
                members.set("next-row-id", table.next_row_id)?;
            }
            Update::AddSchema { schema, last_column_id } => {
                added_schema = Some(schema.schema_id);
                members.push("schemas", schema)?;
                members.set("last-column-id", last_column_id)?;
            }
            Update::SetCurrentSchema { schema_id } => {
                members.set("current-schema-id", added_schema.unwrap_or(*schema_id))?;
            }
            Update::AddSnapshot { snapshot } => {
                now = snapshot.timestamp_ms;
                members.push("snapshots", snapshot)?;
                members.set("last-sequence-number", snapshot.sequence_number)?;
                if let Some((first, count)) = snapshot.first_row_id.zip(snapshot.added_rows) {
                    members.set("next-row-id", first + count)?;
                }
            }
            Update::SetSnapshotRef { ref_name, reference } => {
                let (id, text) = (reference.snapshot_id, to_raw_value(reference)?);
                members
                    .change("refs", |refs: &mut Refs| drop(refs.insert(ref_name.clone(), text)))?;
                if ref_name == MAIN_BRANCH {
                    members.set("current-snapshot-id", id)?;
                    members
                        .push("snapshot-log", json!({"snapshot-id": id, "timestamp-ms": now}))?;
                }
            }
            Update::RemoveSnapshotRef { ref_name } => {
                members.change("refs", |refs: &mut Refs| drop(refs.remove(ref_name)))?;
            }
            Update::RemoveSnapshots { snapshot_ids } => members.remove_snapshots(snapshot_ids)?,
            Update::SetProperties { updates } => properties.extend(updates.clone()),
            Update::RemoveProperties { removals } => {
                properties.retain(|key, _| !removals.contains(key))
            }
        }
    }
    let mut log = table.metadata_log.clone();
    let timestamp_ms = table.last_updated_ms;
    log.extend(
        location.map(|file| LoggedMetadata { metadata_file: file.to_owned(), timestamp_ms }),
    );
    members.set("metadata-log", &log[log.len().saturating_sub(max_logged)..])?;
    members.set("properties", properties)?;
    members.set("last-updated-ms", now)?;
    Ok(serde_json::to_vec(&members.0)?)
}
