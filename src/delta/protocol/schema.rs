//! Turning the columns that the log lists into a [`TableSchema`].

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use itertools::Itertools;

use super::action::Metadata;
use super::types::{
    COLUMN_ID, ColumnMapping, DeltaField, DeltaType, Nested, PHYSICAL_NAME, primitive_to_arrow,
    too_deep,
};
use super::widening;
use crate::error::{bail, error};
use crate::table::TableSchema;
use crate::types::{Matching, is_same_name};

/// The columns that the change feed adds. Change files hold the first.
pub(crate) const CHANGE_COLUMNS: [&str; 3] =
    ["_change_type", "_commit_version", "_commit_timestamp"];

/// The columns that a table's metadata lists, and their schema.
pub(super) fn parse(
    metadata: &Metadata,
    mapping: ColumnMapping,
) -> Result<(DeltaType, TableSchema)> {
    let delta: DeltaType = match serde_json::from_str(&metadata.schema_string) {
        Ok(delta) => delta,
        Err(cause) if cause.to_string().starts_with("recursion limit") => return Err(too_deep()),
        Err(cause) => bail!(Damaged, "the schema in the log is malformed: {cause}"),
    };
    widening::check(&delta)?;
    let top_level = |naming: FieldNaming| -> Result<SchemaRef> {
        let fields = naming.fields(delta.fields())?;
        let fields = fields.iter().zip(delta.fields()).map(|(field, declared)| {
            let field = Field::clone(field).with_nullable(declared.nullable || naming.stored);
            match field.data_type() {
                DataType::Utf8 => field.with_data_type(DataType::Utf8View),
                _ => field,
            }
        });
        Ok(Arc::new(Schema::new(fields.collect::<Fields>())))
    };
    let position = |name: &String| {
        let position = delta.fields().iter().position(|field| is_same_name(&field.name, name));
        position.ok_or_else(|| error!(Damaged, "partition column '{name}' is not in the schema"))
    };
    let stored = FieldNaming { stored: true, mapped: false, has_not_null: false };
    let schema = TableSchema {
        declared: declared_fields(delta.fields())?,
        logical: top_level(FieldNaming { stored: false, ..stored })?,
        physical: top_level(FieldNaming { mapped: mapping != ColumnMapping::None, ..stored })?,
        matching: if mapping == ColumnMapping::Id { Matching::Id } else { Matching::Name },
        partition_columns: metadata.partition_columns.iter().map(position).try_collect()?,
        row_ids: None,
    };
    Ok((delta, schema))
}

/// Columns in Arrow's types, with their `NOT NULL` at every depth.
pub(crate) fn declared_fields(columns: &[DeltaField]) -> Result<Fields> {
    FieldNaming { stored: true, mapped: false, has_not_null: true }.fields(columns)
}

/// How to name Delta's fields in an Arrow schema, whether the logical or the physical one.
#[derive(Clone, Copy)]
struct FieldNaming {
    /// Name the parts of lists and maps as Parquet does, rather than as DataFusion does.
    stored: bool,
    /// Use the names and ids of column mapping.
    mapped: bool,
    /// Keep `NOT NULL`, rather than making every field nullable.
    has_not_null: bool,
}

impl FieldNaming {
    fn fields(self, fields: &[DeltaField]) -> Result<Fields> {
        fields.iter().map(|field| self.field(field)).collect()
    }

    /// A field that column mapping does not rename.
    fn unmapped(self, name: &str, kind: &DeltaType, nullable: bool) -> Result<Field> {
        Ok(Field::new(name, self.data_type(kind)?, nullable || !self.has_not_null))
    }

    fn field(self, field: &DeltaField) -> Result<Field> {
        if !self.mapped || field.is_in_user_defined_type() {
            return self.unmapped(&field.name, &field.kind, field.nullable);
        }
        let kind = self.data_type(&field.kind)?;
        let name = field.metadata.get(PHYSICAL_NAME).and_then(|name| name.as_str());
        let (Some(name), Some(id)) = (name, field.metadata.get(COLUMN_ID)) else {
            bail!(Damaged, "column '{}' lacks the name or id of column mapping", field.name);
        };
        let id = HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())]);
        Ok(Field::new(name, kind, true).with_metadata(id))
    }

    fn data_type(self, kind: &DeltaType) -> Result<DataType> {
        let (item, entries) =
            if self.stored { ("element", "key_value") } else { ("item", "entries") };
        Ok(match kind {
            DeltaType::Primitive(name) => primitive_to_arrow(name)?,
            DeltaType::Nested(nested) => match &**nested {
                Nested::Struct { fields } => DataType::Struct(self.fields(fields)?),
                Nested::Array { element_type, contains_null } => {
                    DataType::List(Arc::new(self.unmapped(item, element_type, *contains_null)?))
                }
                Nested::Map { key_type, value_type, value_contains_null } => {
                    let key = Field::new("key", self.data_type(key_type)?, false);
                    let value = self.unmapped("value", value_type, *value_contains_null)?;
                    let entries = Field::new_struct(entries, vec![key, value], false);
                    DataType::Map(Arc::new(entries), false)
                }
            },
        })
    }
}
