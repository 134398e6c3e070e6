//! Partition transforms: what a file's partition says about the values of a column.

use std::fmt;
use std::sync::Arc;

use chrono::{Datelike, NaiveDate};
use datafusion::arrow::array::{ArrayRef, AsArray, Int32Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int32Type, Int64Type};
use datafusion::arrow::error::ArrowError;
use datafusion::error::Result;
use serde::{Deserialize, Serialize};

use super::datum::Datum;
use super::schema::Primitive;
use crate::error::error;
use crate::zone::MICROS_PER_DAY;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub(crate) enum Transform {
    Identity,
    Bucket(u32),
    Truncate(u32),
    Year,
    Month,
    Day,
    Hour,
    Void,
    /// One that Weir does not implement. Its partitions are never pruned.
    Other(String),
}

const NAMED: [(&str, Transform); 6] = [
    ("identity", Transform::Identity),
    ("year", Transform::Year),
    ("month", Transform::Month),
    ("day", Transform::Day),
    ("hour", Transform::Hour),
    ("void", Transform::Void),
];

impl From<String> for Transform {
    fn from(name: String) -> Self {
        let parameter = |start| {
            let number = name.strip_prefix(start)?.strip_suffix(']')?.parse::<i32>().ok()?;
            (number > 0).then_some(number as u32)
        };
        let named = NAMED.into_iter().find(|(own, _)| *own == name).map(|(_, own)| own);
        (named.or_else(|| parameter("bucket[").map(Self::Bucket)))
            .or_else(|| parameter("truncate[").map(Self::Truncate))
            .unwrap_or_else(|| Self::Other(name.clone()))
    }
}

impl fmt::Display for Transform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bucket(count) => write!(f, "bucket[{count}]"),
            Self::Truncate(width) => write!(f, "truncate[{width}]"),
            Self::Other(name) => f.write_str(name),
            _ => NAMED.iter().filter(|(_, own)| own == self).try_for_each(|own| f.write_str(own.0)),
        }
    }
}

impl From<Transform> for String {
    fn from(transform: Transform) -> Self {
        transform.to_string()
    }
}

/// How many of a date's or timestamp's units make a day.
fn units_per_day(kind: &Primitive) -> Option<i64> {
    match kind {
        Primitive::Date => Some(1),
        Primitive::Timestamp { is_nanos, .. } => {
            Some(MICROS_PER_DAY * if *is_nanos { 1000 } else { 1 })
        }
        _ => None,
    }
}

impl Transform {
    /// The type of the partition values, if the transform takes a column of type `source`.
    pub(crate) fn result_type(&self, source: &Primitive) -> Option<Primitive> {
        use Primitive::*;
        match (self, source) {
            (_, Variant | Unknown | Other(_)) | (Self::Bucket(_), Boolean | Float | Double) => None,
            (Self::Bucket(_), _) => Some(Int),
            (Self::Void, _) => Some(source.clone()),
            (Self::Day, Date | Timestamp { .. }) => Some(Date),
            _ => self.ordered_type(source),
        }
    }

    /// The partition values of a column of type `source`, which the transform must take.
    pub(crate) fn apply(&self, values: &ArrayRef, source: &Primitive) -> Result<ArrayRef> {
        let misfit = || error!(Unsupported, "Weir cannot partition a {source} by {self}");
        Ok(match self {
            Self::Identity => Arc::clone(values),
            Self::Void => Arc::new(Int32Array::new_null(values.len())),
            Self::Bucket(_) => {
                let values = Datum::all_of(values).ok_or_else(misfit)?;
                let bucket = |value: Option<Datum>| Some(self.bucket(&value?, source)? as i32);
                Arc::new(Int32Array::from_iter(values.into_iter().map(bucket)))
            }
            &Self::Truncate(width) => {
                let all = Datum::all_of(values).ok_or_else(misfit)?.into_iter();
                let cut = all.map(|own| own.map(|own| truncate(own, width, source)).transpose());
                let cut = cut.collect::<Result<Vec<_>>>()?;
                Datum::to_array(cut.iter().map(Option::as_ref), source, values.data_type())?
            }
            Self::Year | Self::Month | Self::Day | Self::Hour => {
                let per_day = units_per_day(source).ok_or_else(misfit)?;
                let outside = || ArrowError::ComputeError("a date is outside the calendar".into());
                let period = |time| self.period_of(time, per_day).ok_or_else(outside);
                let times = cast(values, &DataType::Int64)?;
                Arc::new(times.as_primitive::<Int64Type>().try_unary::<_, Int32Type, _>(period)?)
            }
            Self::Other(_) => return Err(misfit()),
        })
    }

