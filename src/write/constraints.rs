//! Checking NOT NULL on columns and their nested fields.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::{filter, is_not_null};
use datafusion::error::Result;

use crate::delta::protocol::schema::TableSchema;
use crate::delta::protocol::types::{DeltaType, Nested};
use crate::error::{about_row, bail};

/// Fails if `batch`, which holds the table's `columns` in their logical types, violates NOT NULL.
pub(crate) fn check_not_null(
    batch: &RecordBatch,
    columns: impl IntoIterator<Item = usize>,
    schema: &TableSchema,
) -> Result<()> {
    for (position, (array, at)) in batch.columns().iter().zip(columns).enumerate() {
        let field = &schema.delta.fields()[at];
        let check = |array: &ArrayRef| check(array, &field.kind, field.nullable, &field.name);
        check(array).map_err(|error| {
            let row = (0..array.len()).find(|&row| check(&array.slice(row, 1)).is_err());
            about_row(error, batch, row.unwrap_or(0), &[position])
        })?;
    }
    Ok(())
}

fn check(array: &ArrayRef, kind: &DeltaType, nullable: bool, path: &str) -> Result<()> {
    if !nullable && array.logical_null_count() > 0 {
        bail!(InvalidInput, "column '{path}' is NOT NULL, but a row to be written has NULL in it");
    }
    let DeltaType::Nested(nested) = kind else { return Ok(()) };
    if !restricts_parts(kind) {
        return Ok(());
    }
    // The children of a null value are not checked.
    let array = filter(array, &is_not_null(array)?)?;
    let entries = |offsets: &[i32], values: &ArrayRef| {
        values.slice(offsets[0] as usize, (offsets[offsets.len() - 1] - offsets[0]) as usize)
    };
    match &**nested {
        Nested::Struct { fields } => {
            fields.iter().zip(array.as_struct().columns()).try_for_each(|(field, child)| {
                check(child, &field.kind, field.nullable, &format!("{path}.{}", field.name))
            })
        }
        Nested::Array { element_type, contains_null } => {
            let list = array.as_list::<i32>();
            let elements = entries(list.value_offsets(), list.values());
            check(&elements, element_type, *contains_null, &format!("{path}.element"))
        }
        Nested::Map { key_type, value_type, value_contains_null } => {
            let map = array.as_map();
            check(
                &entries(map.value_offsets(), map.keys()),
                key_type,
                false,
                &format!("{path}.key"),
            )?;
            let values = entries(map.value_offsets(), map.values());
            check(&values, value_type, *value_contains_null, &format!("{path}.value"))
        }
    }
}

fn restricts_parts(kind: &DeltaType) -> bool {
    let DeltaType::Nested(nested) = kind else { return false };
    match &**nested {
        Nested::Struct { fields } => fields.iter().any(|f| !f.nullable || restricts_parts(&f.kind)),
        Nested::Array { element_type, contains_null } => {
            !contains_null || restricts_parts(element_type)
        }
        Nested::Map { key_type, value_type, value_contains_null } => {
            !value_contains_null || restricts_parts(key_type) || restricts_parts(value_type)
        }
    }
}
