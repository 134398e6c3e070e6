//! A block of whole rows of CSV or JSON, and parsing it into the values of each column.

use std::sync::Arc;

use bumpalo::Bump;
use memchr::memchr2;

use super::csv::{Dialect, Records, misquoted};
use super::decode::count_lines;
use super::json::{JsonPosition, Members, Scanner};
use super::layout::CsvLayout;
use crate::load::files::File;
use crate::load::number::NumberReading;
use crate::load::options::ReadOptions;
use crate::load::value::{TextRows, Value, ValueError, ValueKind, ValueResult};

pub(in crate::load) struct TextBlock {
    pub text: String,
    /// The line of the file that `text` starts on.
    pub(super) line: u64,
    /// `None` for JSON.
    pub layout: Option<Arc<CsvLayout>>,
    /// For JSON, the position at the start of the block, and the one required at its end.
    pub(super) framing: [JsonPosition; 2],
    pub(super) is_last: bool,
    pub(super) max_columns: usize,
}

/// Parses a block's rows, some at a time.
#[derive(Clone)]
pub(in crate::load) struct BlockCursor<'a> {
    block: &'a TextBlock,
    at: usize,
    after: JsonPosition,
    /// The offset of each row that the last call of `next` parsed.
    starts: Vec<usize>,
    /// An offset before those and its line, from which to count theirs.
    counted: (usize, u64),
}

impl TextBlock {
    pub(in crate::load) fn cursor(&self) -> BlockCursor<'_> {
        BlockCursor {
            block: self,
            at: 0,
            after: self.framing[0],
            starts: vec![],
            counted: (0, self.line),
        }
    }
}

impl<'a> BlockCursor<'a> {
    pub(in crate::load) fn is_done(&self) -> bool {
        self.at == self.block.text.len()
    }

