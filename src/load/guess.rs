//! The type that all of a column's values fit.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, TimeUnit};

use super::number::{self, Number, not_finite};
use super::value::{Fitted, Misfit, Positions, Value, items, members};
use super::{DateOrder, ReadOptions, moment};

/// Objects with more keys than this between them are not records, and stay JSON text.
const MAX_FIELDS: usize = 500;
/// So does what is nested deeper than this.
pub(super) const MAX_DEPTH: usize = 20;
/// Programs print a double with at most so many digits.
const MAX_DOUBLE_DIGITS: usize = 17;
/// About what one column or field takes to keep track of, apart from its name.
const GUESS_BYTES: usize = 512;

/// Which spellings a column has shown by a value that can be read only one way.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Evidence {
    pub point: bool,
    pub comma: bool,
    pub day_first: bool,
    pub month_first: bool,
}

/// How to read a column's values that could be read two ways.
#[derive(Debug, Clone, Copy)]
pub(super) struct Spelling {
    /// The likelier decimal mark, unless both are in use.
    pub decimal: Option<char>,
    /// Whether the other is known to separate thousands.
    pub is_decimal_known: bool,
    pub date_order: Option<DateOrder>,
}

impl Spelling {
    pub(super) const PLAIN: Self =
        Self { decimal: Some('.'), is_decimal_known: false, date_order: None };
}

/// What the guesses of one column and its fields share.
pub(super) struct Looking<'a> {
    pub options: &'a ReadOptions,
    pub evidence: &'a mut Evidence,
    pub room: &'a mut Room,
    pub max_depth: usize,
}

/// The bytes that are left for keeping track of columns and fields.
pub(super) struct Room(pub usize);

impl Room {
    pub(super) fn take(&mut self, name: &str) -> Fitted {
        let cause = "there are too many columns and fields for the memory limit; raise it, make each \
                     row an object with the same keys, or give the option all_text => true";
        self.0 = self.0.checked_sub(GUESS_BYTES + 3 * name.len()).ok_or(Misfit(cause.into()))?;
        Ok(())
    }
}

/// Each kind of type that all the values so far have fitted.
#[derive(Debug)]
pub(super) struct Guess {
    has_values: bool,
    is_boolean: bool,
    numbers: Option<Numbers>,
    moments: Option<Moments>,
    fields: Option<Fields>,
    /// Of arrays, and then of their items once there is one.
    items: Option<Option<Box<Guess>>>,
}

#[derive(Debug, Default)]
struct Numbers {
    has_digits: bool,
    whole: usize,
    scale: usize,
    /// Whether one has an exponent, or is not finite.
    needs_double: bool,
    is_past_long: bool,
    has_code: bool,
    /// The most digits of one that a double would change.
    lost_digits: usize,
    /// Whether such a one is an integer, and so was never a double.
    loses_integer: bool,
    /// Whether one such as `1.234` has been seen, and one such as `1,234`.
    doubtful: [bool; 2],
}

#[derive(Debug, Default)]
struct Moments {
    has_time: bool,
    has_zone: bool,
    lacks_zone: bool,
}

#[derive(Debug, Default)]
struct Fields {
    positions: Positions,
    /// Each with the number of the last object that had it.
    fields: Vec<(String, Guess, u64)>,
    objects: u64,
}

impl Default for Guess {
    fn default() -> Self {
        Self {
            has_values: false,
            is_boolean: true,
            numbers: Some(Numbers::default()),
            moments: Some(Moments::default()),
            fields: Some(Fields::default()),
            items: Some(None),
        }
    }
}

impl Guess {
    pub(super) fn see(&mut self, value: &Value, depth: usize, looking: &mut Looking) -> Fitted {
        let text = value.text().trim();
        if *value == Value::Null || text.is_empty() {
            return Ok(());
        }
        self.has_values = true;
        let is_spelt = matches!(value, Value::Field(_) | Value::Literal(_));
        self.is_boolean &=
            is_spelt && ["true", "false"].iter().any(|b| b.eq_ignore_ascii_case(text));
        self.numbers.take_if(|numbers| numbers.see(value, text, looking).is_none());
        self.moments.take_if(|moments| moments.see(text, looking).is_none());
        match (value, &mut self.items) {
            (Value::Array(array), Some(guess)) if depth < looking.max_depth => {
                for item in items(array)? {
                    guess.get_or_insert_default().see(
                        &Value::of_json(item)?,
                        depth + 1,
                        looking,
                    )?;
                }
            }
            _ => self.items = None,
        }
        let is_record = match (value, &mut self.fields) {
            (Value::Object(object), Some(fields)) if depth < looking.max_depth => {
                fields.see(object, depth + 1, looking)?
            }
            _ => false,
        };
        self.fields.take_if(|_| !is_record);
        Ok(())
    }

