//! Writing rows as CSV that reads back to the same values.
//!
//! Arrow's writer gives null and the empty string the same form, and has none for nested values.

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::csv::{QuoteStyle, WriterBuilder};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::writer::{NullableEncoder, make_encoder};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

use super::json_encoding::json_options;

enum Values<'a> {
    Plain(ArrayFormatter<'a>),
    Json(NullableEncoder<'a>),
}

/// The CSV of some rows in Arrow's `dialect`, with lines that end in a line feed.
///
/// An empty string is quoted, which tells it from null, and a nested value is JSON. A dialect that
/// trims values or has its own style of quoting is left to Arrow's writer.
pub fn encode_csv(rows: &RecordBatch, dialect: &WriterBuilder) -> Result<Vec<u8>, ArrowError> {
    let (fields, mut text) = (rows.schema_ref().fields(), vec![]);
    let trims = dialect.ignore_leading_whitespace() || dialect.ignore_trailing_whitespace();
    if trims || !matches!(dialect.quote_style(), QuoteStyle::Necessary) {
        dialect.clone().build(&mut text).write(rows)?;
        return Ok(text);
    }
    let put = |text: &mut Vec<u8>, column: usize, value: Option<&[u8]>| {
        match value {
            Some(value) => put_field(text, value, dialect, fields.len() == 1),
            None => text.extend(dialect.null().bytes()),
        }
        text.push(if column + 1 == fields.len() { b'\n' } else { dialect.delimiter() });
    };
    if dialect.header() {
        for (at, field) in fields.iter().enumerate() {
            put(&mut text, at, Some(field.name().as_bytes()));
        }
    }
    let (plain, nested, mut columns) = (time_formats(dialect), json_options(), vec![]);
    for (field, column) in fields.iter().zip(rows.columns()) {
        let values = match column.data_type().is_nested() {
            true => Values::Json(make_encoder(field, column, &nested)?),
            false => Values::Plain(ArrayFormatter::try_new(column, &plain)?),
        };
        columns.push((values, column.logical_nulls()));
    }
    // A loader skips a row of only nulls as empty, so one field is written as `""`, in a column
    // where that still reads as null.
    let is_text =
        |at: usize| fields[at].data_type().is_string() || fields[at].data_type().is_binary();
    let marked = (0..fields.len()).find(|&at| fields.len() == 1 || !is_text(at));
    let marked = marked.filter(|_| dialect.null().is_empty());
    let (mut string, mut bytes) = (String::new(), vec![]);
    for row in 0..rows.num_rows() {
        let is_null = |nulls: &Option<NullBuffer>| nulls.as_ref().is_some_and(|n| n.is_null(row));
        let is_blank = columns.iter().all(|(_, nulls)| is_null(nulls));
        for (at, (values, nulls)) in columns.iter_mut().enumerate() {
            let value = match values {
                _ if is_null(nulls) => (is_blank && marked == Some(at)).then_some(&b""[..]),
                Values::Plain(values) => {
                    string.clear();
                    values.value(row).write(&mut string)?;
                    Some(string.as_bytes())
                }
                Values::Json(values) => {
                    bytes.clear();
                    values.encode(row, &mut bytes);
                    Some(&bytes[..])
                }
            };
            put(&mut text, at, value);
        }
    }
    Ok(text)
}

fn time_formats(dialect: &WriterBuilder) -> FormatOptions<'_> {
    FormatOptions::new()
        .with_date_format(dialect.date_format())
        .with_datetime_format(dialect.datetime_format())
        .with_timestamp_format(dialect.timestamp_format())
        .with_timestamp_tz_format(dialect.timestamp_tz_format())
        .with_time_format(dialect.time_format())
}

/// A field that `is_alone` in its row must not seem to have another delimiter.
fn put_field(text: &mut Vec<u8>, value: &[u8], dialect: &WriterBuilder, is_alone: bool) {
    let quote = dialect.quote();
    let escape = if dialect.double_quote() { quote } else { dialect.escape() };
    let special = [dialect.delimiter(), quote, escape, b'\r', b'\n'];
    let is_special = |byte: &u8| special.contains(byte) || is_alone && b",;|\t".contains(byte);
    let looks_null = value.trim_ascii().is_empty() || value == dialect.null().as_bytes();
    if !looks_null && !value.iter().any(is_special) {
        return text.extend_from_slice(value);
    }
    text.push(quote);
    for &byte in value {
        text.extend((byte == quote || byte == escape).then_some(escape));
        text.push(byte);
    }
    text.push(quote);
}
