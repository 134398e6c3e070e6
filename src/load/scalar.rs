//! Making an array of booleans, numbers, dates, times or text from the values of text files.

use std::sync::Arc;

use chrono::{NaiveTime, TimeDelta};
use datafusion::arrow::array::{
    Array, ArrayBuilder, ArrayRef, BinaryArray, MAX_INLINE_VIEW_LEN, PrimitiveArray,
    StringViewArray, StringViewBuilder, new_null_array,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type,
    Int64Type, TimeUnit,
};

use super::convert::{Converter, nulls};
use super::moment::{Moment, MomentReading, iso_days};
use super::number::{Number, NumberReading, PlainNumber, not_finite};
use super::options::DateOrder;
use super::value::{Value, ValueError, ValueKind, ValueResult};
use crate::zone::Zone;

impl<'a> Converter<'a> {
    /// Builds an array of a scalar type. Most types have a `quick` parser, for values that could
    /// not change an inference of that type, and a `full` parser for the rest.
    pub(super) fn scalars(
        &mut self,
        values: &[Value<'a>],
        rows: usize,
        kind: &DataType,
    ) -> ValueResult<ArrayRef> {
        use DataType::*;
        let (options, column) = (self.options, (values, rows, kind));
        let has_point = self.spelling.decimal == Some('.') && options.decimal != Some(',');
        let has_shown_point = self.spelling.has_shown_point;
        let plain = |value: &Value| {
            let number = PlainNumber::read(value.text)?;
            let is_sure =
                number.scale == 0 || has_point && (has_shown_point || !number.may_be_thousands());
            (value.kind == ValueKind::Literal || value.kind == ValueKind::Field && is_sure)
                .then_some(number)
        };
        let is_iso = options.date_format.is_none();
        let count = |moment| count_of(moment, kind, &options.zone);
        let array: ArrayRef = match kind {
            _ if values.is_empty() => return Ok(new_null_array(kind, rows)),
            Boolean => {
                let quick = |value: &Value| {
                    value.text.parse::<bool>().ok().filter(|_| value.kind != ValueKind::Text)
                };
                let full =
                    |_: &Self, value: &Value| Ok(to_boolean(value.text.trim()).map(i8::from));
                self.primitives::<Int8Type>(column, |value| quick(value).map(i8::from), full)?
            }
            Int8 | Int16 | Int32 | Int64 => self.primitives::<Int64Type>(
                column,
                |value| plain(value).filter(|number| number.scale == 0).map(PlainNumber::digits),
                |this, value| Ok(this.unscaled(value, 0)?.and_then(|whole| whole.try_into().ok())),
            )?,
            Float64 => self.primitives::<Float64Type>(
                column,
                |value| plain(value)?.to_double(),
                Self::float,
            )?,
            Float32 => self.primitives::<Float32Type>(column, |_| None, Self::float)?,
            &Decimal128(precision, scale) => {
                let end = 10_u128.pow(precision.into());
                let fits = |unscaled: &i128| unscaled.unsigned_abs() < end;
                self.primitives::<Decimal128Type>(
                    column,
                    |value| plain(value)?.unscaled_to(scale).filter(fits),
                    |this, value| Ok(this.unscaled(value, scale)?.filter(fits)),
                )?
            }
            Date32 => self.primitives::<Date32Type>(
                column,
                |value| iso_days(value.text).filter(|_| is_iso),
                |this, value| Ok(this.moment(value)?.and_then(count).map(|days| days as i32)),
            )?,
            Timestamp(_, zone) => {
                let is_alike =
                    |moment: &Moment| is_iso && moment.offset.is_some() == zone.is_some();
                self.primitives::<Int64Type>(
                    column,
                    |value| count(Moment::iso(value.text).filter(is_alike)?),
                    |this, value| Ok(this.moment(value)?.and_then(count)),
                )?
            }
            Binary | BinaryView => {
                let mut bytes = vec![None; rows];
                for value in values.iter().filter(|v| v.text.is_empty() || !v.is_blank()) {
                    // PostgreSQL writes `bytea` with this prefix.
                    let decoded = hex::decode(value.text.trim().trim_start_matches("\\x"));
                    bytes[value.row as usize] = Some(decoded.map_err(|_| self.fault(value, kind))?);
                }
                Arc::new(BinaryArray::from_iter(bytes))
            }
            _ if !kind.is_string()
                && let Some(value) = values.iter().find(|value| is_miscast(value, kind)) =>
            {
                return Err(self.fault(value, kind));
            }
            _ => Arc::new(strings(values, rows)),
        };
        // The cast turns a value that does not fit into null, which is then reported as an error.
        let exact = cast(&array, kind).unwrap_or_else(|_| new_null_array(kind, rows));
        let nulls = exact.logical_nulls().filter(|nulls| nulls.null_count() > array.null_count());
        let lost = nulls.and_then(|nulls| {
            values.iter().find(|value| nulls.is_null(value.row as usize) && !value.is_blank())
        });
        lost.map_or(Ok(exact), |value| Err(self.fault(value, kind)))
    }

    fn primitives<T: ArrowPrimitiveType>(
        &mut self,
        (values, rows, kind): (&[Value<'a>], usize, &DataType),
        quick: impl Fn(&Value) -> Option<T::Native>,
        full: impl Fn(&Self, &Value) -> ValueResult<Option<T::Native>>,
    ) -> ValueResult<ArrayRef> {
        let (mut array, mut has_nulls) = (vec![T::Native::default(); rows], values.len() < rows);
        for value in values {
            match quick(value) {
                Some(quick) => array[value.row as usize] = quick,
                None if value.is_blank() => has_nulls = true,
                None => {
                    self.slow_path_values.push(*value);
                    array[value.row as usize] =
                        full(self, value)?.ok_or_else(|| self.fault(value, kind))?;
                }
            }
        }
        let array = PrimitiveArray::<T>::new(array.into(), has_nulls.then(|| nulls(values, rows)));
        Ok(Arc::new(if kind.is_decimal() { array.with_data_type(kind.clone()) } else { array }))
    }

    /// The error for a value that is not of the type `kind`.
    fn fault(&self, value: &Value, kind: &DataType) -> Box<ValueError> {
        let spelling = match kind {
            DataType::Timestamp(..) if value.text.parse::<f64>().is_ok() => {
                "types with a number for it and to_timestamp or to_timestamp_millis if it counts from 1970, "
            }
            _ if kind.is_temporal() => "date_format if it is spelt another way, ",
            _ if kind.is_numeric() && self.options.decimal.is_some() => "another decimal, ",
            _ => "",
        };
        let cause = format_args!(
            "{value} does not fit the type {kind}; mend it, or give read_csv or read_json the option \
             null if it means null, {spelling}or types to read it as another type"
        );
        ValueError::new(value.row, cause)
    }

    fn number<'v>(&self, value: &Value<'v>) -> ValueResult<Option<Number<'v>>> {
        let text = value.text.trim();
        Ok(match NumberReading::of(text, self.options.decimal) {
            _ if value.kind == ValueKind::Literal => Number::read(text, '.'),
            None => None,
            Some(NumberReading::Plain(number) | NumberReading::Only(_, number)) => Some(number),
            Some(NumberReading::Either(mark)) => {
                let is_settled =
                    |&likelier: &char| likelier == mark || self.spelling.is_decimal_known;
                let cause = format_args!(
                    "in {value}, '{mark}' may separate thousands or begin a fraction; give read_csv \
                     or read_json the option decimal => '.' or decimal => ','"
                );
                let mark = self.spelling.decimal.filter(is_settled);
                Number::read(text, mark.ok_or_else(|| ValueError::new(value.row, cause))?)
            }
        })
    }

    fn unscaled(&self, value: &Value, scale: i8) -> ValueResult<Option<i128>> {
        Ok(self.number(value)?.and_then(|number| number.unscaled(scale)))
    }

    fn float<T: std::str::FromStr + Copy + Into<f64>>(
        &self,
        value: &Value,
    ) -> ValueResult<Option<T>> {
        let parsed = self.number(value)?.and_then(|number| number.parse());
        let finite = parsed.filter(|&float: &T| float.into().is_finite());
        Ok(finite.or_else(|| not_finite(value.text.trim())))
    }

    fn moment(&self, value: &Value) -> ValueResult<Option<Moment>> {
        let (text, date_order) = (value.text.trim(), self.spelling.date_order);
        Ok(match MomentReading::of(text, self.options) {
            None => Moment::read(text, "%Y%m%d").filter(|_| text.len() == 8),
            Some(MomentReading::Plain(moment) | MomentReading::Only(_, moment)) => Some(moment),
            Some(MomentReading::Either { day_first, month_first }) => match date_order {
                Some(DateOrder::DayFirst) => Some(day_first),
                Some(DateOrder::MonthFirst) => Some(month_first),
                None => {
                    let [one, other] = [day_first.at, month_first.at].map(|at| at.format("%-d %B"));
                    let cause = format_args!(
                        "{value} is ambiguous: it may be {one} or {other}; give read_csv or read_json \
                         the option date_order => 'dmy' or date_order => 'mdy'"
                    );
                    return Err(ValueError::new(value.row, cause));
                }
            },
        })
    }
}

/// Whether Arrow's cast would round a text, or make up the unit of a bare number.
fn is_miscast(value: &Value, kind: &DataType) -> bool {
    use DataType::{Decimal256, Duration, Interval, Time32, Time64};
    let text = value.text.trim();
    match *kind {
        Time32(_) | Time64(_) | Duration(_) | Interval(_) => text.parse::<f64>().is_ok(),
        Decimal256(_, scale) => text
            .split_once('.')
            .is_some_and(|(_, places)| places.trim_end_matches('0').len() > scale.max(0) as usize),
        _ => false,
    }
}

fn strings(values: &[Value], rows: usize) -> StringViewArray {
    let lengths = values.iter().map(|value| value.text.len());
    let long_bytes: usize = lengths.filter(|&bytes| bytes > MAX_INLINE_VIEW_LEN as usize).sum();
    let block_bytes = long_bytes.clamp(1, i32::MAX as usize) as u32;
    let mut texts = StringViewBuilder::with_capacity(rows).with_fixed_block_size(block_bytes);
    for value in values {
        (texts.len()..value.row as usize).for_each(|_| texts.append_null());
        texts.append_value(value.text);
    }
    (texts.len()..rows).for_each(|_| texts.append_null());
    texts.finish()
}

fn to_boolean(text: &str) -> Option<bool> {
    let is_among = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let is_true = is_among(["true", "t", "yes", "y", "1"]);
    (is_true || is_among(["false", "f", "no", "n", "0"])).then_some(is_true)
}

/// A moment as Arrow stores `kind`: days since 1970 for a date, or time units for a timestamp.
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
