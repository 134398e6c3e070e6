//! The records of a CSV file.

use bumpalo::Bump;
use memchr::{memchr, memchr2, memrchr2};

use super::BlockCursor;
use super::finder::Finder;
use super::layout::CsvLayout;
use crate::load::number::NumberReading;
use crate::load::options::ReadOptions;
use crate::load::value::{TextRows, Value, ValueError, ValueKind, ValueResult};

#[derive(Debug, Clone, Copy)]
pub(in crate::load) struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    /// Whether the spaces at the start of a field are padding, and are dropped.
    pub skips_spaces: bool,
}

pub(super) struct Records<'a> {
    text: &'a str,
    pub at: usize,
    dialect: Dialect,
    field_ends: Finder<'a>,
    /// The first bytes that send a field to the slow path: a quote, or a padding space.
    slow_path_starts: [u8; 2],
    arena: &'a Bump,
}

impl Dialect {
    /// The end of the last complete record, or 0. `text` must begin at the start of a record.
    pub(super) fn last_boundary(&self, text: &str) -> usize {
        let bytes = text.strip_suffix('\r').unwrap_or(text).as_bytes();
        let (mut at, mut boundary) = (0, 0);
        loop {
            let quote =
                self.quote.and_then(|quote| memchr(quote, &bytes[at..])).map(|own| at + own);
            let unquoted = &bytes[at..quote.unwrap_or(bytes.len())];
            boundary = memrchr2(b'\r', b'\n', unquoted).map_or(boundary, |own| at + own + 1);
            let Some(quote) = quote else { return boundary };
            let before = bytes[..quote].iter().rfind(|&&own| !self.skips_spaces || own != b' ');
            let is_opening = before.is_none_or(|&own| self.ends_field(own));
            match if is_opening { self.closing_quote(bytes, quote) } else { Some((quote, false)) } {
                Some((end, _)) => at = end + 1,
                None => return boundary,
            }
        }
    }

    fn ends_field(&self, byte: u8) -> bool {
        [self.delimiter, b'\r', b'\n'].contains(&byte)
    }

    /// The position of the quote that closes `opening`, and whether the field has any escape.
    pub(super) fn closing_quote(&self, bytes: &[u8], opening: usize) -> Option<(usize, bool)> {
        let (quote, mut at, mut has_escape) = (bytes[opening], opening + 1, false);
        loop {
            at += memchr2(quote, self.escape.unwrap_or(quote), bytes.get(at..)?)?;
            if bytes[at] == quote && bytes.get(at + 1) != Some(&quote) {
                return Some((at, has_escape));
            }
            (at, has_escape) = (at + 2, true);
        }
    }
}

impl<'a> Records<'a> {
    pub(super) fn new(text: &'a str, at: usize, dialect: Dialect, arena: &'a Bump) -> Self {
        let field_ends = Finder::new(text, [dialect.delimiter, b'\r', b'\n']);
        let quote = dialect.quote.unwrap_or(b'"');
        let slow_path_starts = [quote, if dialect.skips_spaces { b' ' } else { quote }];
        Self { text, at, dialect, field_ends, slow_path_starts, arena }
    }

    /// Moves to the next record, and returns whether there is one. Blank lines are skipped. Without
    /// `keeps_empty`, so are lines of only delimiters, spaces and DOS's end-of-file Ctrl-Z.
    #[inline]
    pub(super) fn has_next(&mut self, keeps_empty: bool) -> bool {
        let bytes = self.text.as_bytes();
        let is_filler =
            |own: &&u8| !keeps_empty && [self.dialect.delimiter, b' ', b'\t', 0x1a].contains(own);
        while self.at < bytes.len() {
            let end = self.at + bytes[self.at..].iter().take_while(is_filler).count();
            if !matches!(bytes.get(end), None | Some(b'\r' | b'\n')) {
                return true;
            }
            self.at = bytes.len().min(end + 1);
        }
        false
    }

    /// The next field, and whether it was quoted. `None` if a quote is unclosed or has text after
    /// it.
    #[inline(always)]
    pub(super) fn field(&mut self) -> Option<(&'a str, bool)> {
        let start = self.at;
        let first = self.text.as_bytes().get(start);
        if first.is_some_and(|first| self.slow_path_starts.contains(first)) {
            return self.slow_field();
        }
        self.at = self.field_ends.find(start);
        Some((&self.text[start..self.at], false))
    }

