//! A table's columns, as the Delta protocol spells them.

use std::fmt;

use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema};
use datafusion::error::Result;

use crate::delta::protocol::schema::declared_fields;
use crate::delta::protocol::types::{DeltaField, DeltaType, Nested};
use crate::error::{bail, error};
use crate::types::map_parts;

/// Columns with their exact types, nullability and metadata. It is displayed as the JSON of a log's
/// `schemaString`.
#[derive(Debug, Clone, PartialEq)]
pub struct DeltaSchema(pub(super) Vec<DeltaField>);

impl DeltaSchema {
    /// Reads a `schemaString`.
    pub fn from_json(json: &str) -> Result<Self> {
        let invalid = |cause| error!(InvalidInput, "the JSON is not a Delta schema: {cause}");
        let mut columns: DeltaType = serde_json::from_str(json).map_err(invalid)?;
        match columns.fields_mut() {
            Some(fields) => Ok(Self(std::mem::take(fields))),
            None => bail!(InvalidInput, "a Delta schema is a struct, and not {columns}"),
        }
    }

    /// The columns that hold every value of Arrow's. Timestamps keep microseconds.
    pub fn from_arrow(schema: &Schema) -> Result<Self> {
        schema.fields().iter().map(|field| to_delta(field)).collect::<Result<_>>().map(Self)
    }

    /// The Arrow schema with these names, types and nullability, and the metadata of the top level.
    pub fn to_arrow(&self) -> Result<Schema> {
        let with_metadata = |(field, column): (&std::sync::Arc<Field>, &DeltaField)| {
            let text = |(key, value): (&String, &serde_json::Value)| {
                (key.clone(), value.as_str().map_or_else(|| value.to_string(), str::to_owned))
            };
            let mut field = Field::clone(field);
            field.metadata_mut().extend(column.metadata.iter().map(text));
            field
        };
        let fields = declared_fields(&self.0)?;
        Ok(Schema::new(fields.iter().zip(&self.0).map(with_metadata).collect::<Fields>()))
    }
}

impl fmt::Display for DeltaSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", serde_json::json!(Nested::Struct { fields: self.0.clone() }))
    }
}

fn to_delta(field: &Field) -> Result<DeltaField> {
    let mut column = DeltaField::from_arrow(field)?;
    copy_metadata(&mut column, field);
    Ok(column)
}

/// Copies the metadata of a field and of those inside it, but not what only Arrow or Parquet reads.
fn copy_metadata(column: &mut DeltaField, field: &Field) {
    let is_foreign = |key: &str| key.starts_with("ARROW:") || key.starts_with("PARQUET:");
    let kept = field.metadata().iter().filter(|(key, _)| !is_foreign(key));
    column.metadata.extend(kept.map(|(key, value)| (key.clone(), value.clone().into())));
    copy_nested_metadata(&mut column.kind, field.data_type());
}

fn copy_nested_metadata(kind: &mut DeltaType, arrow: &DataType) {
    let DeltaType::Nested(nested) = kind else { return };
    match (&mut **nested, arrow) {
        (Nested::Struct { fields }, DataType::Struct(theirs)) => {
            fields.iter_mut().zip(theirs).for_each(|(own, field)| copy_metadata(own, field));
        }
        (
            Nested::Array { element_type, .. },
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _),
        ) => copy_nested_metadata(element_type, item.data_type()),
        (Nested::Map { value_type, .. }, DataType::Map(entries, _))
            if let Some((_, value)) = map_parts(entries) =>
        {
            copy_nested_metadata(value_type, value.data_type());
        }
        _ => {}
    }
}
