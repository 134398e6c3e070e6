//! Telling a CSV file's header from a title above it, and from a row.

use datafusion::error::Result;
use itertools::Itertools;

use super::decode::count_lines;
use super::sample::{CsvSample, Record, SAMPLE_LINES};
use crate::error::bail;
use crate::load::moment::MomentReading;
use crate::load::number::NumberReading;
use crate::types::is_same_name;

const MISSING: [&str; 8] = ["na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n"];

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

/// The fields of a header that are not blank.
pub(super) struct Header(Vec<String>);

impl Header {
    pub(super) fn of(record: &Record) -> Option<Self> {
        let names = labels(record.fields.iter().copied()).map(String::from).collect_vec();
        (!names.is_empty()).then_some(Self(names))
    }

    /// Whether a row has the header's names, in any order, case, quoting or spacing. Files that
    /// were joined end to end have such rows.
    #[inline]
    pub(super) fn is_repeated_by<'a>(&self, fields: impl Iterator<Item = &'a str> + Clone) -> bool {
        let (Self(names), values) = (self, labels(fields));
        values.clone().all(|value| names.iter().any(|name| is_label(name, value)))
            && names.iter().all(|name| values.clone().any(|value| is_label(name, value)))
    }
}

/// Whether a value is a name in any letter case. This runs for each row, so unlike `is_same_name`
/// it allocates nothing.
#[inline]
fn is_label(name: &str, value: &str) -> bool {
    let lowercase = |text| str::chars(text).flat_map(char::to_lowercase);
    name.eq_ignore_ascii_case(value) || !value.is_ascii() && lowercase(name).eq(lowercase(value))
}

/// The fields that are not blank, without the spaces, quotes and byte-order marks around them.
fn labels<'a>(
    fields: impl Iterator<Item = &'a str> + Clone,
) -> impl Iterator<Item = &'a str> + Clone {
    let trimmed = fields.map(|text| text.trim_matches([' ', '\t', '"', '\u{feff}']));
    trimmed.filter(|text| !text.is_empty())
}

