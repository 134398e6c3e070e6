//! How a CSV file is laid out: its delimiter, its title and its header.

use std::collections::HashSet;

use bumpalo::Bump;
use datafusion::error::Result;

use super::csv::{Dialect, misquoted};
use super::decode::TextReader;
use super::header::Header;
use super::sample::{CsvSample, Record, SAMPLE_LINES};
use crate::engine::memory::{Budget, InputLimit};
use crate::error::bail;
use crate::load::options::ReadOptions;
use crate::load::value::{ValueError, max_columns};

/// The candidate delimiters. A later one wins a tie, since it is less likely to be inside a value.
const DELIMITERS: [u8; 4] = *b",|;\t";

pub(in crate::load) struct CsvLayout {
    pub dialect: Dialect,
    pub names: Vec<String>,
    pub has_header: bool,
    /// The header, if it was detected and not declared.
    pub(super) header: Option<Header>,
    /// Whether the first line was taken for a header only because most files have one.
    pub is_header_doubtful: bool,
    /// Whether neither an option nor the sample shows that the file's writer quotes fields.
    pub doubts_quotes: bool,
    /// The mean length of a row in the sample.
    pub row_bytes: usize,
}

impl CsvLayout {
    /// Detects the layout, and consumes the text above the first row. `None` if the file is empty.
    pub(super) fn read(
        text: &mut TextReader,
        options: &ReadOptions,
        budget: &Budget,
    ) -> Result<Option<Self>> {
        text.skip_lines(options.skip.unwrap_or(0))?;
        while !text.is_at_end()
            && text.line_ends().nth(SAMPLE_LINES).is_none()
            && text.buffer.len() <= budget.allowance(InputLimit::Row)
        {
            text.fill(text.buffer.len() * 3 / 2)?;
        }
        // Excel's way to name the delimiter.
        let declared = match text.buffer.as_bytes() {
            [b's', b'e', b'p', b'=', delimiter @ ..0x80, b'\r' | b'\n', ..] => Some(*delimiter),
            _ => None,
        };
        if declared.is_some() {
            text.take("sep=;".len());
        }
        let (arena, given) = (Bump::new(), options.delimiter.or(declared));
        let sample =
            |delimiter| CsvSample::take(text, delimiter, options, max_columns(budget), &arena);
        let mut best = sample(given.unwrap_or(DELIMITERS[0]));
        for other in DELIMITERS[1..].iter().filter(|_| given.is_none()).copied().map(sample) {
            if other.score() >= best.score().max(1) {
                best = other;
            }
        }
        match (best.records.is_empty(), text.is_at_end()) {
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
        budget.admit(InputLimit::Row, first.text.len(), format_args!("the row at {place}"))?;
        if first.fields.len() > max_columns(budget) {
            return Err(ValueError::too_many_columns(0).at(place));
        }
        let (start, end) = (first.start, first.start + first.text.len());
        let layout = best.layout()?;
        let header_end = || text.line_ends().find(|&at| at > end).unwrap_or(end);
        text.take(if layout.has_header { header_end() } else { start });
        Ok(Some(layout))
    }
}

impl CsvSample<'_> {
    fn layout(self) -> Result<CsvLayout> {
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
            let base = match first.field(at).trim() {
                given if has_header && !given.is_empty() => given.to_owned(),
                _ => format!("column_{}", at + 1),
            };
            let repeats = (2..).map(|number| format!("{base}_{number}"));
            let mut names = std::iter::once(base.clone()).chain(repeats);
            names.find(|name| taken.insert(name.to_lowercase())).unwrap_or_default()
        };
        let skips_spaces = self.dialect.skips_spaces && first.is_spaced();
        Ok(CsvLayout {
            has_header,
            dialect: Dialect { skips_spaces, ..self.dialect },
            names: (0..width).map(name).collect(),
            header: Header::of(first).filter(|_| is_guessed),
            is_header_doubtful: is_guessed && !self.has_label_over_values(0),
            doubts_quotes: options.quote.is_none() && !records.iter().any(|row| row.needs_quotes),
            row_bytes: records.iter().map(|row| row.text.len() + 1).sum::<usize>() / records.len(),
        })
    }
}
