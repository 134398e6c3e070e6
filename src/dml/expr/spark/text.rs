//! The text that Spark takes for a value of another type.
//!
//! Arrow's grammars differ from Spark's both ways. It takes `20240105` for a date and `on` for
//! true, and refuses the date `2024-01` and the number `1.5f`.

use std::str::FromStr;
use std::sync::{Arc, LazyLock};

use chrono::{NaiveDate, NaiveDateTime};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{
    ArrayRef, AsArray, BooleanArray, Date32Array, Float32Array, Float64Array, Int64Array,
    StringViewArray, TimestampMicrosecondArray,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};

use super::unsupported;
use crate::error::bail;
use crate::semantics::{Kernel, timestamp_type};
use crate::zone::{MICROS_PER_DAY, MICROS_PER_SECOND, Zone};

/// Whatever follows the day, such as a time and an offset, is ignored.
static DATE: LazyLock<Regex> =
    LazyLock::new(|| grammar(r"([+-]?\d{4,7})(?:-(\d\d?)(?:-(\d\d?)(?:[ T].*)?)?)?"));

/// Each field may be the last. A zone may follow only the seconds or their fraction.
static TIMESTAMP: LazyLock<Regex> = LazyLock::new(|| {
    let time = r"(\d\d?)(?::(\d\d?)(?::(\d\d?)(?:\.(\d*))?([^\d].*)?)?)?";
    grammar(&format!(r"([+-]?\d{{4,6}})(?:-(\d\d?)(?:-(\d\d?)(?:[ T]{time})?)?)?"))
});

static OFFSET: LazyLock<Regex> = LazyLock::new(|| {
    grammar(r"(?:UTC|GMT|UT)?([+-])(\d\d?|\d\d?:\d\d?|\d\d?:\d\d:\d\d|\d{4}|\d{6})")
});

/// Java's literal of a float may end in its type's letter.
static NUMBER: LazyLock<Regex> =
    LazyLock::new(|| grammar(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)([dDfF])?"));

static NOT_FINITE: LazyLock<Regex> =
    LazyLock::new(|| grammar("[+-]NaN|(?i:nan|[+-]?inf|[+-]?infinity)"));

/// Spellings that Spark takes and Weir does not: a time of today, a hexadecimal float, and the
/// digits of other scripts.
static TIME_ALONE: LazyLock<Regex> = LazyLock::new(|| grammar(r"T\d\d?|T?\d\d?:\d.*"));
static HEXADECIMAL: LazyLock<Regex> = LazyLock::new(|| grammar(r"(?i)[+-]?0x[\da-f.]+p.*"));
static ANY_DIGITS: LazyLock<Regex> = LazyLock::new(|| grammar(r"[\p{Nd}.eE+-]+"));

/// Java's abbreviations of zones, where the time zone database has no zone of that name.
const SHORT_ZONES: [(&str, &str); 27] = [
    ("ACT", "Australia/Darwin"),
    ("AET", "Australia/Sydney"),
    ("AGT", "America/Argentina/Buenos_Aires"),
    ("ART", "Africa/Cairo"),
    ("AST", "America/Anchorage"),
    ("BET", "America/Sao_Paulo"),
    ("BST", "Asia/Dhaka"),
    ("CAT", "Africa/Harare"),
    ("CNT", "America/St_Johns"),
    ("CST", "America/Chicago"),
    ("CTT", "Asia/Shanghai"),
    ("EAT", "Africa/Addis_Ababa"),
    ("ECT", "Europe/Paris"),
    ("IET", "America/Indiana/Indianapolis"),
    ("IST", "Asia/Kolkata"),
    ("JST", "Asia/Tokyo"),
    ("MIT", "Pacific/Apia"),
    ("NET", "Asia/Yerevan"),
    ("NST", "Pacific/Auckland"),
    ("PLT", "Asia/Karachi"),
    ("PNT", "America/Phoenix"),
    ("PRT", "America/Puerto_Rico"),
    ("PST", "America/Los_Angeles"),
    ("SST", "Pacific/Guadalcanal"),
    ("UT", "UTC"),
    ("VST", "Asia/Ho_Chi_Minh"),
    ("Z", "UTC"),
];

const MAX_OFFSET_SECONDS: i64 = 18 * 3600;

/// A pattern for a whole text, in which `\d` is an ASCII digit.
#[expect(clippy::expect_used, reason = "the patterns are constants")]
fn grammar(pattern: &str) -> Regex {
    Regex::new(&format!("(?s)^(?:{})$", pattern.replace(r"\d", "[0-9]"))).expect("a valid pattern")
}

/// Reads text as Spark's cast does.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct ParseText {
    pub(super) syntax: Syntax,
    /// Whether text that is no such value gives null, and not an error.
    pub(super) is_try: bool,
}

