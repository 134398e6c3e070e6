//! Printing results as they arrive.

use std::io::Write;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::arrow::util::pretty::pretty_format_batches_with_schema;
use datafusion::arrow::{csv, json};
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;

use crate::args::Format;
use crate::shell::Failure;

/// Aligning columns takes all of their rows, so a long table is printed in pages.
const PAGE_ROWS: usize = 1000;
const PAGE_BYTES: usize = 8 << 20;
/// What laying a table out takes for each cell, apart from its text.
const CELL_BYTES: usize = 64;

pub(crate) async fn print(
    mut rows: SendableRecordBatchStream,
    format: Format,
) -> Result<(), Failure> {
    let mut printer =
        Printer { format, schema: rows.schema(), page: vec![], widths: vec![], has_printed: false };
    while let Some(batch) = rows.try_next().await? {
        for start in (0..batch.num_rows()).step_by(PAGE_ROWS) {
            printer.push(batch.slice(start, PAGE_ROWS.min(batch.num_rows() - start)))?;
        }
        // A stream that is always ready would otherwise never be cancelled.
        tokio::task::yield_now().await;
    }
    // A statement that defines or sets something has no columns, and prints nothing.
    if !printer.schema.fields().is_empty() && (!printer.has_printed || !printer.page.is_empty()) {
        printer.flush()?;
    }
    Ok(())
}

struct Printer {
    format: Format,
    schema: SchemaRef,
    page: Vec<RecordBatch>,
    /// What a cell of each column takes on this page of a table.
    widths: Vec<usize>,
    has_printed: bool,
}

impl Printer {
    fn push(&mut self, batch: RecordBatch) -> Result<(), Failure> {
        if self.format != Format::Table {
            self.page.push(batch);
            return self.flush();
        }
        let failed = |error: ArrowError| Failure::Statement(error.into());
        let options = FormatOptions::new();
        let columns =
            batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
        let columns = columns.collect::<Result<Vec<_>, _>>().map_err(failed)?;
        let mut start = 0;
        let mut rows: usize = self.page.iter().map(RecordBatch::num_rows).sum();
        for row in 0..batch.num_rows() {
            // Every cell is padded to the widest of its column.
            self.widths.resize(columns.len(), CELL_BYTES);
            for (width, column) in self.widths.iter_mut().zip(&columns) {
                *width = (*width)
                    .max(CELL_BYTES + column.value(row).try_to_string().map_err(failed)?.len());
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

    fn flush(&mut self) -> Result<(), Failure> {
        let text = self.render().map_err(|error| Failure::Statement(error.into()))?;
        self.page.clear();
        self.widths.clear();
        self.has_printed = true;
        let mut stdout = std::io::stdout().lock();
        stdout.write_all(&text).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
            std::io::ErrorKind::BrokenPipe => Failure::OutputClosed,
            _ => Failure::Io("standard output".to_owned(), error),
        })
    }

    fn render(&self) -> Result<Vec<u8>, ArrowError> {
        let mut text = vec![];
        match self.format {
            Format::Table => writeln!(
                text,
                "{}",
                pretty_format_batches_with_schema(self.schema.clone(), &self.page)?
            )?,
            Format::Csv => {
                let mut writer =
                    csv::WriterBuilder::new().with_header(!self.has_printed).build(&mut text);
                let header = RecordBatch::new_empty(self.schema.clone());
                [&header]
                    .into_iter()
                    .chain(&self.page)
                    .try_for_each(|batch| writer.write(&flatten(batch)?))?;
            }
            Format::Json => {
                let builder = json::WriterBuilder::new().with_explicit_nulls(true);
                let mut writer = builder.build::<_, json::writer::LineDelimited>(&mut text);
                self.page.iter().try_for_each(|batch| writer.write(batch))?;
            }
        }
        Ok(text)
    }
}

/// Turns structs, arrays and maps, which CSV has no form for, into text.
fn flatten(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let flatten = |column: &ArrayRef| -> Result<ArrayRef, ArrowError> {
        if !column.data_type().is_nested() {
            return Ok(column.clone());
        }
        let values = ArrayFormatter::try_new(column, &FormatOptions::new().with_null("NULL"))?;
        let texts = (0..column.len())
            .map(|row| column.is_valid(row).then(|| values.value(row).try_to_string()).transpose());
        Ok(Arc::new(texts.collect::<Result<StringArray, _>>()?))
    };
    let columns = batch.columns().iter().map(flatten).collect::<Result<Vec<_>, _>>()?;
    let fields = batch.schema_ref().fields().iter().zip(&columns);
    let fields: Vec<_> = fields
        .map(|(field, column)| Field::new(field.name(), column.data_type().clone(), true))
        .collect();
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)
}
