//! Calendar arithmetic in microseconds, and in the session's zone.

use std::sync::Arc;

use chrono::{DateTime, Datelike, Days, Months, NaiveDate, NaiveDateTime, NaiveTime};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use datafusion::arrow::compute::{cast, try_binary};
use datafusion::arrow::datatypes::{
    DataType, Date32Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit,
};
use datafusion::arrow::error::ArrowError;
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::scalar::ScalarValue;
use serde::{Deserialize, Serialize};

use super::kernel::{Kernel, for_each_text};
use crate::error::{bail, error};
use crate::semantics::timestamps::{instant_type, is_instant, timestamp_type};
use crate::zone::{MICROS_PER_DAY, MICROS_PER_SECOND, Zone};

/// The function that `x AT TIME ZONE z` calls, with the arguments `z` and `x`.
pub(crate) const AT_TIME_ZONE: &str = "weir_at_time_zone";

pub(super) const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

pub(super) fn micros_of(times: &ArrayRef) -> Result<Int64Array> {
    let kind = timestamp_type(is_instant(times.data_type()));
    Ok(cast(&cast(times, &kind)?, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

fn out_of_range() -> ArrowError {
    ArrowError::ArithmeticOverflow("a date or time is out of range".to_owned())
}

fn to_civil(micros: i64) -> Option<NaiveDateTime> {
    DateTime::from_timestamp_micros(micros).map(|time| time.naive_utc())
}

fn add_months(micros: i64, months: i64) -> Option<i64> {
    let (time, count) = (to_civil(micros)?, Months::new(months.unsigned_abs().try_into().ok()?));
    let moved =
        if months < 0 { time.checked_sub_months(count) } else { time.checked_add_months(count) };
    Some(moved?.and_utc().timestamp_micros())
}

/// Adds an interval. Months and days move the zone's wall clock, and the rest is elapsed time.
/// `sign` is 1 or -1.
pub(super) fn add_interval(
    zone: &Zone,
    mut time: i64,
    by: IntervalMonthDayNano,
    sign: i64,
) -> Option<i64> {
    if by.months != 0 {
        time = zone.instant(add_months(zone.wall_clock(time), sign * i64::from(by.months))?);
    }
    if by.days != 0 {
        let elapsed = (sign * i64::from(by.days)).checked_mul(MICROS_PER_DAY)?;
        time = zone.instant(zone.wall_clock(time).checked_add(elapsed)?);
    }
    time.checked_add(sign * (by.nanoseconds / 1000))
}

/// The wall clock of an instant in a zone, or the instant at which the zone's clocks show a time.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct AtTimeZone;

impl Kernel for AtTimeZone {
    fn name(&self) -> String {
        AT_TIME_ZONE.to_owned()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(timestamp_type(!arguments.last().is_some_and(is_instant)))
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let arguments = ColumnarValue::values_to_arrays(arguments)?;
        let (kind, times) = (arguments[1].data_type(), micros_of(&arguments[1])?);
        let convert = |row, zone: &Zone| {
            let time = times.is_valid(row).then(|| times.value(row));
            Ok(time.map(|time| zone.convert(time, is_instant(kind), !is_instant(kind))))
        };
        let converted = Int64Array::from(for_each_text(&arguments[0], Zone::parse, convert)?);
        Ok(cast(&converted, &self.return_type(std::slice::from_ref(kind))?)?)
    }
}

/// A date plus or minus a number of days, which DataFusion would compute in nanoseconds.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct AddDays {
    pub is_negated: bool,
}

impl Kernel for AddDays {
    fn name(&self) -> String {
        if self.is_negated { "subtract_days" } else { "add_days" }.to_owned()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Date32)
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let arguments = ColumnarValue::values_to_arrays(arguments)?;
        let step = if self.is_negated { i64::checked_sub } else { i64::checked_add };
        let add = |date: i32, days| {
            let moved = step(date.into(), days).and_then(|moved| i32::try_from(moved).ok());
            moved
                .filter(|&day| Date32Type::to_naive_date_opt(day).is_some())
                .ok_or_else(out_of_range)
        };
        let (dates, days) =
            (arguments[0].as_primitive::<Date32Type>(), arguments[1].as_primitive::<Int64Type>());
        Ok(Arc::new(try_binary::<_, _, _, Date32Type>(dates, days, add)?))
    }
}

/// An instant plus or minus an interval, with months and days counted in a zone.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct AddInterval {
    pub zone: Zone,
    pub is_negated: bool,
}

impl Kernel for AddInterval {
    fn name(&self) -> String {
        if self.is_negated { "subtract_interval" } else { "add_interval" }.to_owned()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(instant_type())
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let arguments = ColumnarValue::values_to_arrays(arguments)?;
        let (times, lengths) = (micros_of(&arguments[0])?, cast(&arguments[1], &INTERVAL)?);
        let (zone, sign) = (&self.zone, if self.is_negated { -1 } else { 1 });
        let lengths = lengths.as_primitive::<IntervalMonthDayNanoType>();
        let moved = try_binary::<_, _, _, Int64Type>(&times, lengths, |time, by| {
            add_interval(zone, time, by, sign).ok_or_else(out_of_range)
        })?;
        Ok(cast(&moved, &instant_type())?)
    }
}

