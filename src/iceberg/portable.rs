//! A table's definition as a worker is sent it.

use std::sync::Arc;

use datafusion::error::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::definition::Definition;
use super::spec::{NameMapping, Schema, TableMetadata};
use crate::table::TableDefinition;

/// A [`Definition`] with only the metadata that reading and writing data files needs. It has no
/// snapshot, and no property that could hold a credential.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PortableDefinition {
    metadata: String,
    columns: Schema,
    has_lineage: bool,
    statement: String,
}

impl PortableDefinition {
    pub(crate) fn of(definition: &Arc<dyn TableDefinition>) -> Result<Self> {
        let Definition { table, columns, has_lineage, statement, .. } =
            &*Definition::of(Arc::clone(definition))?;
        let is_needed = |key: &str| key.starts_with("write.") || key == NameMapping::PROPERTY;
        let mut properties = table.properties.clone();
        properties.retain(|key, _| is_needed(key));
        let metadata = json!({
            "format-version": table.format_version,
            "location": table.location,
            "last-column-id": table.last_column_id,
            "current-schema-id": table.current_schema_id,
            "schemas": table.schemas,
            "default-spec-id": table.default_spec_id,
            "partition-specs": table.partition_specs,
            "properties": properties,
        });
        Ok(Self {
            metadata: metadata.to_string(),
            columns: columns.clone(),
            has_lineage: *has_lineage,
            statement: statement.to_string(),
        })
    }

    pub(crate) fn build(self) -> Result<Arc<dyn TableDefinition>> {
        let Self { metadata, columns, has_lineage, statement } = self;
        let table = Arc::new(TableMetadata::parse(metadata.as_bytes(), "a task's table")?);
        let statement = statement.into();
        Ok(Arc::new(Definition { has_lineage, statement, ..Definition::try_new(&table, columns)? }))
    }
}
