//! How a CSV file is laid out: its delimiter, its title and its header.

use std::collections::HashSet;

use datafusion::error::Result;

use super::csv::{Dialect, Record, Records};
use super::decode::Text;
use crate::error::bail;
use crate::load::files::File;
use crate::load::{ReadOptions, moment, number};

/// The later wins a tie, since it is less likely to be inside a value.
const DELIMITERS: [u8; 4] = *b",|;\t";
const MISSING: [&str; 8] = ["na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n"];
const SAMPLE_RECORDS: usize = 200;

pub(super) struct Layout {
    pub dialect: Dialect,
    pub names: Vec<String>,
    /// The first line that may have a row.
    pub first_line: u64,
    /// Whether nothing but custom says that the header is not a row.
    pub is_header_doubtful: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Cell {
    Blank,
    /// A word such as `n/a`.
    Missing,
    Number,
    Date,
    Boolean,
    Text,
}

/// The first records of a file that are not empty.
struct Sample<'a> {
    records: Vec<Record>,
    dialect: Dialect,
    /// The commonest number of fields.
    width: usize,
    file: &'a File,
    options: &'a ReadOptions,
}

impl Layout {
    /// Looks ahead in a file, unless it is empty. Consumes only the lines that are to be skipped.
    pub(super) fn read(text: &mut Text, options: &ReadOptions) -> Result<Option<Self>> {
        text.skip_lines(options.skip.unwrap_or(0))?;
        // Excel's way to name the delimiter.
        let declared = match text.sample()?.0.as_bytes() {
            [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] => Some(*delimiter),
            _ => None,
        };
        text.skip_lines(declared.is_some().into())?;
        let is_all = text.sample()?.1;
        let sample = |delimiter| Sample::take(text, is_all, delimiter, options);
        let given = options.delimiter.or(declared);
        let mut best = sample(given.unwrap_or(DELIMITERS[0]))?;
        for &delimiter in DELIMITERS[1..].iter().filter(|_| given.is_none()) {
            let other = sample(delimiter)?;
            if other.score() >= best.score().max(1) {
                best = other;
            }
        }
        match (best.records.is_empty(), is_all) {
            (false, _) => {}
            (true, true) => return Ok(None),
            (true, false) => bail!(
                InvalidInput,
                "{}: thousands of empty lines begin here; give read_csv the option skip for the \
                 lines above the header",
                text.file.line(text.line)
            ),
        }
        if options.skip.is_none() && options.header != Some(false) {
            best.records.drain(..best.titles()?);
        }
        best.layout().map(Some)
    }
}

impl<'a> Sample<'a> {
    fn take(
        text: &Text<'a>,
        is_all: bool,
        delimiter: u8,
        options: &'a ReadOptions,
    ) -> Result<Self> {
        let quote = options.quote.unwrap_or(Some(b'"'));
        let dialect = Dialect { delimiter, quote, escape: options.escape };
        let (mut reader, mut record) = (Records::new(text.ahead(), dialect), Record::default());
        let mut records = vec![];
        while records.len() < SAMPLE_RECORDS && reader.next(&mut record)? {
            records.extend((!record.is_empty()).then(|| record.clone()));
        }
        if !is_all && records.len() > 1 {
            // It may be cut short.
            records.pop();
        }
        let count = |width| records.iter().filter(|record| width_of(record) == width).count();
        let width = records.iter().map(width_of).max_by_key(|&own| (count(own), own)).unwrap_or(1);
        Ok(Self { records, dialect, width, file: text.file, options })
    }

    /// How many more records have the usual width than do not, from the first that has.
    fn score(&self) -> isize {
        let first = self.records.first().map_or(1, width_of);
        let width = if self.width > 1 { self.width } else { first };
        let table = self.records.iter().map(width_of).skip_while(|&own| own != width);
        let score: isize = table.map(|own| if own == width { 1 } else { -1 }).sum();
        match (width, first) {
            (1, _) => 0,
            // A header is evidence enough, and one line below others is none.
            (_, 2..) => score.max(1),
            _ => score * isize::from(score > 1),
        }
    }

    /// How many records are above the header.
    fn titles(&self) -> Result<usize> {
        let records = &self.records;
        let is_narrow = |record: &&Record| {
            width_of(record) < self.width || self.width > 1 && record.filled() == 1
        };
        let has_gap_above = |at: usize| records[at].line > records[at - 1].end_line;
        let is_prose = |record: &Record| record.fields().skip(1).any(|text| text.starts_with(' '));
        let is_marked =
            |record: &Record| record.field(0).starts_with('#') || record.field(0).ends_with(':');
        let is_phrase = |record: &Record| record.field(0).split_whitespace().count() > 2;
        let mut count = records.iter().take_while(is_narrow).count();
        if count == records.len() {
            return Ok(0);
        }
        // A title can happen to have as many fields as the header.
        if self.is_sure_header(count + 1)
            && records[count + 1].filled() == self.width
            && !is_prose(&records[count + 1])
        {
            let first = &records[count];
            let is_apart = has_gap_above(count + 1) && !has_gap_above(count + 2);
            if is_apart
                && (is_prose(first) || is_marked(first) || is_phrase(first) && self.width == 1)
            {
                count += 1;
            } else if is_apart || is_prose(first) {
                return self.either_header(count, count + 1);
            }
        }
        let (titles, header) = (&records[..count], &records[count]);
        if count == 0
            || self.has_typed_cell(header) && !self.has_label_over_values(count)
            || titles.iter().any(|title| title.filled() >= header.filled()) && !has_gap_above(count)
        {
            return Ok(0);
        }
        let is_title = |title: &Record| match title.filled() {
            _ if is_marked(title) => true,
            1 => self.is_sure_header(count) || is_phrase(title),
            filled => is_prose(title) || filled + 1 < header.filled() && self.is_sure_header(count),
        };
        match has_gap_above(count) || titles.iter().all(is_title) {
            true => Ok(count),
            false => self.either_header(0, count),
        }
    }

