//! Type inference: finding the type that all of a column's values fit.

use std::net::Ipv4Addr;

use bumpalo::Bump;
use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, TimeUnit};
use serde::{Deserialize, Serialize};

use super::moment::MomentReading;
use super::number::{Number, NumberReading, PlainNumber, not_finite};
use super::options::{DateOrder, ReadOptions};
use super::text::json;
use super::value::{Positions, Value, ValueError, ValueKind, ValueResult, reserve_column};

/// Objects with more distinct keys than this in total stay JSON text, and do not become structs.
const MAX_FIELDS: usize = 500;
/// Arrays and objects that are nested deeper than this stay JSON text.
const MAX_DEPTH: usize = 20;
/// Programs print a double with at most this many significant digits.
const MAX_DOUBLE_DIGITS: usize = 17;
/// How many items of JSON arrays are examined in one batch.
const ITEMS_AT_ONCE: usize = 4096;

/// The decimal marks and date orders that a column's unambiguous values have shown.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Evidence {
    pub point: bool,
    pub comma: bool,
    /// Whether a value has had the other mark as a separator of thousands.
    pub thousands: bool,
    pub day_first: bool,
    pub month_first: bool,
}

/// How to read a column's ambiguous values, such as `1,234` and `03/04/2025`.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Spelling {
    /// The likelier decimal mark, or `None` if the column uses both point and comma.
    pub decimal: Option<char>,
    /// Whether `decimal` is certain, so that the other mark must separate thousands.
    pub is_decimal_known: bool,
    /// Whether the column itself has shown that a point is the decimal mark.
    pub has_shown_point: bool,
    pub date_order: Option<DateOrder>,
}

/// The state shared by the guesses of one column and its nested fields.
pub(super) struct GuessContext<'a> {
    pub options: &'a ReadOptions,
    pub arena: &'a Bump,
    pub evidence: &'a mut Evidence,
    /// The bytes that are left for keeping track of columns and fields.
    pub room: &'a mut usize,
}

