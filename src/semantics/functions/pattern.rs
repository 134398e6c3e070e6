//! Printing and parsing times by a pattern: Spark's, or `strftime`'s if it has a `%`.

use std::fmt::Write;
use std::sync::Arc;

use chrono::DateTime;
use chrono::format::{Fixed, Item, Numeric, Pad, Parsed, StrftimeItems, parse_and_remainder};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::error::ArrowError;
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use serde::{Deserialize, Serialize};

use super::kernel::{Kernel, for_each_text};
use super::time::micros_of;
use crate::error::{bail, error};
use crate::semantics::timestamps::{is_instant, timestamp_type};
use crate::zone::Zone;

/// The fields of Spark's patterns, which are Java's, that `strftime` has too.
const JAVA_FIELDS: [(&str, &str); 31] = [
    ("yyyy", "%Y"),
    ("yy", "%y"),
    ("y", "%-Y"),
    ("MMMM", "%B"),
    ("MMM", "%b"),
    ("MM", "%m"),
    ("M", "%-m"),
    ("dd", "%d"),
    ("d", "%-d"),
    ("DDD", "%j"),
    ("Q", "%q"),
    ("EEEE", "%A"),
    ("EEE", "%a"),
    ("EE", "%a"),
    ("E", "%a"),
    ("a", "%p"),
    ("HH", "%H"),
    ("H", "%-H"),
    ("hh", "%I"),
    ("h", "%-I"),
    ("mm", "%M"),
    ("m", "%-M"),
    ("ss", "%S"),
    ("s", "%-S"),
    ("SSS", "%3f"),
    ("SSSSSS", "%6f"),
    ("SSSSSSSSS", "%9f"),
    ("Z", "%z"),
    ("xx", "%z"),
    ("xxx", "%:z"),
    ("xxxx", "%z"),
];

/// Translates one of Spark's patterns, or fails with the part that has no equivalent.
pub(crate) fn java_to_chrono(pattern: &str) -> Result<String, String> {
    let (mut translated, mut rest) = (String::new(), pattern);
    let mut is_quoted = false;
    while let Some(first) = rest.chars().next() {
        let mut part = &rest[..first.len_utf8()];
        match first {
            '\'' if rest.starts_with("''") => {
                part = "''";
                translated.push('\'');
            }
            '\'' => is_quoted = !is_quoted,
            '%' => translated += "%%",
            _ if !is_quoted && (first.is_ascii_alphabetic() || "[]{}#".contains(first)) => {
                part = &rest[..rest.len() - rest.trim_start_matches(first).len()];
                let field = JAVA_FIELDS.iter().find(|(letters, _)| *letters == part);
                translated += field.ok_or_else(|| part.to_owned())?.1;
            }
            other => translated.push(other),
        }
        rest = &rest[part.len()..];
    }
    if is_quoted { Err("'".to_owned()) } else { Ok(translated) }
}

/// Translates a pattern to `strftime` notation. A pattern with a `%` is already in it.
pub(super) fn to_strftime(pattern: &str, takes_java: bool) -> Result<String> {
    if pattern.contains('%') {
        return Ok(pattern.to_owned());
    }
    if !takes_java {
        bail!(
            InvalidInput,
            "to_char takes a pattern such as '%Y-%m-%d', and '{pattern}' has no %; for a pattern \
             such as 'yyyy-MM-dd', use date_format"
        );
    }
    java_to_chrono(pattern).map_err(|part| {
        error!(
            Unsupported,
            "Weir does not implement '{part}' in the date pattern '{pattern}'; write one such as \
             'yyyy-MM-dd HH:mm:ss' or '%Y-%m-%d %H:%M:%S'"
        )
    })
}

/// Like [`to_strftime`], for reading. Spark and `strftime` put a year of two digits in different
/// centuries.
fn to_strptime(pattern: &str) -> Result<String> {
    let translated = to_strftime(pattern, true)?;
    if !pattern.contains('%') && translated.contains("%y") {
        bail!(
            Unsupported,
            "Weir does not read 'yy' in the date pattern '{pattern}'; use a pattern with '%y', \
             whose years are 1970 to 2069"
        );
    }
    Ok(translated)
}

/// Parses the `strftime` form of a pattern.
fn compile(pattern: &str, translated: &str) -> Result<Vec<Item<'static>>> {
    let items = StrftimeItems::new(translated).parse_to_owned();
    items.map_err(|_| error!(InvalidInput, "the date pattern '{pattern}' has an unknown % field"))
}

/// `date_format(time, pattern)`, or `to_char`, which takes only `%` patterns because engines
/// disagree on its letter patterns.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct FormatTime {
    pub takes_java: bool,
    /// The session's zone, once the call has been analyzed. The time is then an instant or a wall
    /// clock, in microseconds.
    pub zone: Option<Zone>,
}

