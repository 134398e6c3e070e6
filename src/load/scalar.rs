//! Making an array of booleans, numbers, moments or text from the values of text files.

use std::sync::Arc;

use chrono::{NaiveTime, TimeDelta};
use datafusion::arrow::array::{
    ArrayRef, BinaryBuilder, BooleanBuilder, Decimal128Builder, Float64Builder, Int64Builder,
    StringBuilder, new_null_array,
};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Date32Type, TimeUnit};
use datafusion::error::Result;

use super::DateOrder;
use super::builder::Building;
use super::moment::{self, Moment};
use super::number::{self, Number, not_finite};
use super::value::{Fitted, Misfit, Value};
use crate::zone::Zone;

pub(super) struct Scalars {
    kind: DataType,
    values: Values,
}

/// Each is cast to the exact type at the end.
enum Values {
    Booleans(BooleanBuilder),
    /// Integers, days, or units of time.
    Whole(Int64Builder),
    Floats(Float64Builder),
    Decimals(Decimal128Builder),
    Bytes(BinaryBuilder),
    Texts(StringBuilder),
}

impl Scalars {
    pub(super) fn new(kind: &DataType) -> Self {
        use DataType::*;
        let values = match kind {
            Boolean => Values::Booleans(BooleanBuilder::with_capacity(0)),
            Int8 | Int16 | Int32 | Int64 | Date32 | Timestamp(..) => {
                Values::Whole(Int64Builder::with_capacity(0))
            }
            Float32 | Float64 => Values::Floats(Float64Builder::with_capacity(0)),
            Decimal128(..) => {
                Values::Decimals(Decimal128Builder::with_capacity(0).with_data_type(kind.clone()))
            }
            Binary | BinaryView => Values::Bytes(BinaryBuilder::with_capacity(0, 0)),
            _ => Values::Texts(StringBuilder::with_capacity(0, 0)),
        };
        Self { kind: kind.clone(), values }
    }

    /// Whether a value that is only spaces is one of its type, and not null.
    pub(super) fn keeps(&self, value: &Value) -> bool {
        self.kind.is_string() || matches!(self.values, Values::Bytes(_)) && value.text().is_empty()
    }

    pub(super) fn push_null(&mut self) {
        match &mut self.values {
            Values::Booleans(values) => values.append_null(),
            Values::Whole(values) => values.append_null(),
            Values::Floats(values) => values.append_null(),
            Values::Decimals(values) => values.append_null(),
            Values::Bytes(values) => values.append_null(),
            Values::Texts(values) => values.append_null(),
        }
    }

    pub(super) fn push(&mut self, value: &Value, building: &Building) -> Fitted {
        let (kind, text) = (&self.kind, value.text().trim());
        let number = || to_number(value, building);
        let pushed = match &mut self.values {
            Values::Texts(values) => {
                values.append_value(value.text());
                return Ok(());
            }
            Values::Booleans(values) => to_boolean(text).map(|own| values.append_value(own)),
            Values::Bytes(values) => from_hex(text).map(|own| values.append_value(own)),
            Values::Whole(values) if kind.is_temporal() => to_moment(value, building)?
                .and_then(|moment| count_of(moment, kind, &building.options.zone))
                .map(|own| values.append_value(own)),
            Values::Whole(values) => {
                let own = match text.parse() {
                    Ok(own) => Some(own),
                    Err(_) => number()?.and_then(|number| number.unscaled(0)?.try_into().ok()),
                };
                let unused_bits = 64 - 8 * kind.primitive_width().unwrap_or(8);
                own.filter(|&own: &i64| own << unused_bits >> unused_bits == own)
                    .map(|own| values.append_value(own))
            }
            Values::Floats(values) => {
                let parse = |number: Number| match kind {
                    DataType::Float32 => number.parse::<f32>().map(f64::from),
                    _ => number.parse(),
                };
                let own = number()?.and_then(parse).filter(|own| own.is_finite());
                own.or_else(|| not_finite(text)).map(|own| values.append_value(own))
            }
            Values::Decimals(values) => {
                number()?.and_then(|own| unscaled(&own, kind)).map(|own| values.append_value(own))
            }
        };
        pushed.ok_or_else(|| {
            let spelling = match kind {
                _ if kind.is_temporal() => "date_format if it is spelt another way, ",
                _ if kind.is_numeric() && building.options.decimal.is_some() => "another decimal, ",
                _ => "",
            };
            Misfit(format!(
                "{value} does not fit the type {kind}; mend it, or give read_csv or read_json the \
                 option null if it means null, {spelling}or types to read it as another type"
            ))
        })
    }

