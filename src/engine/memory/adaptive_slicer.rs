//! Evaluating expressions whose values may be far larger than their arguments.

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;

use super::batch;
use super::budget::Budget;

/// Feeds a function its input in slices, each sized to give about one batch of output.
///
/// The first slice has a few rows. Later slices are sized from the width of the output so far.
pub(crate) struct AdaptiveSlicer {
    rows: usize,
    budget: Budget,
}

impl AdaptiveSlicer {
    pub(crate) fn new(budget: &Budget) -> Self {
        Self { rows: 4, budget: budget.clone() }
    }

    /// Takes rows from the front of `input`, and returns what `expand` makes of them.
    pub(crate) fn next(
        &mut self,
        input: &mut RecordBatch,
        expand: impl FnOnce(&RecordBatch) -> Result<RecordBatch>,
    ) -> Result<Option<RecordBatch>> {
        let rows = self.rows.min(input.num_rows());
        if rows == 0 {
            return Ok(None);
        }
        let output = expand(&input.slice(0, rows))?;
        *input = input.slice(rows, input.num_rows() - rows);
        // Twice the usual size, so that a usual batch whose rows grow a little stays whole.
        let fitting = batch::rows_within(2 * self.budget.batch_bytes(), batch::row_bytes(&output));
        self.rows = fitting.min(self.rows.max(8 * rows));
        Ok(Some(output))
    }
}
