//! Bounding the results of `array_agg` and its like, which give every row all of its frame's values.
//! So the results of `n` rows can take `n` times what the rows do.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::physical_expr::window::{
    PlainAggregateWindowExpr, SlidingAggregateWindowExpr, WindowExpr,
};

use crate::engine::memory::{Budget, batch};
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

/// Hands out the rows of a batch, so few at a time that their results make one batch.
pub(super) struct Steps {
    rest: RecordBatch,
    /// The mean of [`collected_bytes`] for one row.
    row_bytes: usize,
    batch_bytes: usize,
}

impl Steps {
    pub(super) fn try_new(
        functions: &[Arc<dyn WindowExpr>],
        rows: RecordBatch,
        budget: &Budget,
    ) -> Result<Self> {
        let row_bytes = collected_bytes(functions, &rows)?.div_ceil(rows.num_rows().max(1));
        // An accumulator keeps its arguments, and with them any columns that share their buffer.
        let rest = if row_bytes > 0 { batch::compact_columns(rows)? } else { rows };
        Ok(Self { rest, row_bytes, batch_bytes: budget.batch_bytes() })
    }

    /// The next rows, given the size of the latest row's results.
    pub(super) fn next(&mut self, result_bytes: usize) -> Option<RecordBatch> {
        let most = match self.batch_bytes.checked_div(self.row_bytes) {
            Some(rows) => rows.isqrt().min(batch::rows_within(self.batch_bytes, result_bytes)),
            None => usize::MAX,
        };
        let (left, count) = (self.rest.num_rows(), most.max(1).min(self.rest.num_rows()));
        let rows = self.rest.slice(0, count);
        self.rest = self.rest.slice(count, left - count);
        (count > 0).then_some(rows)
    }
}
