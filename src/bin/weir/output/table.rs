//! Aligned columns, with every value whole.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::arrow::util::pretty::pretty_format_batches_with_schema;

use super::printer::{CELL_BYTES, PAGE_BYTES, PAGE_ROWS, Printer, write};
use crate::failure::Failure;

pub(super) struct Table {
    schema: SchemaRef,
    page: Vec<RecordBatch>,
    /// What a cell of each column takes on this page.
    widths: Vec<usize>,
    has_printed: bool,
}

impl Table {
    pub(super) fn new(schema: SchemaRef) -> Self {
        Self { schema, page: vec![], widths: vec![], has_printed: false }
    }

    fn flush(&mut self) -> Result<(), Failure> {
        let text =
            format!("{}\n", pretty_format_batches_with_schema(self.schema.clone(), &self.page)?);
        self.page.clear();
        self.widths.clear();
        self.has_printed = true;
        write(text.as_bytes())
    }
}

impl Printer for Table {
    fn push(&mut self, batch: RecordBatch) -> Result<(), Failure> {
        let options = FormatOptions::new();
        let columns = batch.columns().iter().map(|array| ArrayFormatter::try_new(array, &options));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        let mut start = 0;
        let mut rows: usize = self.page.iter().map(RecordBatch::num_rows).sum();
        for row in 0..batch.num_rows() {
            // Every cell is padded to the widest of its column.
            self.widths.resize(columns.len(), CELL_BYTES);
            for (width, column) in self.widths.iter_mut().zip(&columns) {
                *width = (*width).max(CELL_BYTES + column.value(row).try_to_string()?.len());
            }
            rows += 1;
            if rows >= PAGE_ROWS || rows * self.widths.iter().sum::<usize>() >= PAGE_BYTES {
                self.page.push(batch.slice(start, row + 1 - start));
                self.flush()?;
                (start, rows) = (row + 1, 0);
            }
        }
        if start < batch.num_rows() {
            self.page.push(batch.slice(start, batch.num_rows() - start));
        }
        let held: usize = self.page.iter().map(RecordBatch::get_array_memory_size).sum();
        if held >= PAGE_BYTES { self.flush() } else { Ok(()) }
    }

    fn finish(&mut self) -> Result<(), Failure> {
        if self.has_printed && self.page.is_empty() { Ok(()) } else { self.flush() }
    }
}
