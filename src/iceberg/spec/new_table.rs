//! The definition of a table that is yet to be created.

use std::collections::BTreeMap;

use datafusion::arrow::datatypes::Fields;
use datafusion::error::Result;
use itertools::Itertools;
use serde_json::{Value, json};
use uuid::Uuid;

use super::evolve::{find_field, new_fields};
use super::partition::{PartitionField, PartitionSpec};
use super::schema::Schema;
use super::transform::Transform;
use crate::error::bail;
use crate::table::now_millis;
use crate::types::is_same_name;

/// The property that chooses the version of the format. It is not stored with the others.
pub(crate) const FORMAT_VERSION: &str = "format-version";

/// Iceberg's default is to copy a file for a change of any row. Weir's is to record the change.
const DEFAULT_PROPERTIES: [(&str, &str); 3] = [
    ("write.delete.mode", "merge-on-read"),
    ("write.merge.mode", "merge-on-read"),
    ("write.update.mode", "merge-on-read"),
];

#[derive(Debug, Clone)]
pub(crate) struct NewTable {
    pub format_version: u64,
    pub schema: Schema,
    pub spec: PartitionSpec,
    pub properties: BTreeMap<String, String>,
    /// With none, the catalog chooses.
    pub location: Option<String>,
}

impl NewTable {
    /// `partitioning` has each transform, and the path of its column.
    pub(crate) fn try_new(
        columns: &Fields,
        partitioning: Vec<(Transform, Vec<String>)>,
        properties: Vec<(String, String)>,
        location: Option<String>,
    ) -> Result<Self> {
        check_properties(&properties)?;
        let defaults = DEFAULT_PROPERTIES.map(|(key, value)| (key.to_owned(), value.to_owned()));
        let mut properties = BTreeMap::from_iter(defaults.into_iter().chain(properties));
        let format_version = match properties.remove(FORMAT_VERSION).as_deref() {
            None | Some("2") => 2,
            Some("3") => 3,
            Some(other) => {
                bail!(Unsupported, "Weir writes the {FORMAT_VERSION} 2 or 3, not '{other}'")
            }
        };
        let schema = Schema::new(new_fields(columns, &mut 0)?);
        let fields = partitioning.into_iter().zip(PartitionSpec::FIRST_FIELD_ID..);
        let fields: Vec<_> = fields
            .map(|((transform, path), id)| partition_field(transform, &path, id, &schema))
            .try_collect()?;
        if let Some(name) = fields.iter().map(|field| &field.name).duplicates().next() {
            bail!(InvalidInput, "PARTITIONED BY has {name} twice");
        }
        Ok(Self {
            format_version,
            schema,
            spec: PartitionSpec { spec_id: 0, fields },
            properties,
            location,
        })
    }

    /// Its first metadata, which has no snapshot.
    pub(crate) fn to_json(&self, location: &str) -> Value {
        let last_partition_id = PartitionSpec::FIRST_FIELD_ID + self.spec.fields.len() as i32 - 1;
        let mut json = json!({
            FORMAT_VERSION: self.format_version,
            "table-uuid": Uuid::new_v4().to_string(),
            "location": location,
            "last-sequence-number": 0,
            "last-updated-ms": now_millis(),
            "last-column-id": self.schema.greatest_id(),
            "schemas": [self.schema],
            "current-schema-id": self.schema.schema_id,
            "partition-specs": [self.spec],
            "default-spec-id": self.spec.spec_id,
            "last-partition-id": last_partition_id,
            "sort-orders": [{"order-id": 0, "fields": []}],
            "default-sort-order-id": 0,
            "properties": self.properties,
            "snapshots": [],
            "snapshot-log": [],
            "refs": {},
        });
        if self.format_version >= 3 {
            json["next-row-id"] = 0.into();
        }
        json
    }
}

/// Refuses the properties of a Delta table, which would have no effect.
pub(crate) fn check_properties(properties: &[(String, String)]) -> Result<()> {
    match properties.iter().find(|(key, _)| key.starts_with("delta.") || key.starts_with("lake.")) {
        Some((key, _)) => {
            bail!(Unsupported, "the property {key} is only for Delta tables; leave it out")
        }
        None => Ok(()),
    }
}

/// The field gets the name that Java would give it.
fn partition_field(
    transform: Transform,
    path: &[String],
    id: i32,
    schema: &Schema,
) -> Result<PartitionField> {
    let (source, column) = find_field(schema, path)?;
    if source.primitive().and_then(|kind| transform.result_type(kind)).is_none() {
        bail!(InvalidInput, "the type of '{column}' cannot be partitioned by {transform}");
    }
    let name = match &transform {
        Transform::Identity => column,
        Transform::Bucket(_) => format!("{column}_bucket"),
        Transform::Truncate(_) => format!("{column}_trunc"),
        other => format!("{column}_{other}"),
    };
    if schema.fields.iter().any(|own| own.id != source.id && is_same_name(&own.name, &name)) {
        bail!(
            InvalidInput,
            "a partition field would have the name of the column '{name}'; rename that"
        );
    }
    Ok(PartitionField { source_id: Some(source.id), field_id: Some(id), name, transform })
}