    /// Parses up to `max_rows` rows. `arena` holds the strings that had to be unescaped.
    pub(in crate::load) fn next<'r>(
        &mut self,
        file: &'r File,
        max_rows: usize,
        options: &ReadOptions,
        arena: &'r Bump,
    ) -> ValueResult<TextRows<'r>>
    where
        'a: 'r,
    {
        self.starts.clear();
        let mut rows = match &self.block.layout {
            Some(layout) => self.csv_rows(layout, max_rows, options, arena)?,
            None => self.json_rows(max_rows, arena)?,
        };
        file.add_partition(&mut rows, self.block.layout.is_none());
        if let Some(null) = &options.null {
            for (_, values) in &mut rows.columns {
                values.retain(|value| value.text.trim() != null);
            }
        }
        Ok(rows)
    }

    /// The line number of each row that the last call of `next` parsed.
    pub(in crate::load) fn lines(&self) -> impl Iterator<Item = u64> {
        self.starts.iter().scan(self.counted, |(passed, line), &start| {
            *line += count_lines(&self.block.text[std::mem::replace(passed, start)..start]);
            Some(*line)
        })
    }

    pub(in crate::load) fn line(&self, row: u32) -> u64 {
        self.lines().nth(row as usize).unwrap_or(self.block.line)
    }

    /// Moves past the next row, which an `attempt` at it alone has failed on, and returns its line and text.
    /// `None` if there is no telling where it ends, as in a JSON array that is not valid.
    pub(in crate::load) fn skip_row(&mut self, attempt: &Self) -> Option<(u64, &'a str)> {
        let (text, mut start) = (self.block.text.as_str(), *attempt.starts.first()?);
        let line_end =
            |from: usize| text[from..].find(['\r', '\n']).map_or(text.len(), |at| from + at);
        let end = match &self.block.layout {
            // It was parsed, and a value was at fault.
            _ if attempt.at > self.at => {
                self.after = attempt.after;
                attempt.at
            }
            Some(layout) => {
                let arena = Bump::new();
                let mut record = Records::new(text, start, layout.dialect, &arena);
                loop {
                    match record.field() {
                        Some(_) if record.has_field() => {}
                        Some(_) => break,
                        None => break record.at = line_end(record.at),
                    }
                }
                record.end_line();
                record.at
            }
            None if self.after == JsonPosition::TopLevel => {
                start = text.len() - text[self.at..].trim_start().len();
                // An object that is spread over several lines has the later ones indented further.
                let indent = text[..start].rsplit(['\r', '\n']).next().unwrap_or_default();
                let is_inside = |line: &str| {
                    line.strip_prefix(indent)
                        .is_some_and(|rest| rest.starts_with([' ', '\t', '}', ']']))
                };
                let mut end = line_end(start);
                while let next = text.len() - text[end..].trim_start_matches(['\r', '\n']).len()
                    && is_inside(&text[next..])
                {
                    end = line_end(next);
                }
                end
            }
            None => return None,
        };
        let row = text.get(start..end).filter(|_| end > start)?;
        let line = self.counted.1 + count_lines(&text[self.counted.0..start]);
        (self.at, self.counted) = (end, (start, line));
        Some((line, row.trim_end_matches(['\r', '\n'])))
    }

    #[inline(never)]
    fn csv_rows<'r>(
        &mut self,
        layout: &'r CsvLayout,
        max_rows: usize,
        options: &ReadOptions,
        arena: &'r Bump,
    ) -> ValueResult<TextRows<'r>>
    where
        'a: 'r,
    {
        let (text, width) = (self.block.text.as_str(), layout.names.len());
        let capacity = max_rows.min((text.len() - self.at) / layout.row_bytes * 9 / 8);
        let mut columns =
            Vec::from_iter(layout.names.iter().map(|name| (&**name, Vec::with_capacity(capacity))));
        let mut records = Records::new(text, self.at, layout.dialect, arena);
        while self.starts.len() < max_rows {
            let row = self.starts.len() as u32;
            // In a file with one column, a null is written as a blank line.
            let is_blank = |rest: &str| match options.keeps_empty_rows {
                Some(keeps) => keeps && rest.starts_with(['\r', '\n']),
                None => rest.trim_start_matches([' ', '\t']).starts_with(['\r', '\n']),
            };
            if width == 1 && is_blank(&text[records.at..]) {
                self.starts.push(records.at);
                if options.keeps_empty_rows.is_some() {
                    records.end_line();
                    continue;
                } else if !self.block.is_last || records.has_next(false) {
                    let cause = "this blank line may be a row whose one value is null; give read_csv \
                                 the option keep_empty_rows => true or keep_empty_rows => false";
                    return Err(ValueError::new(row, cause));
                }
                self.starts.pop();
            }
            if !records.has_next(options.keeps_empty_rows == Some(true)) {
                break;
            }
            let start = records.at;
            self.starts.push(start);
            let (mut count, mut has_more, mut has_extra, mut has_quotes) = (0, true, false, false);
            for (_, values) in &mut columns {
                let Some((text, is_quoted)) = records.field() else {
                    return Err(misquoted(row, count));
                };
                if is_quoted || !text.is_empty() {
                    values.push(Value { text, row, kind: ValueKind::Field });
                }
                (count, has_quotes, has_more) =
                    (count + 1, has_quotes | is_quoted, records.has_field());
                if !has_more {
                    break;
                }
            }
            while has_more {
                has_extra |=
                    !records.field().ok_or_else(|| misquoted(row, count))?.0.trim().is_empty();
                (count, has_more) = (count + 1, records.has_field());
            }
            let record = &text[start..records.at];
            records.end_line();
            let fields = columns.iter().filter_map(|(_, values)| values.last());
            let fields = fields.filter(|value| value.row == row).map(|value| value.text);
            let cause = if has_extra || count < width && !options.pads_rows {
                let pad = if has_extra { "" } else { "pad_rows => true, " };
                &format!(
                    "it has {count} fields, and the file has {width} columns; mend it, or give \
                     read_csv the option {pad}delimiter, or skip for the lines above the header"
                )
            } else if layout.header.as_ref().is_some_and(|header| header.is_repeated_by(fields)) {
                "this repeats the header; delete it, or give read_csv the option header => true if \
                 it is a row, or header => false if the first line is one too"
            } else if has_quotes
                && layout.doubts_quotes
                && may_be_rows(record, layout.dialect, width)
            {
                "a quote here may join the next lines into one row, or be ordinary text; give \
                 read_csv the option quote => '\"' or quote => ''"
            } else {
                continue;
            };
            return Err(ValueError::new(row, cause));
        }
        self.at = records.at;
        Ok(TextRows { columns, count: self.starts.len() })
    }

    fn json_rows<'r>(&mut self, max_rows: usize, arena: &'r Bump) -> ValueResult<TextRows<'r>>
    where
        'a: 'r,
    {
        let text = self.block.text.as_str();
        let mut scanner = Scanner::new(text, 0, arena);
        scanner.at = self.at;
        let mut members = Members::new(self.block.max_columns);
        while members.rows.count < max_rows || scanner.at == text.len() {
            scanner.row = members.rows.count as u32;
            let has_row = scanner.has_row(&mut self.after);
            self.starts.push(scanner.at);
            match has_row? {
                true => members.add(&mut scanner, str::trim)?,
                false if self.after == self.block.framing[1] => break,
                false => return scanner.expected("the rest of the array, after a comma,"),
            }
            members.rows.count += 1;
        }
        self.at = scanner.at;
        Ok(members.rows)
    }
}

/// Whether a multi-line record would split into similar full rows if quotes were ordinary text.
fn may_be_rows(record: &str, dialect: Dialect, width: usize) -> bool {
    let lines = || record.split(['\r', '\n']).filter(|line| !line.is_empty());
    let fields = |line| str::split(line, char::from(dialect.delimiter));
    let is_number = |text: &str| NumberReading::of(text, None).is_some();
    let differ = |&(one, other): &(&str, &str)| {
        !one.is_empty() && !other.is_empty() && is_number(one) != is_number(other)
    };
    // Rows start with a number each, or have numbers in most of the same columns.
    let are_alike = |(one, next)| {
        fields(one).take(1).chain(fields(next).take(1)).all(is_number)
            || 2 * fields(one).zip(fields(next)).filter(differ).count() < width
    };
    memchr2(b'\r', b'\n', record.as_bytes()).is_some()
        && width > 1
        && !record.contains("\"\"")
        && lines().all(|line| fields(line).count() == width)
        && lines().zip(lines().skip(1)).all(are_alike)
}
