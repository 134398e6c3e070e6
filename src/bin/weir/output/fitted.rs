//! Aligned columns, cut to the width of a terminal.

use console::{Alignment, measure_text_width, pad_str};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

use super::table::CELL_BYTES;
use super::{PAGE_BYTES, PAGE_ROWS, Printer, write};
use crate::failure::Failure;
use crate::units::count;

/// Columns are left out sooner than be cut to less than this.
const MIN_WIDTH: usize = 12;
/// What a column takes beside its text.
const BORDER: usize = 3;
/// The most of one value that is shown.
const MAX_CHARACTERS: usize = 1000;

pub(super) struct Fitted {
    names: Vec<String>,
    /// Whether each column has numbers, dates or times. To cut one of those would change it.
    is_figure: Vec<bool>,
    width: usize,
    page: Vec<Vec<String>>,
    bytes: usize,
    has_printed: bool,
}

impl Fitted {
    pub(super) fn new(schema: &Schema, width: usize) -> Self {
        let kinds = schema.fields().iter().map(|field| field.data_type());
        Self {
            names: schema.fields().iter().map(|field| printable(field.name())).collect(),
            is_figure: kinds.map(|kind| kind.is_numeric() || kind.is_temporal()).collect(),
            width: width.max(2 * MIN_WIDTH),
            page: vec![],
            bytes: 0,
            has_printed: false,
        }
    }

    fn flush(&mut self) -> Result<(), Failure> {
        let values =
            |at: usize| self.page.iter().map(|row| measure_text_width(&row[at])).max().unwrap_or(0);
        let columns = 0..self.names.len();
        let whole = Vec::from_iter(
            columns.clone().map(|at| values(at).max(measure_text_width(&self.names[at]))),
        );
        let least = |at: usize| {
            whole[at].min(MIN_WIDTH).max(if self.is_figure[at] { values(at) } else { 0 })
        };
        let text = match &self.page[..] {
            [row] if !self.has_printed && span(&whole) > self.width => self.down(row),
            _ => self.across(&self.widths(&whole, columns.map(least).collect())),
        };
        self.page.clear();
        (self.bytes, self.has_printed) = (0, true);
        write(text.as_bytes())
    }

    /// The widths of the first columns that fit. The narrower ones are the first to be shown whole.
    fn widths(&self, whole: &[usize], mut widths: Vec<usize>) -> Vec<usize> {
        let fitting = (1..=widths.len()).take_while(|&count| span(&widths[..count]) <= self.width);
        widths.truncate(fitting.last().unwrap_or(1));
        for _ in span(&widths)..self.width {
            let cut = widths.iter_mut().zip(whole).filter(|(width, whole)| **width < **whole);
            cut.map(|(width, _)| width).min().into_iter().for_each(|width| *width += 1);
        }
        widths
    }

    fn across(&self, widths: &[usize]) -> String {
        let rule =
            String::from_iter(widths.iter().map(|width| format!("+{}", "-".repeat(width + 2))))
                + "+\n";
        let line = |row: &Vec<String>| {
            let cell = |(at, &width): (usize, &usize)| {
                format!("| {} ", cell(&row[at], width, self.is_figure[at]))
            };
            widths.iter().enumerate().map(cell).collect::<String>() + "|\n"
        };
        let rows: String = self.page.iter().map(line).collect();
        let note = match self.names.len() - widths.len() {
            0 => String::new(),
            more => {
                format!("No room for {}; LIMIT 1 shows all.\n", count(more as u64, "more column"))
            }
        };
        format!("{rule}{}{rule}{rows}{rule}{note}", line(&self.names))
    }

    /// One row, with a line or more for each column.
    fn down(&self, row: &[String]) -> String {
        let left = self.names.iter().map(|name| measure_text_width(name)).max().unwrap_or(0);
        let (left, mut text) = (left.min(self.width / 3), String::new());
        for (name, value) in self.names.iter().zip(row) {
            for (at, line) in wrap(value, self.width - left - BORDER).iter().enumerate() {
                text +=
                    &format!("{} | {line}\n", cell(if at == 0 { name } else { "" }, left, true));
            }
        }
        text
    }
}

impl Printer for Fitted {
    fn push(&mut self, rows: RecordBatch) -> Result<(), Failure> {
        let options = FormatOptions::new().with_null("NULL");
        let columns = rows.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        for at in 0..rows.num_rows() {
            let row = columns
                .iter()
                .map(|column| column.value(at).try_to_string().map(|own| printable(&own)));
            let row = row.collect::<Result<Vec<_>, _>>()?;
            self.bytes += row.iter().map(|cell| CELL_BYTES + cell.len()).sum::<usize>();
            self.page.push(row);
            if self.page.len() >= PAGE_ROWS || self.bytes >= PAGE_BYTES {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<(), Failure> {
        if self.has_printed && self.page.is_empty() { Ok(()) } else { self.flush() }
    }
}

/// The width of a table of these columns.
fn span(widths: &[usize]) -> usize {
    widths.iter().map(|width| width + BORDER).sum::<usize>() + 1
}

fn cell(text: &str, width: usize, is_right: bool) -> String {
    let alignment = if is_right { Alignment::Right } else { Alignment::Left };
    let cut = (measure_text_width(text) > width)
        .then(|| wrap(text, width.saturating_sub(1)).remove(0) + "…");
    pad_str(cut.as_deref().unwrap_or(text), width, alignment, None).into_owned()
}

/// At least one line.
fn wrap(text: &str, width: usize) -> Vec<String> {
    let (mut lines, mut line, mut used) = (vec![], String::new(), 0);
    for character in text.chars() {
        let own = measure_text_width(character.encode_utf8(&mut [0; 4]));
        if used + own > width {
            lines.push(std::mem::take(&mut line));
            used = 0;
        }
        line.push(character);
        used += own;
    }
    lines.push(line);
    lines
}

/// The start of a value, without the characters that would command the terminal.
fn printable(text: &str) -> String {
    let mut shown = String::new();
    for (at, character) in text.chars().enumerate() {
        match character {
            _ if at == MAX_CHARACTERS => return shown + "…",
            _ if character.is_control() => shown.extend(character.escape_default()),
            _ => shown.push(character),
        }
    }
    shown
}
