//! The records of a CSV file.

use std::fmt::Display;

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};
use datafusion::error::Result;

use super::decode::Text;
use crate::error::bail;
use crate::load::value::Value;

#[derive(Debug, Clone, Copy)]
pub(super) struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Record {
    /// The line that it starts on.
    pub line: u64,
    /// The line after its last.
    pub end_line: u64,
    text: String,
    /// Where each field ends in the text, and whether it was quoted.
    fields: Vec<(usize, bool)>,
    /// The first field whose quotes do not enclose it.
    pub misquoted: Option<usize>,
}

pub(super) struct Records<'a> {
    text: Text<'a>,
    dialect: Dialect,
    reader: Reader,
    /// The record in hand as it is in the file, its fields' text, and their ends.
    raw: Vec<u8>,
    output: Vec<u8>,
    ends: Vec<usize>,
}

impl Record {
    pub(super) fn len(&self) -> usize {
        self.fields.len()
    }

    /// Whether it is only delimiters and spaces, or the Ctrl-Z with which DOS ends a file.
    pub(super) fn is_empty(&self) -> bool {
        matches!(self.text.trim(), "" | "\x1a")
            && self.fields.iter().all(|(_, is_quoted)| !is_quoted)
    }

    pub(super) fn field(&self, at: usize) -> &str {
        let start = at.checked_sub(1).and_then(|before| self.fields.get(before)).map_or(0, |f| f.0);
        self.fields.get(at).and_then(|&(end, _)| self.text.get(start..end)).unwrap_or("")
    }

    pub(super) fn fields(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).map(|at| self.field(at))
    }

    /// How many fields it has, without blank ones at its end.
    pub(super) fn filled(&self) -> usize {
        (0..self.len()).rfind(|&at| !self.field(at).trim().is_empty()).map_or(0, |last| last + 1)
    }

    /// An empty field is null, unless it is quoted.
    pub(super) fn values(&self) -> impl Iterator<Item = Value<'_>> {
        self.fields().zip(&self.fields).map(|(text, (_, is_quoted))| match text {
            "" if !is_quoted => Value::Null,
            _ => Value::Field(text),
        })
    }

    pub(super) fn check(&self, place: impl Display) -> Result<()> {
        let Some(at) = self.misquoted else { return Ok(()) };
        bail!(
            InvalidInput,
            "{place}, column {}: a quote is not closed, or has text after it; mend it, or give \
             read_csv the option escape => '\\', or quote => '' if quotes are ordinary text",
            at + 1
        )
    }
}

impl<'a> Records<'a> {
    pub(super) fn new(text: Text<'a>, dialect: Dialect) -> Self {
        let mut reader = ReaderBuilder::new();
        reader.delimiter(dialect.delimiter).escape(dialect.escape);
        reader.quoting(dialect.quote.is_some()).quote(dialect.quote.unwrap_or(b'"'));
        let (output, ends) = (vec![0; 1024], vec![0; 64]);
        Self { text, dialect, reader: reader.build(), raw: vec![], output, ends }
    }

    /// Reads the next line that is not blank, and says whether there was one.
    pub(super) fn next(&mut self, record: &mut Record) -> Result<bool> {
        if self.text.skip_to(|byte| !b"\r\n".contains(&byte))?.is_none() {
            return Ok(false);
        }
        record.line = self.text.line;
        self.raw.clear();
        let (mut bytes, mut fields) = (0, 0);
        loop {
            let input = self.text.peek()?;
            let (result, read, written, ended) =
                self.reader.read_record(input, &mut self.output[bytes..], &mut self.ends[fields..]);
            self.raw.extend_from_slice(&input[..read]);
            self.text.consume(read);
            (bytes, fields) = (bytes + written, fields + ended);
            match result {
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::OutputFull => self.output.resize(bytes + bytes / 2, 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(2 * fields, 0),
                ReadRecordResult::Record | ReadRecordResult::End => break,
            }
            self.text.admit(bytes + 16 * fields, record.line, "a quote may be left open")?;
        }
        record.end_line = self.text.line;
        record.text.clear();
        record.text.push_str(&String::from_utf8_lossy(&self.output[..bytes]));
        self.find_quotes(fields, record);
        Ok(true)
    }

    /// The reader takes any text for CSV, and does not say which fields were quoted.
    fn find_quotes(&self, fields: usize, record: &mut Record) {
        record.fields.clear();
        record.misquoted = None;
        let (mut raw, mut start) = (&self.raw[..], 0);
        for (at, &end) in self.ends[..fields].iter().enumerate() {
            let is_quoted = raw.first().is_some_and(|&first| Some(first) == self.dialect.quote);
            let length = if is_quoted { self.quoted_length(raw) } else { Some(end - start) };
            record.misquoted = record.misquoted.or(length.is_none().then_some(at));
            record.fields.push((end, is_quoted));
            (raw, start) = (length.and_then(|length| raw.get(length + 1..)).unwrap_or(&[]), end);
        }
    }

    /// The bytes of the quoted field that starts `raw`, if it ends at its closing quote.
    fn quoted_length(&self, raw: &[u8]) -> Option<usize> {
        let (quote, mut at) = (raw[0], 1);
        loop {
            at += memchr::memchr2(quote, self.dialect.escape.unwrap_or(quote), raw.get(at..)?)?;
            if raw[at] == quote && raw.get(at + 1) != Some(&quote) {
                break;
            }
            at += 2;
        }
        let is_space = |byte: &&u8| **byte == b' ' && self.dialect.delimiter != b' ';
        let end = at + 1 + raw[at + 1..].iter().take_while(is_space).count();
        let is_end = |byte: &u8| [self.dialect.delimiter, b'\r', b'\n'].contains(byte);
        raw.get(end).is_none_or(is_end).then_some(end)
    }
}
