//! Making an array of booleans, numbers, moments or text from the values of text files.

use std::sync::Arc;

use chrono::{NaiveTime, TimeDelta};
use datafusion::arrow::array::{
    Array, ArrayBuilder, ArrayRef, BinaryArray, MAX_INLINE_VIEW_LEN, PrimitiveArray, StringBuilder,
    StringViewBuilder, new_null_array,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type,
    Int64Type, TimeUnit,
};

use super::DateOrder;
use super::convert::{Converter, nulls};
use super::moment::{self, Moment};
use super::number::{self, Number, Plain, not_finite};
use super::value::{Fitted, Kind, Misfit, Value};
use crate::zone::Zone;

impl<'a> Converter<'a> {
    /// Each type has a quick reading, for the values that could not change the guess of that type,
    /// and a full one.
    pub(super) fn scalars(
        &mut self,
        values: &[Value<'a>],
        rows: usize,
        kind: &DataType,
    ) -> Fitted<ArrayRef> {
        use DataType::*;
        let (options, column) = (self.options, (values, rows, kind));
        let has_point = self.spelling.decimal == Some('.') && options.decimal != Some(',');
        let has_shown_point = self.spelling.has_shown_point;
        let plain = |value: &Value| {
            Plain::read(value.text).filter(|own| match value.kind {
                Kind::Field => {
                    own.scale == 0 || has_point && (has_shown_point || !own.may_be_thousands())
                }
                other => other == Kind::Literal,
            })
        };
        let is_iso = options.date_format.is_none();
        let count = |moment| count_of(moment, kind, &options.zone);
        let array: ArrayRef = match kind {
            _ if values.is_empty() => return Ok(new_null_array(kind, rows)),
            Boolean => Arc::new(self.primitives::<Int8Type>(
                column,
                |own| {
                    own.text.parse::<bool>().ok().filter(|_| own.kind != Kind::Text).map(i8::from)
                },
                |_, own| Ok(to_boolean(own.text.trim()).map(i8::from)),
            )?),
            Int8 | Int16 | Int32 | Int64 => Arc::new(self.primitives::<Int64Type>(
                column,
                |own| plain(own).filter(|own| own.scale == 0).map(Plain::digits),
                |this, own| Ok(this.number(own)?.and_then(|own| own.unscaled(0)?.try_into().ok())),
            )?),
            Float64 => Arc::new(self.primitives::<Float64Type>(
                column,
                |own| plain(own)?.to_double(),
                Self::float,
            )?),
            Float32 => Arc::new(self.primitives::<Float32Type>(column, |_| None, Self::float)?),
            &Decimal128(precision, scale) => {
                let end = 10_u128.pow(precision.into());
                let fits = |own: &i128| own.unsigned_abs() < end;
                let decimals = self.primitives::<Decimal128Type>(
                    column,
                    |own| plain(own)?.unscaled_to(scale).filter(fits),
                    |this, own| {
                        Ok(this.number(own)?.and_then(|own| own.unscaled(scale)).filter(fits))
                    },
                );
                Arc::new(decimals?.with_data_type(kind.clone()))
            }
            Date32 => Arc::new(self.primitives::<Date32Type>(
                column,
                |own| moment::iso_days(own.text).filter(|_| is_iso),
                |this, own| Ok(this.moment(own)?.and_then(count).map(|days| days as i32)),
            )?),
            Timestamp(_, zone) => Arc::new(self.primitives::<Int64Type>(
                column,
                |own| {
                    count(
                        Moment::iso(own.text)
                            .filter(|own| is_iso && own.offset.is_some() == zone.is_some())?,
                    )
                },
                |this, own| Ok(this.moment(own)?.and_then(count)),
            )?),
            Binary | BinaryView => {
                let mut bytes = vec![None; rows];
                for value in values.iter().filter(|own| own.text.is_empty() || !own.is_blank()) {
                    bytes[value.row as usize] =
                        Some(from_hex(value.text.trim()).ok_or_else(|| self.misfit(value, kind))?);
                }
                Arc::new(BinaryArray::from_iter(bytes))
            }
            Utf8View => {
                let long = values
                    .iter()
                    .map(|value| value.text.len())
                    .filter(|&bytes| bytes > MAX_INLINE_VIEW_LEN as usize);
                let mut texts = StringViewBuilder::with_capacity(rows)
                    .with_fixed_block_size(long.sum::<usize>().max(1) as u32);
                for value in values {
                    (texts.len()..value.row as usize).for_each(|_| texts.append_null());
                    texts.append_value(value.text);
                }
                (texts.len()..rows).for_each(|_| texts.append_null());
                Arc::new(texts.finish())
            }
            _ => {
                let mut texts = StringBuilder::with_capacity(
                    rows,
                    values.iter().map(|own| own.text.len()).sum(),
                );
                for value in values {
                    (texts.len()..value.row as usize).for_each(|_| texts.append_null());
                    texts.append_value(value.text);
                }
                texts.append_nulls(rows - texts.len());
                Arc::new(texts.finish())
            }
        };
        // What does not fit becomes null.
        let exact = cast(&array, kind).unwrap_or_else(|_| new_null_array(kind, rows));
        let nulls = exact.logical_nulls().filter(|own| own.null_count() > array.null_count());
        let lost = nulls.and_then(|nulls| {
            values.iter().find(|own| nulls.is_null(own.row as usize) && !own.is_blank())
        });
        lost.map_or(Ok(exact), |value| Err(self.misfit(value, kind)))
    }

    fn primitives<T: ArrowPrimitiveType>(
        &mut self,
        (values, rows, kind): (&[Value<'a>], usize, &DataType),
        quick: impl Fn(&Value) -> Option<T::Native>,
        full: impl Fn(&Self, &Value) -> Fitted<Option<T::Native>>,
    ) -> Fitted<PrimitiveArray<T>> {
        let (mut array, mut has_nulls) = (vec![T::Native::default(); rows], values.len() < rows);
        for value in values {
            match quick(value) {
                Some(quick) => array[value.row as usize] = quick,
                None if value.is_blank() => has_nulls = true,
                None => {
                    self.irregular.push(*value);
                    array[value.row as usize] =
                        full(self, value)?.ok_or_else(|| self.misfit(value, kind))?;
                }
            }
        }
        Ok(PrimitiveArray::new(array.into(), has_nulls.then(|| nulls(values, rows))))
    }

    fn misfit(&self, value: &Value, kind: &DataType) -> Box<Misfit> {
        let spelling = match kind {
            _ if kind.is_temporal() => "date_format if it is spelt another way, ",
            _ if kind.is_numeric() && self.options.decimal.is_some() => "another decimal, ",
            _ => "",
        };
        let cause = format_args!(
            "{value} does not fit the type {kind}; mend it, or give read_csv or read_json the option \
             null if it means null, {spelling}or types to read it as another type"
        );
        Misfit::new(value.row, cause)
    }

    fn number<'v>(&self, value: &Value<'v>) -> Fitted<Option<Number<'v>>> {
        let text = value.text.trim();
        Ok(match number::Reading::of(text, self.options.decimal) {
            _ if value.kind == Kind::Literal => Number::read(text, '.'),
            None => None,
            Some(number::Reading::Plain(number) | number::Reading::Only(_, number)) => Some(number),
            Some(number::Reading::Either(mark)) => {
                let is_settled = |&own: &char| own == mark || self.spelling.is_decimal_known;
                let cause = format_args!(
                    "in {value}, '{mark}' may separate thousands or begin a fraction; give read_csv \
                     or read_json the option decimal => '.' or decimal => ','"
                );
                Number::read(
                    text,
                    self.spelling
                        .decimal
                        .filter(is_settled)
                        .ok_or_else(|| Misfit::new(value.row, cause))?,
                )
            }
        })
    }

    fn float<T: std::str::FromStr + Copy + Into<f64>>(&self, value: &Value) -> Fitted<Option<T>> {
        let finite = self
            .number(value)?
            .and_then(|own| own.parse())
            .filter(|&own: &T| own.into().is_finite());
        Ok(finite.or_else(|| not_finite(value.text.trim())))
    }

    fn moment(&self, value: &Value) -> Fitted<Option<Moment>> {
        let text = value.text.trim();
        Ok(match (moment::Reading::of(text, self.options), self.spelling.date_order) {
            (None, _) => Moment::read(text, "%Y%m%d").filter(|_| text.len() == 8),
            (Some(moment::Reading::Plain(own) | moment::Reading::Only(_, own)), _)
            | (Some(moment::Reading::Either { day_first: own, .. }), Some(DateOrder::DayFirst))
            | (
                Some(moment::Reading::Either { month_first: own, .. }),
                Some(DateOrder::MonthFirst),
            ) => Some(own),
            (Some(moment::Reading::Either { day_first, month_first }), None) => {
                let [one, other] = [day_first, month_first].map(|own| own.at.format("%-d %B"));
                let cause = format_args!(
                    "{value} is ambiguous: it may be {one} or {other}; give read_csv or read_json \
                     the option date_order => 'dmy' or date_order => 'mdy'"
                );
                return Err(Misfit::new(value.row, cause));
            }
        })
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
