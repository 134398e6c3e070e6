//! CSV that reads back to the same values.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::csv::WriterBuilder;

use super::printer::{Printer, write};
use crate::cli::failure::Failure;
use crate::encode_csv;

#[derive(Default)]
pub(super) struct Csv {
    has_header: bool,
}

impl Printer for Csv {
    fn push(&mut self, rows: RecordBatch) -> Result<(), Failure> {
        let is_first = !std::mem::replace(&mut self.has_header, true);
        write(&encode_csv(&rows, &WriterBuilder::new().with_header(is_first))?)
    }
}
