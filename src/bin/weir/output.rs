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
const PAGE_BYTES: usize = 4 << 20;

pub(crate) async fn print(
    mut rows: SendableRecordBatchStream,
    format: Format,
) -> Result<(), Failure> {
    let mut printer = Printer { format, schema: rows.schema(), page: vec![], has_printed: false };
    while let Some(batch) = rows.try_next().await? {
        for start in (0..batch.num_rows()).step_by(PAGE_ROWS) {
            printer.push(batch.slice(start, PAGE_ROWS.min(batch.num_rows() - start)))?;
        }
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
    has_printed: bool,
}

impl Printer {
    fn push(&mut self, batch: RecordBatch) -> Result<(), Failure> {
        self.page.push(batch);
        let rows: usize = self.page.iter().map(RecordBatch::num_rows).sum();
        let bytes: usize = self.page.iter().map(RecordBatch::get_array_memory_size).sum();
        let is_full = self.format != Format::Table || rows >= PAGE_ROWS || bytes >= PAGE_BYTES;
        if is_full { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<(), Failure> {
        let text = self.render().map_err(|error| Failure::Statement(error.into()))?;
        self.page.clear();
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