    fn either_header<T>(&self, one: usize, other: usize) -> Result<T> {
        let [one, other] = [one, other].map(|at| self.records[at].line);
        bail!(
            InvalidInput,
            "{}: this may be the header, or a title above one on line {other}; give read_csv the \
             option skip => {} or skip => {}, and delimiter if that is not {:?}",
            self.file.line(one),
            one - 1,
            other - 1,
            char::from(self.dialect.delimiter)
        )
    }

    fn layout(self) -> Result<Layout> {
        let first = &self.records[0];
        let has_header = self.options.header.map_or_else(|| self.has_header(), Ok)?;
        first.check(self.file.line(first.line))?;
        // A delimiter at the end of each line makes no column.
        let filled = self.records.iter().map(Record::filled).max().unwrap_or(0);
        let width = if has_header { first.len().min(filled) } else { first.len() };
        let mut taken = HashSet::new();
        let name = |at: usize| {
            let own = first.field(at).trim();
            let own = own.strip_prefix('"').and_then(|own| own.strip_suffix('"')).unwrap_or(own);
            let own = match own.trim() {
                own if has_header && !own.is_empty() => own.to_owned(),
                _ => format!("column_{}", at + 1),
            };
            let repeats = (2..).map(|number| format!("{own}_{number}"));
            let mut names = std::iter::once(own.clone()).chain(repeats);
            names.find(|name| taken.insert(name.to_lowercase())).unwrap_or_default()
        };
        Ok(Layout {
            dialect: self.dialect,
            names: (0..width).map(name).collect(),
            first_line: first.line + u64::from(has_header),
            is_header_doubtful: has_header
                && self.options.header.is_none()
                && !self.has_label_over_values(0),
        })
    }

    fn has_header(&self) -> Result<bool> {
        let first = &self.records[0];
        // Columns are also named for years, for days, and by their positions.
        let is_label = |(at, text): (usize, &str)| match self.cell(text) {
            Cell::Blank | Cell::Missing | Cell::Text => true,
            Cell::Date => self.kind_below(0, at) == Some(Cell::Number),
            _ => text.trim().parse::<usize>().is_ok_and(|n| (1900..2100).contains(&n) || n == at),
        };
        let are_positions = first.fields().enumerate().all(|(at, text)| text == at.to_string());
        let is_short_value = |text: &str| text.len() <= 2 && self.cell(text) == Cell::Number;
        let may_be_labels = first.fields().enumerate().all(is_label)
            && (are_positions || !first.fields().any(is_short_value));
        match (may_be_labels, self.has_label_over_values(0)) {
            _ if !self.has_typed_cell(first) => Ok(true),
            (true, true) => Ok(true),
            (false, false) => Ok(false),
            _ => bail!(
                InvalidInput,
                "{}: this may be the header or a row; give read_csv the option header => true or \
                 header => false",
                self.file.line(first.line)
            ),
        }
    }

    fn is_sure_header(&self, at: usize) -> bool {
        self.has_label_over_values(at) && !self.has_typed_cell(&self.records[at])
    }

    /// Whether a record has text above a column of numbers, dates or booleans.
    fn has_label_over_values(&self, at: usize) -> bool {
        let mut cells = self.records.get(at).into_iter().flat_map(Record::fields).enumerate();
        cells.any(|(column, text)| {
            self.cell(text) == Cell::Text
                && self.kind_below(at, column).is_some_and(|kind| kind != Cell::Text)
        })
    }

    /// What all of a column is below a record, if it has values and they are alike.
    fn kind_below(&self, at: usize, column: usize) -> Option<Cell> {
        let cells = self.records[at + 1..].iter().map(|record| self.cell(record.field(column)));
        let mut cells = cells.filter(|cell| !matches!(cell, Cell::Blank | Cell::Missing));
        cells.next().filter(|&first| first == Cell::Text || cells.all(|cell| cell == first))
    }

    fn has_typed_cell(&self, record: &Record) -> bool {
        record.fields().any(|text| !matches!(self.cell(text), Cell::Blank | Cell::Text))
    }

    fn cell(&self, text: &str) -> Cell {
        match text.trim() {
            text if text.is_empty() || self.options.null.as_deref() == Some(text) => Cell::Blank,
            text if MISSING.iter().any(|word| word.eq_ignore_ascii_case(text)) => Cell::Missing,
            text if moment::Reading::of(text, self.options).is_some() => Cell::Date,
            text if number::Reading::of(text, None).is_some() => Cell::Number,
            text if text.to_ascii_lowercase().parse::<bool>().is_ok() => Cell::Boolean,
            _ => Cell::Text,
        }
    }
}

/// Quotes that are out of place show that the delimiter is another.
fn width_of(record: &Record) -> usize {
    record.misquoted.map_or(record.len(), |at| at + 1)
}
