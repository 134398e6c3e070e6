//! Ordering rows by several columns at once.
//!
//! Each value is replaced by its rank in a sample, so that skew and types do not matter. A row's
//! ranks are the coordinates of a point, and rows are sorted along a Hilbert curve through those
//! points. That clusters like Z-order but without its jumps, each of which gives a file bounds that
//! span the table.

use datafusion::arrow::array::{ArrayRef, UInt64Array};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::error::Result;

pub(super) const MAX_DIMENSIONS: usize = 8;
const SAMPLE_BITS: u32 = 13;
/// Values that agree in this many leading bytes get the same rank.
const MAX_VALUE_BYTES: usize = 128;

/// A uniform sample of rows. It holds at most a megabyte for each column.
pub(super) struct CurveSample {
    axes: Vec<Axis>,
    rows: usize,
    random: fastrand::Rng,
}

struct Axis {
    converter: RowConverter,
    values: Vec<Box<[u8]>>,
}

fn cut(value: &[u8]) -> &[u8] {
    &value[..value.len().min(MAX_VALUE_BYTES)]
}

impl CurveSample {
    pub(crate) fn try_new(kinds: impl Iterator<Item = DataType>) -> Result<Self> {
        let axis = |kind| {
            Ok(Axis { converter: RowConverter::new(vec![SortField::new(kind)])?, values: vec![] })
        };
        Ok(Self {
            axes: kinds.map(axis).collect::<Result<_>>()?,
            rows: 0,
            random: fastrand::Rng::with_seed(0),
        })
    }

    pub(crate) fn push(&mut self, columns: &[ArrayRef]) -> Result<()> {
        for row in 0..columns[0].len() {
            let slot = if self.rows >> SAMPLE_BITS == 0 {
                self.rows
            } else {
                self.random.usize(..=self.rows)
            };
            self.rows += 1;
            for (axis, column) in
                self.axes.iter_mut().zip(columns).filter(|_| slot >> SAMPLE_BITS == 0)
            {
                let value =
                    cut(axis.converter.convert_columns(&[column.slice(row, 1)])?.row(0).data())
                        .into();
                match axis.values.get_mut(slot) {
                    Some(held) => *held = value,
                    None => axis.values.push(value),
                }
            }
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Curve {
        self.axes.iter_mut().for_each(|axis| axis.values.sort_unstable());
        Curve { bits: SAMPLE_BITS.min(u64::BITS / self.axes.len() as u32), axes: self.axes }
    }
}

pub(super) struct Curve {
    axes: Vec<Axis>,
    /// The number of bits in each coordinate.
    bits: u32,
}

impl Curve {
    /// How far along the curve each row is.
    pub(super) fn positions(&self, columns: &[ArrayRef]) -> Result<UInt64Array> {
        let mut points = vec![[0; MAX_DIMENSIONS]; columns[0].len()];
        for (at, (Axis { converter, values }, column)) in self.axes.iter().zip(columns).enumerate()
        {
            let rows = converter.convert_columns(std::slice::from_ref(column))?;
            for (point, value) in points.iter_mut().zip(&rows) {
                let rank = values.partition_point(|held| **held < *cut(value.data()));
                point[at] = ((rank << self.bits) / (values.len() + 1)) as u32;
            }
        }
        Ok(UInt64Array::from_iter_values(
            points.iter_mut().map(|point| hilbert(&mut point[..self.axes.len()], self.bits)),
        ))
    }
}

/// A point's position, by the method of Skilling's "Programming the Hilbert curve" (2004).
fn hilbert(point: &mut [u32], bits: u32) -> u64 {
    for bit in (1..bits).rev() {
        let below = (1 << bit) - 1;
        for axis in 0..point.len() {
            // Transforms the lower bits, by a reflection or by an exchange of two axes.
            let is_upper = (point[axis] >> bit & 1).wrapping_neg();
            let exchanged = (point[0] ^ point[axis]) & below & !is_upper;
            point[0] ^= below & is_upper | exchanged;
            point[axis] ^= exchanged;
        }
    }
    // The interleaved bits are now the position's Gray code.
    let digits = (0..bits).rev().flat_map(|bit| point.iter().map(move |x| u64::from(x >> bit & 1)));
    digits.fold(0, |position, digit| position << 1 | (position & 1 ^ digit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_curve_visits_every_point_without_a_jump() {
        for (axes, bits) in [(2, 5), (3, 3), (4, 2), (8, 1)] {
            let point = |n: u32| {
                Vec::from_iter((0..axes).map(|axis| n >> (axis * bits) & ((1 << bits) - 1)))
            };
            let mut points = Vec::from_iter((0..1 << (axes * bits)).map(point));
            points.sort_by_key(|point| hilbert(&mut point.clone(), bits));
            for pair in points.windows(2) {
                assert_eq!(
                    pair[0].iter().zip(&pair[1]).map(|(a, b)| a.abs_diff(*b)).sum::<u32>(),
                    1
                );
            }
        }
    }
}