/// `date_trunc(unit, time)`.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct DateTrunc {
    pub zone: Zone,
}

#[derive(Clone, Copy)]
enum Unit {
    Micros(i64),
    Week,
    Months(u32),
}

impl Unit {
    fn parse(name: &str) -> Result<Self> {
        Ok(match &*name.to_lowercase() {
            "microsecond" => Self::Micros(1),
            "millisecond" => Self::Micros(1000),
            "second" => Self::Micros(MICROS_PER_SECOND),
            "minute" => Self::Micros(60 * MICROS_PER_SECOND),
            "hour" => Self::Micros(3600 * MICROS_PER_SECOND),
            "day" => Self::Micros(MICROS_PER_DAY),
            "week" => Self::Week,
            "month" => Self::Months(1),
            "quarter" => Self::Months(3),
            "year" => Self::Months(12),
            _ => bail!(
                InvalidInput,
                "date_trunc has no unit '{name}'; use microsecond, millisecond, second, minute, \
                 hour, day, week, month, quarter or year"
            ),
        })
    }

    fn truncate(self, wall_clock: i64) -> Option<i64> {
        let date = || to_civil(wall_clock).map(|time| time.date());
        let first_day = match self {
            Self::Micros(length) => return wall_clock.checked_sub(wall_clock.rem_euclid(length)),
            Self::Week => {
                date()?.checked_sub_days(Days::new(date()?.weekday().num_days_from_monday().into()))
            }
            Self::Months(count) => {
                let date = date()?;
                NaiveDate::from_ymd_opt(date.year(), date.month0() / count * count + 1, 1)
            }
        };
        Some(first_day?.and_time(NaiveTime::MIN).and_utc().timestamp_micros())
    }
}

impl Kernel for DateTrunc {
    fn name(&self) -> String {
        "date_trunc".to_owned()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[1].clone())
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let kind = arguments[1].data_type();
        let zone = if is_instant(&kind) { &self.zone } else { &Zone::utc() };
        let truncate = |time: i64, unit: Unit| {
            let wall_clock = zone.wall_clock(time);
            let start = unit.truncate(wall_clock).ok_or_else(out_of_range)?;
            Ok::<_, ArrowError>(match unit {
                // Keep the time's own offset, since the end of daylight saving repeats an hour.
                Unit::Micros(..MICROS_PER_DAY) => time - (wall_clock - start),
                _ => zone.instant(start),
            })
        };
        let truncated = match &arguments[0] {
            ColumnarValue::Scalar(name) if let Some(Some(name)) = name.try_as_str() => {
                let unit = Unit::parse(name)?;
                let times = ColumnarValue::values_to_arrays(&arguments[1..])?;
                micros_of(&times[0])?.try_unary(|time| truncate(time, unit))?
            }
            _ => {
                let arguments = ColumnarValue::values_to_arrays(arguments)?;
                let times = micros_of(&arguments[1])?;
                let each = |row, unit: &Unit| {
                    let time = times.is_valid(row).then(|| times.value(row));
                    Ok(time.map(|time| truncate(time, *unit)).transpose()?)
                };
                Int64Array::from(for_each_text(&arguments[0], Unit::parse, each)?)
            }
        };
        Ok(cast(&truncated, &kind)?)
    }
}

/// `date_bin(stride, time, origin)`, where `time` and `origin` have the same type.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct DateBin;

impl Kernel for DateBin {
    fn name(&self) -> String {
        "date_bin".to_owned()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[1].clone())
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let invalid = || {
            error!(
                InvalidInput,
                "date_bin needs a constant stride above zero, of whole months or of no months"
            )
        };
        let ColumnarValue::Scalar(ScalarValue::IntervalMonthDayNano(Some(stride))) =
            arguments[0].cast_to(&INTERVAL, None)?
        else {
            return Err(invalid());
        };
        let months = i64::from(stride.months);
        let micros = (i64::from(stride.days).saturating_mul(MICROS_PER_DAY))
            .saturating_add(stride.nanoseconds / 1000);
        if !matches!((months, micros), (1.., 0) | (0, 1..)) {
            return Err(invalid());
        }
        let bin = |time: i64, origin: i64| {
            if months == 0 {
                return time.checked_sub(time.checked_sub(origin)?.rem_euclid(micros));
            }
            let month =
                |at| to_civil(at).map(|at| i64::from(at.year()) * 12 + i64::from(at.month()));
            let count = (month(time)? - month(origin)?).div_euclid(months) * months;
            add_months(origin, count)
                .filter(|&start| start <= time)
                .or(add_months(origin, count - months))
        };
        let both = ColumnarValue::values_to_arrays(&arguments[1..])?;
        let (times, origins) = (micros_of(&both[0])?, micros_of(&both[1])?);
        let starts = try_binary::<_, _, _, Int64Type>(&times, &origins, |time, origin| {
            bin(time, origin).ok_or_else(out_of_range)
        })?;
        Ok(cast(&starts, both[0].data_type())?)
    }
}
