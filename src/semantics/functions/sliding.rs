//! Aggregating a moving frame of floats without subtracting the rows that leave it.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array};
use datafusion::arrow::datatypes::{FieldRef, Float64Type, Schema};
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::scalar::ScalarValue;

/// How many old rows lie between two saved states.
const BLOCK_ROWS: usize = 128;

/// A sliding-window accumulator that keeps the frame's rows in a two-stack queue.
///
/// New rows join `recent`, whose aggregate is updated as they arrive. When `old` runs out, the
/// recent rows move there, and the state from each block's start to the end of `old` is saved. A
/// result then needs two states and at most a block of rows, whatever the size of the frame.
#[derive(Debug)]
pub(super) struct SlidingFrame {
    factory: AccumulatorFactory,
    /// The newest rows, as a column for each argument.
    recent: Vec<Vec<Option<f64>>>,
    recent_total: Box<dyn Accumulator>,
    old: Vec<ArrayRef>,
    /// The first of the old rows that is still in the frame.
    start: usize,
    /// For each block, the aggregate state from the block's start to the end of `old`.
    suffixes: Vec<Vec<ArrayRef>>,
}

/// What is needed to make an accumulator of the original function.
#[derive(Debug)]
struct AccumulatorFactory {
    function: Arc<AggregateUDF>,
    return_field: FieldRef,
    schema: Schema,
    exprs: Vec<Arc<dyn PhysicalExpr>>,
    expr_fields: Vec<FieldRef>,
}

impl AccumulatorFactory {
    fn accumulator(&self) -> Result<Box<dyn Accumulator>> {
        self.function.accumulator(AccumulatorArgs {
            return_field: Arc::clone(&self.return_field),
            schema: &self.schema,
            ignore_nulls: false,
            order_bys: &[],
            is_reversed: false,
            name: self.function.name(),
            is_distinct: false,
            exprs: &self.exprs,
            expr_fields: &self.expr_fields,
        })
    }
}

fn state_of(total: &mut dyn Accumulator) -> Result<Vec<ArrayRef>> {
    total.state()?.iter().map(ScalarValue::to_array).collect()
}

impl SlidingFrame {
    pub(super) fn try_new(function: &Arc<AggregateUDF>, args: &AccumulatorArgs) -> Result<Self> {
        let factory = AccumulatorFactory {
            function: Arc::clone(function),
            return_field: Arc::clone(&args.return_field),
            schema: args.schema.clone(),
            exprs: args.exprs.to_vec(),
            expr_fields: args.expr_fields.to_vec(),
        };
        let (recent, recent_total) = (vec![vec![]; args.exprs.len()], factory.accumulator()?);
        Ok(Self { factory, recent, recent_total, old: vec![], start: 0, suffixes: vec![] })
    }

    fn old_len(&self) -> usize {
        self.old.first().map_or(0, |column| column.len())
    }

    /// The old rows from `start` to the end of its block.
    fn rest_of_block(&self, start: usize) -> Vec<ArrayRef> {
        let end = (start + 1).next_multiple_of(BLOCK_ROWS).min(self.old_len());
        self.old.iter().map(|column| column.slice(start, end - start)).collect()
    }

    fn make_recent_old(&mut self) -> Result<()> {
        let column =
            |values: &mut Vec<_>| Arc::new(Float64Array::from(std::mem::take(values))) as _;
        self.old = self.recent.iter_mut().map(column).collect();
        self.recent_total = self.factory.accumulator()?;
        self.suffixes.clear();
        let mut total = self.factory.accumulator()?;
        for start in (0..self.old_len()).step_by(BLOCK_ROWS).rev() {
            total.update_batch(&self.rest_of_block(start))?;
            self.suffixes.push(state_of(&mut *total)?);
        }
        self.suffixes.reverse();
        Ok(())
    }
}

impl Accumulator for SlidingFrame {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for (column, values) in self.recent.iter_mut().zip(values) {
            column.extend(values.as_primitive::<Float64Type>());
        }
        self.recent_total.update_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.start += values[0].len();
        if self.start > self.old_len() {
            self.start -= self.old_len();
            self.make_recent_old()?;
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut total = self.factory.accumulator()?;
        if self.start < self.old_len() {
            total.update_batch(&self.rest_of_block(self.start))?;
        }
        if let Some(later_blocks) = self.suffixes.get(self.start / BLOCK_ROWS + 1) {
            total.merge_batch(later_blocks)?;
        }
        if !self.recent[0].is_empty() {
            total.merge_batch(&state_of(&mut *self.recent_total)?)?;
        }
        total.evaluate()
    }

    fn size(&self) -> usize {
        let rows = self.recent[0].capacity() + self.old_len();
        size_of::<Self>() + rows * self.recent.len() * size_of::<Option<f64>>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a frame has no partial state")
    }
}
