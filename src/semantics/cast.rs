//! Converting values between types: for `CAST`, for coercion, and into a column.
//!
//! Arrow's cast kernel does most conversions. This module handles those in which Arrow rounds the
//! wrong way, passes through nanoseconds, or uses the type's time zone and not the session's.

use std::sync::Arc;

use chrono::{DateTime, FixedOffset, SecondsFormat, Utc};
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, PrimitiveArray, StringArray, StructArray,
    UInt64Array, new_null_array,
};
use datafusion::arrow::compute::kernels::cast_utils::{Parser, string_to_datetime};
use datafusion::arrow::compute::kernels::cmp::neq;
use datafusion::arrow::compute::{CastOptions, can_cast_types, cast, take};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Decimal256Type, DecimalType,
    FieldRef, Fields, Float32Type, Float64Type, Int64Type, IntervalMonthDayNano,
    IntervalMonthDayNanoType, IntervalUnit, TimeUnit, i256,
};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::plan_err;
use datafusion::common::utils::normalize_float_zero;
use datafusion::error::Result;
use datafusion::logical_expr;
use datafusion::logical_expr::{ColumnarValue, Expr};
use datafusion::scalar::ScalarValue;
use serde::{Deserialize, Serialize};

use super::functions::Kernel;
use super::timestamps::{WALL_CLOCK, instant_type};
use crate::types::arrow_serde;
use crate::types::{Matching, digits_of, is_unnamed, is_variant, variant};
use crate::zone::{MICROS_PER_DAY, Zone};

/// The conversion of values to a type.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Conversion {
    #[serde(with = "arrow_serde")]
    pub to: DataType,
    /// The zone for converting between instants (`TIMESTAMPTZ`) and wall clocks (`TIMESTAMP`),
    /// dates or text.
    pub zone: Zone,
    pub mode: Mode,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Mode {
    Cast,
    /// A value that does not fit becomes null.
    TryCast,
    /// Assignment to a column. Fails where a cast would drop a fraction, or turn 37 into true.
    Store,
}

impl Conversion {
    /// Converts an expression of the type `from`. A literal is converted immediately.
    pub(super) fn apply(self, value: Expr, from: &DataType) -> Result<Expr> {
        if *from == self.to {
            return Ok(value);
        }
        if !(can_cast_types(from, &self.to) || from.is_nested() && self.to.is_nested()) {
            return plan_err!("Cannot convert {from} to {}", self.to);
        }
        Ok(match &value {
            Expr::Literal(literal, _) => Expr::Literal(self.scalar(literal)?, None),
            _ if self.mode == Mode::Cast && self.is_native_cast_exact(from) => {
                logical_expr::cast(value, self.to)
            }
            _ => self.call(vec![value]),
        })
    }

    /// Like [`Self::apply`], but never as a plain cast, which would take the session's zone when
    /// the plan is next analyzed.
    pub(super) fn apply_in_own_zone(self, value: Expr) -> Result<Expr> {
        Ok(match &value {
            Expr::Literal(literal, _) => Expr::Literal(self.scalar(literal)?, None),
            _ => self.call(vec![value]),
        })
    }

    /// Whether DataFusion's own cast is exact, even when pruning moves it to the other side of a
    /// comparison. Such a cast is kept, since statistics can see through it.
    fn is_native_cast_exact(&self, from: &DataType) -> bool {
        use DataType::{Date32, Decimal128, Decimal256, Dictionary, Float32, Float64, Timestamp};
        let is_utc = |label: &Option<Arc<str>>| {
            label.as_deref().is_none_or(|label| label == "UTC" && self.zone.is_utc())
        };
        match (from, &self.to) {
            (Dictionary(_, values), to) => values.is_string() && to.is_string(),
            (Float32, Float64) => true,
            (Decimal128(_, from), Decimal128(_, to) | Decimal256(_, to)) => from <= to,
            (Timestamp(TimeUnit::Microsecond, from), Timestamp(TimeUnit::Microsecond, to)) => {
                is_utc(from) && is_utc(to)
            }
            (Date32, Timestamp(TimeUnit::Microsecond, label))
            | (Timestamp(TimeUnit::Microsecond, label), Date32) => is_utc(label),
            (from, to) => {
                from.is_integer() && to.is_numeric() || from.is_string() && to.is_string()
            }
        }
    }

