//! Bounding the results of window functions, which for `n` rows can take `n` times what the rows do.
//!
//! `array_agg` and its like collect: each row gets all of its frame's values. `first_value`, `max` and
//! their like repeat: every row may get the same large value.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::physical_expr::window::{
    PlainAggregateWindowExpr, SlidingAggregateWindowExpr, WindowExpr,
};

use crate::engine::memory::{Budget, Widths, batch};
use crate::engine::stand_ins::aggregate::has_small_state;

fn collects(function: &Arc<dyn WindowExpr>) -> bool {
    let any = function.as_any();
    let aggregate = (any.downcast_ref().map(PlainAggregateWindowExpr::get_aggregate_expr))
        .or_else(|| any.downcast_ref().map(SlidingAggregateWindowExpr::get_aggregate_expr));
    aggregate.is_some_and(|own| !has_small_state(own) && !own.field().data_type().is_primitive())
}

/// The bytes that some rows add to the results of those `functions` that collect their values.
pub(super) fn collected_bytes(
    functions: &[Arc<dyn WindowExpr>],
    rows: &RecordBatch,
) -> Result<usize> {
    let mut bytes = 0;
    for function in functions.iter().filter(|function| collects(function)) {
        let values = function.evaluate_args(rows)?;
        bytes += values.iter().map(|own| batch::array_bytes(own)).sum::<usize>();
    }
    Ok(bytes)
}

/// The most that one row's results take, if the `functions` that repeat a value pick it from `rows`.
pub(super) fn repeated_bytes(
    functions: &[Arc<dyn WindowExpr>],
    rows: &RecordBatch,
) -> Result<usize> {
    let mut bytes = 0;
    for function in functions.iter().filter(|function| !collects(function)) {
        if !function.field()?.data_type().is_primitive()
            && let Some(argument) = function.expressions().first()
        {
            let values = RecordBatch::try_from_iter([("value", batch::evaluate(argument, rows)?)])?;
            bytes += Widths::of(&values).widest();
        }
    }
    Ok(bytes)
}

/// Hands out the rows of a batch, so few at a time that their results make one batch.
pub(super) struct Steps {
    rest: RecordBatch,
    /// The mean of [`collected_bytes`] for one row.
    row_bytes: usize,
    /// The most that [`repeated_bytes`] can be for any of the rows.
    pub repeated: usize,
    batch_bytes: usize,
}

impl Steps {
    /// `repeated_before` is the [`repeated_bytes`] of the earlier rows that frames can still reach.
    pub(super) fn try_new(
        functions: &[Arc<dyn WindowExpr>],
        rows: RecordBatch,
        repeated_before: usize,
        budget: &Budget,
    ) -> Result<Self> {
        let row_bytes = collected_bytes(functions, &rows)?.div_ceil(rows.num_rows().max(1));
        // An accumulator keeps its arguments, and with them any columns that share their buffer.
        let rest = if row_bytes > 0 { batch::compact_columns(rows)? } else { rows };
        let repeated = repeated_bytes(functions, &rest)?.max(repeated_before);
        Ok(Self { rest, row_bytes, repeated, batch_bytes: budget.batch_bytes() })
    }

    /// The next rows, given the size of the latest row's results.
    pub(super) fn next(&mut self, result_bytes: usize) -> Option<RecordBatch> {
        let most = match self.batch_bytes.checked_div(self.row_bytes) {
            Some(rows) => rows.isqrt().min(batch::rows_within(self.batch_bytes, result_bytes)),
            None => usize::MAX,
        };
        // Twice the usual size, so that a batch of even rows stays whole.
        let most = most.min(batch::rows_within(2 * self.batch_bytes, self.repeated));
        let (left, count) = (self.rest.num_rows(), most.max(1).min(self.rest.num_rows()));
        let rows = self.rest.slice(0, count);
        self.rest = self.rest.slice(count, left - count);
        (count > 0).then_some(rows)
    }
}
