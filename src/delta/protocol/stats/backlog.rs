//! The deleted rows of files, from their logged statistics.

use datafusion::arrow::array::RecordBatch;

use super::read::num_records;
use crate::table::{Backlog, FileRows};

impl Backlog {
    pub(crate) fn add_files(&mut self, files: &RecordBatch) {
        let rows = FileRows(files);
        for (row, bytes) in rows.sizes().enumerate() {
            let stored_rows = || num_records(rows.stats().value(row));
            self.add(Self::new(bytes, rows.deleted_rows(row), stored_rows));
        }
    }
}
