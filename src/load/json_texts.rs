//! Converting a column of JSON texts, by the same rules as the values of a file.

use bumpalo::Bump;
use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;

use super::convert::Converter;
use super::options::ReadOptions;
use super::text::json;
use super::value::{Value, ValueKind, ValueResult};
use crate::engine::memory::InputLimit;
use crate::error::bail;
use crate::zone::Zone;

/// Reads each text as a value of the type `to`. Members that the type lacks are passed over.
pub(crate) fn parse_json_texts(
    texts: &ArrayRef,
    to: &DataType,
    zone: &Zone,
    memory_limit: usize,
) -> Result<ArrayRef> {
    let strictly = CastOptions { safe: false, ..CastOptions::default() };
    let (texts, arena) = (cast_with_options(texts, &DataType::Utf8View, &strictly)?, Bump::new());
    let texts = texts.as_string_view();
    let options = ReadOptions { zone: zone.clone(), decimal: Some('.'), ..ReadOptions::default() };
    let room = InputLimit::Result.allowance(memory_limit);
    let mut converter =
        Converter { skips_unknown_fields: true, ..Converter::new(&options, &arena, room) };
    let field = |row: u32| Value { text: texts.value(row as usize), row, kind: ValueKind::Field };
    let rows = (0..texts.len() as u32).filter(|&row| texts.is_valid(row as usize));
    let values = rows.filter_map(|row| json::whole(&field(row), &arena).transpose());
    let values = values.collect::<ValueResult<Vec<_>>>();
    let fault = match values.and_then(|values| converter.array(&values, texts.len(), to)) {
        Ok(converted) => return Ok(converted),
        Err(fault) => fault,
    };
    if converter.room.is_none() {
        InputLimit::Result.admit(room + 1, memory_limit, "the result of from_json")?;
    }
    // The remedy after a cause is one of a load's options.
    let cause = fault.cause.rsplit_once("; ").map_or(&*fault.cause, |(cause, _)| cause);
    // Valid JSON gets this too, if it is of another kind than the type.
    let cause = cause.trim_start_matches("it is not valid JSON: ");
    let place = fault.column.map(|name| format!("in '{name}', ")).unwrap_or_default();
    bail!(
        InvalidInput,
        "from_json cannot read {}: {place}{cause}; read that part as a STRING, or test the text \
         with json_valid",
        field(fault.row)
    )
}
