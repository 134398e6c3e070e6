//! The analysis of calls to DataFusion's functions of dates and times.

use chrono::Utc;
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::functions::datetime::current_date::CurrentDateFunc;
use datafusion::functions::datetime::current_time::CurrentTimeFunc;
use datafusion::functions::datetime::date_bin::DateBinFunc;
use datafusion::functions::datetime::date_part::DatePartFunc;
use datafusion::functions::datetime::date_trunc::DateTruncFunc;
use datafusion::functions::datetime::from_unixtime::FromUnixtimeFunc;
use datafusion::functions::datetime::now::NowFunc;
use datafusion::functions::datetime::to_char::ToCharFunc;
use datafusion::functions::datetime::to_date::ToDateFunc;
use datafusion::functions::datetime::to_local_time::ToLocalTimeFunc;
use datafusion::functions::datetime::to_time::ToTimeFunc;
use datafusion::functions::datetime::to_timestamp::{
    ToTimestampFunc, ToTimestampMicrosFunc, ToTimestampMillisFunc, ToTimestampSecondsFunc,
};
use datafusion::functions::datetime::to_unixtime::ToUnixtimeFunc;
use datafusion::logical_expr::{Expr, ScalarUDF, lit};
use datafusion::scalar::ScalarValue;

use super::kernel::Kernel;
use super::pattern::{FormatTime, ParseTime, to_strftime};
use super::time::{AtTimeZone, DateBin, DateTrunc};
use crate::error::bail;
use crate::semantics::analyzer::ExprAnalyzer;
use crate::semantics::cast::{Conversion, Mode, has_offset};
use crate::semantics::context::DEFAULT_ZONE;
use crate::semantics::timestamps::{
    WALL_CLOCK, in_microseconds, instant_type, is_instant, is_time_like, named_zone, non_utc_zone,
    timestamp_type,
};
use crate::semantics::utils::literal_text;
use crate::zone::{MICROS_PER_DAY, MICROS_PER_SECOND, Zone};

