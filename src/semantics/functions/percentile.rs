//! An accumulator for `percentile_cont`. DataFusion's cuts its interpolation weight to six digits,
//! and its grouped one panics on the arguments that it is given.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, Schema};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::error::Result;
use datafusion::logical_expr::Accumulator;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::scalar::ScalarValue;

#[derive(Debug)]
pub(super) struct ExactPercentile {
    values: Vec<f64>,
    /// How far through the ascending values the result is.
    fraction: f64,
    is_distinct: bool,
    result_type: DataType,
}

impl ExactPercentile {
    /// The arguments must be ones that DataFusion's accumulator accepts.
    pub(super) fn try_new(args: &AccumulatorArgs) -> Result<Self> {
        let no_rows = RecordBatch::new_empty(Arc::new(Schema::empty()));
        let fraction = doubles(&args.exprs[1].evaluate(&no_rows)?.to_array(1)?)?.value(0);
        let descends = args.order_bys.first().is_some_and(|key| key.options.descending);
        Ok(Self {
            values: vec![],
            fraction: if descends { 1.0 - fraction } else { fraction },
            is_distinct: args.is_distinct,
            result_type: args.return_type().clone(),
        })
    }

    /// Reorders the values.
    fn result(values: &mut [f64], fraction: f64) -> Option<f64> {
        let position = fraction * values.len().checked_sub(1)? as f64;
        let (_, &mut lower, above) =
            values.select_nth_unstable_by(position as usize, f64::total_cmp);
        let upper = above.iter().copied().min_by(f64::total_cmp).unwrap_or(lower);
        let weight = position.fract();
        Some(match upper - lower {
            _ if weight == 0.0 || lower == upper => lower,
            gap if gap.is_finite() => lower + gap * weight,
            _ => lower * (1.0 - weight) + upper * weight,
        })
    }
}

fn doubles(values: &ArrayRef) -> Result<Float64Array> {
    Ok(cast(values, &DataType::Float64)?.as_primitive::<Float64Type>().clone())
}

impl Accumulator for ExactPercentile {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.values.extend(doubles(&values[0])?.iter().flatten());
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in doubles(&values[0])?.iter().flatten() {
            if let Some(at) = self.values.iter().position(|own| own.total_cmp(&value).is_eq()) {
                self.values.swap_remove(at);
            }
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let values =
            cast(&Float64Array::from(std::mem::take(&mut self.values)), &self.result_type)?;
        Ok(vec![SingleRowListArrayBuilder::new(values).build_list_scalar()])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|own| self.update_batch(&[own]))
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let result = if self.is_distinct {
            let mut distinct = self.values.clone();
            distinct.sort_unstable_by(f64::total_cmp);
            distinct.dedup_by_key(|value| value.to_bits());
            Self::result(&mut distinct, self.fraction)
        } else {
            Self::result(&mut self.values, self.fraction)
        };
        ScalarValue::Float64(result).cast_to(&self.result_type)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.values.capacity() * size_of::<f64>()
    }
}
