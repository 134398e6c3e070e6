//! A bounded summary of a join's build keys, by which the probe side skips what cannot match.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::error::Result;
use parking_lot::RwLock;

use crate::memory::{Budget, Reservation, batch};

/// A value's [`batch::key_prefix`].
type Point = [u64; 4];
type Range = (Point, Point);

/// How many ranges remain once there are too many keys to keep each.
const COARSE_RANGES: usize = 1024;

/// The values that one column of a table must have for a row to match, once they are known.
#[derive(Debug)]
pub(crate) struct KeyFilter {
    /// The column's position in the table.
    pub column: usize,
    data_type: DataType,
    converter: RowConverter,
    /// Sorted and disjoint.
    ranges: RwLock<Option<Vec<Range>>>,
}

impl KeyFilter {
    /// A filter on a column of type `data_type` that is compared with keys of type `key_type`,
    /// if a key that equals a value of the column is sure to cast to that value.
    pub(crate) fn new(
        column: usize,
        data_type: &DataType,
        key_type: &DataType,
    ) -> Option<Arc<Self>> {
        let is_safe = match (data_type, key_type) {
            (DataType::Timestamp(_, ours), DataType::Timestamp(_, theirs)) => ours == theirs,
            (DataType::Date32, DataType::Date32) => true,
            (ours, theirs) if ours.is_integer() => theirs.is_integer(),
            (ours, theirs) if ours.is_string() => theirs.is_string(),
            (ours, theirs) => ours.is_decimal() && ours == theirs,
        };
        let converter = RowConverter::new(vec![SortField::new(data_type.clone())]).ok()?;
        let data_type = data_type.clone();
        is_safe.then(|| Arc::new(Self { column, data_type, converter, ranges: RwLock::default() }))
    }

    fn points(&self, values: &ArrayRef) -> Result<Vec<Option<Point>>> {
        let values = cast(values, &self.data_type)?;
        let rows = self.converter.convert_columns(std::slice::from_ref(&values))?;
        let points = rows.iter().enumerate();
        Ok(points
            .map(|(at, row)| values.is_valid(at).then(|| batch::key_prefix(row.data())))
            .collect())
    }

    /// Which containers may hold a key, given their bounds. A null bound is unknown.
    pub(crate) fn overlaps(&self, min: &ArrayRef, max: &ArrayRef) -> Result<BooleanBuffer> {
        let Some(ranges) = &*self.ranges.read() else {
            return Ok(BooleanBuffer::new_set(min.len()));
        };
        let bounds = self.points(min)?.into_iter().zip(self.points(max)?);
        let (lowest, highest) = ([u64::MIN; 4], [u64::MAX; 4]);
        Ok(bounds
            .map(|(a, b)| overlaps(ranges, a.unwrap_or(lowest), b.unwrap_or(highest)))
            .collect())
    }
}

fn overlaps(ranges: &[Range], min: Point, max: Point) -> bool {
    let first = ranges.partition_point(|(_, end)| *end < min);
    ranges.get(first).is_some_and(|(start, _)| *start <= max)
}

/// Collects keys: exactly while there are few, and then as ranges split at the widest gaps.
pub(crate) struct RangesBuilder {
    filter: Arc<KeyFilter>,
    ranges: Vec<Range>,
    /// How many of `ranges`, from the front, are sorted and disjoint.
    settled: usize,
    max_ranges: usize,
    _memory: Reservation,
}

impl RangesBuilder {
    pub(crate) fn new(filter: Arc<KeyFilter>, budget: &Budget) -> Self {
        let max_ranges = (budget.share(128) / size_of::<Range>()).clamp(16, 1 << 16);
        let _memory = budget.hold("Weir join key ranges", 2 * max_ranges * size_of::<Range>());
        Self { filter, ranges: vec![], settled: 0, max_ranges, _memory }
    }

    pub(crate) fn add(&mut self, values: &ArrayRef) -> Result<()> {
        for point in self.filter.points(values)?.into_iter().flatten() {
            if !overlaps(&self.ranges[..self.settled], point, point) {
                self.ranges.push((point, point));
                if self.ranges.len() >= 2 * self.max_ranges {
                    self.settle();
                }
            }
        }
        Ok(())
    }

    fn settle(&mut self) {
        self.ranges.sort();
        self.ranges.dedup();
        if self.ranges.len() > self.max_ranges {
            self.max_ranges = self.max_ranges.min(COARSE_RANGES);
            let gap = |at: usize| distance(self.ranges[at - 1].1, self.ranges[at].0);
            let mut cuts: Vec<_> = (1..self.ranges.len()).map(|at| (gap(at), at)).collect();
            cuts.select_nth_unstable_by(self.max_ranges / 2, |a, b| b.0.total_cmp(&a.0));
            let mut cuts: Vec<_> = cuts[..self.max_ranges / 2].iter().map(|(_, at)| *at).collect();
            cuts.extend([0, self.ranges.len()]);
            cuts.sort_unstable();
            let span = |ends: &[usize]| (self.ranges[ends[0]].0, self.ranges[ends[1] - 1].1);
            self.ranges = cuts.windows(2).map(span).collect();
        }
        self.settled = self.ranges.len();
    }

    /// Puts the ranges to use.
    pub(crate) fn publish(mut self) {
        self.settle();
        *self.filter.ranges.write() = Some(self.ranges);
    }
}

/// Roughly how far `high` is above `low`.
fn distance(low: Point, high: Point) -> f64 {
    let steps = low.into_iter().zip(high).map(|(low, high)| i128::from(high) - i128::from(low));
    steps.fold(0.0, |distance, step| distance * 2f64.powi(64) + step as f64)
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::Int64Array;

    use super::*;

    #[test]
    fn coarse_ranges_keep_every_key_and_the_wide_gaps() {
        let filter = KeyFilter::new(0, &DataType::Int64, &DataType::Int64).unwrap();
        let mut random = fastrand::Rng::with_seed(2);
        let keys = (0..5000).map(|at| random.i64(0..10_000) + (at % 3 - 1) * 1_000_000);
        let keys: ArrayRef = Arc::new(Int64Array::from_iter_values(keys));
        let mut builder = RangesBuilder::new(Arc::clone(&filter), &Budget::of(1));
        builder.add(&keys).unwrap();
        builder.publish();

        assert_eq!(filter.overlaps(&keys, &keys).unwrap().count_set_bits(), keys.len());
        let min: ArrayRef = Arc::new(Int64Array::from(vec![Some(20_000), None, Some(20_000)]));
        let max: ArrayRef = Arc::new(Int64Array::from(vec![Some(900_000), Some(-2_000_000), None]));
        assert_eq!(
            filter.overlaps(&min, &max).unwrap().iter().collect::<Vec<_>>(),
            [false, false, true]
        );
    }
}