/// The type inferred from a column's values so far. Seeing a value again never changes a guess.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Guess {
    #[default]
    NoValues,
    Booleans,
    Numbers(Numbers),
    Moments(Moments),
    Lists(Box<Guess>),
    Structs(Positions, Vec<(String, Guess)>),
    Text,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Numbers {
    has_digits: bool,
    whole: usize,
    scale: usize,
    /// Whether any value has an exponent, or is not finite.
    needs_double: bool,
    is_past_long: bool,
    has_code: bool,
    /// Whether any value is like `12E3`, which counts as a code unless another is surely a float.
    has_bare_exponent: bool,
    has_sure_float: bool,
    /// The most significant digits in any value that a double would change.
    lost_digits: usize,
    /// Whether a double would change an integer value, which was therefore never a double.
    loses_integer: bool,
    /// Whether an ambiguous value like `1.234` has been seen, and whether one like `1,234` has.
    has_ambiguous: [bool; 2],
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Moments {
    has_time: bool,
    has_zone: bool,
    lacks_zone: bool,
    /// Whether an ambiguous date such as `03/04/2025` has been seen.
    has_ambiguous: bool,
}

impl Guess {
    pub(super) fn see<'a>(
        &mut self,
        values: &[Value<'a>],
        depth: usize,
        context: &mut GuessContext<'a>,
    ) -> ValueResult {
        let mut filled = values.iter().filter(|value| !value.is_blank()).peekable();
        let is_boolean = |value: &Value| {
            value.kind != ValueKind::Text
                && ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(value.text.trim()))
        };
        if let (Self::NoValues, Some(first)) = (&self, filled.peek()) {
            *self = match first.kind {
                ValueKind::Array | ValueKind::Object if depth >= MAX_DEPTH => Self::Text,
                ValueKind::Array => Self::Lists(Box::default()),
                ValueKind::Object => Self::Structs(Positions::default(), vec![]),
                _ if is_boolean(first) => Self::Booleans,
                _ if Moments::default().see(first, context).is_some() => {
                    Self::Moments(Moments::default())
                }
                _ => Self::Numbers(Numbers::default()),
            };
        }
        let fits = match self {
            Self::NoValues | Self::Text => true,
            Self::Booleans => filled.all(is_boolean),
            Self::Numbers(numbers) => filled.all(|value| numbers.see(value, context).is_some()),
            Self::Moments(moments) => filled.all(|value| moments.see(value, context).is_some()),
            Self::Lists(guess) if filled.all(|value| value.kind == ValueKind::Array) => {
                let mut items = vec![];
                for list in values {
                    json::for_each_part(list, ValueKind::Array, context.arena, |_, item| {
                        items.extend(item);
                        match items.len() {
                            ITEMS_AT_ONCE => guess.see_items(&mut items, depth, context),
                            _ => Ok(()),
                        }
                    })?;
                }
                guess.see_items(&mut items, depth, context).map(|()| true)?
            }
            Self::Structs(positions, fields)
                if filled.all(|value| value.kind == ValueKind::Object)
                    && let Ok(found) = json::fields(values, MAX_FIELDS, context.arena) =>
            {
                for (name, values) in found.columns {
                    let at = positions.find(name).unwrap_or(fields.len());
                    if at == fields.len() {
                        reserve_column(context.room, name)?;
                        positions.insert(name, at);
                        fields.push((name.to_owned(), Self::NoValues));
                    }
                    fields[at].1.see(&values, depth + 1, context)?;
                }
                fields.len() <= MAX_FIELDS && positions.find("").is_none()
            }
            Self::Lists(_) | Self::Structs(..) => false,
        };
        if !fits {
            *self = Self::Text;
        }
        Ok(())
    }

    /// Drains list items into this guess, with each item as a row of its own.
    fn see_items<'a>(
        &mut self,
        items: &mut Vec<Value<'a>>,
        depth: usize,
        context: &mut GuessContext<'a>,
    ) -> ValueResult {
        let row = items.first().map_or(0, |first| first.row);
        let items =
            Vec::from_iter((0..).zip(items.drain(..)).map(|(row, item)| Value { row, ..item }));
        self.see(&items, depth + 1, context).map_err(|fault| Box::new(ValueError { row, ..*fault }))
    }

    /// Whether the column has ambiguous values, and no `evidence` of its own on how to read them.
    pub(super) fn is_ambiguous(&self, evidence: Evidence) -> bool {
        match self {
            Self::Numbers(numbers) => {
                numbers.has_ambiguous.contains(&true) && !evidence.point && !evidence.comma
            }
            Self::Moments(moments) => {
                moments.has_ambiguous && !evidence.day_first && !evidence.month_first
            }
            Self::Lists(item) => item.is_ambiguous(evidence),
            Self::Structs(_, fields) => {
                fields.iter().any(|(_, field)| field.is_ambiguous(evidence))
            }
            _ => false,
        }
    }

    /// The narrowest type that changes none of the values.
    pub(super) fn data_type(&self, spelling: &Spelling) -> DataType {
        match self {
            Self::NoValues => DataType::Null,
            Self::Booleans => DataType::Boolean,
            Self::Numbers(numbers) => numbers.data_type(spelling).unwrap_or(DataType::Utf8),
            Self::Moments(Moments { has_time: false, .. }) => DataType::Date32,
            Self::Moments(Moments { has_zone, lacks_zone, .. }) if has_zone != lacks_zone => {
                DataType::Timestamp(TimeUnit::Microsecond, has_zone.then(|| "UTC".into()))
            }
            Self::Lists(item) => DataType::new_list(item.data_type(spelling), true),
            Self::Structs(_, fields) if !fields.is_empty() => {
                let field = |(name, guess): &(String, Self)| {
                    Field::new(name, guess.data_type(spelling), true)
                };
                DataType::Struct(fields.iter().map(field).collect())
            }
            _ => DataType::Utf8,
        }
    }
}