    pub(super) fn scalar(&self, value: &ScalarValue) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.array(&value.to_array()?)?, 0)
    }

    pub(super) fn array(&self, values: &ArrayRef) -> Result<ArrayRef> {
        self.convert(values, &self.to)
    }

    fn convert(&self, values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        use DataType::*;
        let through = |step: &DataType| self.convert(&self.convert(values, step)?, to);
        match (values.data_type(), to) {
            (from, to) if from == to => Ok(Arc::clone(values)),
            (Null, _) => Ok(new_null_array(to, values.len())),
            (Dictionary(..), Dictionary(..)) => self.by_arrow(values, to),
            // Copy first: Arrow's cast ignores the offset of a sliced list array.
            (List(_) | LargeList(_), FixedSizeList(..)) => {
                let rows = UInt64Array::from_iter_values(0..values.len() as u64);
                self.by_arrow(&take(values, &rows, None)?, to)
            }
            (Dictionary(_, inner), _) => self.convert(&cast(values, inner)?, to),
            (Struct(_), _) if is_variant(to) => {
                let variants = variant::unshred(values)?;
                Ok(variant::validate(&variants).map(|()| variants)?)
            }
            (Struct(found), Struct(fields)) if let Ok(sources) = pair_by_name(found, fields) => {
                Ok(Arc::new(self.structs(values.as_struct(), fields, sources)?))
            }
            (List(found) | LargeList(found) | FixedSizeList(found, _), List(item)) => {
                let lists = self.by_arrow(values, &List(Arc::clone(found)))?;
                let (_, offsets, items, nulls) = lists.as_list::<i32>().clone().into_parts();
                let items = self.convert(&items, item.data_type())?;
                Ok(Arc::new(ListArray::try_new(Arc::clone(item), offsets, items, nulls)?))
            }
            (Map(..), Map(field, _)) if let Struct(parts) = field.data_type() => {
                let (_, offsets, entries, nulls, _) = values.as_map().clone().into_parts();
                let entries = self.structs(&entries, parts, vec![Some(0), Some(1)])?;
                Ok(Arc::new(MapArray::try_new(Arc::clone(field), offsets, entries, nulls, false)?))
            }

            (Timestamp(from, label), Timestamp(unit, wanted)) => {
                let counts = match (label, wanted) {
                    (Some(_), Some(_)) | (None, None) => self.rescale(values, *from, *unit)?,
                    _ => {
                        let shift = if label.is_some() { Zone::wall_clock } else { Zone::instant };
                        let micros = self.rescale(values, *from, TimeUnit::Microsecond)?;
                        let shifted = micros.unary::<_, Int64Type>(|time| shift(&self.zone, time));
                        self.rescale(&shifted, TimeUnit::Microsecond, *unit)?
                    }
                };
                Ok(cast(&counts, to)?)
            }
            (Timestamp(_, Some(_)), Date32 | Date64 | Time32(_) | Time64(_))
            | (Date32 | Date64, Timestamp(_, Some(_))) => through(&WALL_CLOCK),
            (Timestamp(_, Some(_)), _) if to.is_string() => {
                let micros = cast(&self.convert(values, &instant_type())?, &Int64)?;
                let text = |time| {
                    let time = DateTime::from_timestamp_micros(time)?
                        .with_timezone(&self.zone.offset_at(time));
                    Some(time.to_rfc3339_opts(SecondsFormat::AutoSi, true))
                };
                let texts = micros.as_primitive::<Int64Type>().iter().map(|time| text(time?));
                Ok(cast(&texts.collect::<StringArray>(), to)?)
            }
            (from, Timestamp(unit, label)) if from.is_string() => {
                let texts = cast(values, &Utf8View)?;
                let texts = texts.as_string_view();
                let parse = |row| self.parse_time(texts.value(row), *unit, label.is_some());
                Ok(cast(&self.each::<Int64Type>(values, to, parse)?, to)?)
            }
            // Arrow takes the day in UTC from text that has an offset.
            (from, Date32) if from.is_string() && !self.zone.is_utc() => {
                let texts = cast(values, &Utf8View)?;
                let day = |row| {
                    let text = texts.as_string_view().value(row);
                    match self.parse_time(text, TimeUnit::Microsecond, false) {
                        Some(micros) => micros.div_euclid(MICROS_PER_DAY).try_into().ok(),
                        None => Date32Type::parse(text),
                    }
                };
                Ok(Arc::new(self.each::<Date32Type>(values, to, day)?))
            }
            (Interval(IntervalUnit::MonthDayNano), Duration(TimeUnit::Microsecond)) => {
                let intervals = values.as_primitive::<IntervalMonthDayNanoType>();
                let length = |row| length_in_micros(intervals.value(row));
                Ok(cast(&self.each::<Int64Type>(values, to, length)?, to)?)
            }
            (Interval(_), Duration(TimeUnit::Microsecond)) => {
                through(&Interval(IntervalUnit::MonthDayNano))
            }

            // Go through text: a float's shortest round-trip digits are the ones that were meant.
            (Float32 | Float64, Decimal128(..) | Decimal256(..)) => through(&Utf8View),
            (from, Decimal128(precision, scale) | Decimal256(precision, scale))
                if from.is_string() =>
            {
                let texts = cast(values, &Utf8View)?;
                let texts = texts.as_string_view();
                let parse = |row| {
                    parse_decimal(texts.value(row), *scale).filter(|value| {
                        Decimal256Type::is_valid_decimal_precision(*value, *precision)
                    })
                };
                let wide = self.each::<Decimal256Type>(values, to, parse)?;
                Ok(cast(&wide.with_precision_and_scale(*precision, *scale)?, to)?)
            }
            (Decimal128(_, scale), Float64) => {
                let decimals = values.as_primitive::<Decimal128Type>();
                Ok(Arc::new(decimals.unary::<_, Float64Type>(|own| nearest_double(own, *scale))))
            }
            (Decimal256(..), Float64) | (Decimal128(..) | Decimal256(..), Float32) => {
                through(&Utf8View)
            }
            (Float64, Float32) => {
                let narrow = |row| {
                    let wide = values.as_primitive::<Float64Type>().value(row);
                    Some(wide as f32).filter(|narrow| narrow.is_finite() == wide.is_finite())
                };
                Ok(Arc::new(self.each::<Float32Type>(values, to, narrow)?))
            }
            (from, to)
                if self.mode == Mode::Store
                    && from.is_numeric()
                    && (*to == Boolean || to.is_integer() && !from.is_integer()) =>
            {
                self.without_loss(values, to)
            }
            _ => self.by_arrow(values, to),
        }
    }

    fn by_arrow(&self, values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let options = CastOptions { safe: self.mode == Mode::TryCast, ..Default::default() };
        let converted = ColumnarValue::Array(Arc::clone(values)).cast_to(to, Some(&options))?;
        converted.into_array(values.len())
    }

    /// Converts each non-null row. `convert` returns `None` for a value that does not fit, which is
    /// an error except in `TryCast` mode.
    fn each<T: ArrowPrimitiveType>(
        &self,
        values: &dyn Array,
        to: &DataType,
        convert: impl Fn(usize) -> Option<T::Native>,
    ) -> Result<PrimitiveArray<T>> {
        let row = |row| match values.is_valid(row).then(|| convert(row)) {
            Some(None) if self.mode != Mode::TryCast => {
                let value = array_value_to_string(values, row)?;
                Err(ArrowError::CastError(format!("Cannot cast '{value}' to {to}")))
            }
            converted => Ok(converted.flatten()),
        };
        Ok((0..values.len()).map(row).collect::<Result<_, _>>()?)
    }

    fn structs(
        &self,
        found: &StructArray,
        fields: &Fields,
        sources: Vec<Option<usize>>,
    ) -> Result<StructArray> {
        let child = |(field, at): (&FieldRef, Option<usize>)| match at {
            Some(at) => self.convert(found.column(at), field.data_type()),
            None => Ok(new_null_array(field.data_type(), found.len())),
        };
        let children = fields.iter().zip(sources).map(child).collect::<Result<_>>()?;
        Ok(StructArray::try_new(fields.clone(), children, found.nulls().cloned())?)
    }

    /// Converts timestamps to another unit. Finer digits are rounded down, even before 1970.
    fn rescale(
        &self,
        times: &dyn Array,
        from: TimeUnit,
        to: TimeUnit,
    ) -> Result<PrimitiveArray<Int64Type>> {
        let counts = cast(times, &DataType::Int64)?.as_primitive::<Int64Type>().clone();
        let (found, wanted) = (per_second(from), per_second(to));
        if found >= wanted {
            return Ok(counts.unary(|count| count.div_euclid(found / wanted)));
        }
        let finer = |row| counts.value(row).checked_mul(wanted / found);
        self.each(times, &DataType::Timestamp(to, None), finer)
    }

    /// Reads text as an instant or as a wall clock, whether or not it has an offset.
    fn parse_time(&self, text: &str, unit: TimeUnit, wants_instant: bool) -> Option<i64> {
        let time = string_to_datetime(&Utc, text.trim()).ok()?;
        let mut micros = time.timestamp_micros();
        if !self.zone.is_utc() {
            micros = self.zone.convert(micros, has_offset(text, time), wants_instant);
        }
        let nanos = i128::from(micros) * 1000 + i128::from(time.timestamp_subsec_nanos() % 1000);
        let nanos_per_unit = per_second(TimeUnit::Nanosecond) / per_second(unit);
        nanos.div_euclid(nanos_per_unit.into()).try_into().ok()
    }

    /// Casts numbers, and fails unless casting back gives the original values.
    fn without_loss(&self, values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let converted = self.by_arrow(values, to)?;
        let differs = neq(&normalize_float_zero(values), &cast(&converted, values.data_type())?)?;
        let Some(row) = differs.iter().position(|differs| differs == Some(true)) else {
            return Ok(converted);
        };
        let value = array_value_to_string(values, row)?;
        Err(ArrowError::CastError(match to {
            DataType::Boolean => format!("{value} is neither 0 nor 1; compare it, or CAST it"),
            _ => format!("{value} has a fraction; round it, or CAST it to cut that off"),
        }))?
    }
}

