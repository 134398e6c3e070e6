//! The analysis of aggregates and window functions, and repairs to DataFusion's accumulators.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, Float32Type, Float64Type};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::correlation::Correlation;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_aggregate::percentile_cont::PercentileCont;
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, GroupsAccumulator, ReversedUDAF,
    SetMonotonicity, Signature, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition,
};
use datafusion::scalar::ScalarValue;
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;
use serde::{Deserialize, Serialize};

use super::counted::CountedFrame;
use super::interval::IntervalSum;
use super::percentile::ExactPercentile;
use super::sliding::SlidingFrame;
use super::sum::{CheckedSum, DurationAvg};
use super::time::INTERVAL;
use crate::error::bail;
use crate::semantics::analyzer::ExprAnalyzer;
use crate::semantics::coercion::{Purpose, widened};
use crate::semantics::timestamps::is_instant;

/// Aggregates that compare the values of their first argument.
const COMPARING: [&str; 5] = ["approx_distinct", "max", "median", "min", "percentile_cont"];

/// Those of DataFusion's aggregates whose results depend on an `ORDER BY`, besides percentiles.
const ORDERED: [&str; 5] = ["array_agg", "first_value", "last_value", "nth_value", "string_agg"];

/// Aggregates that pick the row at one end of their order, which `DISTINCT` does not change.
const PICKING: [&str; 2] = ["first_value", "last_value"];

/// The name prefixes of aggregates that slide a window frame by subtracting floats.
const SUBTRACTING: [&str; 7] = ["avg", "corr", "covar", "regr_", "stddev", "sum", "var"];

fn ignores_order(function: &Arc<AggregateUDF>) -> bool {
    !ORDERED.contains(&function.name())
        && !function.supports_within_group_clause()
        && all_default_aggregate_functions().contains(function)
}

