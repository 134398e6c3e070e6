//! A table's metadata file, and the snapshots that it names.

use std::collections::{BTreeMap, HashMap};
use std::str::FromStr;

use chrono::DateTime;
use datafusion::error::Result;
use itertools::Itertools;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::partition::{PartitionField, PartitionSpec};
use super::schema::{Field, Primitive, Schema};
use super::transform::Transform;
use crate::error::{bail, error, nearest};

pub(crate) const MAIN_BRANCH: &str = "main";
const NEWEST_FORMAT: u64 = 3;

/// A `long`, though some writers' are unsigned.
pub(crate) type SnapshotId = i128;

/// The members of a metadata file that Weir reads. A commit [keeps the others](super::update).
#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct TableMetadata {
    pub format_version: u64,
    pub table_uuid: Option<String>,
    pub location: String,
    #[serde(default, deserialize_with = "or_default")]
    pub last_sequence_number: u64,
    #[serde(default, deserialize_with = "or_default")]
    pub last_updated_ms: i64,
    #[serde(default, deserialize_with = "or_default")]
    pub last_column_id: i32,
    #[serde(default, deserialize_with = "or_default")]
    pub default_spec_id: i32,
    #[serde(default, deserialize_with = "or_default")]
    pub next_row_id: i64,
    #[serde(default, deserialize_with = "or_default")]
    pub sort_orders: Vec<Value>,
    #[serde(default, deserialize_with = "or_default")]
    pub metadata_log: Vec<LoggedMetadata>,
    #[serde(default, deserialize_with = "or_default")]
    pub statistics: Vec<StatisticsFile>,
    #[serde(default, deserialize_with = "or_default")]
    pub partition_statistics: Vec<StatisticsFile>,
    #[serde(default, deserialize_with = "or_default")]
    pub properties: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "or_default")]
    pub partition_specs: Vec<PartitionSpec>,
    #[serde(default, deserialize_with = "or_default")]
    pub schemas: Vec<Schema>,
    pub current_schema_id: Option<i32>,
    pub current_snapshot_id: Option<SnapshotId>,
    #[serde(default, deserialize_with = "or_default")]
    pub snapshots: Vec<Snapshot>,
    #[serde(default, deserialize_with = "or_default")]
    snapshot_log: Vec<LoggedSnapshot>,
    #[serde(default, deserialize_with = "or_default")]
    pub refs: BTreeMap<String, Reference>,
    /// Version 1 may have only its current schema and spec, in these two members.
    schema: Option<Schema>,
    partition_spec: Option<Vec<PartitionField>>,
    /// The position of each snapshot in `snapshots`.
    #[serde(skip)]
    positions: HashMap<SnapshotId, usize>,
}

fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    json: D,
) -> Result<T, D::Error> {
    Option::deserialize(json).map(Option::unwrap_or_default)
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Snapshot {
    pub snapshot_id: SnapshotId,
    pub parent_snapshot_id: Option<SnapshotId>,
    #[serde(default)]
    pub sequence_number: u64,
    #[serde(default)]
    pub timestamp_ms: i64,
    /// A snapshot from before version 3 has none, and its rows have no ids.
    pub first_row_id: Option<i64>,
    pub manifest_list: Option<String>,
    /// What the oldest tables have in place of a manifest list.
    pub manifests: Option<Vec<String>>,
    pub summary: Option<Summary>,
    schema_id: Option<i32>,
    key_id: Option<IgnoredAny>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Summary {
    pub operation: Option<String>,
    total_records: Option<String>,
    total_data_files: Option<String>,
    total_delete_files: Option<String>,
    pub total_files_size: Option<String>,
    pub total_position_deletes: Option<String>,
    pub total_equality_deletes: Option<String>,
}

/// An earlier metadata file of the table.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct LoggedMetadata {
    pub metadata_file: String,
    pub timestamp_ms: i64,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct StatisticsFile {
    pub statistics_path: String,
}

/// A snapshot that became the current one at this time.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct LoggedSnapshot {
    snapshot_id: SnapshotId,
    timestamp_ms: i64,
}

/// A branch or a tag, and how long it and its snapshots are kept.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Reference {
    pub snapshot_id: SnapshotId,
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_snapshots_to_keep: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_snapshot_age_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_ref_age_ms: Option<u64>,
}

