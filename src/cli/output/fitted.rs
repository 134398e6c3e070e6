//! Aligned columns, cut to the width of a terminal.

use comfy_table::ColumnConstraint::{LowerBoundary, UpperBoundary};
use comfy_table::{CellAlignment, ContentArrangement, Row, Table, TableComponent, Width, presets};
use console::measure_text_width;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use itertools::Itertools;

use super::printer::{CELL_BYTES, PAGE_BYTES, PAGE_ROWS, Printer, write};
use crate::cli::failure::Failure;
use crate::cli::units::count;
use crate::formatter;

/// A column is left out rather than cut to less than this.
const MIN_WIDTH: usize = 12;
/// What a column takes beside its text.
const BORDER: usize = 3;
/// The borders that Arrow gives a table, in the notation of comfy-table.
const BORDERS: &str = "||--+-++|    ++++++";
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
        let width = |at: usize| values(at).max(measure_text_width(&self.names[at]));
        let whole = Vec::from_iter(columns.clone().map(width));
        let least = |at: usize| {
            whole[at].min(MIN_WIDTH).max(if self.is_figure[at] { values(at) } else { 0 })
        };
        let text = match &self.page[..] {
            [row] if !self.has_printed && span(&whole) > self.width => self.down(row),
            _ => self.across(&Vec::from_iter(columns.map(least))),
        };
        self.page.clear();
        (self.bytes, self.has_printed) = (0, true);
        write(text.as_bytes())
    }

    fn table(&self, borders: &str) -> Table {
        let mut table = Table::new();
        table.load_preset(borders).set_content_arrangement(ContentArrangement::Dynamic);
        // No value has this delimiter, so lines are filled and not broken between words.
        table.set_width(self.width as u16).set_delimiter('\0').set_truncation_indicator("…");
        table
    }

    /// A line for each row, with the first columns that fit at their `least` widths.
    fn across(&self, least: &[usize]) -> String {
        let fitting = (1..=least.len()).take_while(|&count| span(&least[..count]) <= self.width);
        let (shown, mut table) = (fitting.last().unwrap_or(1), self.table(BORDERS));
        let line = |cells: &Vec<String>| {
            let mut row = Row::from(&cells[..shown]);
            row.max_height(1);
            row
        };
        table.set_header(line(&self.names)).add_rows(self.page.iter().map(line));
        for (at, column) in table.column_iter_mut().enumerate() {
            let width = least[at] as u16 + column.padding_width();
            column.set_constraint(LowerBoundary(Width::Fixed(width)));
            if self.is_figure[at] {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        if shown == self.names.len() {
            return format!("{table}\n");
        }
        let more = count((self.names.len() - shown) as u64, "more column");
        format!("{table}\nNo room for {more}; LIMIT 1 shows all.\n")
    }

    /// One row, with a line or more for each column.
    fn down(&self, row: &[String]) -> String {
        let mut table = self.table(presets::NOTHING);
        table.set_style(TableComponent::VerticalLines, '|');
        table.add_rows(self.names.iter().zip(row).map(|(name, value)| [name, value]));
        if let Some(names) = table.column_mut(0) {
            names.set_constraint(UpperBoundary(Width::Percentage(33)));
            names.set_cell_alignment(CellAlignment::Right);
        }
        table.trim_fmt() + "\n"
    }
}

impl Printer for Fitted {
    fn push(&mut self, rows: RecordBatch) -> Result<(), Failure> {
        let columns = rows.columns().iter().map(|column| formatter(column, "NULL"));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        for at in 0..rows.num_rows() {
            let texts = columns.iter().map(|column| column.value(at).try_to_string());
            let row: Vec<_> = texts.map_ok(|text| printable(&text)).try_collect()?;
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