impl ExprAnalyzer<'_> {
    pub(crate) fn aggregate_function(&self, mut call: AggregateFunction) -> Result<Expr> {
        // `count` would take the keys for arguments, and skip the rows in which one is null.
        if !call.params.order_by.is_empty() && ignores_order(&call.func) {
            call.params.order_by.clear();
        }
        if call.params.distinct {
            self.check_distinct_order(&mut call)?;
        }
        let mut call = self.coerce(Expr::AggregateFunction(call))?;
        if let Expr::AggregateFunction(AggregateFunction { func, params }) = &mut call {
            params.order_by.iter().try_for_each(|key| self.check_has_order(&key.expr))?;
            params.order_by.iter_mut().try_for_each(|key| self.make_key(&mut key.expr))?;
            self.repair(func, &mut params.args, params.distinct, false)?;
        }
        Ok(call)
    }

    /// Refuses a `DISTINCT` call that is ordered by something else than its arguments, where one
    /// value could have several places.
    fn check_distinct_order(&self, call: &mut AggregateFunction) -> Result<()> {
        let (name, params) = (call.func.name(), &mut call.params);
        if PICKING.contains(&name) || call.func.supports_within_group_clause() {
            return Ok(());
        }
        let mut arguments = params.args.clone();
        for argument in &params.args {
            // Distinct values have distinct texts, so a value may order its own text.
            let kind = self.type_of(argument)?;
            argument.apply_children(|value| {
                if kind.is_string()
                    && self.cast(value.clone(), &kind).is_ok_and(|own| own == *argument)
                {
                    arguments.push(value.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        arguments.iter_mut().try_for_each(|argument| self.make_key(argument))?;
        for mut key in params.order_by.iter().map(|key| key.expr.clone()) {
            self.make_key(&mut key)?;
            if !arguments.contains(&key) {
                bail!(
                    InvalidInput,
                    "{name}(DISTINCT …) can be ordered only by its arguments; group by them in a \
                     subquery, and order by the min or max of the key"
                );
            }
        }
        Ok(())
    }

    pub(crate) fn window_function(&self, mut call: WindowFunction) -> Result<Expr> {
        if let ("lag" | "lead", [value, _, default]) = (call.fun.name(), &mut call.params.args[..])
        {
            self.unify(&mut [value, default], Purpose::Combine)?;
        }
        // DataFusion has no RANGE over a struct. With no offset, GROUPS is the same.
        let (frame, order) = (&mut call.params.window_frame, call.params.order_by.first());
        let has_no_offset = |bound: &WindowFrameBound| {
            bound.is_unbounded() || *bound == WindowFrameBound::CurrentRow
        };
        if frame.units == WindowFrameUnits::Range
            && [&frame.start_bound, &frame.end_bound].into_iter().all(has_no_offset)
            && order.is_some_and(|key| matches!(self.type_of(&key.expr), Ok(DataType::Struct(_))))
        {
            frame.units = WindowFrameUnits::Groups;
        }
        let mut call = self.coerce(Expr::from(call))?;
        if let Expr::WindowFunction(window) = &mut call {
            let WindowFunction { fun, params } = &mut **window;
            params.order_by.iter().try_for_each(|key| self.check_has_order(&key.expr))?;
            self.prepare_range(params)?;
            let order = params.order_by.iter_mut().map(|key| &mut key.expr);
            params.partition_by.iter_mut().chain(order).try_for_each(|key| self.make_key(key))?;
            if let WindowFunctionDefinition::AggregateUDF(func) = fun {
                self.repair(func, &mut params.args, params.distinct, true)?;
            }
        }
        Ok(call)
    }

    /// Makes a coerced `RANGE` with an offset exact, or refuses it.
    fn prepare_range(&self, window: &mut WindowFunctionParams) -> Result<()> {
        use WindowFrameBound::{Following, Preceding};
        let frame = &mut window.window_frame;
        let bounds = [&mut frame.start_bound, &mut frame.end_bound].into_iter();
        let offsets = Vec::from_iter(bounds.filter_map(|bound| match bound {
            Preceding(offset) | Following(offset) if !offset.is_null() => Some(offset),
            _ => None,
        }));
        let (WindowFrameUnits::Range, [key], [_, ..]) =
            (frame.units, &mut window.order_by[..], &offsets[..])
        else {
            return Ok(());
        };
        let kind = self.type_of(&key.expr)?;
        let has_days = |offset: &&mut ScalarValue| match offset {
            ScalarValue::IntervalMonthDayNano(Some(own)) => own.months != 0 || own.days != 0,
            _ => false,
        };
        if is_instant(&kind) && !self.zone().is_utc() && offsets.iter().any(has_days) {
            bail!(
                Unsupported,
                "Weir does not implement a RANGE of days or months over TIMESTAMPTZ in a zone \
                 other than UTC; give it in hours, or order by the key cast to TIMESTAMP"
            );
        }
        // DataFusion treats a bound that overflows as UNBOUNDED, which includes the null keys.
        if kind.is_integer() {
            let wide = DataType::Decimal128(38, 0);
            self.cast_in_place(&mut key.expr, &wide)?;
            for offset in offsets {
                *offset = offset.cast_to(&wide)?;
            }
        }
        Ok(())
    }

    /// Makes an aggregate exact for its coerced arguments.
    fn repair(
        &self,
        func: &mut Arc<AggregateUDF>,
        args: &mut [Expr],
        is_distinct: bool,
        is_window: bool,
    ) -> Result<()> {
        if let ("min" | "max", [value]) = (func.name(), &*args) {
            self.check_has_order(value)?;
        }
        let compared =
            if is_distinct { args.len() } else { COMPARING.contains(&func.name()).into() };
        args.iter_mut().take(compared).try_for_each(|argument| self.make_key(argument))?;
        if let [value] = args
            && (func.inner().is::<Sum>() || func.inner().is::<Avg>())
        {
            let kind = match self.type_of(value)? {
                DataType::Interval(_) if is_distinct => bail!(
                    Unsupported,
                    "Weir does not implement sum(DISTINCT …) of intervals; select the distinct \
                     values first"
                ),
                DataType::Interval(_) => INTERVAL,
                other => widened(&other),
            };
            self.cast_in_place(value, &kind)?;
        }
        let types = args.iter().map(|own| self.type_of(own)).collect::<Result<Vec<_>>>()?;
        let (inner, are_floats) = (func.inner(), types.iter().all(DataType::is_floating));
        if inner.is::<Sum>() && types.iter().all(CheckedSum::takes) {
            *func = Arc::new(CheckedSum::default().into());
            return Ok(());
        }
        let are_doubles = types.iter().all(|kind| *kind == DataType::Float64);
        let subtracts = !inner.is::<Repaired>()
            && SUBTRACTING.iter().any(|start| func.name().starts_with(start));
        let claims_order = types
            .first()
            .is_some_and(|kind| inner.set_monotonicity(kind) != SetMonotonicity::NotMonotonic);
        let repair = if are_floats && (inner.is::<Max>() || inner.is::<Min>()) {
            Repair::FloatBound { is_max: inner.is::<Max>() }
        } else if inner.is::<PercentileCont>() {
            Repair::Percentile
        } else if inner.is::<Avg>() && matches!(types[..], [DataType::Duration(_)]) && !is_distinct
        {
            Repair::DurationAvg
        } else if inner.is::<Sum>() && types == [INTERVAL] {
            Repair::IntervalSum
        } else if are_doubles && is_window && !is_distinct && subtracts {
            Repair::SlidingFloats
        } else if inner.is::<Correlation>() && !is_window {
            Repair::GroupedCorrelation
        } else if is_window && func.name() == "bit_xor" && !inner.is::<Repaired>() {
            Repair::EmptiedFrame
        } else if is_window && claims_order {
            Repair::Unordered
        } else {
            return Ok(());
        };
        *func = Arc::new(Repaired { original: Arc::clone(func), repair }.into());
        Ok(())
    }
}

/// One of DataFusion's aggregates, with one fault repaired.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Repaired {
    pub original: Arc<AggregateUDF>,
    pub repair: Repair,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Repair {
    /// Grouped `min` and `max` start from a finite number, and forget a NaN at the next value.
    FloatBound { is_max: bool },
    /// `percentile_cont` needs [an accumulator of Weir's](ExactPercentile).
    Percentile,
    /// A NaN, an infinity or a large number stays in a moving sum after its row has left.
    SlidingFloats,
    /// `avg` adds durations in 64 bits, which a few dozen spans to the year 9999 overflow.
    DurationAvg,
    /// `sum` wraps around after 292 years of hours.
    IntervalSum,
    /// Grouped `corr` subtracts sums of squares, which leaves no digits of values such as epochs.
    GroupedCorrelation,
    /// A moving `bit_xor` is zero, and not null, once all of its values have left.
    EmptiedFrame,
    /// DataFusion assumes that a window's `min`, `max` or `count` is monotonic, and drops a sort by
    /// it. Nulls or a moving frame make that false. No repaired aggregate claims an order.
    Unordered,
}

impl AggregateUDFImpl for Repaired {
    fn name(&self) -> &str {
        self.original.name()
    }

    fn signature(&self) -> &Signature {
        self.original.signature()
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        self.original.coerce_types(arguments)
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.original.return_type(arguments)
    }

    fn is_nullable(&self) -> bool {
        self.original.is_nullable()
    }

    fn default_value(&self, kind: &DataType) -> Result<ScalarValue> {
        self.original.default_value(kind)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        match self.repair {
            Repair::DurationAvg => Ok(DurationAvg::state_fields(args.name)),
            _ => self.original.state_fields(args),
        }
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        match self.repair {
            // It needs no order, but an insensitive function's DESC would be hidden from the plan.
            Repair::Percentile => AggregateOrderSensitivity::Beneficial,
            _ => AggregateOrderSensitivity::Insensitive,
        }
    }

    fn with_beneficial_ordering(
        self: Arc<Self>,
        _: bool,
    ) -> Result<Option<Arc<dyn AggregateUDFImpl>>> {
        Ok(Some(self))
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        match self.repair {
            Repair::Percentile => ReversedUDAF::NotSupported,
            _ => ReversedUDAF::Identical,
        }
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match self.repair {
            Repair::DurationAvg => Ok(Box::new(DurationAvg::new(args.return_type()))),
            Repair::IntervalSum => Ok(Box::<IntervalSum>::default()),
            Repair::Percentile if !args.expr_fields[0].data_type().is_null() => {
                // DataFusion's checks the arguments.
                self.original.accumulator(args.clone())?;
                Ok(Box::new(ExactPercentile::try_new(&args)?))
            }
            _ => self.original.accumulator(args),
        }
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match self.repair {
            Repair::SlidingFloats => Ok(Box::new(SlidingFrame::try_new(&self.original, &args)?)),
            Repair::EmptiedFrame => {
                Ok(Box::new(CountedFrame::new(self.original.create_sliding_accumulator(args)?)))
            }
            Repair::DurationAvg | Repair::IntervalSum | Repair::Percentile => {
                self.accumulator(args)
            }
            _ => self.original.create_sliding_accumulator(args),
        }
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        use Repair::{DurationAvg, GroupedCorrelation, IntervalSum, Percentile};
        !matches!(self.repair, DurationAvg | GroupedCorrelation | IntervalSum | Percentile)
            && self.original.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        // The arguments are canonical, so the total order of floats is SQL's.
        macro_rules! bound {
            ($kind:ty, $float:ty, $is_max:expr) => {{
                let keep_bound = move |bound: &mut $float, new: $float| {
                    if new.total_cmp(bound).is_gt() == $is_max {
                        *bound = new;
                    }
                };
                let start = if $is_max { <$float>::NEG_INFINITY } else { <$float>::NAN };
                let bounds =
                    PrimitiveGroupsAccumulator::<$kind, _>::new(args.return_type(), keep_bound);
                Box::new(bounds.with_starting_value(start))
            }};
        }
        Ok(match (self.repair, args.return_type()) {
            (Repair::FloatBound { is_max }, DataType::Float32) => bound!(Float32Type, f32, is_max),
            (Repair::FloatBound { is_max }, DataType::Float64) => bound!(Float64Type, f64, is_max),
            _ => self.original.create_groups_accumulator(args)?,
        })
    }
}
