//! Ordering and summing intervals. DataFusion orders them by field, not by length, and lets sums
//! wrap.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, IntervalMonthDayNano, IntervalMonthDayNanoType};
use datafusion::arrow::error::ArrowError;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{Accumulator, ColumnarValue, Expr, ExprSchemable};
use datafusion::scalar::ScalarValue;
use serde::{Deserialize, Serialize};

use super::kernel::Kernel;
use super::time::INTERVAL;
use crate::error::bail;
use crate::zone::MICROS_PER_DAY;

/// Wraps a value in a check that fails unless its intervals will order and hash by length.
pub(crate) fn orderable(value: Expr, schema: &DFSchema) -> Result<Expr> {
    let kind = value.get_type(schema)?;
    let has_intervals =
        kind == INTERVAL || matches!(&kind, DataType::List(item) if *item.data_type() == INTERVAL);
    Ok(if has_intervals && Justified::called_by(&value).is_none() {
        Justified.call(vec![value])
    } else {
        value
    })
}

/// Returns its argument, but fails unless each interval has under 24 hours, under 30 days and no
/// mixed signs. For such intervals, ordering by field is ordering by length.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Justified;

impl Kernel for Justified {
    fn name(&self) -> String {
        "justified".to_owned()
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let values = ColumnarValue::values_to_arrays(arguments)?.swap_remove(0);
        let items = values.as_list_opt::<i32>().map_or(&values, |lists| lists.values());
        let is_justified = |IntervalMonthDayNano { months, days, nanoseconds }| {
            let signs = [months.into(), days.into(), nanoseconds].map(i64::signum);
            days.unsigned_abs() < 30
                && (nanoseconds / 1000).abs() < MICROS_PER_DAY
                && !(signs.contains(&1) && signs.contains(&-1))
        };
        if !items.as_primitive::<IntervalMonthDayNanoType>().iter().flatten().all(is_justified) {
            bail!(
                Unsupported,
                "Weir cannot group or choose among intervals such as '36 hours' or '40 days'; \
                 give them one unit with arrow_cast(x, 'Duration(Microsecond)')"
            );
        }
        Ok(values)
    }
}

/// The overflow-checked sum of the intervals of one group or window frame.
#[derive(Debug, Default)]
pub(super) struct IntervalSum {
    sum: IntervalMonthDayNano,
    count: usize,
}

type IntervalStep = fn(IntervalMonthDayNano, IntervalMonthDayNano) -> Option<IntervalMonthDayNano>;

impl IntervalSum {
    /// Applies `step` to the sum and each non-null value, and returns the count of those values.
    fn fold(&mut self, values: &ArrayRef, step: IntervalStep) -> Result<usize> {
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
