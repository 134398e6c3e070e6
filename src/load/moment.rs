//! The common spellings of dates and times.

use chrono::format::{Parsed, StrftimeItems, parse_and_remainder};
use chrono::{Datelike, NaiveDateTime, NaiveTime, TimeDelta};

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
        // A year of two digits could be the day, and is not of the first century.
        let any_recent = |formats: &[&str]| any(formats).filter(|moment| moment.at.year() >= 1000);
        if let Some(moment) = any_recent(options.date_format.as_deref().as_slice()) {
            return Some(Self::Plain(moment));
        }
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        if unsigned.bytes().take_while(u8::is_ascii_digit).count() >= 4 {
            return any(&YEAR_FIRST).map(Self::Plain);
        }
        // Dates with dots have their day first wherever they are written.
        let is_dotted = text.bytes().find(|byte| !byte.is_ascii_digit()) == Some(b'.');
        let given = options.date_order.or(is_dotted.then_some(DateOrder::DayFirst));
        let in_order =
            |order, formats| given.is_none_or(|own| own == order).then(|| any_recent(formats))?;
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

impl Moment {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings() {
        let read = |text| match Reading::of(text, &ReadOptions::default()) {
            None => "none".to_owned(),
            Some(Reading::Either { .. }) => "either".to_owned(),
            Some(Reading::Plain(moment) | Reading::Only(_, moment)) => moment.at.to_string(),
        };
        let dates = "2025-01-31|2025/1/31|31/01/2025|1/31/2025|31.1.2025|31 Jan 2025|31-JAN-2025|\
                     January 31, 2025";
        for text in dates.split('|') {
            assert_eq!(read(text), "2025-01-31 00:00:00", "{text}");
        }
        let times = "2025-01-31T14:30:00Z|2025-01-31 14:30|1/31/2025 2:30 PM|\
                     2025-01-31 16:30:00.000+02|2025-01-31T09:00:00-05:30|2025-01-31 14:30:00 UTC";
        for text in times.split('|') {
            assert_eq!(read(text), "2025-01-31 14:30:00", "{text}");
        }
        for text in ["03/04/25", "2025-02-30", "2025-01-31x", "2025-01-31 14:30 EST", "20250131"] {
            assert_eq!(read(text), "none", "{text}");
        }
        assert_eq!([read("03/04/2025"), read("04/04/2025")], ["either", "2025-04-04 00:00:00"]);
    }
}
