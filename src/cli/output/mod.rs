//! Printing results as they arrive.

mod binary;
mod csv;
mod fitted;
mod json;
mod printer;
mod table;

use std::cell::Cell;
use std::io::{self, IsTerminal};

use console::Term;
use datafusion::arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;

use self::binary::BinaryOutput;
pub(crate) use self::printer::write;
use self::printer::{PAGE_ROWS, Printer};
use crate::cli::args::OutputFormat;
use crate::cli::failure::Failure;

/// How results are printed.
pub(crate) struct Style {
    pub format: OutputFormat,
    /// For a table on a terminal. Zero is no limit.
    pub max_rows: Cell<usize>,
    binary: Option<BinaryOutput>,
}

impl Style {
    pub(crate) fn new(format: OutputFormat, max_rows: usize) -> Self {
        Self { format, max_rows: Cell::new(max_rows), binary: BinaryOutput::of(format) }
    }

    /// Whether the output is one result, with which the counts of writes must not be mixed.
    pub(crate) fn is_binary(&self) -> bool {
        self.binary.is_some()
    }

    /// Ends the output of a run that has succeeded.
    pub(crate) async fn finish(&self, context: &SessionContext) -> Result<(), Failure> {
        match &self.binary {
            Some(binary) => binary.finish(context).await,
            None => Ok(()),
        }
    }

    /// Whether results are cut to fit a terminal.
    pub(crate) fn is_fitted(&self) -> bool {
        self.format == OutputFormat::Table && io::stdout().is_terminal()
    }

    /// Prints rows, and all of them if they are `needed_whole`. Returns how many, unless they have
    /// no columns, as when a statement defines or sets something.
    pub(crate) async fn print(
        &self,
        mut rows: SendableRecordBatchStream,
        needed_whole: bool,
        context: &SessionContext,
    ) -> Result<Option<u64>, Failure> {
        let schema = rows.schema();
        let Some(first) = schema.fields().first() else {
            while rows.try_next().await?.is_some() {}
            return Ok(None);
        };
        if let Some(binary) = &self.binary {
            return binary.print(rows, context).await.map(Some);
        }
        let is_fitted = self.is_fitted() && first.name() != "plan_type";
        let mut printer: Box<dyn Printer> = match self.format {
            OutputFormat::Table if is_fitted => {
                Box::new(fitted::Fitted::new(&schema, Term::stdout().size().1.into()))
            }
            OutputFormat::Csv => Box::new(csv::Csv::default()),
            OutputFormat::Json => Box::new(json::Json::new(&schema)),
            _ => Box::new(table::TablePrinter::new(schema.clone())),
        };
        let limit =
            Some(self.max_rows.get()).filter(|&most| most > 0 && is_fitted && !needed_whole);
        let (limit, mut printed, mut has_more) = (limit.unwrap_or(usize::MAX), 0, false);
        while !has_more && let Some(batch) = rows.try_next().await? {
            let count = batch.num_rows().min(limit - printed);
            for start in (0..count).step_by(PAGE_ROWS) {
                printer.push(batch.slice(start, PAGE_ROWS.min(count - start)))?;
            }
            (printed, has_more) = (printed + count, count < batch.num_rows());
            // A stream that is always ready would otherwise never be cancelled.
            tokio::task::yield_now().await;
        }
        if printed == 0 {
            printer.push(RecordBatch::new_empty(schema))?;
        }
        printer.finish()?;
        if has_more {
            write(b"There are more rows; for all, use --max-rows 0, or .rows 0 at the prompt.\n")?;
        }
        Ok(Some(printed as u64))
    }
}