    /// The number of the year, month, day or hour since 1970 that a date or timestamp is in.
    fn period_of(&self, time: i64, per_day: i64) -> Option<i32> {
        if *self == Self::Hour {
            return time.checked_div_euclid(per_day / 24)?.try_into().ok();
        }
        let day = time.div_euclid(per_day).try_into().ok()?;
        let date = || NaiveDate::from_epoch_days(day);
        match self {
            Self::Year => Some(date()?.year() - 1970),
            Self::Month => date().map(|date| (date.year() - 1970) * 12 + date.month0() as i32),
            _ => Some(day),
        }
    }

    /// The type of the partition values, if they give bounds of a column of type `source`.
    pub(crate) fn ordered_type(&self, source: &Primitive) -> Option<Primitive> {
        use Primitive::*;
        match (self, source) {
            (Self::Identity, _)
            | (Self::Truncate(_), Int | Long | Decimal(..) | String | Binary) => {
                Some(source.clone())
            }
            (Self::Year | Self::Month | Self::Day, Date | Timestamp { .. })
            | (Self::Hour, Timestamp { .. }) => Some(Int),
            _ => None,
        }
    }

    /// The partition of a value that a query gives for a column of type `source`, if this is the
    /// `bucket` transform.
    pub(crate) fn bucket(&self, value: &Datum, source: &Primitive) -> Option<i64> {
        let Self::Bucket(count) = self else { return None };
        Some((hash(value, source)? % count).into())
    }

    /// Whether a range of partitions may have the least integers too. Java's truncation of those wraps
    /// around to one of the greatest, which stays so if an `int` is promoted.
    pub(crate) fn may_have_wrapped(&self, range: &[Option<Datum>; 2]) -> bool {
        let (&Self::Truncate(width), [Some(Datum::Long(lower)), upper]) = (self, range) else {
            return false;
        };
        let upper = if let Some(Datum::Long(upper)) = upper { *upper } else { i64::MAX };
        [i32::MAX.into(), i64::MAX].into_iter().any(|most: i64| {
            let excess = (-most - 1).rem_euclid(width.into());
            excess > 0 && (*lower..=upper).contains(&(most - (excess - 1)))
        })
    }

    /// A value of type `source` that is no greater than any in this partition, unless it
    /// [has wrapped](Self::may_have_wrapped).
    pub(crate) fn lower_bound(&self, partition: &Datum, source: &Primitive) -> Option<Datum> {
        match (self, partition) {
            (Self::Identity | Self::Truncate(_), _) => Some(partition.clone()),
            // Old versions of Java put a time before 1970 in the period after its own.
            (_, Datum::Long(period @ ..=0)) => {
                self.start_of(period.checked_sub(1)?, source).map(Datum::Long)
            }
            (_, Datum::Long(period)) => self.start_of(*period, source).map(Datum::Long),
            _ => None,
        }
    }

    /// A value of type `source` that is no less than any in this partition.
    pub(crate) fn upper_bound(&self, partition: &Datum, source: &Primitive) -> Option<Datum> {
        match (self, partition) {
            (Self::Identity, _) => Some(partition.clone()),
            (Self::Truncate(width), Datum::Long(value)) => {
                value.checked_add(i64::from(*width) - 1).map(Datum::Long)
            }
            (Self::Truncate(width), Datum::Decimal(value)) => {
                value.checked_add(i128::from(*width) - 1).map(Datum::Decimal)
            }
            (Self::Truncate(_), Datum::Bytes(prefix)) => {
                // The least ASCII increment is above all that has the prefix, and is still text.
                let last = prefix.iter().rposition(|byte| *byte < 0x7f)?;
                Some(Datum::Bytes([&prefix[..last], &[prefix[last] + 1]].concat()))
            }
            (_, Datum::Long(period)) => {
                Some(Datum::Long(self.start_of(period.checked_add(1)?, source)?.checked_sub(1)?))
            }
            _ => None,
        }
    }

