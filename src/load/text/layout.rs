//! How a CSV file is laid out: its delimiter, its title and its header.

use std::collections::HashSet;

use bumpalo::Bump;
use datafusion::error::Result;

use super::csv::{Dialect, Records, misquoted};
use super::decode::{Text, count_lines};
use crate::error::bail;
use crate::load::files::File;
use crate::load::survey::max_columns;
use crate::load::value::Misfit;
use crate::load::{ReadOptions, moment, number};
use crate::memory::{Budget, Whole};

/// The later wins a tie, since it is less likely to be inside a value.
const DELIMITERS: [u8; 4] = *b",|;\t";
const MISSING: [&str; 8] = ["na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n"];
const SAMPLE_RECORDS: usize = 200;
/// So many lines are enough to show a pattern.
const SAMPLE_LINES: usize = 10;

pub(in crate::load) struct Layout {
    pub dialect: Dialect,
    pub names: Vec<String>,
    /// The header's line, if it was only guessed to be one.
    pub header: Option<String>,
    /// Whether the first line was taken for a header only because most files have one.
    pub is_header_doubtful: bool,
    /// Whether nothing shows that its writer quotes fields.
    pub doubts_quotes: bool,
    /// The usual length of a row.
    pub row_bytes: usize,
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

struct Record<'a> {
    /// Without the spaces that start them.
    fields: Vec<&'a str>,
    /// As it is in the file, and where.
    text: &'a str,
    start: usize,
    line: u64,
    /// How many of its delimiters have a space after them.
    spaces: usize,
    /// Whether a field of one line would be read otherwise without its quotes.
    needs_quotes: bool,
    /// The first field whose quotes do not enclose it.
    misquoted: Option<usize>,
}

/// The first records of a file that are not empty.
struct Sample<'a> {
    records: Vec<Record<'a>>,
    dialect: Dialect,
    /// The commonest number of fields.
    width: usize,
    file: &'a File,
    options: &'a ReadOptions,
}

impl Layout {
    /// Takes all that is above a file's first row, unless the file is empty.
    pub(super) fn read(
        text: &mut Text,
        options: &ReadOptions,
        budget: &Budget,
    ) -> Result<Option<Self>> {
        text.skip_lines(options.skip.unwrap_or(0))?;
        while !text.is_all()
            && text.line_ends().nth(SAMPLE_LINES).is_none()
            && text.ahead.len() <= budget.allowance(Whole::Row)
        {
            text.fill(text.ahead.len() * 3 / 2)?;
        }
        // Excel's way to name the delimiter.
        let declared = match text.ahead.as_bytes() {
            [b's', b'e', b'p', b'=', delimiter @ ..0x80, b'\r' | b'\n', ..] => Some(*delimiter),
            _ => None,
        };
        if declared.is_some() {
            text.take("sep=;".len());
        }
        let (arena, given) = (Bump::new(), options.delimiter.or(declared));
        let sample =
            |delimiter| Sample::take(text, delimiter, options, max_columns(budget), &arena);
        let mut best = sample(given.unwrap_or(DELIMITERS[0]));
        for other in DELIMITERS[1..].iter().filter(|_| given.is_none()).map(|&own| sample(own)) {
            if other.score() >= best.score().max(1) {
                best = other;
            }
        }
        match (best.records.is_empty(), text.is_all()) {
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
        let (first, place) = (&best.records[0], text.file.line(best.records[0].line));
        budget.admit(Whole::Row, first.text.len(), format_args!("the row at {place}"))?;
        if first.fields.len() > max_columns(budget) {
            return Err(Misfit::too_many_columns(0).at(place));
        }
        let (layout, start) = best.layout()?;
        text.take(start);
        Ok(Some(layout))
    }
}

impl Record<'_> {
    fn field(&self, at: usize) -> &str {
        self.fields.get(at).copied().unwrap_or_default()
    }

    /// How many fields it has, without blank ones at its end.
    fn filled(&self) -> usize {
        self.fields.iter().rposition(|own| !own.trim().is_empty()).map_or(0, |last| last + 1)
    }

    fn is_spaced(&self) -> bool {
        self.spaces > 0 && self.spaces + 1 >= self.filled()
    }
}