impl ExprAnalyzer<'_> {
    /// Returns Weir's replacement for a call to a date or time function. `None` keeps the call,
    /// with `args` changed if DataFusion's function needs that to be exact.
    pub(super) fn time_function(
        &self,
        func: &ScalarUDF,
        args: &mut Vec<Expr>,
    ) -> Result<Option<Expr>> {
        let types = args.iter().map(|own| self.type_of(own)).collect::<Result<Vec<_>>>()?;
        let named = types.iter().find_map(|own| named_zone(own).transpose()).transpose()?;
        let (inner, zone) = (func.inner(), named.unwrap_or_else(|| self.zone().clone()));
        if inner.is::<NowFunc>() || inner.is::<CurrentDateFunc>() {
            let to = if inner.is::<NowFunc>() { instant_type() } else { DataType::Date32 };
            return self.cast(now(), &to).map(Some);
        }
        if inner.is::<CurrentTimeFunc>() {
            let clock = self.cast(now(), &WALL_CLOCK)?;
            return self.cast(clock, &DataType::Time64(TimeUnit::Nanosecond)).map(Some);
        }
        if AtTimeZone::behind(func).is_some() {
            return self.at_time_zone(std::mem::take(args)).map(Some);
        }
        if let Some(takes_java) = match FormatTime::behind(func) {
            Some(FormatTime { takes_java, zone }) => zone.is_none().then_some(*takes_java),
            None => inner.is::<ToCharFunc>().then_some(true),
        } {
            return self.format_time(takes_java, zone, std::mem::take(args)).map(Some);
        }
        if inner.is::<ToTimestampFunc>()
            || inner.is::<ToTimestampMicrosFunc>()
            || inner.is::<ToTimestampMillisFunc>()
            || inner.is::<ToTimestampSecondsFunc>()
        {
            return self.to_timestamp(func, args);
        }

        let is_time = |at: usize| types.get(at).is_some_and(is_time_like);
        if inner.is::<DateTruncFunc>() && args.len() == 2 && is_time(1) {
            let time = self.timestamp(args.remove(1))?;
            return Ok(Some(DateTrunc { zone }.call(vec![args.remove(0), time])));
        } else if inner.is::<DateBinFunc>() && args.len() <= 3 && is_time(1) {
            let time = self.timestamp(args.remove(1))?;
            let kind = self.type_of(&time)?;
            if args[0].as_literal().is_some_and(ScalarValue::is_null) {
                return Ok(Some(lit(ScalarValue::try_from(&kind)?)));
            }
            let epoch = lit(ScalarValue::Int64(Some(0)).cast_to(&kind)?);
            let origin = self.cast(args.get(1).cloned().unwrap_or(epoch), &kind)?;
            return Ok(Some(DateBin.call(vec![args.remove(0), time, origin])));
        } else if inner.is::<ToLocalTimeFunc>() && args.len() == 1 && is_time(0) {
            // If the argument's type names a zone other than UTC, the call asks for that zone.
            let zone = non_utc_zone(&types[0])?.unwrap_or(zone);
            let conversion = Conversion { to: WALL_CLOCK, zone, mode: Mode::Cast };
            return conversion.apply(args.remove(0), &types[0]).map(Some);
        } else if inner.is::<FromUnixtimeFunc>() && args.len() == 1 && !zone.is_utc() {
            // Return an instant: a wall clock is ambiguous in the hour that daylight saving
            // repeats.
            let micros = self.seconds_to_micros(args.remove(0), Mode::Cast)?;
            return self.cast(micros, &instant_type()).map(Some);
        } else if inner.is::<FromUnixtimeFunc>() && args.get(1) == Some(&lit("UTC")) {
            args[1] = lit(DEFAULT_ZONE);
        } else if inner.is::<DatePartFunc>() && args.len() == 2 {
            let unit = literal_text(&args[0]).unwrap_or_default();
            let unit = unit.trim_matches(['\'', '"']).to_lowercase();
            if matches!(types[1], DataType::Duration(_)) {
                return self.duration_part(&unit, args[1].clone());
            } else if is_instant(&types[1]) && unit != "epoch" {
                self.cast_in_place(&mut args[1], &WALL_CLOCK)?;
            }
        } else if inner.is::<ToDateFunc>() && is_time(0) {
            let time = match args.len() > 1 && types[0].is_string() {
                true => ParseTime { zone, gives_instant: false }.call(std::mem::take(args)),
                false => args.remove(0),
            };
            return self.cast(time, &DataType::Date32).map(Some);
        } else if inner.is::<ToTimeFunc>() && types.first().is_some_and(is_instant) {
            self.cast_in_place(&mut args[0], &WALL_CLOCK)?;
        } else if ["generate_series", "range"].contains(&func.name())
            && let [DataType::Timestamp(..), _, DataType::Interval(_)] = &types[..]
        {
            return self.series(func.name(), std::mem::take(args)).map(Some);
        } else if inner.is::<ToUnixtimeFunc>() && is_time(0) {
            let time = match args.len() {
                1 => args.remove(0),
                _ => ParseTime { zone, gives_instant: true }.call(std::mem::take(args)),
            };
            let seconds =
                self.cast(time, &DataType::Timestamp(TimeUnit::Second, Some("UTC".into())))?;
            return self.cast(seconds, &DataType::Int64).map(Some);
        }
        Ok(None)
    }

    /// `date_part` of a duration, whose fields are those of an interval of days and hours.
    /// DataFusion returns the whole length in that unit, computed from 32-bit seconds and
    /// nanoseconds.
    fn duration_part(&self, unit: &str, duration: Expr) -> Result<Option<Expr>> {
        const MINUTE: i64 = 60 * MICROS_PER_SECOND;
        let duration = self.cast(duration, &DataType::Duration(TimeUnit::Microsecond))?;
        let micros = self.cast(duration, &DataType::Int64)?;
        let (micros_per_unit, micros_per_cycle) = match unit.strip_suffix('s').unwrap_or(unit) {
            "epoch" => {
                let micros = self.cast(micros, &DataType::Float64)?;
                return self.node(micros / lit(MICROS_PER_SECOND)).map(Some);
            }
            "hour" => (60 * MINUTE, MICROS_PER_DAY),
            "minute" => (MINUTE, 60 * MINUTE),
            "second" => (MICROS_PER_SECOND, MINUTE),
            "millisecond" => (1000, MINUTE),
            "microsecond" => (1, MINUTE),
            _ => return Ok(None),
        };
        self.cast(micros % lit(micros_per_cycle) / lit(micros_per_unit), &DataType::Int32).map(Some)
    }

    /// A number of seconds, which may have a fraction, as a `BIGINT` of microseconds.
    pub(crate) fn seconds_to_micros(&self, seconds: Expr, mode: Mode) -> Result<Expr> {
        let seconds = self.convert(seconds, &DataType::Decimal128(18, 6), mode)?;
        self.cast(self.node(seconds * lit(MICROS_PER_SECOND))?, &DataType::Int64)
    }

    /// Casts an instant to `TIMESTAMPTZ`, and any other timestamp, date or text to `TIMESTAMP`.
    fn timestamp(&self, time: Expr) -> Result<Expr> {
        let to = timestamp_type(is_instant(&self.type_of(&time)?));
        self.cast(time, &to)
    }

    fn at_time_zone(&self, args: Vec<Expr>) -> Result<Expr> {
        let Ok([name, mut time]) = <[Expr; 2]>::try_from(args) else {
            bail!(InvalidInput, "AT TIME ZONE takes a time and a zone");
        };
        if let Some(text) = literal_text(&time)
            && string_to_datetime(&Utc, text.trim()).is_ok_and(|in_utc| has_offset(text, in_utc))
        {
            time = self.cast(time, &instant_type())?;
        }
        let from = self.type_of(&time)?;
        if !is_time_like(&from) {
            bail!(InvalidInput, "AT TIME ZONE takes a timestamp, not {from}");
        }
        match literal_text(&name) {
            Some(name) => {
                let to = timestamp_type(!is_instant(&from));
                Conversion { to, zone: Zone::parse(name)?, mode: Mode::Cast }
                    .apply_in_own_zone(time)
            }
            None => Ok(AtTimeZone.call(vec![name, self.timestamp(time)?])),
        }
    }

    fn format_time(&self, takes_java: bool, zone: Zone, args: Vec<Expr>) -> Result<Expr> {
        let Ok([time, mut pattern]) = <[Expr; 2]>::try_from(args) else {
            bail!(InvalidInput, "to_char and date_format take a time and a pattern");
        };
        let literal = literal_text(&pattern);
        let kind = self.type_of(&time)?;
        // A duration's pattern names a style.
        let literal = literal.filter(|_| !matches!(kind, DataType::Duration(_)));
        let translated = literal.map(|text| to_strftime(text, takes_java)).transpose()?;
        if is_time_like(&kind) {
            let format = FormatTime { takes_java, zone: Some(zone) };
            return Ok(format.call(vec![self.timestamp(time)?, pattern]));
        }
        // DataFusion prints times of day and durations.
        if !matches!(kind, DataType::Duration(_)) {
            let Some(translated) = translated else {
                bail!(Unsupported, "the pattern for a time of day must be a literal");
            };
            pattern = lit(translated);
        }
        self.coerce(ScalarUDF::from(ToCharFunc::new()).call(vec![time, pattern]))
    }

    /// `to_timestamp` and its variants, which return an instant only if the session's zone is set.
    fn to_timestamp(&self, func: &ScalarUDF, args: &mut Vec<Expr>) -> Result<Option<Expr>> {
        let Some(first) = args.first() else { return Ok(None) };
        let (from, planned) = (self.type_of(first)?, func.return_type(&[])?);
        let to = match &planned {
            DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some("UTC".into())),
            other => other.clone(),
        };
        let time = if args.len() > 1 {
            let parse = ParseTime { zone: self.zone().clone(), gives_instant: is_instant(&to) };
            parse.call(std::mem::take(args))
        } else if is_time_like(&from) {
            args.remove(0)
        } else if from.is_numeric() && func.inner().is::<ToTimestampFunc>() {
            self.cast(self.seconds_to_micros(args.remove(0), Mode::Cast)?, &instant_type())?
        } else {
            return Ok(None);
        };
        self.cast(time, &in_microseconds(&to)).map(Some)
    }
}

/// The statement's start as an instant. DataFusion's `now()` has no zone unless the session has
/// one.
fn now() -> Expr {
    let mut options = ConfigOptions::default();
    options.execution.time_zone = Some("UTC".to_owned());
    ScalarUDF::from(NowFunc::new_with_config(&options)).call(vec![])
}