impl Reference {
    pub(crate) fn branch(snapshot_id: SnapshotId) -> Self {
        let (min_snapshots_to_keep, max_snapshot_age_ms, max_ref_age_ms) = Default::default();
        let kind = "branch".to_owned();
        Self { snapshot_id, kind, min_snapshots_to_keep, max_snapshot_age_ms, max_ref_age_ms }
    }

    pub(crate) fn is_branch(&self) -> bool {
        self.kind == "branch"
    }
}

/// Which snapshot of a table to read.
#[derive(Debug, Clone)]
pub(crate) enum AsOf {
    Current,
    /// A snapshot's id, a branch or a tag.
    Version(String),
    /// Milliseconds since the epoch.
    Time(i64),
}

impl Snapshot {
    /// How many data files and how many delete files it has, or 0 if its writer has not said.
    pub(crate) fn file_counts(&self) -> [i64; 2] {
        let Some(summary) = &self.summary else { return [0; 2] };
        [&summary.total_data_files, &summary.total_delete_files]
            .map(|own| own.as_ref().and_then(|own| own.parse().ok()).unwrap_or(0))
    }

    /// The rows of its data files, deleted or not, if its writer has counted them.
    pub(crate) fn stored_rows(&self) -> Option<u64> {
        self.summary.as_ref()?.total_records.as_ref()?.parse().ok()
    }
}

