//! `generate_series` and `range` of timestamps, which DataFusion counts in nanoseconds.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Builder, ListBuilder};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, IntervalMonthDayNanoType};
use datafusion::common::{DFSchema, UnnestOptions};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::OptimizerContext;
use datafusion::scalar::ScalarValue;
use serde::{Deserialize, Serialize};

use super::kernel::Kernel;
use super::time::{INTERVAL, add_interval, micros_of};
use crate::error::bail;
use crate::semantics::analyzer::{Analyzer, ExprAnalyzer};
use crate::semantics::context::Semantics;
use crate::semantics::optimizer::Simplifier;
use crate::semantics::timestamps::{is_instant, timestamp_type};
use crate::zone::{MICROS_PER_DAY, Zone};

/// The most timestamps in the lists of one batch.
const MAX_ITEMS: usize = 1 << 22;

/// The list of timestamps from a start to an end, by an interval.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Series {
    zone: Zone,
    includes_end: bool,
}

impl Kernel for Series {
    fn name(&self) -> String {
        if self.includes_end { "series_through" } else { "series_until" }.to_owned()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(DataType::new_list(arguments[0].clone(), true))
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let arguments = ColumnarValue::values_to_arrays(arguments)?;
        let kind = arguments[0].data_type();
        let zone = if is_instant(kind) { &self.zone } else { &Zone::utc() };
        let (starts, ends) = (micros_of(&arguments[0])?, micros_of(&arguments[1])?);
        let steps = cast(&arguments[2], &INTERVAL)?;
        let steps = steps.as_primitive::<IntervalMonthDayNanoType>();
        let (mut lists, mut count) = (ListBuilder::new(Int64Builder::new()), 0);
        for row in 0..starts.len() {
            let is_valid = starts.is_valid(row) && ends.is_valid(row) && steps.is_valid(row);
            if is_valid {
                let (start, end) = (starts.value(row), ends.value(row));
                let next = |time: &i64| add_interval(zone, *time, steps.value(row), 1);
                let Some(direction) =
                    next(&start).map(|next| start.cmp(&next)).filter(|o| o.is_ne())
                else {
                    bail!(InvalidInput, "the step of a series must not be zero, or out of range");
                };
                let is_before_end =
                    |time: &i64| time.cmp(&end) == direction || self.includes_end && *time == end;
                for time in std::iter::successors(Some(start), next).take_while(is_before_end) {
                    count += 1;
                    if count > MAX_ITEMS {
                        bail!(TooLarge, "a series has over {MAX_ITEMS} times; make it in parts");
                    }
                    lists.values().append_value(time);
                }
            }
            lists.append(is_valid);
        }
        let lists: ArrayRef = Arc::new(lists.finish());
        Ok(cast(&lists, &DataType::new_list(kind.clone(), true))?)
    }
}

impl ExprAnalyzer<'_> {
    /// `generate_series` or `range` of a start, an end and an interval.
    pub(super) fn series(&self, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
        let has_instant =
            args.iter().any(|own| self.type_of(own).is_ok_and(|own| is_instant(&own)));
        let kind = timestamp_type(has_instant);
        for bound in &mut args[..2] {
            self.cast_in_place(bound, &kind)?;
        }
        Ok(Series { zone: self.zone().clone(), includes_end: name != "range" }.call(args))
    }
}

/// Plans the table function `generate_series` or `range`, if its bounds are outside the range of
/// nanosecond timestamps or need the session's zone. Otherwise DataFusion's function will do. Fails
/// for an argument that overflows, which in DataFusion would wrap.
pub(crate) fn exact_series(
    name: &str,
    arguments: Vec<Expr>,
    options: &ConfigOptions,
) -> Result<Option<LogicalPlan>> {
    let (semantics, nothing) = (Semantics::of(options)?, Arc::new(DFSchema::empty()));
    let config = OptimizerContext::new_with_config_options(Arc::new(options.clone()));
    let (mut values, mut is_inexact) = (vec![], false);
    for argument in arguments {
        let analyzed = semantics.analyze_expr(argument.clone(), &nothing)?;
        let value = Simplifier::for_rule(Arc::clone(&nothing), &config).simplify(analyzed)?;
        let Some(literal) = value.as_literal() else {
            bail!(InvalidInput, "{name} cannot evaluate {argument}, or it is out of range");
        };
        let micros = match *literal {
            ScalarValue::TimestampMicrosecond(micros, _) => micros,
            ScalarValue::Date32(days) => days.map(|own| MICROS_PER_DAY.saturating_mul(own.into())),
            _ => None,
        };
        is_inexact |= micros.is_some_and(|micros| micros.checked_mul(1000).is_none())
            || is_instant(&literal.data_type()) && !semantics.zone.is_utc();
        values.push(value);
    }
    if !is_inexact || values.len() != 3 {
        return Ok(None);
    }
    let list = Analyzer::new(&semantics).over(&nothing).series(name, values)?.alias("value");
    LogicalPlanBuilder::empty(true)
        .project([list])?
        .unnest_column_with_options("value", UnnestOptions::new().with_preserve_nulls(false))?
        .build()
        .map(Some)
}