impl Kernel for FormatTime {
    fn name(&self) -> String {
        if self.takes_java { "date_format" } else { "to_char" }.to_owned()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        if arguments.len() != 2 {
            bail!(InvalidInput, "{} takes a time and a pattern", self.name());
        }
        Ok(DataType::Utf8)
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let arguments = ColumnarValue::values_to_arrays(arguments)?;
        let (times, zone) = (micros_of(&arguments[0])?, self.zone.clone().unwrap_or_default());
        let print = |row, items: &Vec<Item>| {
            if times.is_null(row) {
                return Ok(None);
            }
            let (mut text, micros) = (String::new(), times.value(row));
            let printed = DateTime::from_timestamp_micros(micros).and_then(|time| {
                let time = match is_instant(arguments[0].data_type()) {
                    true => {
                        time.with_timezone(&zone.offset_at(micros)).format_with_items(items.iter())
                    }
                    false => time.naive_utc().format_with_items(items.iter()),
                };
                write!(text, "{time}").ok()
            });
            let cause = "its pattern asks for a zone that it lacks, or it is out of range";
            printed.ok_or_else(|| error!(InvalidInput, "a time cannot be printed: {cause}"))?;
            Ok(Some(text))
        };
        let prepare = |pattern: &str| compile(pattern, &to_strftime(pattern, self.takes_java)?);
        Ok(Arc::new(StringArray::from(for_each_text(&arguments[1], prepare, print)?)))
    }
}

/// `to_timestamp(text, pattern, …)`, by the first pattern that fits.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct ParseTime {
    pub zone: Zone,
    pub gives_instant: bool,
}

impl ParseTime {
    fn read(&self, text: &str, items: &[Item]) -> Option<i64> {
        let (mut parsed, named_zone) = read_fields(text, items)?;
        if parsed.timestamp().is_none() {
            // An omitted time is midnight. The setters fail harmlessly on a field that is already
            // set.
            let _ = parsed.hour_mod_12().is_none().then(|| parsed.set_hour(0));
            let _ = parsed.set_minute(0);
        }
        let offset = parsed.offset().or(parsed.timestamp().map(|_| 0));
        let time = parsed.to_naive_datetime_with_offset(offset.unwrap_or(0)).ok()?;
        let micros = time.and_utc().timestamp_micros() - i64::from(offset.unwrap_or(0)) * 1_000_000;
        Some(match named_zone.filter(|_| offset.is_none()) {
            Some(name) => {
                self.zone.convert(Zone::parse(name).ok()?.instant(micros), true, self.gives_instant)
            }
            None => self.zone.convert(micros, offset.is_some(), self.gives_instant),
        })
    }
}

/// Parses text one field at a time. Also returns the name that `%Z` matched, which chrono skips.
fn read_fields<'a>(mut text: &'a str, items: &[Item]) -> Option<(Parsed, Option<&'a str>)> {
    let (mut parsed, mut zone, mut follows_number) = (Parsed::new(), None, false);
    for item in items {
        let rest = parse_and_remainder(&mut parsed, text, std::iter::once(item)).ok()?;
        let field = text[..text.len() - rest.len()].trim_start();
        // Require full widths: `01/02/24` is not in the year 24, and `2024112` is ambiguous.
        let min_digits = match item {
            Item::Numeric(Numeric::Year, Pad::Zero) => 4,
            Item::Numeric(_, Pad::Zero) if follows_number => 2,
            _ => 0,
        };
        if field.len() < min_digits {
            return None;
        } else if *item == Item::Fixed(Fixed::TimezoneName) {
            zone = Some(field);
        }
        (text, follows_number) = (rest, matches!(item, Item::Numeric(..)));
    }
    text.is_empty().then_some((parsed, zone))
}

impl Kernel for ParseTime {
    const IS_STRICT: bool = false;

    fn name(&self) -> String {
        "to_timestamp".to_owned()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(timestamp_type(self.gives_instant))
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        let arguments = ColumnarValue::values_to_arrays(arguments)?;
        let texts = cast(&arguments[0], &DataType::Utf8View)?;
        let texts = texts.as_string_view();
        let mut times = vec![None; texts.len()];
        for patterns in &arguments[1..] {
            let read = |row: usize, items: &Vec<Item>| {
                let is_unread = times[row].is_none() && texts.is_valid(row);
                Ok(is_unread.then(|| self.read(texts.value(row), items)).flatten())
            };
            let found = for_each_text(patterns, |own| compile(own, &to_strptime(own)?), read)?;
            times.iter_mut().zip(found).for_each(|(time, found)| *time = time.or(found));
        }
        let has_pattern =
            |row| arguments[1..].iter().any(|own| own.is_valid(row) && !own.data_type().is_null());
        let is_misfit =
            |&row: &usize| times[row].is_none() && texts.is_valid(row) && has_pattern(row);
        if let Some(row) = (0..times.len()).find(is_misfit) {
            let cause = format!("'{}' does not fit the date pattern", texts.value(row));
            return Err(ArrowError::ParseError(cause).into());
        }
        Ok(cast(&Int64Array::from(times), &self.return_type(&[])?)?)
    }
}
