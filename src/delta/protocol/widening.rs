//! Type widening: the changes of type that need no rewrite of existing files.

use datafusion::arrow::datatypes::DataType::*;
use datafusion::error::Result;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::types::{DeltaField, DeltaType, primitive_to_arrow};
use crate::error::bail;

const CHANGES: &str = "delta.typeChanges";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct TypeChange {
    from_type: DeltaType,
    to_type: DeltaType,
    #[serde(skip_serializing_if = "Option::is_none")]
    field_path: Option<String>,
}

/// Whether the protocol lets one type be widened to another.
pub(crate) fn is_allowed(from: &DeltaType, to: &DeltaType) -> bool {
    let arrow = |kind: &DeltaType| match kind {
        DeltaType::Primitive(name) => primitive_to_arrow(name).ok(),
        DeltaType::Nested(_) => None,
    };
    let (Some(from), Some(to)) = (arrow(from), arrow(to)) else { return false };
    let holds = |precision: u8, scale: i8| match to {
        Decimal128(p, s) => s >= scale && p as i8 - s >= precision as i8 - scale,
        _ => false,
    };
    match (&from, &to) {
        (Int8, Int16) | (Int8 | Int16, Int32) | (Int8 | Int16 | Int32, Int64) => true,
        (Int8 | Int16 | Int32 | Float32, Float64) | (Date32, Timestamp(_, None)) => true,
        (Int8 | Int16 | Int32, _) => holds(10, 0),
        (Int64, _) => holds(20, 0),
        (Decimal128(precision, scale), _) => holds(*precision, *scale),
        _ => false,
    }
}

/// Appends a change to the field's `delta.typeChanges`. `parts` is the path within an array or map.
pub(super) fn record(field: &mut DeltaField, from: &DeltaType, to: &DeltaType, parts: &[String]) {
    let field_path = (!parts.is_empty()).then(|| parts.join(".").to_lowercase());
    let change = TypeChange { from_type: from.clone(), to_type: to.clone(), field_path };
    if let Some(changes) = field.metadata.entry(CHANGES).or_insert(json!([])).as_array_mut() {
        changes.push(json!(change));
    }
}

fn changes(field: &DeltaField) -> Vec<TypeChange> {
    let listed = field.metadata.get(CHANGES).and_then(|changes| Vec::deserialize(changes).ok());
    listed.unwrap_or_default()
}

/// Spark records a change among `char(n)`, `varchar(n)` and `string`, though files hold all alike.
fn is_text(kind: &DeltaType) -> bool {
    let name = kind.to_string();
    name == "string" || name.starts_with("char(") || name.starts_with("varchar(")
}

/// Fails if a schema has had a change that the protocol does not allow.
pub(super) fn check(schema: &DeltaType) -> Result<()> {
    let unknown = |field: &DeltaField| {
        let is_unknown = |TypeChange { from_type: from, to_type: to, .. }: &TypeChange| {
            from != to && !is_allowed(from, to) && !(is_text(from) && is_text(to))
        };
        changes(field).into_iter().find(is_unknown)
    };
    if let Some(field) = schema.find_field(&|field| unknown(field).is_some())
        && let Some(TypeChange { from_type, to_type, .. }) = unknown(field)
    {
        bail!(
            Unsupported,
            "column '{}' was changed from {from_type} to {to_type}, which typeWidening does not \
             cover",
            field.name
        );
    }
    Ok(())
}

/// Whether a column, or anything in it, has had its type changed.
pub(crate) fn was_widened(column: &DeltaField) -> bool {
    let has_changes = |field: &DeltaField| !changes(field).is_empty();
    has_changes(column) || column.kind.find_field(&has_changes).is_some()
}

/// Whether any field was widened from float. Bounds logged for a float need not hold as doubles.
pub(super) fn had_floats(schema: &DeltaType) -> bool {
    let was_float = |change: &TypeChange| change.from_type.contains("float");
    schema.find_field(&|field| changes(field).iter().any(was_float)).is_some()
}
