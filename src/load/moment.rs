//! The common spellings of dates and times.

use chrono::format::{Parsed, StrftimeItems, parse_and_remainder};
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Utc};
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;

use super::{DateOrder, ReadOptions};

const YEAR_FIRST: [&str; 3] = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"];
const NAMED_MONTH: [&str; 5] = ["%d %B %Y", "%d-%B-%Y", "%d/%B/%Y", "%B %d, %Y", "%B %d %Y"];
const DAY_FIRST: [&str; 3] = ["%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y"];
const MONTH_FIRST: [&str; 3] = ["%m/%d/%Y", "%m-%d-%Y", "%m.%d.%Y"];
const TIMES: [&str; 2] = ["%H:%M:%S%.f", "%H:%M"];
const HALF_DAY_TIMES: [&str; 2] = ["%I:%M:%S%.f %p", "%I:%M %p"];

/// A date, and perhaps a time on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Moment {
    /// In UTC, if it has a zone.
    pub at: NaiveDateTime,
    pub has_time: bool,
    /// How far its zone is ahead of UTC.
    pub offset: Option<TimeDelta>,
}

/// The ways in which a text is a moment.
pub(super) enum Reading {
    Plain(Moment),
    /// Only in this order.
    Only(DateOrder, Moment),
    Either {
        day_first: Moment,
        month_first: Moment,
    },
}

impl Reading {
    pub(super) fn of(text: &str, options: &ReadOptions) -> Option<Self> {
        let any = |formats: &[&str]| formats.iter().find_map(|format| Moment::read(text, format));
        // Each list of numeric formats has one for each separator.
        let separator = text.bytes().skip(1).find(|byte| !byte.is_ascii_digit()).unwrap_or(0);
        let fitting = |formats: &'static [&str]| {
            formats
                .iter()
                .find(|own| own.as_bytes()[2] == separator)
                .map_or(&[][..], std::slice::from_ref)
        };
        // A year of two digits could be the day, and is not of the first century.
        let any_recent = |formats: &[&str]| any(formats).filter(|moment| moment.at.year() >= 1000);
        if let Some(moment) = any_recent(options.date_format.as_deref().as_slice()) {
            return Some(Self::Plain(moment));
        }
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        if unsigned.bytes().take_while(u8::is_ascii_digit).count() >= 4 {
            return Moment::iso(text).or_else(|| any(fitting(&YEAR_FIRST))).map(Self::Plain);
        }
        // Dates with dots have their day first wherever they are written.
        let given = options.date_order.or((separator == b'.').then_some(DateOrder::DayFirst));
        let in_order = |order, formats| {
            given.is_none_or(|own| own == order).then(|| any_recent(fitting(formats)))?
        };
        let day_first = in_order(DateOrder::DayFirst, &DAY_FIRST);
        match (day_first, in_order(DateOrder::MonthFirst, &MONTH_FIRST)) {
            (Some(moment), Some(other)) if moment == other => Some(Self::Plain(moment)),
            (Some(day_first), Some(month_first)) => Some(Self::Either { day_first, month_first }),
            (Some(moment), None) | (None, Some(moment)) if given.is_some() => {
                Some(Self::Plain(moment))
            }
            (Some(moment), None) => Some(Self::Only(DateOrder::DayFirst, moment)),
            (None, Some(moment)) => Some(Self::Only(DateOrder::MonthFirst, moment)),
            (None, None) => any_recent(&NAMED_MONTH).map(Self::Plain),
        }
    }
}

/// Reads `2025-01-31`, and no other spelling.
#[inline]
pub(super) fn iso_date(text: &str) -> Option<NaiveDate> {
    let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2] = text.as_bytes() else { return None };
    let digits = [y1, y2, y3, y4, m1, m2, d1, d2].map(|own| u32::from(own.wrapping_sub(b'0')));
    let pair = |at: usize| 10 * digits[at] + digits[at + 1];
    let date = NaiveDate::from_ymd_opt((100 * pair(0) + pair(2)) as i32, pair(4), pair(6));
    date.filter(|_| digits.iter().all(|&own| own < 10))
}

impl Moment {
    /// Reads a date of ISO 8601, with perhaps a time that has seconds, and an offset.
    pub(super) fn iso(text: &str) -> Option<Self> {
        if let Some(day) = iso_date(text) {
            return Some(Self { at: day.and_time(NaiveTime::MIN), has_time: false, offset: None });
        }
        let (at, offset) = match text
            .get(19..)?
            .trim_start_matches(|own: char| own.is_ascii_digit() || own == '.')
        {
            "" if text.as_bytes()[13] == b':' && text.as_bytes()[16] == b':' => {
                (string_to_datetime(&Utc, text).ok()?.naive_utc(), None)
            }
            _ => DateTime::parse_from_rfc3339(text)
                .map(|own| (own.naive_utc(), Some(own.naive_local() - own.naive_utc())))
                .ok()?,
        };
        Some(Self { at, has_time: true, offset })
    }

    /// Reads what `format` describes, and then any time and zone.
    pub(super) fn read(text: &str, format: &str) -> Option<Self> {
        let (mut parsed, mut rest) = parse(&Parsed::new(), text, format)?;
        if !rest.is_empty() && parsed.minute().is_none() {
            let time = rest.strip_prefix(['T', ' ', ','])?.trim_start();
            let is_half_day = time.contains(['a', 'A', 'p', 'P']);
            let formats = if is_half_day { HALF_DAY_TIMES } else { TIMES };
            (parsed, rest) = formats.iter().find_map(|format| parse(&parsed, time, format))?;
        }
        match rest.trim_start() {
            "" => {}
            "Z" | "UTC" | "GMT" => parsed.set_offset(0).ok()?,
            zone => {
                (parsed, _) = parse(&parsed, zone, "%#z").filter(|(_, rest)| rest.is_empty())?
            }
        }
        let has_time = parsed.hour_mod_12().is_some();
        let time = if has_time { parsed.to_naive_time().ok()? } else { NaiveTime::MIN };
        let offset = parsed.offset().map(|seconds| TimeDelta::seconds(seconds.into()));
        let at = parsed
            .to_naive_date()
            .ok()?
            .and_time(time)
            .checked_sub_signed(offset.unwrap_or_default())?;
        Some(Self { at, has_time, offset })
    }
}

fn parse<'a>(before: &Parsed, text: &'a str, format: &str) -> Option<(Parsed, &'a str)> {
    let mut parsed = before.clone();
    let rest = parse_and_remainder(&mut parsed, text, StrftimeItems::new(format)).ok()?;
    Some((parsed, rest))
}
