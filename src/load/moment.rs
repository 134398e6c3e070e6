//! The common spellings of dates and times.

use chrono::format::{Parsed, StrftimeItems, parse_and_remainder};
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Utc};
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;

use super::options::{DateOrder, ReadOptions};

const YEAR_FIRST: [&str; 3] = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"];
const NAMED_MONTH: [&str; 5] = ["%d %B %Y", "%d-%B-%Y", "%d/%B/%Y", "%B %d, %Y", "%B %d %Y"];
const DAY_FIRST: [&str; 3] = ["%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y"];
const MONTH_FIRST: [&str; 3] = ["%m/%d/%Y", "%m-%d-%Y", "%m.%d.%Y"];
const TIMES: [&str; 2] = ["%H:%M:%S%.f", "%H:%M"];
const HALF_DAY_TIMES: [&str; 2] = ["%I:%M:%S%.f %p", "%I:%M %p"];

/// A date, and perhaps a time on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Moment {
    /// The date and time: in UTC if there is an `offset`, and otherwise as written.
    pub at: NaiveDateTime,
    pub has_time: bool,
    /// The offset from UTC, if the text gave one.
    pub offset: Option<TimeDelta>,
}

/// The possible readings of a text as a date or timestamp.
pub(super) enum MomentReading {
    Plain(Moment),
    /// Valid only with the day and month in this order.
    Only(DateOrder, Moment),
    Either {
        day_first: Moment,
        month_first: Moment,
    },
}

impl MomentReading {
    pub(super) fn of(text: &str, options: &ReadOptions) -> Option<Self> {
        let read = |format: &str| Moment::read(text, format);
        // Each list of numeric formats has one for each separator.
        let separator = text.bytes().skip(1).find(|byte| !byte.is_ascii_digit()).unwrap_or(0);
        let read_numeric = |formats: [&str; 3]| {
            formats.into_iter().find(|format| format.as_bytes()[2] == separator).and_then(read)
        };
        // Refuse short years: two digits could be the day, and do not mean the first century.
        let is_recent = |moment: &Moment| moment.at.year() >= 1000;
        if let Some(format) = &options.date_format {
            if let Some(moment) = read(format).filter(is_recent) {
                return Some(Self::Plain(moment));
            }
            // Text that has the format's shape, and a number out of range, gets no other reading.
            let shape = text.replace(|c: char| c.is_ascii_digit(), "1");
            if Moment::read(&shape, format).is_some_and(|moment| is_recent(&moment)) {
                return None;
            }
        }
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        if unsigned.bytes().take_while(u8::is_ascii_digit).count() >= 4 {
            return Moment::iso(text).or_else(|| read_numeric(YEAR_FIRST)).map(Self::Plain);
        }
        // Dates with dots put the day first in every locale.
        let given = options.date_order.or((separator == b'.').then_some(DateOrder::DayFirst));
        let in_order = |order, formats| {
            let is_allowed = given.is_none_or(|only| only == order);
            is_allowed.then(|| read_numeric(formats))?.filter(is_recent)
        };
        let day_first = in_order(DateOrder::DayFirst, DAY_FIRST);
        match (day_first, in_order(DateOrder::MonthFirst, MONTH_FIRST)) {
            (Some(moment), Some(other)) if moment == other => Some(Self::Plain(moment)),
            (Some(day_first), Some(month_first)) => Some(Self::Either { day_first, month_first }),
            (Some(moment), None) | (None, Some(moment)) if given.is_some() => {
                Some(Self::Plain(moment))
            }
            (Some(moment), None) => Some(Self::Only(DateOrder::DayFirst, moment)),
            (None, Some(moment)) => Some(Self::Only(DateOrder::MonthFirst, moment)),
            (None, None) => {
                NAMED_MONTH.into_iter().find_map(read).filter(is_recent).map(Self::Plain)
            }
        }
    }
}

/// A fast path: the days from 1970 to a date such as `2025-01-31`. Gives `None` for 29 February.
#[inline(always)]
pub(super) fn iso_days(text: &str) -> Option<i32> {
    const DAYS_BEFORE: [u32; 13] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
    const DAYS_FROM_YEAR_1: i32 = 719_162;
    let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2] = text.as_bytes() else { return None };
    let pair = |tens: u8, units: u8| {
        (tens.is_ascii_digit() && units.is_ascii_digit())
            .then(|| u32::from(10 * (tens - b'0') + (units - b'0')))
    };
    let past_years = (100 * pair(y1, y2)? + pair(y3, y4)?).checked_sub(1)?;
    let (month, day) = (pair(m1, m2)? as usize, pair(d1, d2)?.checked_sub(1)?);
    let &[start, end] = DAYS_BEFORE.get(month.checked_sub(1)?..)?.first_chunk()?;
    let with_leap_day = past_years + u32::from(month > 2);
    let days = 365 * past_years + with_leap_day / 4 - with_leap_day / 100
        + with_leap_day / 400
        + start
        + day;
    (start + day < end).then_some(days as i32 - DAYS_FROM_YEAR_1)
}

impl Moment {
    /// Parses an ISO 8601 date, with an optional time that has seconds, and an optional offset.
    pub(super) fn iso(text: &str) -> Option<Self> {
        if let Some(day) = iso_days(text).and_then(NaiveDate::from_epoch_days) {
            return Some(Self { at: day.and_time(NaiveTime::MIN), has_time: false, offset: None });
        }
        let zone = text.get(19..)?.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let (at, offset) = match zone {
            "" if text.as_bytes()[13] == b':' && text.as_bytes()[16] == b':' => {
                (string_to_datetime(&Utc, text).ok()?.naive_utc(), None)
            }
            _ => DateTime::parse_from_rfc3339(text)
                .map(|time| (time.naive_utc(), Some(time.naive_local() - time.naive_utc())))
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
        let local = parsed.to_naive_date().ok()?.and_time(time);
        Some(Self { at: local.checked_sub_signed(offset.unwrap_or_default())?, has_time, offset })
    }
}

/// Parses the start of `text`. Returns `before` with the fields found, and the rest of the text.
fn parse<'a>(before: &Parsed, text: &'a str, format: &str) -> Option<(Parsed, &'a str)> {
    let mut parsed = before.clone();
    let rest = parse_and_remainder(&mut parsed, text, StrftimeItems::new(format)).ok()?;
    Some((parsed, rest))
}
