//! The first records of a CSV file, as one delimiter would split them.

use bumpalo::Bump;

use super::csv::{Dialect, Records};
use super::decode::{TextReader, count_lines};
use crate::load::files::File;
use crate::load::options::ReadOptions;

const SAMPLE_RECORDS: usize = 200;
/// This many lines are enough to show a pattern.
pub(super) const SAMPLE_LINES: usize = 10;

pub(super) struct Record<'a> {
    /// The fields, without leading spaces.
    pub fields: Vec<&'a str>,
    /// The record's raw text, followed by its offset in the sample and its line number.
    pub text: &'a str,
    pub start: usize,
    pub line: u64,
    /// How many of the record's delimiters have a space after them.
    pub spaces: usize,
    /// Whether a quoted field with no line break contains a delimiter or a quote.
    pub needs_quotes: bool,
    /// The first field whose quote is unclosed, or has text after it.
    pub misquoted: Option<usize>,
}

/// The first non-empty records of a file.
pub(super) struct CsvSample<'a> {
    pub records: Vec<Record<'a>>,
    pub dialect: Dialect,
    /// The commonest number of fields.
    pub width: usize,
    pub file: &'a File,
    pub options: &'a ReadOptions,
}

impl Record<'_> {
    pub(super) fn field(&self, at: usize) -> &str {
        self.fields.get(at).copied().unwrap_or_default()
    }

    /// The number of fields, not counting trailing blank ones.
    pub(super) fn filled(&self) -> usize {
        self.fields.iter().rposition(|text| !text.trim().is_empty()).map_or(0, |last| last + 1)
    }

    /// The number of fields up to the first misquoted one, which suggests the wrong delimiter.
    pub(super) fn width(&self) -> usize {
        self.misquoted.map_or(self.fields.len(), |at| at + 1)
    }

    /// Whether every delimiter has a space after it.
    pub(super) fn is_spaced(&self) -> bool {
        self.spaces > 0 && self.spaces + 1 >= self.filled()
    }
}

impl<'a> CsvSample<'a> {
    pub(super) fn take(
        text: &'a TextReader,
        delimiter: u8,
        options: &'a ReadOptions,
        max_fields: usize,
        arena: &'a Bump,
    ) -> Self {
        let all = text.buffer.as_str();
        let (quote, escape) = (options.quote.unwrap_or(Some(b'"')), options.escape);
        let dialect = Dialect { delimiter, quote, escape, skips_spaces: delimiter != b' ' };
        let mut reader = Records::new(all, 0, dialect, arena);
        let mut records = Vec::<Record>::new();
        let spaced = format!("{} ", char::from(delimiter));
        while records.len() < SAMPLE_RECORDS && reader.has_next(false) {
            let (start, mut fields, mut count, mut quoted_spaces, mut needs_quotes) =
                (reader.at, vec![], 0, 0, false);
            let misquoted = loop {
                let Some((field, is_quoted)) = reader.field() else { break Some(count) };
                fields.extend((count <= max_fields).then_some(field));
                count += 1;
                quoted_spaces += field.matches(&spaced).count();
                needs_quotes |= is_quoted
                    && field.contains([char::from(delimiter), '"'])
                    && !field.contains(['\r', '\n']);
                if !reader.has_field() {
                    break None;
                }
            };
            if misquoted.is_some() {
                // An unclosed field may end after the sample, and then its lines are not records.
                let is_open =
                    !text.is_at_end() && dialect.closing_quote(all.as_bytes(), reader.at).is_none();
                let line_end = all[reader.at..].find(['\r', '\n']).filter(|_| !is_open);
                reader.at = line_end.map_or(all.len(), |end| reader.at + end);
            }
            let (passed, line) =
                records.last().map_or((0, text.line), |last| (last.start, last.line));
            let (text, line) = (&all[start..reader.at], line + count_lines(&all[passed..start]));
            let spaces = text.matches(&spaced).count().saturating_sub(quoted_spaces);
            records.push(Record { fields, text, start, line, spaces, needs_quotes, misquoted });
        }
        // The last record may be cut short by the end of the sample.
        records.truncate(records.len() - usize::from(!text.is_at_end() && records.len() > 1));
        let count = |width| records.iter().filter(|record| record.width() == width).count();
        let width = records.iter().map(Record::width).max_by_key(|&n| (count(n), n)).unwrap_or(1);
        Self { records, dialect, width, file: text.file, options }
    }

    /// How well the delimiter fits: the records of the usual width less the others, counted from
    /// the first record of that width.
    pub(super) fn score(&self) -> isize {
        let first = self.records.first().map_or(1, Record::width);
        let width = if self.width > 1 { self.width } else { first };
        let table = self.records.iter().map(Record::width).skip_while(|&fields| fields != width);
        let score: isize = table.map(|fields| if fields == width { 1 } else { -1 }).sum();
        match (width, first) {
            (1, _) => 0,
            // A first record with several fields is evidence enough. A single later one is not.
            (_, 2..) => score.max(1),
            _ => score * isize::from(score > 1),
        }
    }
}
