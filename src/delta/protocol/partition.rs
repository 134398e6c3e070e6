//! Partition values: their text in the log, and the folders named after them.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, PrimitiveArray, StringArray, new_null_array,
};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Field, TimestampMicrosecondType,
};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::error::Result;
use percent_encoding::{percent_decode_str, utf8_percent_encode};

use crate::error::error;
use crate::storage::{IN_NAME, NULL_FOLDER};
use crate::types::{is_same_name, value};
use crate::zone::Zone;

/// File systems allow 255 bytes in a name. The log, not the folder, is what holds the value.
const MAX_FOLDER_NAME: usize = 200;

/// Parses a timestamp, as microseconds since the epoch. With no offset, it is local time in `zone`.
pub(crate) fn parse_instant(text: &str, zone: &Zone) -> Option<i64> {
    Some(zone.convert(value::parse_timestamp(text)?, value::has_offset(text), true))
}

/// Reads the logged values of one partition column.
pub(crate) fn parse<'a>(
    values: impl Iterator<Item = Option<&'a str>>,
    field: &Field,
    zone: &Zone,
) -> Result<ArrayRef> {
    let kind = field.data_type();
    fn each<T: ArrowPrimitiveType>(
        texts: &StringArray,
        kind: &DataType,
        parse: impl Fn(&str) -> Option<T::Native>,
    ) -> Result<ArrayRef, String> {
        let parse = |text| parse(text).ok_or_else(|| format!("'{text}' is not a {kind}"));
        let values = texts.iter().map(|text| text.map(parse).transpose());
        let values = values.collect::<Result<PrimitiveArray<T>, _>>()?;
        Ok(Arc::new(values.with_data_type(kind.clone())))
    }
    let texts: StringArray = values.collect();
    let strict = CastOptions { safe: false, ..Default::default() };
    let parsed = match kind {
        DataType::Null => Ok(new_null_array(kind, texts.len())),
        DataType::Date32 => each::<Date32Type>(&texts, kind, value::parse_date),
        DataType::Timestamp(_, Some(_)) => {
            each::<TimestampMicrosecondType>(&texts, kind, |text| parse_instant(text, zone))
        }
        DataType::Timestamp(_, None) => {
            each::<TimestampMicrosecondType>(&texts, kind, value::parse_timestamp)
        }
        DataType::Decimal128(_, scale) => {
            each::<Decimal128Type>(&texts, kind, |text| value::parse_unscaled(text, *scale))
        }
        _ => cast_with_options(&texts, kind, &strict).map_err(|cause| cause.to_string()),
    };
    parsed.map_err(|cause| {
        error!(Damaged, "the log has a bad value for partition column '{}': {cause}", field.name())
    })
}

/// The text that the log holds for one value. The protocol makes empty text null.
pub(crate) fn format(array: &ArrayRef, row: usize, column: &str) -> Result<Option<String>> {
    if array.is_null(row) || array.data_type().is_null() {
        return Ok(None);
    }
    let refuse = |why: &str| error!(InvalidInput, "a value of partition column '{column}' {why}");
    let out_of_range = || refuse("is outside the years 1 to 9999");
    let text = match array.data_type() {
        DataType::Date32 => {
            let days = array.as_primitive::<Date32Type>().value(row);
            value::to_date(days).ok_or_else(out_of_range)?.to_string()
        }
        DataType::Timestamp(_, zone) => {
            let micros = array.as_primitive::<TimestampMicrosecondType>().value(row);
            let pattern = zone.as_ref().map_or("%F %T%.6f", |_| "%FT%T%.6fZ");
            value::to_datetime(micros).ok_or_else(out_of_range)?.format(pattern).to_string()
        }
        DataType::Binary => str::from_utf8(array.as_binary::<i32>().value(row))
            .map_err(|_| refuse("is not UTF-8, which the log needs"))?
            .to_owned(),
        kind if kind.is_floating() => array_value_to_string(array, row)?.replace("inf", "Infinity"),
        _ => array_value_to_string(array, row)?,
    };
    Ok(Some(text).filter(|text| !text.is_empty()))
}

/// The name of the folder for one partition value. It is never `..`, and holds no slash.
pub(crate) fn folder_name(column: &str, value: Option<&str>) -> String {
    let column = utf8_percent_encode(column, IN_NAME);
    let mut name =
        format!("{column}={}", utf8_percent_encode(value.unwrap_or(NULL_FOLDER), IN_NAME));
    name.truncate(MAX_FOLDER_NAME);
    name
}

/// The value of `column` in a path's Hive-style `column=value` folders. `None` if no folder names
/// the column, and `Some(None)` if the value is null.
pub(crate) fn value_in_path(path: &str, column: &str) -> Option<Option<String>> {
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut folders = path.rsplit('/').skip(1).filter_map(|folder| folder.split_once('='));
    let (_, value) = folders.find(|(name, _)| is_same_name(&decoded(name), column))?;
    Some(Some(decoded(value)).filter(|value| !value.is_empty() && value != NULL_FOLDER))
}
