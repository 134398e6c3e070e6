//! A compact in-memory form for arrays that are kept for long.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt32Array, new_null_array};
use datafusion::arrow::compute::{cast, max, min, take};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::error::Result;

use super::batch;

/// An array in compact form. An all-null array stores nothing. An `Int64` array stores one value if
/// it is constant, or else the narrowest integers that fit. `Utf8View` is stored as `Utf8`.
pub(crate) struct Packed {
    data_type: DataType,
    rows: usize,
    values: Option<ArrayRef>,
}

impl Packed {
    pub(crate) fn of(array: &ArrayRef) -> Result<Self> {
        let values = match array.data_type() {
            _ if array.null_count() == array.len() => None,
            DataType::Int64 => Some(narrow(array)?),
            DataType::Utf8View => Some(cast(array, &DataType::Utf8)?),
            _ => Some(array.clone()),
        };
        let mut values = values.as_ref().map(batch::compact_array).transpose()?;
        values.iter_mut().for_each(Array::shrink_to_fit);
        Ok(Self { data_type: array.data_type().clone(), rows: array.len(), values })
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>() + self.values.as_ref().map_or(0, Array::get_array_memory_size)
    }

    pub(crate) fn unpack(&self) -> Result<ArrayRef> {
        let Some(values) = &self.values else {
            return Ok(new_null_array(&self.data_type, self.rows));
        };
        let values = cast(values, &self.data_type)?;
        if values.len() == self.rows {
            return Ok(values);
        }
        Ok(take(&values, &UInt32Array::from_value(0, self.rows), None)?)
    }
}

fn narrow(array: &ArrayRef) -> Result<ArrayRef> {
    let longs = array.as_primitive::<Int64Type>();
    let [low, high] = [min(longs), max(longs)].map(Option::unwrap_or_default);
    let fits = |bits: u32| low >= -1 << (bits - 1) && high < 1 << (bits - 1);
    Ok(match () {
        _ if low == high && array.null_count() == 0 => {
            take(array, &UInt32Array::from(vec![0]), None)?
        }
        _ if fits(8) => cast(array, &DataType::Int8)?,
        _ if fits(16) => cast(array, &DataType::Int16)?,
        _ if fits(32) => cast(array, &DataType::Int32)?,
        _ => array.clone(),
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::Int64Array;

    use super::*;

    #[test]
    fn integers_at_the_edge_of_each_width_come_back() {
        let edges = [7, 15, 31, 62].into_iter().flat_map(|bit| [1i64 << bit, -1 << bit]);
        for value in edges.flat_map(|edge| [edge - 1, edge, edge + 1]).map(Some) {
            for values in [[value; 3], [value, None, value], [Some(0), value, None], [None; 3]] {
                let array: ArrayRef = Arc::new(Int64Array::from(values.to_vec()));
                assert_eq!(&Packed::of(&array).unwrap().unpack().unwrap(), &array);
            }
        }
    }
}
