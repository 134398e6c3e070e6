//! `sum` of integers, decimals and durations, which fails where DataFusion's wraps around.
//!
//! Sums are kept in 128 bits, and only the result must fit its type. So whether a sum of integers
//! fails does not depend on the order of its rows.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, PrimitiveArray,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Field, FieldRef, Int64Type, UInt64Type,
};
use datafusion::arrow::error::ArrowError;
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::error::Result;
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature,
};
use datafusion::scalar::ScalarValue;
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::accumulate::accumulate;
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::nulls::filtered_null_mask;

use super::arithmetic::check_precision;

/// The type of a partial sum, whose value is unscaled.
const PARTIAL: DataType = DataType::Decimal128(38, 0);

/// Evaluates `$body` with `$values` bound to `$array`, downcast to its primitive type.
macro_rules! with_numbers {
    ($values:ident = $array:expr => $body:expr) => {
        match $array.data_type() {
            DataType::Int64 => with_numbers!(Int64Type, $values = $array => $body),
            DataType::UInt64 => with_numbers!(UInt64Type, $values = $array => $body),
            DataType::Duration(_) => {
                let counts = cast($array.as_ref(), &DataType::Int64)?;
                with_numbers!(Int64Type, $values = counts => $body)
            }
            _ => with_numbers!(Decimal128Type, $values = $array => $body),
        }
    };
    ($kind:ty, $values:ident = $array:expr => $body:expr) => {{
        let $values = $array.as_primitive::<$kind>();
        $body
    }};
}

/// DataFusion's `sum`, with accumulators that check for overflow.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct CheckedSum(Sum);

impl CheckedSum {
    pub(super) fn takes(kind: &DataType) -> bool {
        use DataType::{Decimal128, Duration, Int64, UInt64};
        matches!(kind, Int64 | UInt64 | Decimal128(..) | Duration(_))
    }
}

impl AggregateUDFImpl for CheckedSum {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let kind = if args.is_distinct { DataType::new_list(PARTIAL, true) } else { PARTIAL };
        Ok(vec![Arc::new(Field::new(format_state_name(args.name, "sum"), kind, true))])
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let (kind, seen) = (args.return_type().clone(), args.is_distinct.then(HashMap::new));
        Ok(Box::new(SumAccumulator { kind, sum: 0, count: 0, seen }))
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        !args.is_distinct
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        let kind = args.return_type().clone();
        Ok(Box::new(SumGroupsAccumulator { kind, sums: vec![], has_value: vec![] }))
    }
}

fn overflow(kind: &DataType) -> ArrowError {
    ArrowError::ArithmeticOverflow(format!(
        "a sum does not fit {kind}; cast its values to a larger type"
    ))
}

/// Gives unscaled sums the type of the result.
fn finish(sums: Decimal128Array, kind: &DataType) -> Result<ArrayRef> {
    if let DataType::Decimal128(..) = kind {
        let sums = sums.with_data_type(kind.clone());
        check_precision(&sums).map_err(|_| overflow(kind))?;
        return Ok(Arc::new(sums));
    }
    let integer = if kind.is_integer() { kind } else { &DataType::Int64 };
    let narrowed = cast(&cast(&sums.clone().with_data_type(PARTIAL), integer)?, kind)?;
    if narrowed.null_count() > sums.null_count() {
        Err(overflow(kind).into())
    } else {
        Ok(narrowed)
    }
}

fn widen<T: ArrowPrimitiveType<Native: Into<i128>>>(values: &PrimitiveArray<T>) -> Decimal128Array {
    values.unary::<_, Decimal128Type>(Into::into).with_data_type(PARTIAL)
}

/// The sum of one group, or of a window frame.
#[derive(Debug)]
struct SumAccumulator {
    kind: DataType,
    sum: i128,
    count: i64,
    /// For `DISTINCT`, how many times each value has been added.
    seen: Option<HashMap<i128, i64>>,
}

impl SumAccumulator {
    /// Adds values if `sign` is 1, and takes them away if it is -1.
    fn add(&mut self, values: &ArrayRef, sign: i64) -> Result<()> {
        with_numbers!(values = values => self.add_numbers(values, sign))
    }

