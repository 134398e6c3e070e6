//! What the printers of every format share.

use std::io::{self, Write};

use datafusion::arrow::array::RecordBatch;

use crate::cli::failure::Failure;
use crate::cli::status;

/// Aligning columns takes all of their rows, so a long table is printed in pages.
pub(super) const PAGE_ROWS: usize = 1000;
pub(super) const PAGE_BYTES: usize = 8 << 20;
/// What laying a table out takes for each cell, apart from its text.
pub(super) const CELL_BYTES: usize = 64;

/// Prints one result.
pub(super) trait Printer {
    /// Takes up to a page of rows. The first call comes even if there are none.
    fn push(&mut self, rows: RecordBatch) -> Result<(), Failure>;

    fn finish(&mut self) -> Result<(), Failure> {
        Ok(())
    }
}

/// Writes to standard output.
pub(crate) fn write(text: &[u8]) -> Result<(), Failure> {
    let mut stdout = io::stdout();
    let written = status::without_progress(|| stdout.write_all(text).and_then(|()| stdout.flush()));
    written.map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::OutputClosed,
        _ => Failure::Io("standard output".to_owned(), error),
    })
}
