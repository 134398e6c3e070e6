//! The columns of a statement, as an Iceberg table takes them.

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
use itertools::Itertools;

use crate::delta::protocol::types::{DeltaField, DeltaType, primitive_to_arrow};
use crate::error::bail;
use crate::iceberg::DOC;

/// A column that has been planned as a Delta table's, with its `NOT NULL` and comment at any depth.
pub(super) fn to_field(column: &DeltaField) -> Result<FieldRef> {
    let mut field = to_part(&column.name, &column.kind, column.nullable)?;
    for (key, value) in &column.metadata {
        let Some(text) = value.as_str().filter(|_| key == "comment") else {
            bail!(
                Unsupported,
                "Weir does not implement DEFAULT, GENERATED or IDENTITY for Iceberg tables; leave \
                 that out of '{}'",
                column.name
            );
        };
        field.metadata_mut().insert(DOC.to_owned(), text.to_owned());
    }
    Ok(field.into())
}

pub(super) fn to_part(name: &str, kind: &DeltaType, is_nullable: bool) -> Result<Field> {
    Ok(match (kind, &kind.parts()[..]) {
        (DeltaType::Primitive(kind), _) => Field::new(name, primitive_to_arrow(kind)?, is_nullable),
        (_, &[(item, has_nulls)]) if kind.fields().is_empty() => {
            Field::new_list(name, to_part("element", item, has_nulls)?, is_nullable)
        }
        (_, &[(key, _), (value, has_nulls)]) if kind.fields().is_empty() => {
            let (key, value) = (to_part("key", key, false)?, to_part("value", value, has_nulls)?);
            Field::new_map(name, "entries", key, value, false, is_nullable)
        }
        _ => {
            let fields: Vec<_> = kind.fields().iter().map(to_field).try_collect()?;
            Field::new(name, DataType::Struct(fields.into()), is_nullable)
        }
    })
}
