//! Ordering rows by several columns at once.
//!
//! Each value is replaced by its rank in a sample, so that skew and types do not matter. A row's
//! ranks are the coordinates of a point, and rows are sorted along a Hilbert curve through those
//! points. That clusters like Z-order but without its jumps, each of which gives a file bounds that
//! span the table.

use datafusion::arrow::array::{ArrayRef, UInt64Array};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::row::{Row, RowConverter, SortField};
use datafusion::error::Result;

use crate::engine::memory::batch;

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

/// The start of a value, by which most are ranked.
fn prefix(value: &[u8]) -> u128 {
    let [high, low] = batch::key_prefix(value);
    u128::from(high) << 64 | u128::from(low)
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
        let prefixes = self.axes.iter().map(|axis| Prefixes::of(&axis.values));
        let bits = SAMPLE_BITS.min(u64::BITS / self.axes.len() as u32);
        Curve { prefixes: prefixes.collect(), axes: self.axes, bits }
    }
}

pub(super) struct Curve {
    axes: Vec<Axis>,
    prefixes: Vec<Prefixes>,
    /// The number of bits in each coordinate.
    bits: u32,
}

/// The [`prefix`] of each sampled value of an axis, in order, and a table that narrows a search of
/// them. The table splits their range into equal buckets.
struct Prefixes {
    sorted: Vec<u128>,
    least: u128,
    /// A bucket is `1 << shift` wide.
    shift: u32,
    /// For each bucket, and for the end, the number of prefixes in earlier buckets.
    starts: Vec<u16>,
}

impl Prefixes {
    const BUCKET_BITS: u32 = SAMPLE_BITS + 1;

    fn of(values: &[Box<[u8]>]) -> Self {
        let sorted = Vec::from_iter(values.iter().map(|value| prefix(value)));
        let [least, greatest] = [sorted.first(), sorted.last()].map(|end| *end.unwrap_or(&0));
        let shift =
            (u128::BITS - (greatest - least).leading_zeros()).saturating_sub(Self::BUCKET_BITS);
        let start = |bucket| sorted.partition_point(|held| (held - least) >> shift < bucket) as u16;
        Self { starts: (0..=1 << Self::BUCKET_BITS).map(start).collect(), sorted, least, shift }
    }

    /// How many are less than `prefix`.
    fn rank(&self, prefix: u128) -> usize {
        let bucket = prefix.saturating_sub(self.least) >> self.shift;
        let bucket = bucket.min((1 << Self::BUCKET_BITS) - 1) as usize;
        let (start, end) = (usize::from(self.starts[bucket]), usize::from(self.starts[bucket + 1]));
        start + self.sorted[start..end].partition_point(|&held| held < prefix)
    }
}

impl Curve {
    /// How far along the curve each row is.
    pub(super) fn positions(&self, columns: &[ArrayRef]) -> Result<UInt64Array> {
        let mut points = vec![];
        for ((axis, prefixes), column) in self.axes.iter().zip(&self.prefixes).zip(columns) {
            let rows = axis.converter.convert_columns(std::slice::from_ref(column))?;
            let scale = f64::from(1 << self.bits) / (axis.values.len() + 1) as f64;
            let coordinate = |value: Row| {
                let (value, start) = (cut(value.data()), prefix(value.data()));
                let mut rank = prefixes.rank(start);
                if value.len() > size_of::<u128>() && prefixes.sorted.get(rank) == Some(&start) {
                    rank += axis.values[rank..].partition_point(|held| **held < *value);
                }
                (rank as f64 * scale) as u16
            };
            points.push(rows.iter().map(coordinate).collect());
        }
        Ok(hilbert(&mut points, self.bits).into())
    }
}

/// The positions of points, by the method of Skilling's "Programming the Hilbert curve" (2004).
/// Each of `axes` has one coordinate of every point, so that each step is a vectorized loop.
fn hilbert(axes: &mut [Vec<u16>], bits: u32) -> Vec<u64> {
    let [first, others @ ..] = axes else { return vec![] };
    for bit in (1..bits).rev() {
        // Transforms the lower bits, by a reflection or by an exchange of two axes.
        let below = (1 << bit) - 1;
        first.iter_mut().for_each(|x| *x ^= below & (*x >> bit & 1).wrapping_neg());
        for axis in &mut *others {
            for (x, y) in first.iter_mut().zip(axis) {
                let is_upper = (*y >> bit & 1).wrapping_neg();
                let exchanged = (*x ^ *y) & below & !is_upper;
                *x ^= below & is_upper | exchanged;
                *y ^= exchanged;
            }
        }
    }
    // The interleaved bits are now the position's Gray code.
    let mut positions = vec![0; first.len()];
    for bit in (0..bits).rev() {
        for axis in &*axes {
            for (position, x) in positions.iter_mut().zip(axis) {
                *position = *position << 1 | (*position ^ u64::from(x >> bit)) & 1;
            }
        }
    }
    positions
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_those_of_a_plain_search() {
        let mut random = fastrand::Rng::with_seed(0);
        for bits in [1, 9, 40, 128] {
            let mut number = || random.u128(..) >> random.u32(128 - bits..128);
            let mut numbers = Vec::from_iter((0..500).map(|_| number()));
            numbers.sort_unstable();
            let values = Vec::from_iter(numbers.iter().map(|own| own.to_be_bytes().into()));
            let prefixes = Prefixes::of(&values);
            for wanted in (0..500).map(|_| number()).chain([0, u128::MAX]).chain(numbers.clone()) {
                assert_eq!(prefixes.rank(wanted), numbers.partition_point(|&own| own < wanted));
            }
        }
    }

    #[test]
    fn the_curve_visits_every_point_without_a_jump() {
        for (axes, bits) in [(2, 5), (3, 3), (4, 2), (8, 1)] {
            let point = |n: u16| {
                Vec::from_iter((0..axes).map(|axis| n >> (axis * bits) & ((1 << bits) - 1)))
            };
            let mut points = Vec::from_iter((0..1 << (axes * bits)).map(point));
            points.sort_by_key(|point| {
                hilbert(&mut Vec::from_iter(point.iter().map(|&x| vec![x])), bits)
            });
            for pair in points.windows(2) {
                assert_eq!(
                    pair[0].iter().zip(&pair[1]).map(|(a, b)| a.abs_diff(*b)).sum::<u16>(),
                    1
                );
            }
        }
    }
}