impl<'a> Sample<'a> {
    fn take(
        text: &'a Text,
        delimiter: u8,
        options: &'a ReadOptions,
        max_fields: usize,
        arena: &'a Bump,
    ) -> Self {
        let (quote, escape, all) =
            (options.quote.unwrap_or(Some(b'"')), options.escape, &*text.ahead);
        let dialect = Dialect { delimiter, quote, escape, skips_spaces: delimiter != b' ' };
        let (mut reader, mut records) =
            (Records::new(all, 0, dialect, arena), Vec::<Record>::new());
        let spaced = format!("{} ", char::from(delimiter));
        while records.len() < SAMPLE_RECORDS && reader.has_next(false) {
            let (start, mut fields, mut count, mut quoted_spaces, mut needs_quotes) =
                (reader.at, vec![], 0, 0, false);
            let misquoted = loop {
                let Some((field, is_quoted)) = reader.field() else { break Some(count) };
                fields.extend((count <= max_fields).then_some(field));
                (count, quoted_spaces) =
                    (count + 1, quoted_spaces + field.matches(&spaced).count());
                needs_quotes |= is_quoted
                    && field.contains([char::from(delimiter), '"'])
                    && !field.contains(['\r', '\n']);
                if !reader.has_field() {
                    break None;
                }
            };
            if misquoted.is_some() {
                // An open field may well end after the sample, and then its lines are not records.
                let is_open =
                    !text.is_all() && dialect.closing_quote(all.as_bytes(), reader.at).is_none();
                let line_end = all[reader.at..].find(['\r', '\n']).filter(|_| !is_open);
                reader.at = line_end.map_or(all.len(), |end| reader.at + end);
            }
            let (passed, line) =
                records.last().map_or((0, text.line), |last| (last.start, last.line));
            let (text, line) = (&all[start..reader.at], line + count_lines(&all[passed..start]));
            let spaces = text.matches(&spaced).count().saturating_sub(quoted_spaces);
            records.push(Record { fields, text, start, line, spaces, needs_quotes, misquoted });
        }
        // The last may be cut short.
        records.truncate(records.len() - usize::from(!text.is_all() && records.len() > 1));
        let count = |width| records.iter().filter(|record| width_of(record) == width).count();
        let width = records.iter().map(width_of).max_by_key(|&own| (count(own), own)).unwrap_or(1);
        Self { records, dialect, width, file: text.file, options }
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
            _ if has_gap_above(count) => is_sure || width_of(title) < self.width,
            1 => is_sure,
            filled => is_prose(title) || filled + 1 < header.filled() && is_sure,
        };
        match titles.iter().all(is_title) {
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

    /// The layout, and where the rows start.
    fn layout(self) -> Result<(Layout, usize)> {
        let (Self { records, options, .. }, first) = (&self, &self.records[0]);
        let has_header = options.header.map_or_else(|| self.has_header(), Ok)?;
        let is_guessed = has_header && options.header.is_none();
        if let Some(column) = first.misquoted {
            return Err(misquoted(0, column).at(self.file.line(first.line)));
        } else if is_guessed && options.skip.is_none() && self.may_have_second_header() {
            bail!(
                InvalidInput,
                "{}: this may be a second row of the header; delete one of the two, or give read_csv \
                 the option skip => {} if it has the names, or header => true if it is a row",
                self.file.line(records[1].line),
                records[1].line - 1
            );
        }
        // A delimiter at the end of each line makes no column.
        let filled = records.iter().map(Record::filled).max().unwrap_or(0);
        let width = if has_header { first.fields.len().min(filled) } else { first.fields.len() };
        let mut taken = HashSet::new();
        let name = |at: usize| {
            let own = match first.field(at).trim() {
                own if has_header && !own.is_empty() => own.to_owned(),
                _ => format!("column_{}", at + 1),
            };
            let repeats = (2..).map(|number| format!("{own}_{number}"));
            let mut names = std::iter::once(own.clone()).chain(repeats);
            names.find(|name| taken.insert(name.to_lowercase())).unwrap_or_default()
        };
        let layout = Layout {
            dialect: Dialect {
                skips_spaces: self.dialect.skips_spaces && first.is_spaced(),
                ..self.dialect
            },
            names: (0..width).map(name).collect(),
            header: is_guessed.then(|| first.text.to_owned()),
            is_header_doubtful: is_guessed && !self.has_label_over_values(0),
            doubts_quotes: options.quote.is_none() && !records.iter().any(|own| own.needs_quotes),
            row_bytes: records.iter().map(|own| own.text.len() + 1).sum::<usize>() / records.len(),
        };
        Ok((layout, first.start + if has_header { first.text.len() } else { 0 }))
    }

    fn has_header(&self) -> Result<bool> {
        let fields = &self.records[0].fields;
        // Columns are also named for years, for days, and by their positions.
        let is_label = |(at, text): (usize, &&str)| match self.cell(text) {
            Cell::Blank | Cell::Missing | Cell::Text => true,
            Cell::Date => self.kind_below(0, at) == Some(Cell::Number),
            _ => text.trim().parse::<usize>().is_ok_and(|n| (1900..2100).contains(&n) || n == at),
        };
        let are_positions = fields.iter().enumerate().all(|(at, text)| *text == at.to_string());
        let is_short_value = |text: &&str| text.len() <= 2 && self.cell(text) == Cell::Number;
        let may_be_labels = fields.iter().enumerate().all(is_label)
            && (are_positions || !fields.iter().any(is_short_value));
        // So are those of a pivot table, for its sizes or its ids, after any that name its rows.
        let numbers =
            fields.iter().skip_while(|own| matches!(self.cell(own), Cell::Blank | Cell::Text));
        let numbers: Option<Vec<f64>> = numbers.map(|own| own.trim().parse().ok()).collect();
        let may_be_pivot = numbers.is_some_and(|own| {
            let distinct = HashSet::<u64>::from_iter(own.iter().map(|own| own.to_bits())).len();
            distinct == own.len().max(2)
                && (own.is_sorted() || own.iter().all(|own| own.fract() == 0.0))
        });
        match (may_be_labels, self.has_label_over_values(0)) {
            _ if !self.has_typed_cell(&self.records[0]) => Ok(true),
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

    /// Whether the first record may be of groups of columns, or the second of their units.
    fn may_have_second_header(&self) -> bool {
        let [first, second, below @ ..] = &self.records[..] else { return false };
        let blanks = |record: &Record| {
            (0..self.width).filter(|&at| record.field(at).trim().is_empty()).count()
        };
        let has_gaps = first.fields[..first.filled()]
            .iter()
            .skip_while(|own| own.is_empty())
            .any(|own| own.is_empty());
        match self.labels_over_values(1) {
            _ if self.has_typed_cell(second) => false,
            0 => has_gaps && blanks(second) == 0 && !self.has_label_over_values(0),
            1 => blanks(first) + blanks(second) > 0 || below.len() >= SAMPLE_LINES,
            _ => true,
        }
    }

    fn is_sure_header(&self, at: usize) -> bool {
        self.has_label_over_values(at) && !self.has_typed_cell(&self.records[at])
    }

    /// Whether a record has text above a column of numbers, dates or booleans.
    fn has_label_over_values(&self, at: usize) -> bool {
        self.labels_over_values(at) > 0
    }

    /// For how many columns that is so, up to two.
    fn labels_over_values(&self, at: usize) -> usize {
        let is_label = |&(column, text): &(usize, &&str)| {
            self.cell(text) == Cell::Text
                && self.kind_below(at, column).is_some_and(|kind| kind != Cell::Text)
        };
        self.records
            .get(at)
            .into_iter()
            .flat_map(|own| &own.fields)
            .enumerate()
            .filter(is_label)
            .take(2)
            .count()
    }

    /// What all of a column is below a record, if it has values and they are alike.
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
            text if moment::Reading::of(text, self.options).is_some() => Cell::Date,
            text if number::Reading::of(text, None).is_some() => Cell::Number,
            text if text.to_ascii_lowercase().parse::<bool>().is_ok() => Cell::Boolean,
            _ => Cell::Text,
        }
    }
}

/// Quotes that are out of place show that the delimiter is another.
fn width_of(record: &Record) -> usize {
    record.misquoted.map_or(record.fields.len(), |at| at + 1)
}
