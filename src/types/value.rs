//! The text of dates, timestamps and decimals, which statistics and partition values share.

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime};
use datafusion::arrow::compute::kernels::cast_utils::parse_decimal;
use datafusion::arrow::datatypes::Decimal128Type;

/// Reads a date, as days since the epoch.
pub(crate) fn parse_date(text: &str) -> Option<i32> {
    Some(text.parse::<NaiveDate>().ok()?.to_epoch_days())
}

/// Reads a timestamp, as microseconds since the epoch. One without an offset is in UTC.
///
/// Offsets may have seconds, as Java writes them for the local mean times of old dates.
pub(crate) fn parse_timestamp(text: &str) -> Option<i64> {
    let (date, rest) = text.split_once(['T', ' ']).unwrap_or((text, "00:00"));
    let (time, offset) = rest.split_at(rest.find(['Z', '+', '-']).unwrap_or(rest.len()));
    let time: NaiveTime = time.trim_end().parse().ok()?;
    let local = date.parse::<NaiveDate>().ok()?.and_time(time).and_utc().timestamp_micros();
    local.checked_sub(parse_offset(offset)? * 1_000_000)
}

/// Whether a timestamp's text gives its offset from UTC.
pub(crate) fn has_offset(text: &str) -> bool {
    text.split_once([' ', 'T']).is_some_and(|(_, time)| time.contains(['Z', '+', '-']))
}

/// Reads an offset from UTC, in seconds.
fn parse_offset(text: &str) -> Option<i64> {
    if matches!(text, "" | "Z") {
        return Some(0);
    }
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let digits: Vec<u8> = text.bytes().skip(1).filter(|&byte| byte != b':').collect();
    if ![2, 4, 6].contains(&digits.len()) || !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let number = |pair: &[u8]| i64::from((pair[0] - b'0') * 10 + (pair[1] - b'0'));
    Some(sign * digits.chunks(2).zip([3600, 60, 1]).map(|(n, unit)| number(n) * unit).sum::<i64>())
}

/// Reads a decimal, as its unscaled value. Digits beyond `scale` are dropped.
pub(crate) fn parse_unscaled(text: &str, scale: i8) -> Option<i128> {
    // Arrow's parser overflows on exponents that no decimal could have.
    let exponent = text.split_once(['e', 'E']).map_or(Ok(0), |(_, digits)| digits.parse::<i8>());
    if text.len() > 80 || exponent.ok()?.unsigned_abs() > 38 {
        return None;
    }
    parse_decimal::<Decimal128Type>(text, 38, scale).ok()
}

/// A number's text, as its significant digits and the power of ten that they are multiplied by.
pub(crate) fn digits_of(text: &str) -> Option<(String, i64)> {
    let unsigned = text.trim().strip_prefix(['+', '-']).unwrap_or(text.trim());
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let power = i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64;
    Some((digits.trim_start_matches('0').to_owned(), power))
}

/// The date `days` after the epoch, if its year has the four digits that every engine reads.
pub(crate) fn to_date(days: i32) -> Option<NaiveDate> {
    NaiveDate::from_epoch_days(days).filter(|date| (1..=9999).contains(&date.year()))
}

/// The time `micros` after the epoch, if its year has the four digits that every engine reads.
pub(crate) fn to_datetime(micros: i64) -> Option<NaiveDateTime> {
    let time = DateTime::from_timestamp_micros(micros)?.naive_utc();
    (1..=9999).contains(&time.year()).then_some(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_in_every_logged_form() {
        for text in [
            "1970-01-01 01:00:00.25",
            "1970-01-01T01:00:00.250Z",
            "1970-01-01T01:53:28.250+00:53:28",
            "1969-12-31T17:00:00.250-0800",
        ] {
            assert_eq!(parse_timestamp(text), Some(3_600_250_000), "{text}");
        }
        for text in ["", "T", "1970-01-01T", "1970-01-01T00:00:00+1", "1970-13-01 00:00:00"] {
            assert_eq!(parse_timestamp(text), None, "{text}");
        }
    }

    #[test]
    fn decimals_in_every_logged_form() {
        assert_eq!(["7", "7.0", "0.7E+1"].map(|text| parse_unscaled(text, 0)), [Some(7); 3]);
        assert_eq!(parse_unscaled("-1.5e-2", 4), Some(-150));
        assert_eq!(["1e99", "1e", "x", "1e-30000"].map(|text| parse_unscaled(text, 2)), [None; 4]);
    }
}
