//! Giving field ids to the fields of data files that were written without them.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::error::Result;
use datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde::{Deserialize, Serialize};

use super::metadata::TableMetadata;
use super::schema::{self, Schema};
use crate::error::{bail, error};

/// The mappings of a table's columns, or of the parts of one.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct NameMapping(Vec<MappedField>);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct MappedField {
    names: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    field_id: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fields: Option<NameMapping>,
}

impl NameMapping {
    pub(crate) const PROPERTY: &str = "schema.name-mapping.default";

    pub(crate) fn of(table: &TableMetadata) -> Result<Option<Self>> {
        let mapping = table.properties.get(Self::PROPERTY).map(|json| serde_json::from_str(json));
        mapping.transpose().map_err(|cause| {
            error!(Damaged, "its property {} is malformed: {cause}", Self::PROPERTY)
        })
    }

    /// The table's mapping, if it has one, with the names that a `new` schema adds to its current one.
    pub(super) fn after(table: &TableMetadata, new: &Schema) -> Result<Option<Self>> {
        let Some(mut mapping) = Self::of(table)? else { return Ok(None) };
        mapping.add_names(&new.fields, &table.schema(None)?.fields)?;
        Ok(Some(mapping))
    }

    /// Java moves a name that another field has had. Old files would then give one column's values to
    /// another, so that is refused.
    fn add_names(&mut self, fields: &[schema::Field], old: &[schema::Field]) -> Result<()> {
        for field in fields {
            let (name, field_id) = (&field.name, Some(field.id));
            let before = old.iter().find(|own| own.id == field.id);
            let is_new_name = before.is_none_or(|own| own.name != *name);
            if is_new_name && self.find(name).is_some_and(|own| own.field_id != field_id) {
                bail!(
                    InvalidInput,
                    "its {} gives '{name}' to an earlier column, for files that have no field ids; \
                     choose another name, or rewrite those files and unset that property",
                    Self::PROPERTY
                );
            }
            let own = match self.0.iter().position(|own| own.field_id == field_id) {
                Some(at) => &mut self.0[at],
                None if is_new_name => {
                    self.0.push_mut(MappedField { names: vec![], field_id, fields: None })
                }
                None => continue,
            };
            own.names.extend((is_new_name && !own.names.contains(name)).then(|| name.clone()));
            if field.primitive().is_none() {
                let old_parts = before.map(schema::Field::parts).unwrap_or_default();
                own.fields.get_or_insert_default().add_names(&field.parts(), &old_parts)?;
            }
        }
        Ok(())
    }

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
