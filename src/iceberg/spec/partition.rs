//! Partition specs, and the partition of one file.

use serde::{Deserialize, Serialize};

use super::datum::Datum;
use super::transform::Transform;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct PartitionSpec {
    pub spec_id: i32,
    pub fields: Vec<PartitionField>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct PartitionField {
    /// The column that is transformed. A transform of several has none.
    pub source_id: Option<i32>,
    /// Version 1 may leave it out.
    pub field_id: Option<i32>,
    pub name: String,
    pub transform: Transform,
}

impl PartitionSpec {
    /// The id of a table's first partition field.
    pub(crate) const FIRST_FIELD_ID: i32 = 1000;

    pub(crate) fn is_unpartitioned(&self) -> bool {
        self.fields.iter().all(|field| field.transform == Transform::Void)
    }
}

/// A spec, and a value for each of its fields. Equal partitions serialize to the same text.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Partition(pub i32, pub Vec<Option<Datum>>);
