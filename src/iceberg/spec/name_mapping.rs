//! Giving field ids to the fields of data files that were written without them.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde::Deserialize;

/// The mappings of a table's columns, or of the parts of one.
#[derive(Debug, Default, Deserialize)]
pub(crate) struct NameMapping(Vec<MappedField>);

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct MappedField {
    names: Vec<String>,
    field_id: Option<i32>,
    fields: Option<NameMapping>,
}

impl NameMapping {
    pub(crate) const PROPERTY: &str = "schema.name-mapping.default";

    /// A file's fields, with ids on those that have none and are mapped to any but `excepted`.
    pub(crate) fn apply(&self, fields: &Fields, excepted: &[i32]) -> Fields {
        let is_excepted = |name: &str| {
            self.find(name).and_then(|own| own.field_id).is_some_and(|id| excepted.contains(&id))
        };
        let mapped = |field: &FieldRef| {
            if is_excepted(field.name()) {
                Arc::clone(field)
            } else {
                self.apply_as(field.name(), field)
            }
        };
        fields.iter().map(mapped).collect()
    }

    fn find(&self, name: &str) -> Option<&MappedField> {
        self.0.iter().find(|own| own.names.iter().any(|known| known == name))
    }

    /// The parts of lists and maps have fixed names here, whatever a file calls them.
    fn apply_as(&self, name: &str, field: &FieldRef) -> FieldRef {
        let Some(MappedField { field_id, fields: inner, .. }) = self.find(name) else {
            return Arc::clone(field);
        };
        let kind = match (field.data_type(), inner) {
            (DataType::Struct(fields), Some(inner)) => DataType::Struct(inner.apply(fields, &[])),
            (DataType::List(item), Some(inner)) => DataType::List(inner.apply_as("element", item)),
            (DataType::Map(entries, sorted), Some(inner))
                if let DataType::Struct(parts) = entries.data_type() =>
            {
                let parts =
                    parts.iter().zip(["key", "value"]).map(|(own, name)| inner.apply_as(name, own));
                let entries =
                    Field::clone(entries).with_data_type(DataType::Struct(parts.collect()));
                DataType::Map(Arc::new(entries), *sorted)
            }
            (other, _) => other.clone(),
        };
        let mut field = Field::clone(field).with_data_type(kind);
        if let Some(id) = field_id {
            field
                .metadata_mut()
                .entry(PARQUET_FIELD_ID_META_KEY.to_owned())
                .or_insert(id.to_string());
        }
        Arc::new(field)
    }
}