    /// Skips the delimiter after a field, and returns whether there was one.
    #[inline(always)]
    pub(super) fn has_field(&mut self) -> bool {
        let has_more = self.text.as_bytes().get(self.at) == Some(&self.dialect.delimiter);
        self.at += usize::from(has_more);
        has_more
    }

    /// Skips one line ending, if one comes next.
    #[inline]
    pub(super) fn end_line(&mut self) {
        self.at += match self.text.as_bytes()[self.at..] {
            [b'\r', b'\n', ..] => 2,
            [b'\r' | b'\n', ..] => 1,
            _ => 0,
        };
    }

    #[inline(never)]
    fn slow_field(&mut self) -> Option<(&'a str, bool)> {
        let rest = &self.text[self.at..];
        let rest = if self.dialect.skips_spaces { rest.trim_start_matches(' ') } else { rest };
        self.at = self.text.len() - rest.len();
        if rest.bytes().next().is_some_and(|first| Some(first) == self.dialect.quote) {
            return Some((self.quoted()?, true));
        }
        let start =
            std::mem::replace(&mut self.at, self.field_ends.find(self.text.len() - rest.len()));
        Some((&self.text[start..self.at], false))
    }

    fn quoted(&mut self) -> Option<&'a str> {
        let (bytes, dialect) = (self.text.as_bytes(), self.dialect);
        let (closing, has_escape) = dialect.closing_quote(bytes, self.at)?;
        let spaces =
            bytes[closing + 1..].iter().take_while(|&&own| own == b' ' && own != dialect.delimiter);
        let (text, end) = (&self.text[self.at + 1..closing], closing + 1 + spaces.count());
        self.at = bytes.get(end).is_none_or(|&next| dialect.ends_field(next)).then_some(end)?;
        if !has_escape {
            return Some(text);
        }
        let (escapes, mut is_escape) =
            ([dialect.quote, dialect.escape].map(|own| own.map(char::from)), false);
        let is_kept = |&own: &char| {
            is_escape = !is_escape && escapes.contains(&Some(own));
            !is_escape
        };
        Some(self.arena.alloc_str(&String::from_iter(text.chars().filter(is_kept))))
    }
}

pub(super) fn misquoted(row: u32, column: usize) -> Box<ValueError> {
    let cause = format_args!(
        "in column {}, a quote is not closed, or has text after it; mend it, or give read_csv the \
         option escape => '\\', or quote => '' if quotes are ordinary text",
        column + 1
    );
    ValueError::new(row, cause)
}

impl<'a> BlockCursor<'a> {
    #[inline(never)]
    pub(super) fn csv_rows<'r>(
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
            if width == 1
                && options.keeps_empty_rows != Some(false)
                && text[records.at..].starts_with(['\r', '\n'])
            {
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
            let cause = if has_extra || count < width && !options.pads_rows {
                let pad = if has_extra { "" } else { "pad_rows => true, " };
                &format!(
                    "it has {count} fields, and the file has {width} columns; mend it, or give \
                     read_csv the option {pad}delimiter, or skip for the lines above the header"
                )
            } else if layout.is_header(fields.filter(|own| own.row == row).map(|own| own.text)) {
                "this repeats the header; delete it, or give read_csv the option header => true if \
                 it is a row"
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
}

/// Whether a multi-line record would split into similar full rows if quotes were ordinary text.
fn may_be_rows(record: &str, dialect: Dialect, width: usize) -> bool {
    let lines = || record.split(['\r', '\n']).filter(|line| !line.is_empty());
    let fields = |line| str::split(line, char::from(dialect.delimiter));
    let is_number = |text: &str| NumberReading::of(text, None).is_some();
    let is_alike = |(one, other): (&str, &str)| {
        one.is_empty() || other.is_empty() || is_number(one) == is_number(other)
    };
    memchr2(b'\r', b'\n', record.as_bytes()).is_some()
        && width > 1
        && !record.contains("\"\"")
        && lines().all(|line| fields(line).count() == width)
        && lines()
            .zip(lines().skip(1))
            .all(|(one, next)| fields(one).zip(fields(next)).all(is_alike))
}