impl Numbers {
    fn see(&mut self, value: &Value, context: &mut GuessContext) -> Option<()> {
        let (is_field, is_literal) =
            (value.kind == ValueKind::Field, value.kind == ValueKind::Literal);
        if let Some(plain @ PlainNumber { whole, scale, .. }) = PlainNumber::read(value.text)
            && plain.to_double().is_some()
            && (is_literal
                || is_field
                    && (scale == 0
                        || !plain.may_be_thousands() && context.options.decimal != Some(',')))
        {
            (self.has_digits, self.whole, self.scale) =
                (true, self.whole.max(whole), self.scale.max(scale));
            self.has_sure_float |= scale > 0;
            context.evidence.point |= is_field && scale > 0;
            return Some(());
        }
        let text = value.text.trim();
        let reading = match is_literal {
            true => Number::read(text, '.').map(NumberReading::Plain),
            false => NumberReading::of(text, context.options.decimal).filter(|_| is_field),
        };
        let number = match reading {
            None => {
                self.has_digits |= is_literal;
                return not_finite(text).map(|_: f64| self.needs_double = true);
            }
            Some(NumberReading::Plain(number)) => number,
            Some(_) if text.parse::<Ipv4Addr>().is_ok() => return None,
            Some(NumberReading::Only(mark, number)) => {
                context.evidence.point |= mark == '.';
                context.evidence.comma |= mark == ',';
                context.evidence.thousands |= text.contains(if mark == ',' { '.' } else { ',' });
                number
            }
            Some(NumberReading::Either(mark)) => {
                self.has_ambiguous[usize::from(mark == ',')] = true;
                (self.has_digits, self.whole) = (true, self.whole.max(6));
                return Some(());
            }
        };
        (self.has_digits, self.whole, self.scale) =
            (true, self.whole.max(number.whole), self.scale.max(number.scale));
        self.needs_double |= number.has_exponent;
        self.is_past_long |= number.whole > 18 && number.parse::<i64>().is_none();
        self.has_code |= number.is_code;
        let is_bare = is_field && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
        self.has_bare_exponent |= number.has_exponent && is_bare;
        self.has_sure_float |= number.scale > 0 || number.has_exponent && !is_bare;
        let lost = number.digits_lost_by_double();
        self.lost_digits = self.lost_digits.max(lost.unwrap_or(0));
        self.loses_integer |= lost.is_some() && number.scale == 0 && !number.has_exponent;
        Some(())
    }

    fn data_type(&self, spelling: &Spelling) -> Option<DataType> {
        let is_fraction = self.has_ambiguous[usize::from(spelling.decimal == Some(','))];
        let scale = self.scale.max(if is_fraction { 3 } else { 0 });
        let is_decimal =
            !self.needs_double && self.whole + scale <= DECIMAL128_MAX_PRECISION.into();
        match self {
            Self { has_digits: false, .. } | Self { has_code: true, .. } => None,
            Self { has_bare_exponent: true, has_sure_float: false, .. } => None,
            Self { needs_double: false, is_past_long: false, .. } if scale == 0 => {
                Some(DataType::Int64)
            }
            _ if is_decimal && (scale == 0 || self.lost_digits > 0) => {
                Some(DataType::Decimal128(DECIMAL128_MAX_PRECISION, scale as i8))
            }
            Self { loses_integer: true, .. } => None,
            _ => (self.lost_digits <= MAX_DOUBLE_DIGITS).then_some(DataType::Float64),
        }
    }
}

impl Moments {
    fn see(&mut self, value: &Value, context: &mut GuessContext) -> Option<()> {
        let reading = MomentReading::of(value.text.trim(), context.options)?;
        self.has_ambiguous |= matches!(reading, MomentReading::Either { .. });
        let moment = match reading {
            MomentReading::Plain(moment) | MomentReading::Either { day_first: moment, .. } => {
                moment
            }
            MomentReading::Only(order, moment) => {
                context.evidence.day_first |= order == DateOrder::DayFirst;
                context.evidence.month_first |= order == DateOrder::MonthFirst;
                moment
            }
        };
        self.has_time |= moment.has_time;
        self.has_zone |= moment.offset.is_some();
        self.lacks_zone |= moment.offset.is_none();
        Some(())
    }
}