#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Syntax {
    Boolean,
    /// Gives a `BIGINT`.
    Integer,
    Float,
    Double,
    /// Gives the bare digits, for a cast that knows the precision and scale.
    Decimal,
    Date,
    /// A zone in the text is ignored.
    WallClock,
    /// Has the zone for text that names none.
    Instant(Zone),
}

impl Syntax {
    fn noun(&self) -> &'static str {
        match self {
            Self::Boolean => "boolean",
            Self::Integer => "integer",
            Self::Float | Self::Double | Self::Decimal => "number",
            Self::Date => "date",
            Self::WallClock | Self::Instant(_) => "timestamp",
        }
    }

    /// Cuts off spaces and control characters. For a fraction, those do not include DEL.
    fn trim<'a>(&self, text: &'a str) -> &'a str {
        let keeps_delete = matches!(self, Self::Float | Self::Double | Self::Decimal);
        text.trim_matches(|c| c <= ' ' || c == '\x7f' && !keeps_delete)
    }
}

impl ParseText {
    /// Collects what `parse` makes of each text. It gives `None` for one that Spark does not take.
    fn each<'a, T, A: FromIterator<Option<T>>>(
        &self,
        texts: &'a StringViewArray,
        parse: impl Fn(&'a str) -> Result<Option<T>>,
    ) -> Result<A> {
        let value = |text: Option<&'a str>| {
            let Some(text) = text else { return Ok(None) };
            let value = parse(self.syntax.trim(text))?;
            if value.is_none() && !self.is_try {
                bail!(
                    InvalidInput,
                    "Spark, whose SQL a table stores, does not take '{text:.100}' for any {}; \
                     correct the value, or use TRY_CAST for a null",
                    self.syntax.noun()
                );
            }
            Ok(value)
        };
        texts.iter().map(value).collect()
    }
}

impl Kernel for ParseText {
    fn name(&self) -> String {
        format!("{}parse_{}", if self.is_try { "try_" } else { "" }, self.syntax.noun())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(match self.syntax {
            Syntax::Boolean => DataType::Boolean,
            Syntax::Integer => DataType::Int64,
            Syntax::Float => DataType::Float32,
            Syntax::Double => DataType::Float64,
            Syntax::Decimal => DataType::Utf8View,
            Syntax::Date => DataType::Date32,
            Syntax::WallClock => timestamp_type(false),
            Syntax::Instant(_) => timestamp_type(true),
        })
    }

    fn makes_nulls(&self) -> bool {
        self.is_try
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let texts = cast(&ColumnarValue::values_to_arrays(arguments)?[0], &DataType::Utf8View)?;
        let texts = texts.as_string_view();
        Ok(match &self.syntax {
            Syntax::Boolean => Arc::new(self.each::<_, BooleanArray>(texts, |t| Ok(boolean(t)))?),
            Syntax::Integer => {
                Arc::new(self.each::<i64, Int64Array>(texts, |text| Ok(text.parse().ok()))?)
            }
            Syntax::Float => Arc::new(self.each::<f32, Float32Array>(texts, float)?),
            Syntax::Double => Arc::new(self.each::<f64, Float64Array>(texts, float)?),
            Syntax::Decimal => Arc::new(self.each::<_, StringViewArray>(texts, decimal)?),
            Syntax::Date => Arc::new(self.each::<_, Date32Array>(texts, date)?),
            Syntax::WallClock => {
                let parse = |text| Ok(timestamp(text, &Zone::utc())?.map(|time| time.wall_clock));
                Arc::new(self.each::<_, TimestampMicrosecondArray>(texts, parse)?)
            }
            Syntax::Instant(zone) => {
                let parse = |text| Ok(timestamp(text, zone)?.map(|time| time.instant));
                let instants: TimestampMicrosecondArray = self.each(texts, parse)?;
                Arc::new(instants.with_data_type(timestamp_type(true)))
            }
        })
    }
}

fn boolean(text: &str) -> Option<bool> {
    match &*text.to_ascii_lowercase() {
        "t" | "true" | "y" | "yes" | "1" => Some(true),
        "f" | "false" | "n" | "no" | "0" => Some(false),
        _ => None,
    }
}

fn float<T: FromStr>(text: &str) -> Result<Option<T>> {
    match NUMBER.captures(text) {
        Some(number) => Ok(number[1].parse().ok()),
        None if NOT_FINITE.is_match(text) => Ok(text.parse().ok()),
        None if HEXADECIMAL.is_match(text) => Err(unsupported(&format!("number '{text:.100}'"))),
        None => Ok(None),
    }
}

