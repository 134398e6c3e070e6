//! Gathering the rows of a text file into batches.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::Fields;
use datafusion::error::Result;

use super::ReadOptions;
use super::builder::{Building, Columns};
use super::guess::Spelling;
use super::value::{Fitted, Sink, Value};
use crate::memory::{Budget, Whole, batch};

/// Calls a function with the columns of each batch, and how many rows they have.
pub(super) struct Batcher<'a, F> {
    columns: Columns,
    spellings: &'a [Spelling],
    building: Building<'a>,
    rows: usize,
    batch_bytes: usize,
    emit: F,
}

impl<'a, F: FnMut(Vec<ArrayRef>, usize) -> Result<()>> Batcher<'a, F> {
    /// There is a spelling for each field.
    pub(super) fn new(
        fields: &Fields,
        spellings: &'a [Spelling],
        options: &'a ReadOptions,
        budget: &Budget,
        emit: F,
    ) -> Self {
        let batch_bytes = budget.batch_bytes();
        let max_bytes = batch_bytes + 2 * budget.allowance(Whole::Row);
        let building = Building { options, spelling: Spelling::PLAIN, bytes: 0, max_bytes };
        Self { columns: Columns::new(fields), spellings, building, rows: 0, batch_bytes, emit }
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        self.building.bytes = 0;
        (self.emit)(self.columns.finish()?, std::mem::take(&mut self.rows))
    }
}

impl<F: FnMut(Vec<ArrayRef>, usize) -> Result<()>> Sink for Batcher<'_, F> {
    fn column(&mut self, name: &str) -> Fitted<Option<usize>> {
        Ok(self.columns.positions.find(name))
    }

    fn value(&mut self, column: usize, value: Value) -> Fitted {
        self.building.spelling = self.spellings[column];
        self.columns.push(column, &value, &mut self.building)
    }

    fn end_row(&mut self) -> Result<()> {
        self.columns.end_row(&mut self.building);
        self.rows += 1;
        let is_full = self.rows >= batch::MAX_ROWS || self.building.bytes >= self.batch_bytes;
        if is_full { self.flush() } else { Ok(()) }
    }
}
