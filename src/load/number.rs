//! Numbers, with a decimal point or a decimal comma.

use std::borrow::Cow;

/// A double keeps any number of so many digits.
const DOUBLE_DIGITS: usize = 15;
const POWERS_OF_TEN: [i64; 19] = {
    let (mut powers, mut at) = ([1; 19], 1);
    while at < powers.len() {
        (powers[at], at) = (10 * powers[at - 1], at + 1);
    }
    powers
};
/// What may stand between thousands, apart from the other of point and comma.
const GROUPERS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Number<'a> {
    /// With a point, and no separators of thousands.
    text: Cow<'a, str>,
    /// The digits before the point, without leading zeros.
    pub whole: usize,
    /// The digits after it.
    pub scale: usize,
    pub has_exponent: bool,
    /// Whether it is spelt as codes and telephone numbers are: `007`, `+44`, `555 010`.
    pub is_code: bool,
}

/// A number as programs write it: up to 18 digits, with perhaps a minus and a point.
#[derive(Debug, Clone, Copy)]
pub(super) struct PlainNumber {
    size: u64,
    is_negative: bool,
    /// The digits before the point, and after it.
    pub whole: usize,
    pub scale: usize,
}

impl PlainNumber {
    #[inline(always)]
    pub(super) fn read(text: &str) -> Option<Self> {
        let digits = text.as_bytes().strip_prefix(b"-").unwrap_or(text.as_bytes());
        let (mut size, mut whole) = (0, digits.len());
        if !(1..=18).contains(&whole) {
            return None;
        }
        for (at, &byte) in digits.iter().enumerate() {
            match byte {
                b'0'..=b'9' => size = size * 10 + u64::from(byte - b'0'),
                b'.' if whole == digits.len() && at + 1 < whole => whole = at,
                _ => return None,
            }
        }
        let (is_negative, scale) =
            (digits.len() < text.len(), digits.len().saturating_sub(whole + 1));
        (whole == 1 || whole > 1 && digits[0] != b'0').then_some(Self {
            size,
            is_negative,
            whole,
            scale,
        })
    }

    /// Its value without the point.
    pub(super) fn digits(self) -> i64 {
        if self.is_negative { -(self.size as i64) } else { self.size as i64 }
    }

    /// Whether it is like `1.234`, in which the point may separate thousands.
    pub(super) fn may_be_thousands(self) -> bool {
        self.scale == 3 && (1_000..1_000_000).contains(&self.size)
    }

    /// Its value times ten to the `scale`, if it has no more places than that.
    #[inline]
    pub(super) fn unscaled_to(self, scale: i8) -> Option<i128> {
        let power = POWERS_OF_TEN.get(usize::try_from(scale).ok()?.checked_sub(self.scale)?)?;
        Some(i128::from(self.digits()) * i128::from(*power))
    }

    /// The nearest double, if that keeps its digits. Both sides of the division are then exact.
    #[inline]
    pub(super) fn to_double(self) -> Option<f64> {
        let size = self.size as i64 as f64 / POWERS_OF_TEN[self.scale] as f64;
        (self.whole + self.scale <= DOUBLE_DIGITS).then_some(if self.is_negative {
            -size
        } else {
            size
        })
    }
}

/// The ways in which a text is a number.
pub(super) enum NumberReading<'a> {
    /// It has no point or comma.
    Plain(Number<'a>),
    /// Only with this as its decimal mark.
    Only(char, Number<'a>),
    /// As `1,234`, whose one mark may be the decimal one or not.
    Either(char),
}

impl<'a> NumberReading<'a> {
    /// Reads with the decimal mark that was `given`, or else with both.
    pub(super) fn of(text: &'a str, given: Option<char>) -> Option<Self> {
        let Some(mark) = text.bytes().find(|byte| b".,".contains(byte)).map(char::from) else {
            return Number::read(text, '.').map(Self::Plain);
        };
        let with = |mark| Number::read(text, mark).filter(|_| given.is_none_or(|own| own == mark));
        match (with('.'), with(',')) {
            (Some(_), Some(_)) => Some(Self::Either(mark)),
            (Some(number), None) => Some(Self::Only('.', number)),
            (None, number) => number.map(|number| Self::Only(',', number)),
        }
    }
}

impl<'a> Number<'a> {
    pub(super) fn read(text: &'a str, mark: char) -> Option<Self> {
        let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (digits, exponent) = match unsigned.split_once(['e', 'E']) {
            Some((digits, exponent)) => (digits, Some(exponent.parse::<i16>().ok()?)),
            None => (unsigned, None),
        };
        let (whole, fraction) = digits.split_once(mark).unwrap_or((digits, ""));
        if !is_digits(fraction) || whole.len() + fraction.len() == 0 {
            return None;
        }
        let grouper = whole.chars().find(|c| !c.is_ascii_digit());
        let mut own = Cow::Borrowed(text);
        if let Some(grouper) = grouper {
            let mut groups = whole.split(grouper);
            let is_first = |first: &str| (1..=3).contains(&first.len()) && !first.starts_with('0');
            let is_grouped = (GROUPERS.contains(&grouper) || ['.', ','].contains(&grouper))
                && groups.next().is_some_and(is_first)
                && groups.all(|group| group.len() == 3 && is_digits(group));
            own = is_grouped.then(|| text.replace(grouper, ""))?.into();
        }
        if mark == ',' {
            own = own.replace(',', ".").into();
        }
        let is_whole = fraction.is_empty();
        Some(Self {
            text: own,
            whole: whole.trim_start_matches('0').bytes().filter(u8::is_ascii_digit).count(),
            scale: fraction.len(),
            has_exponent: exponent.is_some(),
            is_code: whole.len() > 1 && whole.starts_with('0')
                || is_whole && (text.starts_with('+') || grouper == Some(' ')),
        })
    }

    pub(super) fn parse<T: std::str::FromStr>(&self) -> Option<T> {
        self.text.parse().ok()
    }

    /// Its value times ten to the `scale`, if that is a whole number.
    pub(super) fn unscaled(&self, scale: i8) -> Option<i128> {
        let (mantissa, exponent) = self.text.split_once(['e', 'E']).unwrap_or((&self.text, "0"));
        let digits = digits_of(mantissa);
        let significant = digits.trim_end_matches('0');
        if significant.is_empty() {
            return Some(0);
        }
        let zeros = (digits.len() - significant.len()) as i64;
        let shift = exponent.parse::<i64>().ok()? + i64::from(scale) + zeros - self.scale as i64;
        let power = 10_i128.checked_pow(shift.try_into().ok()?)?;
        let size = significant.parse::<i128>().ok()?.checked_mul(power)?;
        Some(if mantissa.starts_with('-') { -size } else { size })
    }

    /// How many digits matter, if the nearest double would be shown with others.
    pub(super) fn digits_lost_by_double(&self) -> Option<usize> {
        if self.whole + self.scale <= DOUBLE_DIGITS && !self.has_exponent {
            return None;
        }
        let significant = |text: &str| {
            digits_of(text.split(['e', 'E']).next().unwrap_or(text)).trim_matches('0').to_owned()
        };
        let own = significant(&self.text);
        match self.parse::<f64>().filter(|&double| double.is_normal() || own.is_empty()) {
            Some(double) => (significant(&format!("{double:e}")) != own).then_some(own.len()),
            None => Some(usize::MAX),
        }
    }
}

fn digits_of(text: &str) -> String {
    text.chars().filter(char::is_ascii_digit).collect()
}

/// NaN or an infinity.
pub(super) fn not_finite<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.parse().ok().filter(|_| text.ends_with(char::is_alphabetic))
}
