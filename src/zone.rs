//! Time zones, between wall clocks and instants in the years 1 to 9999.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use chrono::{DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, Offset, TimeZone, Utc};
use datafusion::arrow::array::timezone::Tz;
use datafusion::config::ConfigOptions;
use datafusion::error::{DataFusionError, Result};
use serde::{Deserialize, Serialize};

use crate::error::error;

pub(crate) const MICROS_PER_SECOND: i64 = 1_000_000;
pub(crate) const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;

/// The last year for which `chrono-tz` lists changes of daylight saving time.
const LAST_LISTED_YEAR: i32 = 2099;

/// A named zone or a fixed offset. Times are microseconds since 1970, on a wall clock or in UTC.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Zone(Option<(Arc<str>, Tz)>);

impl Zone {
    pub(crate) fn utc() -> Self {
        Self(None)
    }

    pub(crate) fn parse(name: &str) -> Result<Self> {
        if ["utc", "z", "gmt", "+00:00"].iter().any(|utc| utc.eq_ignore_ascii_case(name)) {
            return Ok(Self::utc());
        }
        let zone = name.parse().map_err(|_| {
            error!(
                InvalidInput,
                "there is no time zone '{name}'; give a name such as 'Europe/Oslo', or an offset \
                 such as '+05:30'"
            )
        })?;
        Ok(Self(Some((name.into(), zone))))
    }

    /// The session's zone.
    pub(crate) fn of(options: &ConfigOptions) -> Result<Self> {
        options.execution.time_zone.as_deref().map_or(Ok(Self::utc()), Self::parse)
    }

    pub(crate) fn is_utc(&self) -> bool {
        self.0.is_none()
    }

    fn name(&self) -> &str {
        self.0.as_ref().map_or("UTC", |(name, _)| name)
    }

    pub(crate) fn offset_at(&self, instant: i64) -> FixedOffset {
        match (&self.0, DateTime::from_timestamp_micros(instant)) {
            (Some((_, zone)), Some(time)) => {
                zone.offset_from_utc_datetime(&in_listed_year(time.naive_utc())).fix()
            }
            _ => Utc.fix(),
        }
    }

    fn micros_ahead(&self, instant: i64) -> i64 {
        i64::from(self.offset_at(instant).local_minus_utc()) * MICROS_PER_SECOND
    }

    pub(crate) fn wall_clock(&self, instant: i64) -> i64 {
        instant.saturating_add(self.micros_ahead(instant))
    }

    /// As in PostgreSQL, a time that the clocks repeat is the later one, and a time that they
    /// skip has the offset from before the change.
    pub(crate) fn instant(&self, wall_clock: i64) -> i64 {
        let after = self.micros_ahead(wall_clock.saturating_add(MICROS_PER_DAY));
        let offset = match self.micros_ahead(wall_clock.saturating_sub(after)) == after {
            true => after,
            false => self.micros_ahead(wall_clock.saturating_sub(MICROS_PER_DAY)),
        };
        wall_clock.saturating_sub(offset)
    }

    /// Makes a time an instant or a wall clock, if it is the other.
    pub(crate) fn convert(&self, time: i64, is_instant: bool, wants_instant: bool) -> i64 {
        match (is_instant, wants_instant) {
            (true, false) => self.wall_clock(time),
            (false, true) => self.instant(time),
            _ => time,
        }
    }
}

/// Moves a far time to a listed year that has the same calendar, and so the same changes.
fn in_listed_year(time: NaiveDateTime) -> NaiveDateTime {
    if time.year() <= LAST_LISTED_YEAR {
        return time;
    }
    let calendar =
        |year| NaiveDate::from_yo_opt(year, 1).map(|day| (day.weekday(), day.leap_year()));
    let twin = (0..=LAST_LISTED_YEAR).rev().find(|&year| calendar(year) == calendar(time.year()));
    twin.and_then(|year| time.with_year(year)).unwrap_or(time)
}

impl From<Zone> for String {
    fn from(zone: Zone) -> Self {
        zone.name().to_owned()
    }
}

impl TryFrom<String> for Zone {
    type Error = DataFusionError;

    fn try_from(name: String) -> Result<Self> {
        Self::parse(&name)
    }
}

impl PartialEq for Zone {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Zone {}

impl Hash for Zone {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}
