//! Single values of primitive types, as in bounds and partitions.

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int64Array,
    StringArray,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use datafusion::error::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::schema::Primitive;
use crate::zone::MICROS_PER_DAY;

/// A value that is not null. It is as wide as its type could be promoted to, so it stays equal to
/// itself when an `int` becomes a `long`, or a `float` a `double`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Datum {
    Boolean(bool),
    /// An integer, or the count of a date, time or timestamp.
    Long(i64),
    /// The bits of a double. All NaNs have the same.
    Double(u64),
    /// An unscaled value.
    Decimal(i128),
    /// Text, bytes or a UUID.
    Bytes(Vec<u8>),
}

impl Datum {
    pub(crate) fn double(value: f64) -> Self {
        Self::Double(if value.is_nan() { f64::NAN } else { value }.to_bits())
    }

    /// A decimal whose unscaled value is this big-endian two's complement number.
    pub(crate) fn decimal(bytes: &[u8]) -> Option<Self> {
        let mut whole = [if *bytes.first()? >= 0x80 { 0xff } else { 0 }; 16];
        whole[16_usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
        Some(Self::Decimal(i128::from_be_bytes(whole)))
    }

    pub(crate) fn is_nan(&self) -> bool {
        *self == Self::double(f64::NAN)
    }

    /// Reads the specification's binary form. A bound may be of a type that `kind` was promoted from.
    pub(crate) fn from_bytes(bytes: &[u8], kind: &Primitive) -> Option<Self> {
        use Primitive::*;
        let int = || bytes.try_into().ok().map(|own| i64::from(i32::from_le_bytes(own)));
        let long = || bytes.try_into().ok().map(i64::from_le_bytes);
        match kind {
            Boolean => Some(Self::Boolean(*bytes.first()? != 0)),
            Int | Long | Date | Time => int().or_else(long).map(Self::Long),
            Timestamp { is_nanos, .. } => {
                let per_day = if *is_nanos { 1000 * MICROS_PER_DAY } else { MICROS_PER_DAY };
                long().or_else(|| int()?.checked_mul(per_day)).map(Self::Long)
            }
            Float | Double => {
                let float = bytes.try_into().ok().map(|own| f64::from(f32::from_le_bytes(own)));
                float.or_else(|| bytes.try_into().ok().map(f64::from_le_bytes)).map(Self::double)
            }
            Decimal(..) => Self::decimal(bytes),
            String | Uuid | Fixed(_) | Binary => Some(Self::Bytes(bytes.to_vec())),
            Variant | Unknown | Other(_) => None,
        }
    }

    /// The bytes that the `bucket` transform hashes.
    pub(super) fn to_hashed_bytes(&self) -> Option<Vec<u8>> {
        match self {
            Self::Long(value) => Some(value.to_le_bytes().into()),
            Self::Decimal(value) => {
                // As few bytes as keep one bit of the sign.
                let sign_bits = value.leading_zeros().max(value.leading_ones());
                Some(value.to_be_bytes()[(sign_bits as usize - 1) / 8..].to_vec())
            }
            Self::Bytes(bytes) => Some(bytes.clone()),
            Self::Boolean(_) | Self::Double(_) => None,
        }
    }

    /// The specification's binary form, for a value of type `kind`.
    pub(crate) fn to_bytes(&self, kind: &Primitive) -> Vec<u8> {
        match (self, kind) {
            (Self::Boolean(value), _) => vec![(*value).into()],
            (Self::Long(value), Primitive::Int | Primitive::Date) => {
                (*value as i32).to_le_bytes().into()
            }
            (Self::Double(bits), Primitive::Float) => {
                (f64::from_bits(*bits) as f32).to_le_bytes().into()
            }
            (Self::Double(bits), _) => bits.to_le_bytes().into(),
            _ => self.to_hashed_bytes().unwrap_or_default(),
        }
    }

    /// The order of two values of one type, in which -0 is below 0.
    pub(crate) fn compare(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Boolean(a), Self::Boolean(b)) => a.cmp(b),
            (Self::Long(a), Self::Long(b)) => a.cmp(b),
            (Self::Double(a), Self::Double(b)) => f64::from_bits(*a).total_cmp(&f64::from_bits(*b)),
            (Self::Decimal(a), Self::Decimal(b)) => a.cmp(b),
            (Self::Bytes(a), Self::Bytes(b)) => a.cmp(b),
            _ => Ordering::Equal,
        }
    }

    /// The first characters of a string, or the first bytes of a binary. Any other value is whole.
    pub(crate) fn prefix(mut self, length: usize, kind: &Primitive) -> Self {
        match (&mut self, kind) {
            (Self::Bytes(text), Primitive::String) => {
                let mut starts = text.iter().positions(|byte| byte & 0xc0 != 0x80);
                let end = starts.nth(length).unwrap_or(text.len());
                text.truncate(end);
            }
            (Self::Bytes(bytes), Primitive::Binary) => bytes.truncate(length),
            _ => {}
        }
        self
    }

    /// The values of an array, if it is of a primitive type.
    pub(crate) fn all_of(values: &dyn Array) -> Option<Vec<Option<Self>>> {
        fn each<T>(
            all: impl IntoIterator<Item = Option<T>>,
            make: fn(T) -> Datum,
        ) -> Vec<Option<Datum>> {
            all.into_iter().map(|value| value.map(make)).collect()
        }
        let cast = |to| cast(values, &to).ok();
        Some(match values.data_type() {
            DataType::Boolean => each(values.as_boolean(), Self::Boolean),
            DataType::Decimal128(..) => {
                each(values.as_primitive::<Decimal128Type>(), Self::Decimal)
            }
            kind if kind.is_integer() || kind.is_temporal() => {
                each(cast(DataType::Int64)?.as_primitive::<Int64Type>(), Self::Long)
            }
            kind if kind.is_floating() => {
                each(cast(DataType::Float64)?.as_primitive::<Float64Type>(), Self::double)
            }
            kind if kind.is_string() || kind.is_binary() => {
                each(cast(DataType::Binary)?.as_binary::<i32>(), |own| Self::Bytes(own.to_vec()))
            }
            _ => return None,
        })
    }

    /// Values of type `kind` as an array of type `to`. One that is not of that type becomes null.
    pub(crate) fn to_array<'a>(
        values: impl Iterator<Item = Option<&'a Self>>,
        kind: &Primitive,
        to: &DataType,
    ) -> Result<ArrayRef> {
        macro_rules! collect {
            ($array:ty, $variant:ident($own:ident) => $value:expr) => {
                <$array>::from_iter(values.map(|value| match value {
                    Some(Self::$variant($own)) => $value,
                    _ => None,
                }))
            };
        }
        let array: ArrayRef = match kind {
            Primitive::Boolean => Arc::new(collect!(BooleanArray, Boolean(own) => Some(*own))),
            Primitive::Float | Primitive::Double => {
                Arc::new(collect!(Float64Array, Double(own) => Some(f64::from_bits(*own))))
            }
            Primitive::Decimal(..) => Arc::new(
                collect!(Decimal128Array, Decimal(own) => Some(*own))
                    .with_data_type(kind.to_arrow()?),
            ),
            Primitive::Uuid => Arc::new(
                collect!(StringArray, Bytes(own) => Uuid::from_slice(own).or_else(|_| Uuid::try_parse_ascii(own)).ok().map(String::from)),
            ),
            Primitive::String | Primitive::Fixed(_) | Primitive::Binary => {
                Arc::new(collect!(BinaryArray, Bytes(own) => Some(own)))
            }
            Primitive::Time => Arc::new(collect!(Int64Array, Long(own) => own.checked_mul(1000))),
            _ => Arc::new(collect!(Int64Array, Long(own) => Some(*own))),
        };
        Ok(cast(&array, to)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_takes_as_few_bytes_as_keep_its_sign() {
        let kind = Primitive::Decimal(38, 0);
        for (value, bytes) in
            [(0, &[0][..]), (127, &[127]), (128, &[0, 128]), (-128, &[128]), (-129, &[255, 127])]
        {
            assert_eq!(Datum::Decimal(value).to_hashed_bytes().unwrap(), bytes);
            assert_eq!(Datum::from_bytes(bytes, &kind), Some(Datum::Decimal(value)));
        }
    }

    #[test]
    fn a_bound_from_before_a_promotion_has_the_new_type() {
        let timestamp = Primitive::Timestamp { is_nanos: false, has_zone: false };
        let two = 2_i32.to_le_bytes();
        assert_eq!(Datum::from_bytes(&two, &Primitive::Long), Some(Datum::Long(2)));
        assert_eq!(Datum::from_bytes(&two, &timestamp), Some(Datum::Long(2 * MICROS_PER_DAY)));
        let half = 0.5_f32.to_le_bytes();
        assert_eq!(Datum::from_bytes(&half, &Primitive::Double), Some(Datum::double(0.5)));
    }
}