    pub(super) fn finish(&mut self) -> Result<ArrayRef> {
        let values: ArrayRef = match &mut self.values {
            Values::Booleans(values) => Arc::new(values.finish()),
            Values::Whole(values) => Arc::new(values.finish()),
            Values::Floats(values) => Arc::new(values.finish()),
            Values::Decimals(values) => Arc::new(values.finish()),
            Values::Bytes(values) => Arc::new(values.finish()),
            Values::Texts(values) => Arc::new(values.finish()),
        };
        if values.null_count() == values.len() {
            // Not every type can be cast to.
            return Ok(new_null_array(&self.kind, values.len()));
        }
        let strict = CastOptions { safe: false, ..Default::default() };
        Ok(cast_with_options(&values, &self.kind, &strict)?)
    }
}

fn to_boolean(text: &str) -> Option<bool> {
    let is_among = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let is_true = is_among(["true", "t", "yes", "y", "1"]);
    (is_true || is_among(["false", "f", "no", "n", "0"])).then_some(is_true)
}

fn from_hex(text: &str) -> Option<Vec<u8>> {
    // As PostgreSQL writes it.
    let text = text.strip_prefix("\\x").unwrap_or(text);
    let digit = |at: usize| char::from(*text.as_bytes().get(at)?).to_digit(16);
    (0..text.len()).step_by(2).map(|at| Some((digit(at)? * 16 + digit(at + 1)?) as u8)).collect()
}

fn to_number<'a>(value: &'a Value, building: &Building) -> Fitted<Option<Number<'a>>> {
    let (text, spelling) = (value.text().trim(), &building.spelling);
    if matches!(value, Value::Literal(_)) {
        return Ok(Number::read(text, '.'));
    }
    Ok(match number::Reading::of(text, building.options.decimal) {
        None => None,
        Some(number::Reading::Plain(number) | number::Reading::Only(_, number)) => Some(number),
        Some(number::Reading::Either(mark)) => {
            let is_settled = |&own: &char| own == mark || spelling.is_decimal_known;
            let Some(decimal) = spelling.decimal.filter(is_settled) else {
                return Err(Misfit(format!(
                    "in {value}, '{mark}' may separate thousands or begin a fraction; give \
                     read_csv or read_json the option decimal => '.' or decimal => ','"
                )));
            };
            Number::read(text, decimal)
        }
    })
}

fn unscaled(number: &Number, kind: &DataType) -> Option<i128> {
    let DataType::Decimal128(precision, scale) = *kind else { return None };
    number.unscaled(scale).filter(|own| own.unsigned_abs() < 10_u128.pow(precision.into()))
}

fn to_moment(value: &Value, building: &Building) -> Fitted<Option<Moment>> {
    let text = value.text().trim();
    Ok(match moment::Reading::of(text, building.options) {
        None => Moment::read(text, "%Y%m%d").filter(|_| text.len() == 8),
        Some(moment::Reading::Plain(moment) | moment::Reading::Only(_, moment)) => Some(moment),
        Some(moment::Reading::Either { day_first, month_first }) => {
            match building.spelling.date_order {
                Some(DateOrder::DayFirst) => Some(day_first),
                Some(DateOrder::MonthFirst) => Some(month_first),
                None => {
                    let [one, other] = [day_first, month_first].map(|own| own.at.format("%-d %B"));
                    return Err(Misfit(format!(
                        "{value} is ambiguous: it may be {one} or {other}; give read_csv or \
                         read_json the option date_order => 'dmy' or date_order => 'mdy'"
                    )));
                }
            }
        }
    })
}

/// The days or the units of time since 1970.
fn count_of(Moment { at, offset, .. }: Moment, kind: &DataType, zone: &Zone) -> Option<i64> {
    let DataType::Timestamp(unit, label) = kind else {
        let local = at.checked_add_signed(offset.unwrap_or_default())?;
        return (local.time() == NaiveTime::MIN)
            .then(|| Date32Type::from_naive_date(local.date()).into());
    };
    let micros = at.and_utc().timestamp_micros();
    let shift = zone.convert(micros, offset.is_some(), label.is_some()) - micros;
    let at = at.checked_add_signed(TimeDelta::microseconds(shift))?;
    match unit {
        TimeUnit::Second => Some(at.and_utc().timestamp()),
        TimeUnit::Millisecond => Some(at.and_utc().timestamp_millis()),
        TimeUnit::Microsecond => Some(at.and_utc().timestamp_micros()),
        TimeUnit::Nanosecond => at.and_utc().timestamp_nanos_opt(),
    }
}
