//! The analysis of calls to scalar functions.
//!
//! A function is replaced only if it is DataFusion's own, and not a host's of the same name.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::functions::core::arrow_cast::ArrowCastFunc;
use datafusion::functions::core::arrow_try_cast::ArrowTryCastFunc;
use datafusion::functions::core::coalesce::CoalesceFunc;
use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::functions::core::nvl::NVLFunc;
use datafusion::functions::core::nvl2::NVL2Func;
use datafusion::functions::datetime::current_date::CurrentDateFunc;
use datafusion::functions::datetime::date_bin::DateBinFunc;
use datafusion::functions::datetime::date_part::DatePartFunc;
use datafusion::functions::datetime::date_trunc::DateTruncFunc;
use datafusion::functions::datetime::from_unixtime::FromUnixtimeFunc;
use datafusion::functions::datetime::now::NowFunc;
use datafusion::functions::datetime::to_char::ToCharFunc;
use datafusion::functions::datetime::to_date::ToDateFunc;
use datafusion::functions::datetime::to_local_time::ToLocalTimeFunc;
use datafusion::functions::datetime::to_timestamp::{
    ToTimestampFunc, ToTimestampMicrosFunc, ToTimestampMillisFunc, ToTimestampSecondsFunc,
};
use datafusion::functions::datetime::to_unixtime::ToUnixtimeFunc;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{Expr, Operator, ScalarUDF, binary_expr, lit};
use datafusion::scalar::ScalarValue;

use super::Kernel;
use super::pattern::{FormatTime, ParseTime, to_strftime};
use super::quantified::AnyItem;
use super::time::{AtTimeZone, Bin, Truncate, is_instant};
use super::values::{OnceCoalesce, StructField};
use crate::error::bail;
use crate::semantics::Zone;
use crate::semantics::assign::{Assign, check};
use crate::semantics::cast::{Conversion, Mode, WALL_CLOCK, instant_type};
use crate::semantics::coercion::{Purpose, in_microseconds};
use crate::semantics::expr::ExprAnalyzer;
use crate::semantics::zone::MICROS_PER_SECOND;

/// Functions whose result is one of their arguments, or a list of them.
const COMBINING: [&str; 6] = ["coalesce", "greatest", "least", "make_array", "nullif", "nvl"];

/// Functions that compare their arguments, or the items of those that are lists.
const COMPARING: [&str; 20] = [
    "array_distinct",
    "array_except",
    "array_has",
    "array_has_all",
    "array_has_any",
    "array_intersect",
    "array_max",
    "array_min",
    "array_position",
    "array_positions",
    "array_remove",
    "array_remove_all",
    "array_remove_n",
    "array_replace",
    "array_replace_all",
    "array_sort",
    "array_union",
    "greatest",
    "least",
    "nullif",
];