impl CsvSample<'_> {
    /// How many records are above the header.
    pub(super) fn titles(&self) -> Result<usize> {
        let records = &self.records;
        let is_narrow = |record: &&Record| {
            record.width() < self.width || self.width > 1 && record.filled() == 1
        };
        let has_gap_above = |at: usize| {
            records[at].line > records[at - 1].line + count_lines(records[at - 1].text) + 1
        };
        let is_spaced = records.last().is_some_and(Record::is_spaced);
        let is_prose = |record: &Record| record.spaces > 0 && !is_spaced;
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
        let is_sure = self.is_sure_header(count);
        if count == 0
            || self.has_typed_cell(header) && !self.has_label_over_values(count)
            || titles.iter().any(|title| title.filled() >= header.filled())
                && !(has_gap_above(count) && is_sure)
        {
            return Ok(0);
        }
        let is_title = |title: &Record| match title.filled() {
            _ if is_marked(title) => true,
            _ if has_gap_above(count) => is_sure || title.width() < self.width,
            1 => is_sure && !self.may_lack_values(title, count),
            filled => is_prose(title) || filled + 1 < header.filled() && is_sure,
        };
        let is_like_row = |title: &&Record| {
            !is_marked(title)
                && !is_prose(title)
                && (title.filled() > 1 || self.has_typed_cell(title))
        };
        let may_be_table = titles.iter().filter(is_like_row).count() > 1;
        if titles.iter().all(is_title) && !may_be_table {
            return Ok(count);
        }
        self.either_header(0, count)
    }

    /// Whether a record of one value, padded as a spreadsheet pads a title, may be a row with nulls:
    /// a row below the header at `at` starts with as many words, and ends in a null too. With two
    /// columns, one null is no surprise, so that row may be full.
    fn may_lack_values(&self, record: &Record, at: usize) -> bool {
        let words = |record: &Record| record.field(0).split_whitespace().count();
        let is_alike = |row: &Record| {
            self.cell(row.field(0)) == self.cell(record.field(0))
                && words(row) == words(record)
                && (row.filled() < self.width || self.width == 2)
        };
        record.width() == self.width && self.records[at + 1..].iter().any(is_alike)
    }

    /// The error for two records of which either may be the header.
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

    pub(super) fn has_header(&self) -> Result<bool> {
        let fields = &self.records[0].fields;
        let is_in_target =
            |text: &str| self.options.target_columns.iter().any(|name| is_same_name(name, text));
        if labels(fields.iter().copied()).map(is_in_target).all_equal_value() == Ok(true) {
            return Ok(true);
        }
        // A header may name its columns by years, dates or their positions.
        let is_label = |(at, text): (usize, &&str)| match self.cell(text) {
            Cell::Blank | Cell::Missing | Cell::Text => true,
            Cell::Date => self.kind_below(0, at) == Some(Cell::Number),
            _ => text.trim().parse::<usize>().is_ok_and(|n| (1900..2100).contains(&n) || n == at),
        };
        let are_positions = fields.iter().enumerate().all(|(at, text)| *text == at.to_string());
        let is_short_value = |text: &&str| text.len() <= 2 && self.cell(text) == Cell::Number;
        let may_be_labels = fields.iter().enumerate().all(is_label)
            && (are_positions || !fields.iter().any(is_short_value));
        // A pivot table's header has numbers too, such as sizes or ids, after any row labels.
        let numbers =
            fields.iter().skip_while(|text| matches!(self.cell(text), Cell::Blank | Cell::Text));
        let numbers: Option<Vec<f64>> = numbers.map(|text| text.trim().parse().ok()).collect();
        let may_be_pivot = numbers.is_some_and(|numbers| {
            numbers.len() >= 2
                && numbers.iter().map(|one| one.to_bits()).all_unique()
                && (numbers.is_sorted() || numbers.iter().all(|one| one.fract() == 0.0))
        });
        // Only the first column, of row numbers, is commonly left without a name.
        let lacks_value = |at: usize| {
            self.cell(fields[at]) == Cell::Blank
                && self.kind_below(0, at).is_some_and(|kind| kind != Cell::Text)
        };
        let may_lack_value = (1..fields.len()).any(lacks_value);
        let has_label = self.has_label_over_values(0);
        let may_be_row = || may_lack_value || self.is_first_like_rows();
        if !self.has_typed_cell(&self.records[0]) && (has_label || !may_be_row()) {
            return Ok(true);
        }
        match (may_be_labels, has_label) {
            (true, true) => Ok(true),
            (false, false) if !may_be_pivot => Ok(false),
            _ => bail!(
                InvalidInput,
                "{}: this may be the header or a row; give read_csv the option header => true or \
                 header => false",
                self.file.line(self.records[0].line)
            ),
        }
    }

    /// Whether some text of the first record looks like a value, and not like a name: it is an
    /// address, or it recurs below, perhaps with other digits, or all of its column are codes.
    fn is_first_like_rows(&self) -> bool {
        let (first, rows) = (&self.records[0], &self.records[1..]);
        let Some(header) = Header::of(first) else { return false };
        // A repeat of the whole line has an error of its own.
        let rows = rows.iter().filter(|row| !header.is_repeated_by(row.fields.iter().copied()));
        let rows = rows.collect_vec();
        first.fields.iter().map(|text| text.trim()).enumerate().any(|(column, text)| {
            let values = rows.iter().map(|row| row.field(column).trim());
            let values =
                values.filter(|value| !matches!(self.cell(value), Cell::Blank | Cell::Missing));
            let values = values.collect_vec();
            is_address(text)
                || values.iter().any(|value| masked(value).eq(masked(text)))
                || is_code(text) && values.into_iter().map(is_code).all_equal_value() == Ok(true)
        })
    }

    /// Whether the header may span two records: column groups above names, or names above units.
    pub(super) fn may_have_second_header(&self) -> bool {
        let [first, second, below @ ..] = &self.records[..] else { return false };
        let blanks = |record: &Record| {
            (0..self.width).filter(|&at| record.field(at).trim().is_empty()).count()
        };
        let names = first.fields[..first.filled()].iter();
        let has_gaps = names.skip_while(|name| name.is_empty()).any(|name| name.is_empty());
        // In a single column, a word above a few numbers is as likely to be a value, unless the
        // line above it could be a title.
        let may_be_title = first.field(0).trim().contains(' ');
        let min_rows = if self.width > 1 || may_be_title { 2 } else { SAMPLE_LINES };
        match self.labels_over_values(1) {
            _ if self.has_typed_cell(second) => false,
            0 => has_gaps && blanks(second) == 0 && !self.has_label_over_values(0),
            1 => blanks(first) + blanks(second) > 0 || below.len() >= min_rows,
            _ => true,
        }
    }

    fn is_sure_header(&self, at: usize) -> bool {
        self.has_label_over_values(at) && !self.has_typed_cell(&self.records[at])
    }

    /// Whether a record has text above a column of numbers, dates or booleans.
    pub(super) fn has_label_over_values(&self, at: usize) -> bool {
        self.labels_over_values(at) > 0
    }

    /// How many columns have text in record `at` above numbers, dates or booleans. Stops at two.
    fn labels_over_values(&self, at: usize) -> usize {
        let is_label = |&(column, text): &(usize, &&str)| {
            self.cell(text) == Cell::Text
                && self.kind_below(at, column).is_some_and(|kind| kind != Cell::Text)
        };
        let cells = self.records.get(at).into_iter().flat_map(|record| &record.fields);
        cells.enumerate().filter(is_label).take(2).count()
    }

    /// The kind of a column's values below record `at`: `Text` if the first is text, and otherwise
    /// the kind that all share, if any.
    fn kind_below(&self, at: usize, column: usize) -> Option<Cell> {
        let cells = self.records[at + 1..].iter().map(|record| self.cell(record.field(column)));
        let mut cells = cells.filter(|cell| !matches!(cell, Cell::Blank | Cell::Missing));
        cells.next().filter(|&first| first == Cell::Text || cells.all(|cell| cell == first))
    }

    fn has_typed_cell(&self, record: &Record) -> bool {
        record.fields.iter().any(|text| !matches!(self.cell(text), Cell::Blank | Cell::Text))
    }

    fn cell(&self, text: &str) -> Cell {
        match text.trim() {
            text if text.is_empty() || self.options.null.as_deref() == Some(text) => Cell::Blank,
            text if MISSING.iter().any(|word| word.eq_ignore_ascii_case(text)) => Cell::Missing,
            text if MomentReading::of(text, self.options).is_some() => Cell::Date,
            text if NumberReading::of(text, None).is_some() => Cell::Number,
            text if text.to_ascii_lowercase().parse::<bool>().is_ok() => Cell::Boolean,
            _ => Cell::Text,
        }
    }
}

/// `text` in lower case, with each run of digits as one zero, so that `SKU-7` and `sku-12` are alike.
fn masked(text: &str) -> impl Iterator<Item = char> {
    let masked =
        text.chars().map(|c| if c.is_ascii_digit() { '0' } else { c.to_ascii_lowercase() });
    masked.dedup_by(|&one, &next| one == '0' && next == '0')
}

/// Whether `text` is an e-mail address or a URL.
fn is_address(text: &str) -> bool {
    text.split_once('@').is_some_and(|(user, host)| !user.is_empty() && host.contains('.'))
        || text.contains("://")
}

/// Whether `text` is like a UUID, a postcode, a host, a path or JSON. A name may end in digits, as
/// `sha256` does, but seldom has them inside.
fn is_code(text: &str) -> bool {
    let stem = text.trim_end_matches(|c: char| c.is_ascii_digit());
    stem.starts_with(['/', '{', '['])
        || stem.contains(|c: char| c.is_ascii_digit())
        || !stem.contains(' ') && stem.trim_end_matches('.').contains('.')
}
