//! `sum` of intervals, which fails where DataFusion's wraps around.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{IntervalMonthDayNano, IntervalMonthDayNanoType};
use datafusion::arrow::error::ArrowError;
use datafusion::error::Result;
use datafusion::logical_expr::Accumulator;
use datafusion::scalar::ScalarValue;

/// The sum of one group, or of a frame.
#[derive(Debug, Default)]
pub(super) struct IntervalSum {
    sum: IntervalMonthDayNano,
    count: usize,
}

type Step = fn(IntervalMonthDayNano, IntervalMonthDayNano) -> Option<IntervalMonthDayNano>;

impl IntervalSum {
    /// Applies each value to the sum, and returns how many there are.
    fn fold(&mut self, values: &ArrayRef, step: Step) -> Result<usize> {
        let mut intervals = values.as_primitive::<IntervalMonthDayNanoType>().iter().flatten();
        self.sum = intervals.try_fold(self.sum, step).ok_or_else(|| {
            let cause = "a sum does not fit an interval; give its values in days, not hours";
            ArrowError::ArithmeticOverflow(cause.to_owned())
        })?;
        Ok(values.len() - values.null_count())
    }
}

impl Accumulator for IntervalSum {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.count += self.fold(&values[0], IntervalMonthDayNano::checked_add)?;
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.count -= self.fold(&values[0], IntervalMonthDayNano::checked_sub)?;
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::IntervalMonthDayNano((self.count > 0).then_some(self.sum)))
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}
