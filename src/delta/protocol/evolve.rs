//! Schema evolution: adding to a table the columns and nested fields that new rows have.

use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::error::Result;

use super::definition::Definition;
use super::draft::Draft;
use super::types::{DeltaField, DeltaType, Nested};
use crate::types::{is_same_name, is_unnamed, map_parts};

impl Definition {
    /// This definition with every column and nested field of `rows`, or `None` if it has them all.
    /// New fields come last and are nullable. No type is changed, except `void`.
    pub(crate) fn evolved(&self, rows: &Fields) -> Result<Option<Self>> {
        let mut draft = Draft::of(self)?;
        if let Some(columns) = draft.schema.fields_mut() {
            extend(columns, rows)?;
        }
        (draft.schema != self.schema.delta).then(|| draft.finish()).transpose()
    }
}

fn extend(own: &mut Vec<DeltaField>, found: &Fields) -> Result<()> {
    for field in found {
        match own.iter_mut().find(|own| is_same_name(&own.name, field.name())) {
            Some(own) => merge(&mut own.kind, field)?,
            None => own.push(DeltaField::nullable(field)?),
        }
    }
    Ok(())
}

fn merge(own: &mut DeltaType, found: &Field) -> Result<()> {
    use DataType::{FixedSizeList, LargeList, List, Map, Struct};
    match own {
        DeltaType::Primitive(name) if name == "void" && !found.data_type().is_null() => {
            *own = DeltaField::nullable(found)?.kind;
            Ok(())
        }
        DeltaType::Primitive(_) => Ok(()),
        DeltaType::Nested(nested) => match (&mut **nested, found.data_type()) {
            (Nested::Struct { fields }, Struct(found)) if !is_unnamed(found) => {
                extend(fields, found)
            }
            (
                Nested::Array { element_type, .. },
                List(item) | LargeList(item) | FixedSizeList(item, _),
            ) => merge(element_type, item),
            (Nested::Map { key_type, value_type, .. }, Map(entries, _))
                if let Some((key, value)) = map_parts(entries) =>
            {
                merge(key_type, key).and_then(|()| merge(value_type, value))
            }
            _ => Ok(()),
        },
    }
}
