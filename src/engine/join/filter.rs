//! Dynamic filters, by which a join or a top-k tells a scan at run time which rows it needs.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{Array, ArrayRef, UInt64Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{SortOptions, cast};
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::arrow::row::{Row, RowConverter, SortField};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use parking_lot::RwLock;

use super::key_set::KeySet;
use crate::engine::exec::{NodeId, Plan, Run, scans_of};
use crate::engine::memory::{Budget, batch};

/// A value's [`batch::key_prefix`].
pub(super) type Point = [u64; 4];
pub(super) type Range = (Point, Point);

const LOWEST: Point = [u64::MIN; 4];
const HIGHEST: Point = [u64::MAX; 4];

/// More keys than this would pass almost any Bloom filter of a file.
const MAX_LISTED_KEYS: usize = 8192;
/// While most rows have a key, only one batch in this many is tested.
const SAMPLE_EVERY: usize = 16;

/// A dynamic filter on one column of a table. It accepts the build keys of a join, or the values
/// that do not sort after a top-k's last row. Until those are known, it accepts all.
#[derive(Debug)]
pub(crate) struct KeyFilter {
    /// The column's position in the table. [`DynamicFilters::add`] sets it for each scan.
    pub column: usize,
    wanted: Arc<WantedValues>,
    /// How many batches have come since one of which the keys dropped many rows.
    idle_batches: AtomicUsize,
}

/// The values that a filter accepts. The filters of several scans may share them.
#[derive(Debug)]
struct WantedValues {
    data_type: DataType,
    converter: RowConverter,
    /// The sort order, if the filter is for a top-k.
    order: Option<SortOptions>,
    /// Sorted and disjoint.
    ranges: RwLock<Option<Vec<Range>>>,
    /// The keys of a join whose build side is in memory, as a set, and if they are few, as a list.
    set: OnceLock<KeySet>,
    list: OnceLock<ArrayRef>,
}

/// A session extension that passes dynamic filters down to scans, for one execution.
#[derive(Default, Clone)]
pub(crate) struct DynamicFilters(Vec<(NodeId, Arc<KeyFilter>)>);

impl DynamicFilters {
    /// The filters that the operators above have passed down to this one.
    pub(crate) fn of(run: &Run) -> Self {
        run.extension::<Self>().map(Arc::unwrap_or_clone).unwrap_or_default()
    }

    /// Adds a filter on `key`, an expression over the operator's first input, for each scan that
    /// the key's column comes from. Returns the filter, or `None` if no scan can use one.
    pub(crate) fn add(
        &mut self,
        run: &Run,
        key: &Arc<dyn PhysicalExpr>,
        order: Option<SortOptions>,
    ) -> Option<Arc<KeyFilter>> {
        let input = run.input_plan(0);
        let uncast = key.downcast_ref::<CastExpr>().map_or(key, CastExpr::expr);
        let column = uncast.downcast_ref::<Column>()?.index();
        let (schema, scans) = (input.schema(), scans_of(input, column));
        let (data_type, key_type) =
            (schema.field(column).data_type(), key.data_type(&schema).ok()?);
        let filter = match order {
            _ if scans.is_empty() => None,
            None => KeyFilter::new(data_type, &key_type),
            Some(order) => KeyFilter::of_top(data_type, order).filter(|_| Arc::ptr_eq(key, uncast)),
        }?;
        self.0.extend(scans.into_iter().map(|(scan, column)| (scan, filter.on_column(column))));
        Some(filter)
    }

    /// Passes a filter that an operator was given on to the scans that a column of its input comes
    /// from.
    pub(crate) fn pass_on(&mut self, filter: &KeyFilter, input: &Plan, column: usize) {
        let scans = scans_of(input, column).into_iter();
        self.0.extend(scans.map(|(scan, column)| (scan, filter.on_column(column))));
    }

    /// A copy of `run` that passes these filters to the operators below.
    pub(crate) fn attach_to(self, run: &Run) -> Run {
        match self.0.is_empty() {
            true => run.clone(),
            false => run.clone().giving(|config| config.set_extension(Arc::new(self))),
        }
    }

    /// The filters that one operator is to apply.
    pub(crate) fn for_node(&self, node: &NodeId) -> Vec<Arc<KeyFilter>> {
        self.0.iter().filter(|(own, _)| own == node).map(|(_, filter)| Arc::clone(filter)).collect()
    }
}

impl KeyFilter {
    /// A filter on a column of type `data_type` that is compared with keys of type `key_type`,
    /// if a key that equals a value of the column is sure to cast to that value.
    pub(super) fn new(data_type: &DataType, key_type: &DataType) -> Option<Arc<Self>> {
        let is_safe = match (data_type, key_type) {
            (DataType::Timestamp(_, ours), DataType::Timestamp(unit, theirs)) => {
                ours == theirs && *unit >= TimeUnit::Microsecond
            }
            (DataType::Date32, DataType::Date32) => true,
            (ours, theirs) if ours.is_integer() => theirs.is_integer(),
            (ours, theirs) if ours.is_string() => theirs.is_string(),
            (ours, theirs) => ours.is_decimal() && ours == theirs,
        };
        Self::with_order(data_type, None).filter(|_| is_safe)
    }

    /// A filter for a top-k. Descending floats get none: NaN sorts first, and statistics omit it.
    fn of_top(data_type: &DataType, order: SortOptions) -> Option<Arc<Self>> {
        let is_safe = Self::new(data_type, data_type).is_some()
            || (data_type.is_floating() && !order.descending);
        Self::with_order(data_type, Some(order)).filter(|_| is_safe)
    }