    fn add_numbers<T: ArrowPrimitiveType<Native: Into<i128>>>(
        &mut self,
        values: &PrimitiveArray<T>,
        sign: i64,
    ) -> Result<()> {
        let step = if sign > 0 { i128::checked_add } else { i128::checked_sub };
        let mut numbers = values.iter().flatten().map(Into::into);
        let sum = match &mut self.seen {
            None if sign > 0 && values.null_count() == 0 => values
                .values()
                .iter()
                .try_fold(self.sum, |sum, &value| sum.checked_add(value.into())),
            None => numbers.try_fold(self.sum, step),
            Some(seen) => {
                let is_first_or_last = |value: &i128| {
                    let times = seen.entry(*value).or_default();
                    *times += sign;
                    *times == sign.max(0) && (sign > 0 || seen.remove(value).is_some())
                };
                numbers.filter(is_first_or_last).try_fold(self.sum, step)
            }
        };
        self.sum = sum.ok_or_else(|| overflow(&self.kind))?;
        self.count += sign * (values.len() - values.null_count()) as i64;
        Ok(())
    }

    fn partial(&self) -> Decimal128Array {
        Decimal128Array::from(vec![(self.count > 0).then_some(self.sum)]).with_data_type(PARTIAL)
    }
}

impl Accumulator for SumAccumulator {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(&values[0], 1)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(&values[0], -1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![match &self.seen {
            Some(seen) => {
                let values = Decimal128Array::from_iter_values(seen.keys().copied());
                SingleRowListArrayBuilder::new(Arc::new(values.with_data_type(PARTIAL)))
                    .build_list_scalar()
            }
            None => ScalarValue::try_from_array(&self.partial(), 0)?,
        }])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        match states[0].as_list_opt::<i32>() {
            Some(lists) => lists.iter().flatten().try_for_each(|values| self.add(&values, 1)),
            None => self.add(&states[0], 1),
        }
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&finish(self.partial(), &self.kind)?, 0)
    }

    fn size(&self) -> usize {
        let entries = self.seen.as_ref().map_or(0, HashMap::capacity);
        size_of::<Self>() + entries * size_of::<(i128, i64)>()
    }
}

/// The mean of durations.
#[derive(Debug)]
pub(super) struct DurationAvg(SumAccumulator);

impl DurationAvg {
    pub(super) fn new(kind: &DataType) -> Self {
        Self(SumAccumulator { kind: kind.clone(), sum: 0, count: 0, seen: None })
    }

    pub(super) fn state_fields(name: &str) -> Vec<FieldRef> {
        let field = |part, kind| Arc::new(Field::new(format_state_name(name, part), kind, true));
        vec![field("sum", PARTIAL), field("count", DataType::Int64)]
    }
}

impl Accumulator for DurationAvg {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.retract_batch(values)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::try_from_array(&self.0.partial(), 0)?, self.0.count.into()])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let merged: i64 = states[1].as_primitive::<Int64Type>().iter().flatten().sum();
        let count = self.0.count + merged;
        self.0.add(&states[0], 1)?;
        self.0.count = count;
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mean = Decimal128Array::from(vec![self.0.sum.checked_div(self.0.count.into())]);
        ScalarValue::try_from_array(&finish(mean, &self.0.kind)?, 0)
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

/// The sums of many groups.
struct SumGroupsAccumulator {
    kind: DataType,
    sums: Vec<i128>,
    has_value: Vec<bool>,
}

impl SumGroupsAccumulator {
    fn add<T: ArrowPrimitiveType<Native: Into<i128>> + Send>(
        &mut self,
        values: &PrimitiveArray<T>,
        groups: &[usize],
        filter: Option<&BooleanArray>,
    ) -> Result<()> {
        let (sums, has_value, mut has_wrapped) =
            (&mut self.sums[..], &mut self.has_value[..], false);
        accumulate(groups, values, filter, |group, value| {
            let (sum, wrapped) = sums[group].overflowing_add(value.into());
            (sums[group], has_value[group]) = (sum, true);
            has_wrapped |= wrapped;
        });
        if has_wrapped { Err(overflow(&self.kind).into()) } else { Ok(()) }
    }

    fn take(&mut self, emit_to: EmitTo) -> Decimal128Array {
        let nulls = emit_to.take_needed(&mut self.has_value).into();
        Decimal128Array::new(emit_to.take_needed(&mut self.sums).into(), Some(nulls))
            .with_data_type(PARTIAL)
    }
}

impl GroupsAccumulator for SumGroupsAccumulator {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.sums.resize(group_count, 0);
        self.has_value.resize(group_count, false);
        with_numbers!(values = values[0] => self.add(values, groups, filter))
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.update_batch(states, groups, None, group_count)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let (_, sums, _) = with_numbers!(values = values[0] => widen(values)).into_parts();
        let sums = Decimal128Array::new(sums, filtered_null_mask(filter, &values[0]));
        Ok(vec![Arc::new(sums.with_data_type(PARTIAL))])
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![Arc::new(self.take(emit_to))])
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        finish(self.take(emit_to), &self.kind)
    }

    fn size(&self) -> usize {
        self.sums.capacity() * size_of::<i128>() + self.has_value.capacity()
    }
}
