//! Spark's user-defined types, such as its vectors. Files hold them as their `sqlType`.
//!
//! Weir reads and writes a column as that type, and puts the declaration back when it writes the
//! schema, so that Spark still finds its class.

use datafusion::error::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::types::{DeltaType, PHYSICAL_NAME};
use crate::error::bail;

/// A schema as the log spells it, with the user-defined types that the `logged` one declares.
pub(super) fn schema_string(schema: &DeltaType, logged: &str) -> Result<String> {
    let mut schema = json!(schema);
    restore(&mut schema, &serde_json::from_str(logged).unwrap_or(Value::Null))?;
    Ok(schema.to_string())
}

/// Copies the user-defined types declared in `old`, a schema or a type, to their places in `new`.
fn restore(new: &mut Value, old: &Value) -> Result<()> {
    if old["type"] == "udt" {
        if DeltaType::deserialize(old).ok() != DeltaType::deserialize(&*new).ok() {
            let class = old.get("class").unwrap_or(&old["pyClass"]);
            bail!(Unsupported, "only Spark can alter the parts of the user-defined type {class}");
        }
        new.clone_from(old);
        return Ok(());
    }
    for part in ["elementType", "keyType", "valueType"] {
        if let (Some(new), Some(old)) = (new.get_mut(part), old.get(part)) {
            restore(new, old)?;
        }
    }
    let stored_name =
        |field: &Value| field["metadata"].get(PHYSICAL_NAME).unwrap_or(&field["name"]).clone();
    let old_fields = old["fields"].as_array().into_iter().flatten();
    for old in old_fields.filter(|field| field["type"].is_object()) {
        let mut fields = new.get_mut("fields").and_then(Value::as_array_mut).into_iter().flatten();
        if let Some(new) = fields.find(|new| stored_name(new) == stored_name(old)) {
            restore(&mut new["type"], &old["type"])?;
        }
    }
    Ok(())
}
