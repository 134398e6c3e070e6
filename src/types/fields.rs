//! Finding fields by name, in any letter case, and the parts of nested types.

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields};

/// Delta's names ignore letter case.
pub(crate) fn is_same_name(a: &str, b: &str) -> bool {
    a == b || a.to_lowercase() == b.to_lowercase()
}

pub(crate) fn field_named<'a>(fields: &'a Fields, name: &str) -> Option<&'a FieldRef> {
    fields.iter().find(|field| is_same_name(field.name(), name))
}

/// Whether fields have the default names `c0`, `c1`, …, as those of `struct(1, 'x')` do.
pub(crate) fn is_unnamed(fields: &Fields) -> bool {
    fields.iter().enumerate().all(|(at, field)| *field.name() == format!("c{at}"))
}

/// The key and the value among a map's entries.
pub(crate) fn map_parts(entries: &Field) -> Option<(&Field, &Field)> {
    match entries.data_type() {
        DataType::Struct(parts) if parts.len() == 2 => Some((&parts[0], &parts[1])),
        _ => None,
    }
}

/// Whether a type, or one at any depth inside it, passes a test.
pub(crate) fn has_nested_type(kind: &DataType, test: fn(&DataType) -> bool) -> bool {
    use DataType::*;
    test(kind)
        || match kind {
            List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => {
                has_nested_type(item.data_type(), test)
            }
            Struct(fields) => fields.iter().any(|field| has_nested_type(field.data_type(), test)),
            Dictionary(_, values) => has_nested_type(values, test),
            _ => false,
        }
}