    fn with_order(data_type: &DataType, order: Option<SortOptions>) -> Option<Arc<Self>> {
        let converter = RowConverter::new(vec![SortField::new(data_type.clone())]).ok()?;
        let wanted = WantedValues {
            data_type: data_type.clone(),
            converter,
            order,
            ranges: RwLock::default(),
            set: OnceLock::new(),
            list: OnceLock::new(),
        };
        Some(Arc::new(Self { column: 0, wanted: Arc::new(wanted), idle_batches: 0.into() }))
    }

    fn on_column(&self, column: usize) -> Arc<Self> {
        Arc::new(Self { column, wanted: Arc::clone(&self.wanted), idle_batches: 0.into() })
    }

    /// Whether the filter keeps narrowing while the scan runs, as a top-k's does.
    pub(crate) fn is_top_k(&self) -> bool {
        self.wanted.order.is_some()
    }

    pub(crate) fn wants_nulls(&self) -> bool {
        self.wanted.order.is_some_and(|order| order.nulls_first)
    }

    pub(super) fn points(&self, values: &ArrayRef) -> Result<Vec<Option<Point>>> {
        let values = cast(values, &self.wanted.data_type)?;
        let rows = self.wanted.converter.convert_columns(std::slice::from_ref(&values))?;
        let point =
            |(at, row): (usize, Row)| values.is_valid(at).then(|| batch::key_prefix(row.data()));
        Ok(rows.iter().enumerate().map(point).collect())
    }

    pub(super) fn publish_ranges(&self, ranges: Vec<Range>) {
        *self.wanted.ranges.write() = Some(ranges);
    }

    /// Gives the filter all of a join's build keys.
    pub(super) fn publish_keys(&self, keys: &ArrayRef, budget: &Budget) -> Result<()> {
        let keys = cast(keys, &self.wanted.data_type)?;
        if let Some(set) = KeySet::of(&keys, budget)? {
            self.wanted.set.get_or_init(|| set);
        }
        if keys.len() <= MAX_LISTED_KEYS {
            self.wanted.list.get_or_init(|| keys);
        }
        Ok(())
    }

    /// The keys, if they are few. There may be nulls among them, which match nothing.
    pub(crate) fn listed_keys(&self) -> Option<&ArrayRef> {
        self.wanted.list.get()
    }

    /// Whether [`Self::matching`] finds just the keys, and no other value.
    pub(crate) fn is_exact(&self) -> bool {
        matches!(self.wanted.set.get(), Some(KeySet::Exact(_)))
    }

    /// Whether testing rows is worth its cost, to judge by the latest that were tested.
    pub(crate) fn is_selective(&self) -> bool {
        self.wanted.set.get().is_some() && self.idle_batches.load(Ordering::Relaxed) == 0
    }

    /// Which of a column's values may be keys, if the filter can tell.
    pub(crate) fn matching(&self, values: &ArrayRef) -> Result<Option<BooleanBuffer>> {
        self.wanted.set.get().map_or(Ok(None), |set| set.contains(values))
    }

    /// Like [`Self::matching`], but seldom tests the values while that drops few of them.
    pub(crate) fn matching_if_selective(&self, values: &ArrayRef) -> Result<Option<BooleanBuffer>> {
        let is_due = self.idle_batches.load(Ordering::Relaxed).is_multiple_of(SAMPLE_EVERY);
        let rows = if is_due { self.matching(values)? } else { None };
        let rows = rows.filter(|rows| 4 * rows.count_set_bits() <= 3 * rows.len());
        match rows {
            Some(_) => self.idle_batches.store(0, Ordering::Relaxed),
            None => _ = self.idle_batches.fetch_add(1, Ordering::Relaxed),
        }
        Ok(rows)
    }

    /// Narrows a top-k's filter to exclude values that sort after `last`, a one-element array.
    pub(crate) fn end_at(&self, last: &ArrayRef) -> Result<()> {
        let descends = self.wanted.order.is_some_and(|order| order.descending);
        let (mut ranges, last) = (self.wanted.ranges.write(), self.points(last)?.pop().flatten());
        let ranges = ranges.get_or_insert_with(|| vec![(LOWEST, HIGHEST)]);
        match (last, ranges.first_mut()) {
            (Some(last), Some((start, _))) if descends => *start = last.max(*start),
            (Some(last), Some((_, end))) => *end = last.min(*end),
            (None, _) if self.wants_nulls() => ranges.clear(),
            _ => {}
        }
        Ok(())
    }

    /// Which containers may hold a wanted value, given their bounds. A null bound is unknown.
    pub(crate) fn overlaps(&self, min: &ArrayRef, max: &ArrayRef) -> Result<BooleanBuffer> {
        let Some(ranges) = &*self.wanted.ranges.read() else {
            return Ok(BooleanBuffer::new_set(min.len()));
        };
        let bounds = self.points(min)?.into_iter().zip(self.points(max)?);
        let bounds = bounds.map(|(min, max)| (min.unwrap_or(LOWEST), max.unwrap_or(HIGHEST)));
        Ok(bounds.map(|(min, max)| overlaps(ranges, min, max)).collect())
    }

    /// Which containers may hold a wanted null, given their null counts.
    pub(crate) fn with_nulls(&self, null_count: &UInt64Array) -> BooleanBuffer {
        match self.wants_nulls() {
            true => null_count.iter().map(|nulls| nulls != Some(0)).collect(),
            false => BooleanBuffer::new_unset(null_count.len()),
        }
    }
}

pub(super) fn overlaps(ranges: &[Range], min: Point, max: Point) -> bool {
    let first = ranges.partition_point(|(_, end)| *end < min);
    ranges.get(first).is_some_and(|(start, _)| *start <= max)
}
