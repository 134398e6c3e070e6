//! `year`, `datediff`, `date_add`, `strftime` and their kin.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType::{self, Date32, Float64, Int32, Int64};
use datafusion::error::Result;
use datafusion::functions::datetime::expr_fn::{date_part, date_trunc};
use datafusion::functions::math::expr_fn::round;
use datafusion::logical_expr::{Expr, Operator, ScalarUDF, binary_expr, cast, lit};
use datafusion_spark::function::datetime as spark;

use crate::error::{bail, error};
use crate::semantics::functions::kernel::Kernel;
use crate::semantics::functions::macros::{Call, Macro};
use crate::semantics::functions::pattern::FormatTime;
use crate::semantics::timestamps::{WALL_CLOCK, is_instant, is_time_like, timestamp_type};

const TIME: &str = "a date or timestamp";
const SHIFT: &str = "a date or timestamp, and a number of days or an interval";
const SPAN: &str = "an end and a start, or a unit in quotes, a start and an end";

const SECONDS_PER_YEAR: f64 = 365.2425 * 86_400.0;

/// The units of `datediff`: the period that a time is truncated to, that period's mean length in
/// seconds, and how many of them make a unit.
const UNITS: [(&str, &str, f64, i64); 9] = [
    ("year", "year", SECONDS_PER_YEAR, 1),
    ("quarter", "quarter", SECONDS_PER_YEAR / 4.0, 1),
    ("month", "month", SECONDS_PER_YEAR / 12.0, 1),
    ("week", "day", 86_400.0, 7),
    ("day", "day", 86_400.0, 1),
    ("hour", "hour", 3_600.0, 1),
    ("minute", "minute", 60.0, 1),
    ("second", "second", 1.0, 1),
    ("millisecond", "millisecond", 0.001, 1),
];

/// The fields of DuckDB's `strftime` that chrono spells otherwise. `%f` is also Python's.
const DUCKDB_FIELDS: [(&str, &str); 7] = [
    ("%%", "%%"),
    ("%c", "%F %T"),
    ("%f", "%6f"),
    ("%g", "%3f"),
    ("%n", "%9f"),
    ("%x", "%F"),
    ("%X", "%T"),
];

pub(super) fn functions() -> Vec<Arc<ScalarUDF>> {
    vec![
        Macro::udf("date", TIME, |call| sole_argument(call, Date32)),
        Macro::udf("year", TIME, |call| part(call, "year")),
        Macro::udf("quarter", TIME, |call| part(call, "quarter")),
        Macro::udf("month", TIME, |call| part(call, "month")),
        Macro::udf("week", TIME, |call| part(call, "week")),
        Macro::udf("weekofyear", TIME, |call| part(call, "week")),
        Macro::udf("day", TIME, |call| part(call, "day")),
        Macro::udf("dayofmonth", TIME, |call| part(call, "day")),
        Macro::udf("dayofyear", TIME, |call| part(call, "doy")),
        Macro::udf("dayofweek", TIME, |call| Ok(part(call, "dow")? + lit(1))),
        Macro::udf("weekday", TIME, |call| of_date(call, &spark::weekday())),
        Macro::udf("last_day", TIME, |call| of_date(call, &spark::last_day())),
        Macro::udf("hour", TIME, |call| clock_field(call, &spark::hour())),
        Macro::udf("minute", TIME, |call| clock_field(call, &spark::minute())),
        Macro::udf("second", TIME, |call| clock_field(call, &spark::second())),
        Macro::udf("date_add", SHIFT, |call| shift(call, Operator::Plus)),
        Macro::udf("date_sub", SHIFT, |call| shift(call, Operator::Minus)),
        Macro::udf("add_months", "a date or timestamp, and a number of months", |call| {
            call.exactly::<2>()?;
            let args = vec![date(call, 0)?, call.integer(1, Int32)?];
            Ok(cast(call.of_spark(&spark::add_months(), args)?, Date32))
        }),
        Macro::udf("datediff", SPAN, difference),
        Macro::udf("date_diff", SPAN, difference),
        Macro::udf("strftime", "a date or timestamp, and a literal such as '%Y-%m-%d'", strftime),
    ]
}

fn date(call: &Call, at: usize) -> Result<Expr> {
    call.argument_as(at, is_time_like, Date32)
}

/// An argument as an instant if `as_instant`, and otherwise as a wall clock.
fn timestamp(call: &Call, at: usize, as_instant: bool) -> Result<Expr> {
    call.argument_as(at, is_time_like, timestamp_type(as_instant))
}