impl Kernel for Conversion {
    fn name(&self) -> String {
        let verb = if self.mode == Mode::TryCast { "try_cast" } else { "cast" };
        format!("{verb}<{}>", self.to)
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.to.clone())
    }

    fn makes_nulls(&self) -> bool {
        self.mode == Mode::TryCast
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        self.array(&ColumnarValue::values_to_arrays(arguments)?[0])
    }
}

/// For each `wanted` field, the position of the `found` field of that name. Fails with the names of
/// any `found` fields that would be lost, unless unnamed fields can be paired by position.
pub(crate) fn pair_by_name(found: &Fields, wanted: &Fields) -> Result<Vec<Option<usize>>, String> {
    let sources: Vec<_> = wanted.iter().map(|field| Matching::Name.find(found, field, 0)).collect();
    let lost = (0..found.len()).filter(|at| !sources.contains(&Some(*at)));
    let lost: Vec<_> = lost.map(|at| found[at].name().as_str()).collect();
    match lost.len() {
        0 => Ok(sources),
        all if is_unnamed(found) && all == found.len() && all == wanted.len() => {
            Ok((0..all).map(Some).collect())
        }
        _ => Err(lost.join(", ")),
    }
}

/// Whether `text`, which parses to `in_utc` in UTC, has an explicit offset. Only then does it parse
/// to the same instant in another zone.
pub(super) fn has_offset(text: &str, in_utc: DateTime<Utc>) -> bool {
    FixedOffset::east_opt(60)
        .is_some_and(|zone| string_to_datetime(&zone, text.trim()).is_ok_and(|time| time == in_utc))
}

