//! Checking NOT NULL on columns and their nested fields.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::{filter, is_not_null};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;

use crate::error::{about_row, bail};
use crate::table::TableSchema;
use crate::types::is_variant;

/// Fails if `batch`, which holds the table's `columns` in their logical types, violates NOT NULL.
pub(crate) fn check_not_null(
    batch: &RecordBatch,
    columns: impl IntoIterator<Item = usize>,
    schema: &TableSchema,
) -> Result<()> {
    for (position, (array, at)) in batch.columns().iter().zip(columns).enumerate() {
        let field = &schema.declared[at];
        let check = |array: &ArrayRef| check(array, field, field.name());
        check(array).map_err(|error| {
            let row = (0..array.len()).find(|&row| check(&array.slice(row, 1)).is_err());
            about_row(error, batch, row.unwrap_or(0), &[position])
        })?;
    }
    Ok(())
}

fn check(array: &ArrayRef, field: &Field, path: &str) -> Result<()> {
    if !field.is_nullable() && array.logical_null_count() > 0 {
        bail!(InvalidInput, "column '{path}' is NOT NULL, but a row to be written has NULL in it");
    } else if !has_required_child(field) {
        return Ok(());
    }
    // The children of a null value are not checked.
    let array = filter(array, &is_not_null(array)?)?;
    let entries = |offsets: &[i32], values: &ArrayRef| {
        values.slice(offsets[0] as usize, (offsets[offsets.len() - 1] - offsets[0]) as usize)
    };
    let children = match (array.as_list_opt::<i32>(), array.as_map_opt()) {
        (Some(list), _) => vec![entries(list.value_offsets(), list.values())],
        (_, Some(map)) => {
            [map.keys(), map.values()].map(|half| entries(map.value_offsets(), half)).to_vec()
        }
        _ => array.as_struct().columns().to_vec(),
    };
    let mut pairs = children.iter().zip(children_of(field));
    pairs.try_for_each(|(child, field)| check(child, field, &format!("{path}.{}", field.name())))
}

fn children_of(field: &Field) -> &[FieldRef] {
    match field.data_type() {
        kind if is_variant(kind) => &[],
        DataType::Struct(fields) => fields,
        DataType::List(item) => std::slice::from_ref(item),
        DataType::Map(entries, _) => children_of(entries),
        _ => &[],
    }
}

/// Whether any nested field is NOT NULL, apart from a map's key, which Arrow itself enforces.
fn has_required_child(field: &Field) -> bool {
    let keys = usize::from(matches!(field.data_type(), DataType::Map(..)));
    let fields = children_of(field);
    fields[keys..].iter().any(|child| !child.is_nullable())
        || fields.iter().any(|child| has_required_child(child))
}
