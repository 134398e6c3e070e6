//! CSV that reads back to the same values.
//!
//! Arrow's writer gives null and the empty string the same form, and has none for nested values.

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::json::writer::{NullableEncoder, make_encoder};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

use super::printer::{Printer, write};
use crate::cli::failure::Failure;
use crate::json_options;

#[derive(Default)]
pub(super) struct Csv {
    has_header: bool,
}

enum Values<'a> {
    Plain(ArrayFormatter<'a>),
    Json(NullableEncoder<'a>),
}

impl Printer for Csv {
    fn push(&mut self, rows: RecordBatch) -> Result<(), Failure> {
        let (fields, mut text) = (rows.schema_ref().fields(), vec![]);
        let put = |text: &mut Vec<u8>, column: usize, value: Option<&[u8]>| {
            value.into_iter().for_each(|value| put_field(text, value, fields.len() == 1));
            text.push(if column + 1 == fields.len() { b'\n' } else { b',' });
        };
        if !std::mem::replace(&mut self.has_header, true) {
            for (at, field) in fields.iter().enumerate() {
                put(&mut text, at, Some(field.name().as_bytes()));
            }
        }
        let (plain, nested, mut columns) = (FormatOptions::new(), json_options(), vec![]);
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
        let (mut string, mut bytes) = (String::new(), vec![]);
        for row in 0..rows.num_rows() {
            let is_null =
                |nulls: &Option<NullBuffer>| nulls.as_ref().is_some_and(|n| n.is_null(row));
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
        write(&text)
    }
}

/// A field that `is_alone` in its row must not seem to have another delimiter.
fn put_field(text: &mut Vec<u8>, value: &[u8], is_alone: bool) {
    let is_special = |byte: &u8| b",\"\r\n".contains(byte) || is_alone && b";|\t".contains(byte);
    if !value.trim_ascii().is_empty() && !value.iter().any(is_special) {
        return text.extend_from_slice(value);
    }
    text.push(b'"');
    for &byte in value {
        text.extend(std::iter::repeat_n(byte, 1 + usize::from(byte == b'"')));
    }
    text.push(b'"');
}