impl TableMetadata {
    pub(crate) fn parse(json: &[u8], file: &str) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "kebab-case")]
        struct Versioned {
            format_version: u64,
        }
        let malformed = |cause| {
            error!(Damaged, "'{file}' is malformed: {cause}; restore it, or name an earlier one")
        };
        let Versioned { format_version } = serde_json::from_slice(json).map_err(malformed)?;
        if !(1..=NEWEST_FORMAT).contains(&format_version) {
            bail!(
                Unsupported,
                "Weir does not implement version {format_version} of Iceberg's format"
            );
        }
        let mut this: Self = serde_json::from_slice(json).map_err(malformed)?;
        if let Some(schema) = this
            .schema
            .take()
            .filter(|_| this.current_schema_id.is_none() || this.schemas.is_empty())
        {
            this.current_schema_id = Some(schema.schema_id);
            this.schemas.insert(0, schema);
        }
        if let Some(fields) = this.partition_spec.take().filter(|_| this.partition_specs.is_empty())
        {
            this.partition_specs.push(PartitionSpec { spec_id: 0, fields });
        }
        if !this.partition_specs.iter().map(|spec| spec.spec_id).all_unique() {
            bail!(Damaged, "'{file}' has two partition specs with one id");
        }
        let main = this.refs.get(MAIN_BRANCH).map(|main| main.snapshot_id);
        this.current_snapshot_id = this.current_snapshot_id.filter(|id| *id != -1).or(main);
        let ids = this.snapshots.iter().map(|snapshot| snapshot.snapshot_id);
        this.positions = ids.zip(0..).collect();
        this.check_promotions().map(|()| this)
    }

    /// Refuses a date that became a timestamp, if that changes its partitions. The specification
    /// forbids it, since a day would be taken for a microsecond.
    fn check_promotions(&self) -> Result<()> {
        for field in self.partition_specs.iter().flat_map(|spec| &spec.fields) {
            let kinds =
                || self.schemas.iter().filter_map(|own| own.field(field.source_id?)?.primitive());
            if matches!(field.transform, Transform::Identity | Transform::Bucket(_))
                && kinds().contains(&Primitive::Date)
                && kinds().any(|kind| *kind != Primitive::Date)
            {
                bail!(
                    Unsupported,
                    "the source of its partition field '{}' was promoted from a date",
                    field.name
                );
            }
        }
        Ok(())
    }

    pub(crate) fn spec(&self, id: i32) -> Result<&PartitionSpec> {
        let found = self.partition_specs.iter().find(|spec| spec.spec_id == id);
        found.ok_or_else(|| error!(Damaged, "its metadata lacks the partition spec {id}"))
    }

    /// The schema with this id, or without one the current schema.
    pub(crate) fn schema(&self, id: Option<i32>) -> Result<&Schema> {
        let id = id.or(self.current_schema_id);
        let found = self.schemas.iter().find(|schema| Some(schema.schema_id) == id);
        found.ok_or_else(|| error!(Damaged, "its metadata lacks the schema that is to be read"))
    }

    /// The column that holds a field, as [`Field::narrowed_to`] gives it. It is the current schema's,
    /// or the latest's if the field has been dropped.
    pub(crate) fn column_of(&self, id: i32) -> Option<Field> {
        let schemas = self.schema(None).into_iter().chain(self.schemas.iter().rev());
        schemas.flat_map(|schema| &schema.fields).find_map(|field| field.narrowed_to(id))
    }

    /// The table's location, unless its metadata files are kept elsewhere.
    pub(crate) fn location_of_metadata(&self) -> Option<&str> {
        let folder = self.properties.get("write.metadata.path");
        let is_inside = |own: &String| {
            own.strip_prefix(self.location.trim_end_matches('/'))
                .is_some_and(|rest| rest.starts_with('/'))
        };
        folder.is_none_or(is_inside).then_some(&self.location)
    }

    /// The snapshot to read, which an empty table lacks, and its schema. A branch has the table's
    /// current schema, and any other snapshot the one that it was written with.
    pub(crate) fn resolve(&self, as_of: &AsOf) -> Result<(Option<&Snapshot>, &Schema)> {
        let (id, is_branch) = match as_of {
            AsOf::Current => (self.current_snapshot_id, true),
            AsOf::Version(name) => self.named(name)?,
            AsOf::Time(millis) => (Some(self.current_at(*millis)?), false),
        };
        let find = |id| {
            self.snapshot(id).ok_or_else(|| error!(Damaged, "its metadata lacks the snapshot {id}"))
        };
        let snapshot = id.map(find).transpose()?;
        if self.properties.contains_key("encryption.key-id")
            || snapshot.is_some_and(|own| own.key_id.is_some())
        {
            bail!(Unsupported, "Weir does not implement Iceberg's encryption");
        }
        Ok((snapshot, self.schema(snapshot.filter(|_| !is_branch).and_then(|own| own.schema_id))?))
    }

    pub(crate) fn snapshot(&self, id: SnapshotId) -> Option<&Snapshot> {
        self.positions.get(&id).map(|at| &self.snapshots[*at])
    }

    pub(crate) fn current_snapshot(&self) -> Option<&Snapshot> {
        self.snapshot(self.current_snapshot_id?)
    }

    /// A snapshot, its parent, and so on, as far as they have not expired.
    pub(crate) fn ancestors(&self, id: Option<SnapshotId>) -> impl Iterator<Item = &Snapshot> {
        let first = id.and_then(|id| self.snapshot(id));
        let line = std::iter::successors(first, |own| self.snapshot(own.parent_snapshot_id?));
        // Damaged metadata could make a snapshot its own ancestor.
        line.take(self.snapshots.len())
    }

    /// The value of a property, or `default` if the table does not have it.
    pub(crate) fn property<T: FromStr>(&self, key: &str, default: T) -> Result<T> {
        let Some(text) = self.properties.get(key) else { return Ok(default) };
        text.trim().to_ascii_lowercase().parse().map_err(|_| {
            error!(InvalidInput, "its property {key} cannot be '{text}'; set it with ALTER TABLE")
        })
    }

    /// The id of the snapshot that a version names, and whether the version is a branch.
    fn named(&self, version: &str) -> Result<(Option<SnapshotId>, bool)> {
        let id = version.parse().ok().filter(|id| self.snapshot(*id).is_some());
        match (id, self.refs.get(version)) {
            (Some(_), _) => Ok((id, false)),
            _ if version == MAIN_BRANCH => Ok((self.current_snapshot_id, true)),
            (_, Some(reference)) => Ok((Some(reference.snapshot_id), reference.is_branch())),
            _ => bail!(
                NotFound,
                "it has no snapshot, branch or tag '{version}'; its latest snapshot ids are [{}]{}",
                self.snapshots.iter().rev().take(3).map(|own| own.snapshot_id).join(", "),
                nearest(version, self.refs.keys())
            ),
        }
    }

    /// The id of the snapshot that was current at a time.
    fn current_at(&self, millis: i64) -> Result<SnapshotId> {
        let shown = |millis| DateTime::from_timestamp_millis(millis).unwrap_or_default();
        let logged = self.snapshot_log.iter().rfind(|own| own.timestamp_ms <= millis);
        match logged.map(|own| own.snapshot_id).filter(|id| self.snapshot(*id).is_some()) {
            Some(id) => Ok(id),
            None => bail!(
                NotFound,
                "it has no snapshot as of {}, or that one has expired; give a later time",
                shown(millis)
            ),
        }
    }
}