    /// The narrowest type that changes none of the values.
    pub(super) fn data_type(&self, spelling: &Spelling) -> DataType {
        let own = match self {
            Self { has_values: false, .. } => None,
            Self { is_boolean: true, .. } => Some(DataType::Boolean),
            Self { moments: Some(moments), .. } => moments.data_type(),
            Self { numbers: Some(numbers), .. } => numbers.data_type(spelling),
            Self { items: Some(item), .. } => {
                let item = item.as_ref().map_or(DataType::Utf8, |item| item.data_type(spelling));
                Some(DataType::new_list(item, true))
            }
            Self { fields: Some(Fields { fields, .. }), .. } if !fields.is_empty() => {
                let field = |(name, guess, _): &(String, Guess, u64)| {
                    Arc::new(Field::new(name, guess.data_type(spelling), true))
                };
                Some(DataType::Struct(fields.iter().map(field).collect()))
            }
            _ => None,
        };
        own.unwrap_or(DataType::Utf8)
    }
}

impl Numbers {
    fn see(&mut self, value: &Value, text: &str, looking: &mut Looking) -> Option<()> {
        let reading = match value {
            Value::Field(_) => number::Reading::of(text, looking.options.decimal),
            Value::Literal(_) => Number::read(text, '.').map(number::Reading::Plain),
            _ => None,
        };
        let number = match reading {
            None => return not_finite(text).map(|_| self.needs_double = true),
            Some(number::Reading::Plain(number)) => number,
            Some(number::Reading::Only(mark, number)) => {
                looking.evidence.point |= mark == '.';
                looking.evidence.comma |= mark == ',';
                number
            }
            Some(number::Reading::Either(mark)) => {
                self.doubtful[usize::from(mark == ',')] = true;
                (self.has_digits, self.whole) = (true, self.whole.max(6));
                return Some(());
            }
        };
        self.has_digits = true;
        self.whole = self.whole.max(number.whole);
        self.scale = self.scale.max(number.scale);
        self.needs_double |= number.has_exponent;
        self.is_past_long |= number.whole > 18 && number.parse::<i64>().is_none();
        self.has_code |= number.is_code;
        let lost = number.digits_lost_by_double();
        self.lost_digits = self.lost_digits.max(lost.unwrap_or(0));
        self.loses_integer |= lost.is_some() && number.scale == 0 && !number.has_exponent;
        Some(())
    }

    fn data_type(&self, spelling: &Spelling) -> Option<DataType> {
        let is_fraction = self.doubtful[usize::from(spelling.decimal == Some(','))];
        let scale = self.scale.max(if is_fraction { 3 } else { 0 });
        let is_decimal =
            !self.needs_double && self.whole + scale <= DECIMAL128_MAX_PRECISION.into();
        match self {
            Self { has_digits: false, .. } | Self { has_code: true, .. } => None,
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
    fn see(&mut self, text: &str, looking: &mut Looking) -> Option<()> {
        let moment = match moment::Reading::of(text, looking.options)? {
            moment::Reading::Plain(moment) | moment::Reading::Either { day_first: moment, .. } => {
                moment
            }
            moment::Reading::Only(order, moment) => {
                looking.evidence.day_first |= order == DateOrder::DayFirst;
                looking.evidence.month_first |= order == DateOrder::MonthFirst;
                moment
            }
        };
        self.has_time |= moment.has_time;
        self.has_zone |= moment.offset.is_some();
        self.lacks_zone |= moment.offset.is_none();
        Some(())
    }

    fn data_type(&self) -> Option<DataType> {
        match self {
            Self { has_time: false, .. } => Some(DataType::Date32),
            Self { has_zone: true, lacks_zone: true, .. } => None,
            _ => Some(DataType::Timestamp(
                TimeUnit::Microsecond,
                self.has_zone.then(|| "UTC".into()),
            )),
        }
    }
}

impl Fields {
    /// Says whether the objects are still records.
    fn see(&mut self, object: &str, depth: usize, looking: &mut Looking) -> Fitted<bool> {
        self.objects += 1;
        for (name, value) in members(object)? {
            let at = self.positions.find(&name).unwrap_or(self.fields.len());
            if at == self.fields.len() {
                looking.room.take(&name)?;
                self.positions.insert(&name, at);
                self.fields.push((name.to_string(), Guess::default(), 0));
            }
            let (_, guess, last_object) = &mut self.fields[at];
            let is_repeat = std::mem::replace(last_object, self.objects) == self.objects;
            if is_repeat || name.is_empty() || at >= MAX_FIELDS {
                return Ok(false);
            }
            guess.see(&Value::of_json(value)?, depth, looking)?;
        }
        Ok(true)
    }
}