/// The call's one argument, as the type `to`.
fn sole_argument(call: &Call, to: DataType) -> Result<Expr> {
    call.exactly::<1>().and_then(|_| call.argument_as(0, is_time_like, to))
}

fn of_date(call: &Call, function: &ScalarUDF) -> Result<Expr> {
    call.of_spark(function, vec![sole_argument(call, Date32)?])
}

/// `hour`, `minute` or `second`. The crate's `function` takes only a timestamp.
fn clock_field(call: &Call, function: &ScalarUDF) -> Result<Expr> {
    match call.types.iter().all(is_time_like) {
        true => call.of_spark(function, vec![sole_argument(call, WALL_CLOCK)?]),
        false => part(call, function.name()),
    }
}

fn part(call: &Call, field: &str) -> Result<Expr> {
    // A date is not cast, so its bounds can prune by the year.
    let time = match &call.types[..] {
        [kind] if kind.is_temporal() => call.args[0].clone(),
        _ => sole_argument(call, Date32)?,
    };
    Ok(date_part(lit(field), time))
}

/// Whether a value is read as an instant. Text may have an offset, which a wall clock would lose.
fn may_be_instant(kind: &DataType) -> bool {
    is_instant(kind) || kind.is_string()
}

/// Adds or subtracts days as Spark does, or an interval as DuckDB does. The functions of
/// `datafusion-spark` would wrap around on overflow.
fn shift(call: &Call, op: Operator) -> Result<Expr> {
    let [time, amount] = call.exactly()?;
    Ok(match &call.types[..] {
        [Date32, DataType::Interval(_)] => binary_expr(time, op, amount),
        [kind, DataType::Interval(_)] => {
            binary_expr(timestamp(call, 0, is_instant(kind))?, op, amount)
        }
        _ => binary_expr(date(call, 0)?, op, call.integer(1, Int64)?),
    })
}

/// Spark's `datediff(end, start)` in days, or DuckDB's `datediff(unit, start, end)`, which counts
/// the boundaries between the two.
fn difference(call: &Call) -> Result<Expr> {
    if call.args.len() == 2 {
        return call.of_spark(&spark::date_diff(), vec![date(call, 0)?, date(call, 1)?]);
    }
    call.exactly::<3>()?;
    let unit = call.literal(0)?.to_lowercase();
    let known = UNITS.iter().find(|(name, ..)| *name == unit.strip_suffix('s').unwrap_or(&unit));
    let &(_, period, seconds, per_unit) = known.ok_or_else(|| {
        let names = UNITS.map(|(name, ..)| name).join(", ");
        error!(InvalidInput, "{} has no unit '{unit}'; use one of {names}", call.name())
    })?;
    let as_instants = call.types[1..].iter().any(may_be_instant);
    let start_in_micros = |at| {
        timestamp(call, at, as_instants).map(|time| cast(date_trunc(lit(period), time), Int64))
    };
    // Two periods start a whole number of mean lengths apart, give or take less than half of one.
    let periods = cast(start_in_micros(2)? - start_in_micros(1)?, Float64) / lit(seconds * 1e6);
    Ok(cast(round(vec![periods]), Int64) / lit(per_unit))
}

/// DuckDB's `strftime`, which takes its arguments in either order.
fn strftime(call: &Call) -> Result<Expr> {
    call.exactly::<2>()?;
    let time = usize::from(call.literal(0).is_ok_and(|text| text.contains('%')));
    let (pattern, mut translated) = (call.literal(1 - time)?, String::new());
    if !pattern.contains('%') {
        bail!(
            InvalidInput,
            "strftime takes a pattern such as '%Y-%m-%d', and '{pattern}' has no %; for a pattern \
             such as 'yyyy-MM-dd', use date_format"
        );
    }
    let mut rest = pattern;
    while let Some(next) = rest.chars().next() {
        let plain = &rest[..next.len_utf8()];
        let field =
            DUCKDB_FIELDS.into_iter().find(|(duckdb_field, _)| rest.starts_with(duckdb_field));
        let (duckdb_field, chrono_field) = field.unwrap_or((plain, plain));
        translated += chrono_field;
        rest = &rest[duckdb_field.len()..];
    }
    let time = timestamp(call, time, may_be_instant(&call.types[time]))?;
    Ok(FormatTime { takes_java: false, zone: None }.call(vec![time, lit(translated)]))
}
