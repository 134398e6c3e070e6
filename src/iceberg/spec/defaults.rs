//! Reading a field's default from the JSON of its schema.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BinaryArray, ListArray, MapArray, StringArray, StructArray, new_empty_array,
    new_null_array,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{CastOptions, cast_with_options, concat};
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use itertools::Itertools;
use serde_json::Value;

use super::schema::{Field, Spelling};
use crate::error::error;

/// A default of `field` as an array of one, in the field's physical type.
pub(crate) fn default_value(json: &Value, field: &Field) -> Result<ArrayRef> {
    let kind = field.to_arrow(Spelling::Physical)?.data_type().clone();
    let malformed = || error!(Damaged, "the default of '{}', {json}, is not a {kind}", field.name);
    let parts = field.parts();
    let all = |items: &Value, part: &Field| -> Result<ArrayRef> {
        let items = items.as_array().ok_or_else(malformed)?.iter();
        let mut items: Vec<_> = items.map(|item| default_value(item, part)).try_collect()?;
        items.push(new_empty_array(part.to_arrow(Spelling::Physical)?.data_type()));
        Ok(concat(&Vec::from_iter(items.iter().map(AsRef::as_ref)))?)
    };
    Ok(match (&kind, json) {
        (_, Value::Null) => new_null_array(&kind, 1),
        // A struct's default leaves each field to its own.
        (DataType::Struct(fields), Value::Object(members)) if !parts.is_empty() => {
            let child = |part: &Field| {
                let own = members.get(&part.id.to_string()).or(part.initial_default.as_ref());
                default_value(own.unwrap_or(&Value::Null), part)
            };
            Arc::new(StructArray::try_new(
                fields.clone(),
                parts.iter().map(child).try_collect()?,
                None,
            )?)
        }
        (DataType::List(item), _) => {
            let items = all(json, &parts[0])?;
            let offsets = OffsetBuffer::from_lengths([items.len()]);
            Arc::new(ListArray::try_new(Arc::clone(item), offsets, items, None)?)
        }
        (DataType::Map(entries, _), _) if let DataType::Struct(fields) = entries.data_type() => {
            let both = vec![all(&json["keys"], &parts[0])?, all(&json["values"], &parts[1])?];
            let offsets = OffsetBuffer::from_lengths([both[0].len()]);
            let pairs = StructArray::try_new(fields.clone(), both, None)?;
            Arc::new(MapArray::try_new(Arc::clone(entries), offsets, pairs, None, false)?)
        }
        (DataType::Binary, Value::String(digits)) => {
            Arc::new(BinaryArray::from_iter_values([hex::decode(digits).map_err(|_| malformed())?]))
        }
        _ => {
            let text = json.as_str().map_or_else(|| json.to_string(), str::to_owned);
            let strictly = CastOptions { safe: false, ..CastOptions::default() };
            cast_with_options(&StringArray::from(vec![text]), &kind, &strictly)
                .map_err(|_| malformed())?
        }
    })
}