fn per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}

/// The length by which intervals are compared. As in PostgreSQL, a month has 30 days.
fn length_in_micros(interval: IntervalMonthDayNano) -> Option<i64> {
    let days = i64::from(interval.months) * 30 + i64::from(interval.days);
    days.checked_mul(MICROS_PER_DAY)?.checked_add(interval.nanoseconds.div_euclid(1000))
}

/// The double nearest to a decimal. Division finds it only if both operands are exact as doubles.
fn nearest_double(unscaled: i128, scale: i8) -> f64 {
    match unscaled.unsigned_abs() < 1 << f64::MANTISSA_DIGITS && (0..=22).contains(&scale) {
        true => unscaled as i64 as f64 / 10_f64.powi(scale.into()),
        false => format!("{unscaled}e{}", -i32::from(scale)).parse().unwrap_or(f64::NAN),
    }
}

/// The unscaled value of a number's text, with halves rounded away from zero.
fn parse_decimal(text: &str, scale: i8) -> Option<i256> {
    let (digits, power) = digits_of(text)?;
    let Ok(kept) = usize::try_from(digits.len() as i64 + power + i64::from(scale)) else {
        return Some(i256::ZERO);
    };
    if digits.is_empty() || kept > Decimal256Type::MAX_PRECISION.into() {
        return digits.is_empty().then_some(i256::ZERO);
    }
    let rounds_up = digits.as_bytes().get(kept).is_some_and(|&next| next >= b'5');
    let size =
        i256::from_string(&format!("0{digits:0<kept$.kept$}"))? + i256::from(i8::from(rounds_up));
    Some(if text.trim_start().starts_with('-') { -size } else { size })
}