    /// The first date or timestamp of a year, month, day or hour since 1970.
    fn start_of(&self, period: i64, source: &Primitive) -> Option<i64> {
        let per_day = units_per_day(source)?;
        let months = match self {
            Self::Hour => return period.checked_mul(per_day / 24),
            Self::Day => return period.checked_mul(per_day),
            Self::Month => period,
            Self::Year => period.checked_mul(12)?,
            _ => return None,
        };
        let year = i32::try_from(1970 + months.div_euclid(12)).ok()?;
        let first = NaiveDate::from_ymd_opt(year, months.rem_euclid(12) as u32 + 1, 1)?;
        i64::from(first.to_epoch_days()).checked_mul(per_day)
    }
}

/// The least integers wrap around, as they do in Java, whose readers prune by the same value.
fn truncate(value: Datum, width: u32, kind: &Primitive) -> Result<Datum> {
    Ok(match value {
        Datum::Long(n) => {
            let fits = |cut: &i64| *kind != Primitive::Int || i32::try_from(*cut).is_ok();
            Datum::Long(n.checked_sub(n.rem_euclid(width.into())).filter(fits).ok_or_else(|| {
                error!(
                    InvalidInput,
                    "the partition truncate({width}) of {n} is below the least {kind}, where other \
                     engines would not find it; use another value, or a null"
                )
            })?)
        }
        Datum::Decimal(n) => Datum::Decimal(n - n.rem_euclid(width.into())),
        text => text.prefix(width as usize, kind),
    })
}

/// The hash by which values are put in buckets, without its sign bit.
fn hash(value: &Datum, kind: &Primitive) -> Option<u32> {
    let bytes = match (value, kind) {
        (Datum::Long(nanos), Primitive::Time | Primitive::Timestamp { is_nanos: true, .. }) => {
            Datum::Long(nanos.div_euclid(1000)).to_hashed_bytes()?
        }
        _ => value.to_hashed_bytes()?,
    };
    Some(murmur3::murmur3_32(&mut &bytes[..], 0).ok()? & i32::MAX as u32)
}

#[cfg(test)]
mod tests {
    use chrono::{DateTime, Datelike};
    use proptest::prelude::*;

    use super::*;

    /// The values are those of the specification's appendix.
    #[test]
    fn hashes_are_the_specifications() {
        let of = |value, kind| hash(&value, &kind).unwrap();
        let positive = |hash: i32| (hash & i32::MAX) as u32;
        assert_eq!(of(Datum::Long(34), Primitive::Int), positive(2017239379));
        assert_eq!(of(Datum::Decimal(1420), Primitive::Decimal(9, 2)), positive(-500754589));
        assert_eq!(of(Datum::Long(17486), Primitive::Date), positive(-653330422));
        assert_eq!(of(Datum::Bytes("iceberg".into()), Primitive::String), positive(1210000089));
    }

    fn encloses(transform: Transform, partition: i64, value: i64, kind: &Primitive) -> bool {
        let partition = Datum::Long(partition);
        match (transform.lower_bound(&partition, kind), transform.upper_bound(&partition, kind)) {
            (Some(Datum::Long(lower)), Some(Datum::Long(upper))) => {
                (lower..=upper).contains(&value)
            }
            _ => false,
        }
    }

    proptest! {
        #[test]
        fn a_partition_encloses_its_values(micros in -(1_i64 << 55)..1 << 55, width in 1..9_u32) {
            let kind = Primitive::Timestamp { is_nanos: false, has_zone: false };
            let time = DateTime::from_timestamp_micros(micros).unwrap();
            let year = i64::from(time.year() - 1970);
            for (transform, partition) in [
                (Transform::Year, year),
                (Transform::Month, 12 * year + i64::from(time.month0())),
                (Transform::Day, micros.div_euclid(MICROS_PER_DAY)),
                (Transform::Hour, micros.div_euclid(MICROS_PER_DAY / 24)),
            ] {
                prop_assert!(encloses(transform, partition, micros, &kind));
            }
            let floor = micros - micros.rem_euclid(width.into());
            prop_assert!(encloses(Transform::Truncate(width), floor, micros, &Primitive::Long));
        }

        #[test]
        fn a_prefix_encloses_its_texts(text: String, width in 1..9_u32) {
            let prefix = Datum::Bytes(String::from_iter(text.chars().take(width as usize)).into());
            let upper = Transform::Truncate(width).upper_bound(&prefix, &Primitive::String);
            if let Some(Datum::Bytes(upper)) = upper {
                prop_assert!(String::from_utf8(upper).unwrap() > text);
            }
        }
    }
}
