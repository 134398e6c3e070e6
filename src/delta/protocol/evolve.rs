//! Schema evolution: adding to a table the columns and nested fields that new rows have.

use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::error::Result;

use super::definition::Definition;
use super::draft::Draft;
use super::types::{ColumnMapping, DeltaField, DeltaType, Nested};
use super::widening;
use crate::types::{is_same_name, is_unnamed, map_parts};

impl Definition {
    /// This definition with every column and nested field of `rows`, or `None` if it has them all.
    /// New fields come last and are nullable. No type is changed, except `void`.
    pub(crate) fn with_fields_of(&self, rows: &Fields) -> Result<Option<Self>> {
        let mut draft = Draft::of(self)?;
        if let Some(columns) = draft.schema.fields_mut() {
            extend(columns, rows)?;
        }
        (draft.schema != self.columns).then(|| draft.finish()).transpose()
    }

    /// Whether files written under the `earlier` definition give the same rows under this one.
    pub(crate) fn can_read(&self, earlier: &Self) -> bool {
        let partitioning = |Self { schema, .. }: &Self| -> Vec<String> {
            let columns = schema.partition_columns.iter();
            columns.map(|&column| schema.physical.field(column).name().clone()).collect()
        };
        partitioning(self) == partitioning(earlier)
            && self.reads_as(&self.columns, &earlier.columns, earlier)
    }

    /// Whether values written as the type `old`, under `earlier`, read the same as the type `new`.
    fn reads_as(&self, new: &DeltaType, old: &DeltaType, earlier: &Self) -> bool {
        let (DeltaType::Nested(a), DeltaType::Nested(b)) = (new, old) else {
            return new == old || old.contains("void") || widening::is_allowed(old, new);
        };
        let is_kept = |old: &DeltaField| {
            let stored = old.physical_name(earlier.mapping);
            match new.fields().iter().find(|new| new.physical_name(self.mapping) == stored) {
                Some(new) => self.reads_as(&new.kind, &old.kind, earlier),
                None => {
                    self.mapping != ColumnMapping::None
                        && new.fields().iter().all(|new| new.name != old.name)
                }
            }
        };
        match (&**a, &**b) {
            (Nested::Struct { .. }, Nested::Struct { fields }) => fields.iter().all(is_kept),
            _ => {
                let mut parts = new.children().into_iter().zip(old.children());
                std::mem::discriminant(&**a) == std::mem::discriminant(&**b)
                    && parts.all(|(new, old)| self.reads_as(new, old, earlier))
            }
        }
    }
}

/// Appends the fields that `own` lacks, and merges those that it has.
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