impl ExprAnalyzer<'_> {
    pub(crate) fn scalar_function(&self, call: ScalarFunction) -> Result<Expr> {
        let ScalarFunction { func, mut args } = call;
        let (name, inner) = (func.name(), func.inner());
        let whole = |args| Expr::ScalarFunction(ScalarFunction::new_udf(Arc::clone(&func), args));
        if let Some(assign) = Assign::behind(&func) {
            return self.assign(assign, args.remove(0));
        }
        if let Some(conversion) = Conversion::behind(&func) {
            let is_idle = self.type_of(&args[0])? == conversion.to;
            return Ok(if is_idle { args.remove(0) } else { whole(args) });
        }
        if inner.is::<ArrowCastFunc>() || inner.is::<ArrowTryCastFunc>() {
            let mode = if inner.is::<ArrowCastFunc>() { Mode::Cast } else { Mode::TryCast };
            let to = self.type_of(&whole(args.clone()))?;
            return self.convert(args.remove(0), &to, mode);
        }
        if AnyItem::behind(&func).is_some() {
            return self.match_items(&mut args).map(|()| whole(args));
        }
        if inner.is::<GetFieldFunc>() {
            let base = args.remove(0);
            return args.into_iter().try_fold(base, |base, key| self.field(&func, base, key));
        }
        if let Some(exact) = self.time_function(&func, &mut args)? {
            return Ok(exact);
        }

        if COMBINING.contains(&name) || inner.is::<NVL2Func>() {
            let results = args.iter_mut().skip(inner.is::<NVL2Func>().into());
            self.unify(&mut Vec::from_iter(results), Purpose::Combine)?;
        }
        if ["array_has", "array_position", "array_positions"].contains(&name)
            && let [list, value, ..] = &mut args[..]
            && let Some(item) = self.operand(list)?.item()
            && let Some(common) = self
                .plans
                .semantics
                .own_common_type(&[item, self.operand(value)?], Purpose::Combine)?
        {
            *list = self.cast(std::mem::take(list), &DataType::new_list(common.clone(), true))?;
            *value = self.cast(std::mem::take(value), &common)?;
        }
        let mut call = self.coerce(whole(args))?;
        let Expr::ScalarFunction(ScalarFunction { args, .. }) = &mut call else { return Ok(call) };
        if COMPARING.contains(&name) {
            args.iter_mut().try_for_each(|argument| self.make_key(argument))?;
        }
        let is_coalesce = inner.is::<CoalesceFunc>() || inner.is::<NVLFunc>();
        if is_coalesce && args.iter().any(Expr::is_volatile) {
            return Ok(OnceCoalesce.call(std::mem::take(args)));
        }
        if !is_coalesce && !inner.is::<NVL2Func>() {
            return Ok(call);
        }
        // These can only be evaluated as a CASE.
        match func.simplify(std::mem::take(args), &SimplifyContext::builder().build())? {
            ExprSimplifyResult::Simplified(case) => Ok(case),
            ExprSimplifyResult::Original(args) => Ok(whole(args)),
        }
    }

    fn assign(&self, Assign { column, zone }: &Assign, value: Expr) -> Result<Expr> {
        let operand = self.operand(&value)?;
        check(&operand.kind, column)?;
        self.plans.semantics.check_digits(&operand, column.data_type())?;
        if operand.kind == *column.data_type() {
            return Ok(value);
        }
        let zone = zone.as_ref().unwrap_or(self.zone()).clone();
        let conversion = Conversion { to: column.data_type().clone(), zone, mode: Mode::Store };
        // A literal that does not fit is an error only if some row is given it.
        Ok(match value.as_literal().map(|literal| conversion.scalar(literal)) {
            Some(Ok(converted)) => lit(converted),
            _ => Assign { column: column.clone(), zone: Some(conversion.zone) }.call(vec![value]),
        })
    }

    /// Prepares a value and a list for comparing it with each item.
    fn match_items(&self, args: &mut [Expr]) -> Result<()> {
        let [value, list] = args else { bail!(InvalidInput, "ANY and ALL take one array") };
        let item = match self.operand(list)? {
            null if null.kind.is_null() => null,
            other => match other.item() {
                Some(item) => item,
                None => bail!(
                    InvalidInput,
                    "ANY and ALL take an array or a subquery, not {}",
                    other.kind
                ),
            },
        };
        let common =
            self.plans.semantics.common_type(&[self.operand(value)?, item], Purpose::Compare)?;
        let common = if common.is_null() { DataType::Boolean } else { common };
        *list = self.cast(std::mem::take(list), &DataType::new_list(common.clone(), true))?;
        *value = self.cast(std::mem::take(value), &common)?;
        args.iter_mut().try_for_each(|argument| self.make_key(argument))
    }

    fn field(&self, get_field: &ScalarUDF, base: Expr, key: Expr) -> Result<Expr> {
        let name = key.as_literal().and_then(|name| name.try_as_str()?);
        match (self.type_of(&base)?, name) {
            (DataType::Struct(fields), Some(name))
                if let Some((position, _)) = fields.find(name) =>
            {
                Ok(StructField { position }.call(vec![base, key]))
            }
            _ => self.coerce(get_field.call(vec![base, key])),
        }
    }

    /// Replaces a function of times, or else leaves it with arguments for which it is exact.
    fn time_function(&self, func: &ScalarUDF, args: &mut Vec<Expr>) -> Result<Option<Expr>> {
        let (inner, zone) = (func.inner(), self.zone().clone());
        if inner.is::<NowFunc>() || inner.is::<CurrentDateFunc>() {
            let to = if inner.is::<NowFunc>() { instant_type() } else { DataType::Date32 };
            return self.cast(now(), &to).map(Some);
        }
        if AtTimeZone::behind(func).is_some() {
            return self.at_time_zone(std::mem::take(args)).map(Some);
        }
        if let Some(takes_java) = match FormatTime::behind(func) {
            Some(FormatTime { takes_java, zone }) => zone.is_none().then_some(*takes_java),
            None => inner.is::<ToCharFunc>().then_some(true),
        } {
            return self.format_time(takes_java, std::mem::take(args)).map(Some);
        }
        if inner.is::<ToTimestampFunc>()
            || inner.is::<ToTimestampMicrosFunc>()
            || inner.is::<ToTimestampMillisFunc>()
            || inner.is::<ToTimestampSecondsFunc>()
        {
            return self.to_timestamp(func, args);
        }

        let types = args.iter().map(|own| self.type_of(own)).collect::<Result<Vec<_>>>()?;
        let is_time = |at: usize| types.get(at).is_some_and(is_time_like);
        if inner.is::<DateTruncFunc>() && args.len() == 2 && is_time(1) {
            let time = self.timestamp(args.remove(1))?;
            return Ok(Some(Truncate { zone }.call(vec![args.remove(0), time])));
        } else if inner.is::<DateBinFunc>() && args.len() <= 3 && is_time(1) {
            let time = self.timestamp(args.remove(1))?;
            let kind = self.type_of(&time)?;
            let epoch = lit(ScalarValue::Int64(Some(0)).cast_to(&kind)?);
            let origin = self.cast(args.get(1).cloned().unwrap_or(epoch), &kind)?;
            return Ok(Some(Bin.call(vec![args.remove(0), time, origin])));
        } else if inner.is::<ToLocalTimeFunc>() && args.len() == 1 && is_time(0) {
            // A type that names a zone has been given it for this call.
            let zone = match &types[0] {
                DataType::Timestamp(_, Some(label)) => {
                    Some(Zone::parse(label)?).filter(|own| !own.is_utc())
                }
                _ => None,
            }
            .unwrap_or(zone);
            let conversion = Conversion { to: WALL_CLOCK, zone, mode: Mode::Cast };
            return conversion.apply(args.remove(0), &types[0]).map(Some);
        } else if inner.is::<FromUnixtimeFunc>() && args.len() == 1 && !zone.is_utc() {
            let seconds = self.cast(args.remove(0), &DataType::Int64)?;
            let instant =
                self.cast(seconds, &DataType::Timestamp(TimeUnit::Second, Some("UTC".into())))?;
            return self.cast(instant, &WALL_CLOCK).map(Some);
        } else if inner.is::<DatePartFunc>() && args.len() == 2 {
            let unit = args[0].as_literal().and_then(|unit| unit.try_as_str()?).unwrap_or_default();
            let unit = unit.trim_matches(['\'', '"']).to_lowercase();
            if matches!(types[1], DataType::Duration(_)) {
                return self.length_in(&unit, args[1].clone());
            } else if is_instant(&types[1]) && unit != "epoch" {
                args[1] = self.cast(std::mem::take(&mut args[1]), &WALL_CLOCK)?;
            }
        } else if inner.is::<ToDateFunc>() && args.len() == 1 && is_instant(&types[0]) {
            return self.cast(args.remove(0), &DataType::Date32).map(Some);
        } else if inner.is::<ToDateFunc>() {
            for pattern in args.iter_mut().skip(1) {
                if let Some(text) = pattern.as_literal().and_then(|text| text.try_as_str()?) {
                    *pattern = lit(to_strftime(text, true)?);
                }
            }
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

    /// `date_part` of a duration, which is its whole length in that unit. DataFusion's goes through
    /// seconds and nanoseconds in 32 bits.
    fn length_in(&self, unit: &str, duration: Expr) -> Result<Option<Expr>> {
        let (micros_per_unit, kind) = match unit.strip_suffix('s').unwrap_or(unit) {
            "epoch" => (MICROS_PER_SECOND, DataType::Float64),
            "minute" => (60 * MICROS_PER_SECOND, DataType::Int32),
            "second" => (MICROS_PER_SECOND, DataType::Int32),
            "millisecond" => (1000, DataType::Int32),
            "microsecond" => (1, DataType::Int32),
            _ => return Ok(None),
        };
        let duration = self.cast(duration, &DataType::Duration(TimeUnit::Microsecond))?;
        let mut micros = self.cast(duration, &DataType::Int64)?;
        if kind.is_floating() {
            micros = self.cast(micros, &kind)?;
        }
        self.cast(self.node(micros / lit(micros_per_unit))?, &kind).map(Some)
    }

    /// A time, date or text as an instant if it is one, and else as a wall clock.
    fn timestamp(&self, time: Expr) -> Result<Expr> {
        let to = if is_instant(&self.type_of(&time)?) { instant_type() } else { WALL_CLOCK };
        self.cast(time, &to)
    }

    fn at_time_zone(&self, mut args: Vec<Expr>) -> Result<Expr> {
        let (time, name) = (args.remove(1), args.remove(0));
        let from = self.type_of(&time)?;
        if !is_time_like(&from) {
            bail!(InvalidInput, "AT TIME ZONE takes a timestamp, not {from}");
        }
        match name.as_literal().and_then(|name| name.try_as_str()?) {
            Some(name) => {
                let to = if is_instant(&from) { WALL_CLOCK } else { instant_type() };
                Conversion { to, zone: Zone::parse(name)?, mode: Mode::Cast }
                    .apply_in_own_zone(time)
            }
            None => Ok(AtTimeZone.call(vec![name, self.timestamp(time)?])),
        }
    }

    fn format_time(&self, takes_java: bool, mut args: Vec<Expr>) -> Result<Expr> {
        let (mut pattern, time) = (args.remove(1), args.remove(0));
        let literal = pattern.as_literal().and_then(|text| text.try_as_str()?);
        let translated = literal.map(|text| to_strftime(text, takes_java)).transpose()?;
        if is_time_like(&self.type_of(&time)?) {
            let format = FormatTime { takes_java, zone: Some(self.zone().clone()) };
            return Ok(format.call(vec![self.timestamp(time)?, pattern]));
        }
        // DataFusion prints times of day and durations. A duration's pattern names a style.
        if !matches!(self.type_of(&time)?, DataType::Duration(_)) {
            let Some(translated) = translated else {
                bail!(Unsupported, "the pattern for a time of day must be a literal");
            };
            pattern = lit(translated);
        }
        self.coerce(ScalarUDF::from(ToCharFunc::new()).call(vec![time, pattern]))
    }

    /// `to_timestamp` and its like, whose result is an instant only if the session's zone is set.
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
            let seconds = self.cast(args.remove(0), &DataType::Decimal128(18, 6))?;
            let micros = self.node(binary_expr(seconds, Operator::Multiply, lit(1_000_000)))?;
            self.cast(self.cast(micros, &DataType::Int64)?, &instant_type())?
        } else {
            return Ok(None);
        };
        self.cast(time, &in_microseconds(&to)).map(Some)
    }
}

/// Whether a type can stand for a timestamp.
fn is_time_like(kind: &DataType) -> bool {
    use DataType::{Date32, Date64, Null, Timestamp};
    matches!(kind, Timestamp(..) | Date32 | Date64 | Null) || kind.is_string()
}

/// The statement's start as an instant. DataFusion's has no zone unless the session's is set.
fn now() -> Expr {
    let mut options = ConfigOptions::default();
    options.execution.time_zone = Some("UTC".to_owned());
    ScalarUDF::from(NowFunc::new_with_config(&options)).call(vec![])
}
