//! A bounded summary of a join's build keys, by which the probe side skips what cannot match.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::concat;
use datafusion::error::Result;
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::Accumulator;

use super::filter::{KeyFilter, Point, Range, overlaps};
use super::integer_set::as_integers;
use crate::engine::memory::{Budget, Reservation, Share};

/// How many ranges remain once there are too many keys to keep each.
const COARSE_RANGES: usize = 1024;
/// When ranges are coarsened, a gap is kept only if it is at least this fraction of the keys' span.
const MIN_GAP: f64 = 1.0 / 2048.0;

/// Among too many keys to keep each, integers that rise by at most this count as one range.
const MAX_DENSE_STEP: u64 = 1024;

/// Collects keys: exactly while there are few, and then as ranges split at the widest gaps.
pub(crate) struct RangesBuilder {
    filter: Arc<KeyFilter>,
    ranges: Vec<Range>,
    /// How many of `ranges`, from the front, are sorted and disjoint.
    sorted: usize,
    max_ranges: usize,
    /// How many keys have been added.
    count: usize,
    _memory: Reservation,
}

impl RangesBuilder {
    pub(crate) fn new(filter: Arc<KeyFilter>, budget: &Budget) -> Self {
        let max_ranges =
            (budget.share(Share::JoinKeyRanges) / size_of::<Range>()).clamp(16, 1 << 16);
        let _memory = budget.hold("Weir join key ranges", 2 * max_ranges * size_of::<Range>());
        Self { filter, ranges: vec![], sorted: 0, max_ranges, count: 0, _memory }
    }

    pub(crate) fn add(&mut self, values: &ArrayRef) -> Result<()> {
        self.count += values.len();
        let is_dense = self.count > self.max_ranges && is_dense(values);
        if (is_dense || self.sorted == 1)
            && let Some(bounds) = self.bounds(values)?
        {
            // Keys in random order soon make a single range, which contains all later ones.
            let contains = |&(start, end): &Range| start <= bounds.0 && bounds.1 <= end;
            if self.sorted == 1 && contains(&self.ranges[0]) {
                return Ok(());
            } else if is_dense {
                self.push(bounds);
                return Ok(());
            }
        }
        for point in self.filter.points(values)?.into_iter().flatten() {
            if !overlaps(&self.ranges[..self.sorted], point, point) {
                self.push((point, point));
            }
        }
        Ok(())
    }

    fn push(&mut self, range: Range) {
        self.ranges.push(range);
        if self.ranges.len() >= 2 * self.max_ranges {
            self.sort_and_coarsen();
        }
    }

    /// The least and the greatest of `values`, if both are values of the filter's column.
    fn bounds(&self, values: &ArrayRef) -> Result<Option<Range>> {
        let mut min = MinAccumulator::try_new(values.data_type())?;
        let mut max = MaxAccumulator::try_new(values.data_type())?;
        let bound = |bound: &mut dyn Accumulator| {
            bound.update_batch(std::slice::from_ref(values))?;
            bound.evaluate()?.to_array()
        };
        let bounds = self.filter.points(&concat(&[&bound(&mut min)?, &bound(&mut max)?])?)?;
        Ok(bounds[0].zip(bounds[1]))
    }

    fn sort_and_coarsen(&mut self) {
        self.ranges.sort();
        self.ranges.dedup_by(|later, earlier| {
            let overlaps = later.0 <= earlier.1;
            earlier.1 = if overlaps { earlier.1.max(later.1) } else { earlier.1 };
            overlaps
        });
        if self.ranges.len() > self.max_ranges {
            self.max_ranges = self.max_ranges.min(COARSE_RANGES);
            let gap = |at: usize| distance(self.ranges[at - 1].1, self.ranges[at].0);
            let mut cuts: Vec<_> = (1..self.ranges.len()).map(|at| (gap(at), at)).collect();
            cuts.select_nth_unstable_by(self.max_ranges / 2, |a, b| b.0.total_cmp(&a.0));
            let whole = distance(self.ranges[0].0, self.ranges[self.ranges.len() - 1].1);
            let wide =
                cuts[..self.max_ranges / 2].iter().filter(|(gap, _)| *gap >= MIN_GAP * whole);
            let mut cuts: Vec<_> = wide.map(|(_, at)| *at).collect();
            cuts.extend([0, self.ranges.len()]);
            cuts.sort_unstable();
            let span = |ends: &[usize]| (self.ranges[ends[0]].0, self.ranges[ends[1] - 1].1);
            self.ranges = cuts.windows(2).map(span).collect();
        }
        self.sorted = self.ranges.len();
    }

    /// Publishes the ranges to the dynamic filter.
    pub(crate) fn publish(mut self) {
        self.sort_and_coarsen();
        self.filter.publish_ranges(self.ranges);
    }
}

fn is_dense(values: &dyn Array) -> bool {
    let is_small_step =
        |pair: &[i64]| pair[0] < pair[1] && pair[0].abs_diff(pair[1]) <= MAX_DENSE_STEP;
    as_integers(values).is_some_and(|values| values.values().windows(2).all(is_small_step))
}

/// Roughly how far `high` is above `low`.
fn distance(low: Point, high: Point) -> f64 {
    let steps = low.into_iter().zip(high).map(|(low, high)| i128::from(high) - i128::from(low));
    steps.fold(0.0, |distance, step| distance * 2f64.powi(64) + step as f64)
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::Int64Array;
    use datafusion::arrow::datatypes::DataType;

    use super::*;

    #[test]
    fn coarse_ranges_keep_every_key_and_the_wide_gaps() {
        let filter = KeyFilter::new(&DataType::Int64, &DataType::Int64).unwrap();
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