fn decimal(text: &str) -> Result<Option<&str>> {
    if !text.is_ascii() && ANY_DIGITS.is_match(text) {
        return Err(unsupported(&format!("number '{text:.100}'")));
    }
    Ok(NUMBER.captures(text).filter(|number| number.get(2).is_none()).map(|_| text))
}

/// The number in a group of digits, or `default` if the text ends before it.
fn field(fields: &Captures, at: usize, default: u32) -> u32 {
    fields.get(at).and_then(|digits| digits.as_str().parse().ok()).unwrap_or(default)
}

/// The day in the first three groups, if the calendar has it.
fn day(fields: &Captures) -> Option<NaiveDate> {
    NaiveDate::from_ymd_opt(fields[1].parse().ok()?, field(fields, 2, 1), field(fields, 3, 1))
}

fn date(text: &str) -> Result<Option<i32>> {
    let Some(fields) = DATE.captures(text) else { return Ok(None) };
    check_year(&fields)?;
    Ok(day(&fields).map(|day| day.to_epoch_days()))
}

/// Refuses a year that Spark's calendar has, and chrono's lacks.
fn check_year(fields: &Captures) -> Result<()> {
    match fields[1].parse().ok().and_then(|year| NaiveDate::from_yo_opt(year, 1)) {
        Some(_) => Ok(()),
        None => Err(unsupported(&format!("year {}", &fields[1]))),
    }
}

/// Both readings of a timestamp's text, in microseconds.
struct Time {
    wall_clock: i64,
    instant: i64,
}

fn timestamp(text: &str, default_zone: &Zone) -> Result<Option<Time>> {
    let Some(fields) = TIMESTAMP.captures(text) else {
        return match TIME_ALONE.is_match(text) {
            true => Err(unsupported(&format!("timestamp '{text:.100}', which has no date"))),
            false => Ok(None),
        };
    };
    check_year(&fields)?;
    let Some(wall_clock) = date_and_time(&fields) else { return Ok(None) };
    let wall_clock = wall_clock.and_utc().timestamp_micros();
    let instant = match fields.get(8) {
        None => Some(first_instant(default_zone, wall_clock)),
        Some(zone) => instant_in(zone.as_str().trim_matches(|c| c <= ' '), wall_clock),
    };
    Ok(instant.map(|instant| Time { wall_clock, instant }))
}

fn date_and_time(fields: &Captures) -> Option<NaiveDateTime> {
    let [hour, minute, second] = [4, 5, 6].map(|at| field(fields, at, 0));
    let fraction = fields.get(7).map_or("", |digits| digits.as_str());
    day(fields)?.and_hms_micro_opt(hour, minute, second, format!("{fraction:0<6.6}").parse().ok()?)
}

/// The instant of a wall clock in the zone that Java knows by this name, if there is one.
fn instant_in(zone: &str, wall_clock: i64) -> Option<i64> {
    if let Some(offset) = OFFSET.captures(zone) {
        let ahead = offset_seconds(&offset[2])? * MICROS_PER_SECOND;
        return Some(if &offset[1] == "-" { wall_clock + ahead } else { wall_clock - ahead });
    }
    let name = SHORT_ZONES.iter().find(|(short, _)| *short == zone).map_or(zone, |(_, name)| name);
    // `Zone` would also take other letter cases, and offsets that Java does not.
    let is_known = name.starts_with(char::is_alphabetic) && name.parse::<Tz>().is_ok();
    Some(first_instant(&Zone::parse(name).ok().filter(|_| is_known)?, wall_clock))
}

fn offset_seconds(digits: &str) -> Option<i64> {
    let parts: Vec<_> = match digits.contains(':') {
        true => digits.split(':').collect(),
        false => {
            (0..digits.len()).step_by(2).map(|at| &digits[at..digits.len().min(at + 2)]).collect()
        }
    };
    let part = |at: usize| parts.get(at).unwrap_or(&"0").parse::<i64>().ok().filter(|n| *n < 60);
    Some(part(0)? * 3600 + part(1)? * 60 + part(2)?).filter(|all| *all <= MAX_OFFSET_SECONDS)
}

/// Like [`Zone::instant`], but a time that the clocks repeat is the earlier one, as in Java.
fn first_instant(zone: &Zone, wall_clock: i64) -> i64 {
    let day_before = wall_clock - MICROS_PER_DAY;
    let earlier = wall_clock - (zone.wall_clock(day_before) - day_before);
    if zone.wall_clock(earlier) == wall_clock { earlier } else { zone.instant(wall_clock) }
}
