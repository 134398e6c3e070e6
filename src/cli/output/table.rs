//! Aligned columns, with every value whole.
//!
//! Arrow's pretty printer has the same layout, but holds several copies of a page, and wraps a value
//! of over 65,535 characters.

use console::measure_text_width;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;

use super::printer::{CELL_BYTES, PAGE_BYTES, PAGE_ROWS, Printer, write};
use crate::cli::failure::Failure;
use crate::formatter;

/// Text is written once there is this much of it.
const WRITE_BYTES: usize = 256 << 10;

pub(super) struct TablePrinter {
    names: Vec<String>,
    page: Vec<Vec<String>>,
    /// The bytes of the longest cell of each column on this page.
    longest: Vec<usize>,
    has_printed: bool,
}

/// The lines of a page that are yet to be written.
struct Lines {
    widths: Vec<usize>,
    text: String,
}

impl TablePrinter {
    pub(super) fn new(schema: SchemaRef) -> Self {
        let names = Vec::from_iter(schema.fields().iter().map(|field| field.name().clone()));
        Self { longest: vec![0; names.len()], names, page: vec![], has_printed: false }
    }

    fn flush(&mut self) -> Result<(), Failure> {
        let page = std::mem::take(&mut self.page);
        let width = |column: usize| {
            let cells = page.iter().chain([&self.names]).map(|row| &row[column]);
            cells.flat_map(|cell| cell.split('\n')).map(measure_text_width).fold(1, usize::max)
        };
        let mut lines =
            Lines { widths: (0..self.names.len()).map(width).collect(), text: String::new() };
        lines.rule();
        if !self.names.is_empty() {
            lines.row(&self.names)?;
            lines.rule();
            page.iter().try_for_each(|row| lines.row(row))?;
        }
        lines.rule();
        self.longest.fill(0);
        self.has_printed = true;
        write(lines.text.as_bytes())
    }
}

impl Lines {
    fn rule(&mut self) {
        let dashes = Vec::from_iter(self.widths.iter().map(|width| "-".repeat(width + 2)));
        self.text.extend(["+", &dashes.join("+"), "+\n"]);
    }

    /// Adds as many lines as the row's tallest cell has.
    fn row(&mut self, cells: &[String]) -> Result<(), Failure> {
        let mut cells = Vec::from_iter(cells.iter().map(|cell| cell.split('\n').peekable()));
        while cells.iter_mut().any(|lines| lines.peek().is_some()) {
            for (lines, width) in cells.iter_mut().zip(&self.widths) {
                let line = lines.next().unwrap_or_default();
                self.text.extend(["| ", line, &" ".repeat(width + 1 - measure_text_width(line))]);
            }
            self.text.push_str("|\n");
            if self.text.len() >= WRITE_BYTES {
                write(std::mem::take(&mut self.text).as_bytes())?;
            }
        }
        Ok(())
    }
}

impl Printer for TablePrinter {
    fn push(&mut self, batch: RecordBatch) -> Result<(), Failure> {
        let columns = batch.columns().iter().map(|array| formatter(array, ""));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        for row in 0..batch.num_rows() {
            let cells = columns.iter().map(|column| column.value(row).try_to_string());
            let cells = cells.collect::<Result<Vec<_>, _>>()?;
            for (longest, cell) in self.longest.iter_mut().zip(&cells) {
                *longest = cell.len().max(*longest);
            }
            self.page.push(cells);
            // Every cell is padded to the widest of its column.
            let row_bytes: usize = self.longest.iter().map(|bytes| CELL_BYTES + bytes).sum();
            if self.page.len() >= PAGE_ROWS || self.page.len() * row_bytes >= PAGE_BYTES {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<(), Failure> {
        if self.has_printed && self.page.is_empty() { Ok(()) } else { self.flush() }
    }
}
