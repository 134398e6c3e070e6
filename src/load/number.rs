//! Numbers, with a decimal point or a decimal comma.

use std::borrow::Cow;

use datafusion::arrow::datatypes::MAX_DECIMAL64_FOR_EACH_PRECISION as NINES;

/// A double preserves any number of up to this many digits.
const DOUBLE_DIGITS: usize = 15;
/// The thousands separators, besides whichever of point and comma is not the decimal mark.
const GROUPERS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Number<'a> {
    /// The number with a decimal point, and no thousands separators.
    text: Cow<'a, str>,
    /// The count of digits before the point, without leading zeros.
    pub whole: usize,
    /// The count of digits after the point.
    pub scale: usize,
    pub has_exponent: bool,
    /// Whether the text looks like a code or a telephone number: `007`, `+44`, `555 010`.
    pub is_code: bool,
}

/// A number as programs write it: up to 18 digits, with perhaps a minus and a point.
#[derive(Debug, Clone, Copy)]
pub(super) struct PlainNumber {
    size: u64,
    is_negative: bool,
    /// The counts of digits before and after the point.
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
        let is_plain = whole == 1 || whole > 1 && digits[0] != b'0';
        is_plain.then_some(Self { size, is_negative, whole, scale })
    }

    /// The signed digits without the point: 1234 for `12.34`.
    pub(super) fn digits(self) -> i64 {
        if self.is_negative { -(self.size as i64) } else { self.size as i64 }
    }

    /// Whether the number is like `1.234`, in which the point may separate thousands.
    pub(super) fn may_be_thousands(self) -> bool {
        self.scale == 3 && (1_000..1_000_000).contains(&self.size)
    }

    /// The unscaled value of a decimal with this `scale`, unless the number has more places.
    #[inline]
    pub(super) fn unscaled_to(self, scale: i8) -> Option<i128> {
        let nines = NINES.get(usize::try_from(scale).ok()?.checked_sub(self.scale)?)?;
        Some(i128::from(self.digits()) * i128::from(nines + 1))
    }

    /// The nearest double, if that keeps every digit. Both operands of the division are then exact.
    #[inline]
    pub(super) fn to_double(self) -> Option<f64> {
        let size = self.size as i64 as f64 / (NINES[self.scale] + 1) as f64;
        let double = if self.is_negative { -size } else { size };
        (self.whole + self.scale <= DOUBLE_DIGITS).then_some(double)
    }
}

/// The possible readings of a text as a number.
pub(super) enum NumberReading<'a> {
    /// The text has no point or comma.
    Plain(Number<'a>),
    /// Valid only with this decimal mark.
    Only(char, Number<'a>),
    /// Ambiguous, like `1,234`: this mark may begin a fraction or separate thousands.
    Either(char),
}

impl<'a> NumberReading<'a> {
    /// Parses with the `given` decimal mark, or else tries both point and comma.
    pub(super) fn of(text: &'a str, given: Option<char>) -> Option<Self> {
        let Some(mark) = text.bytes().find(|byte| b".,".contains(byte)).map(char::from) else {
            return Number::read(text, '.').map(Self::Plain);
        };
        let with =
            |mark| Number::read(text, mark).filter(|_| given.is_none_or(|only| only == mark));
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
        let mut normalized = Cow::Borrowed(text);
        if let Some(grouper) = grouper {
            let mut groups = whole.split(grouper);
            let is_first = |first: &str| (1..=3).contains(&first.len()) && !first.starts_with('0');
            let is_grouped = (GROUPERS.contains(&grouper) || ['.', ','].contains(&grouper))
                && groups.next().is_some_and(is_first)
                && groups.all(|group| group.len() == 3 && is_digits(group));
            normalized = is_grouped.then(|| text.replace(grouper, ""))?.into();
        }
        if mark == ',' {
            normalized = normalized.replace(',', ".").into();
        }
        let is_whole = fraction.is_empty();
        Some(Self {
            text: normalized,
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

    /// The unscaled value of a decimal with this `scale`, if no rounding is needed.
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

    /// The count of significant digits, if a round trip through a double would change them.
    pub(super) fn digits_lost_by_double(&self) -> Option<usize> {
        if self.whole + self.scale <= DOUBLE_DIGITS && !self.has_exponent {
            return None;
        }
        let significant = |text: &str| {
            digits_of(text.split(['e', 'E']).next().unwrap_or(text)).trim_matches('0').to_owned()
        };
        let digits = significant(&self.text);
        match self.parse::<f64>().filter(|&double| double.is_normal() || digits.is_empty()) {
            Some(double) => (significant(&format!("{double:e}")) != digits).then_some(digits.len()),
            None => Some(usize::MAX),
        }
    }
}

fn digits_of(text: &str) -> String {
    text.chars().filter(char::is_ascii_digit).collect()
}

/// Parses NaN or an infinity, and no other number.
pub(super) fn not_finite<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.parse().ok().filter(|_| text.ends_with(char::is_alphabetic))
}
