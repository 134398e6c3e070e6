//! Parsing JSON into variants, without losing any digit of a number, and printing them as JSON.

use std::collections::BTreeMap;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringArray};
use datafusion::arrow::error::ArrowError;
use parquet_variant::{ObjectFieldBuilder, Variant, VariantBuilderExt, VariantDecimal16};
use parquet_variant_compute::{VariantArrayBuilder, variant_to_json};
use serde_json::value::RawValue;

use super::value::digits_of;
use super::variant;

/// The deepest nesting allowed, which is the recursion limit of `serde_json`.
const MAX_DEPTH: usize = 128;

/// Parses a `Utf8` array of JSON texts into variants.
pub(crate) fn parse(texts: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let mut variants = VariantArrayBuilder::new(texts.len());
    for text in texts.as_string::<i32>() {
        match text {
            Some(text) => append(read(text)?, &mut variants, 0)?,
            None => variants.append_null(),
        }
    }
    variant::unshred(variants.build().inner())
}

/// The JSON text of each variant.
pub(crate) fn print(variants: &dyn Array) -> Result<StringArray, ArrowError> {
    let variants = variant::unshred(variants)?;
    variant::validate(&variants).and_then(|()| variant_to_json(&variants))
}

/// Encodes each variant as [`parse`] would, so that equal ones have equal bytes. Values that JSON
/// lacks, such as dates, keep their types.
pub(crate) fn encode_again(variants: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let (variants, mut encoded) =
        (variant::unshred(variants)?, VariantArrayBuilder::new(variants.len()));
    for row in 0..variants.len() {
        match variant::value(&variants, row)? {
            Some(value) => copy(value, &mut encoded)?,
            None => encoded.append_null(),
        }
    }
    variant::unshred(encoded.build().inner())
}

fn copy(value: Variant, builder: &mut impl VariantBuilderExt) -> Result<(), ArrowError> {
    let digits = match &value {
        Variant::List(items) => {
            let mut list = builder.try_new_list()?;
            items.iter().try_for_each(|item| copy(item, &mut list))?;
            list.finish();
            return Ok(());
        }
        Variant::Object(fields) => {
            let mut object = builder.try_new_object()?;
            for (key, field) in fields.iter() {
                copy(field, &mut ObjectFieldBuilder::new(key, &mut object))?;
            }
            object.finish();
            return Ok(());
        }
        Variant::String(_) | Variant::ShortString(_) => {
            builder.append_value(value.as_string().unwrap_or_default());
            return Ok(());
        }
        Variant::Int16(n) => Some(n.to_string()),
        Variant::Int32(n) => Some(n.to_string()),
        Variant::Int64(n) => Some(n.to_string()),
        Variant::Float(n) => Some(n.to_string()),
        Variant::Double(n) => Some(n.to_string()),
        // These print no zeros at the end of a fraction.
        Variant::Decimal4(n) => Some(n.to_string()),
        Variant::Decimal8(n) => Some(n.to_string()),
        Variant::Decimal16(n) => Some(n.to_string()),
        _ => None,
    };
    builder.append_value(digits.as_deref().and_then(number).unwrap_or(value));
    Ok(())
}

fn read<'a, T: serde::Deserialize<'a>>(text: &'a str) -> Result<T, ArrowError> {
    serde_json::from_str(text).map_err(|cause| ArrowError::JsonError(cause.to_string()))
}

fn append(
    json: &RawValue,
    builder: &mut impl VariantBuilderExt,
    depth: usize,
) -> Result<(), ArrowError> {
    let text = json.get();
    match text.as_bytes().first() {
        _ if depth > MAX_DEPTH => {
            return Err(ArrowError::JsonError(format!("it is nested more than {MAX_DEPTH} deep")));
        }
        Some(b'[') => {
            let mut list = builder.try_new_list()?;
            for item in read::<Vec<_>>(text)? {
                append(item, &mut list, depth + 1)?;
            }
            list.finish();
        }
        Some(b'{') => {
            let mut object = builder.try_new_object()?;
            for (key, value) in read::<BTreeMap<String, _>>(text)? {
                append(value, &mut ObjectFieldBuilder::new(&key, &mut object), depth + 1)?;
            }
            object.finish();
        }
        Some(b'"') => builder.append_value(read::<String>(text)?.as_str()),
        Some(b't' | b'f') => builder.append_value(text == "true"),
        Some(b'n') => builder.append_value(Variant::Null),
        _ => builder.append_value(number(text).ok_or_else(|| {
            ArrowError::JsonError(format!(
                "{text} has more digits than a variant keeps; make it a string"
            ))
        })?),
    }
    Ok(())
}

/// A JSON number as the narrowest integer, double or decimal (in that order) that keeps its digits.
fn number(text: &str) -> Option<Variant<'static, 'static>> {
    if let Ok(integer) = text.parse::<i64>() {
        let narrowed = (i8::try_from(integer).map(Variant::from))
            .or(i16::try_from(integer).map(Variant::from))
            .or(i32::try_from(integer).map(Variant::from));
        return Some(narrowed.unwrap_or(integer.into()));
    }
    let (digits, power) = digits_of(text)?;
    let double: f64 = text.parse().ok()?;
    let shortest = digits_of(&format!("{double:e}"));
    if shortest.is_some_and(|(kept, _)| kept == digits.trim_end_matches('0')) {
        return Some(double.into());
    }
    let factor = 10_i128.checked_pow(power.max(0).try_into().ok()?)?;
    let size = digits.parse::<i128>().ok()?.checked_mul(factor)?;
    let unscaled = if text.starts_with('-') { -size } else { size };
    VariantDecimal16::try_new(unscaled, (-power).max(0).try_into().ok()?).ok().map(Variant::from)
}
