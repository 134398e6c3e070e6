//! The exact median or percentile of a group that may be larger than memory.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use datafusion::arrow::compute::{filter, is_not_null};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::lit;
use datafusion::scalar::ScalarValue;

use super::function::plain_call;
use crate::engine::memory::{Budget, Share, Sorter, Spool};
use crate::pause::pause;

pub(super) fn is_percentile(function: &AggregateFunctionExpr) -> bool {
    matches!(function.fun().name(), "median" | "percentile_cont")
}

/// A call of `median` or `percentile_cont`.
pub(super) struct Percentile {
    call: Arc<AggregateFunctionExpr>,
    /// The schema that the call's arguments are over.
    input: SchemaRef,
}

/// The values of one group. They are held in a sixteenth of the limit, and then on disk.
pub(super) struct PercentileValues(Spool);

impl PercentileValues {
    pub(super) fn new(budget: &Budget) -> Self {
        Self(Spool::new(budget, "Weir percentile", budget.share(Share::Spool)))
    }

    pub(super) fn push(&mut self, values: &ArrayRef, passed: Option<&BooleanArray>) -> Result<()> {
        let values = passed.map_or_else(|| Ok(Arc::clone(values)), |rows| filter(values, rows))?;
        let values = filter(&values, &is_not_null(&values)?)?;
        self.0.push(RecordBatch::try_from_iter([("value", values)])?)
    }
}

impl Percentile {
    /// `call` must not be `DISTINCT`.
    pub(super) fn new(call: &Arc<AggregateFunctionExpr>, input: &SchemaRef) -> Self {
        Self { call: Arc::clone(call), input: Arc::clone(input) }
    }

    /// Gives DataFusion's accumulator the values if they fit in memory. Otherwise it sorts them, and
    /// gives it only the one or two that the result lies between.
    pub(super) async fn of(&self, values: PercentileValues, budget: &Budget) -> Result<ArrayRef> {
        let (PercentileValues(mut values), mut call) = (values, Arc::clone(&self.call));
        // The accumulator's copy doubles as it grows.
        let memory = budget.reserve("Weir percentile", budget.share(Share::HashTable));
        if values.rows() > 0 && !memory.try_grow(3 * values.bytes()) {
            let position = self.fraction()? * (values.rows() - 1) as f64;
            let ranks = position.floor() as usize..position.ceil() as usize + 1;
            values = ranked(values, ranks, budget).await?;
            if let [value, _] = &call.expressions()[..] {
                let arguments = vec![Arc::clone(value), lit(position.fract())];
                call = Arc::new(plain_call(&call, arguments, &self.input).build()?);
            }
        }
        let mut accumulator = call.create_accumulator()?;
        for rows in values.into_batches() {
            accumulator.update_batch(rows?.columns())?;
        }
        accumulator.evaluate()?.to_array()
    }

    /// How far through the ascending values the result is.
    fn fraction(&self) -> Result<f64> {
        let [_, fraction] = &self.call.expressions()[..] else { return Ok(0.5) };
        let fraction = fraction.evaluate(&RecordBatch::new_empty(Arc::clone(&self.input)))?;
        let ColumnarValue::Scalar(ScalarValue::Float64(Some(fraction))) =
            fraction.cast_to(&DataType::Float64, None)?
        else {
            return internal_err!("a percentile is not a constant");
        };
        let descends = self.call.order_bys().first().is_some_and(|key| key.options.descending);
        Ok(if descends { 1.0 - fraction } else { fraction })
    }
}

/// The rows at some positions in the ascending order of a spool that is not empty.
async fn ranked(values: Spool, mut ranks: Range<usize>, budget: &Budget) -> Result<Spool> {
    let schema = values.get(0)?.schema();
    let mut sorter = Sorter::try_new(budget, budget.share(Share::Sort), &schema, vec![0])?;
    for rows in values.into_batches() {
        sorter.push_in_parallel(rows?).await?;
    }
    let (mut found, mut sorted) = (PercentileValues::new(budget).0, sorter.finish().await?);
    while !ranks.is_empty()
        && let Some(rows) = sorted.next().transpose()?
    {
        let count = rows.num_rows();
        let (start, end) = (ranks.start.min(count), ranks.end.min(count));
        found.push(rows.slice(start, end - start))?;
        ranks = ranks.start - start..ranks.end - end;
        pause().await;
    }
    Ok(found)
}
