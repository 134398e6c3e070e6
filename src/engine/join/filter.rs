//! Dynamic filters, by which a join or a top-k tells a scan at run time which rows it needs.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, Scalar, UInt64Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::kernels::cmp::eq;
use datafusion::arrow::compute::{SortOptions, cast};
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::arrow::row::{Row, RowConverter, SortField};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use parking_lot::RwLock;

use crate::engine::exec::{NodeId, Run, scans_of};
use crate::engine::memory::batch;

/// A value's [`batch::key_prefix`].
pub(super) type Point = [u64; 4];
pub(super) type Range = (Point, Point);

const LOWEST: Point = [u64::MIN; 4];
const HIGHEST: Point = [u64::MAX; 4];

/// A dynamic filter on one column of a table. It accepts the build keys of a join, or the values
/// that do not sort after a top-k's last row. Until those are known, it accepts all.
#[derive(Debug, Clone)]
pub(crate) struct KeyFilter {
    /// The column's position in the table. [`DynamicFilters::add`] sets it for each scan.
    pub column: usize,
    wanted: Arc<WantedValues>,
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
    /// The keys themselves, if there are few enough to test each row against.
    exact_keys: RwLock<Option<ArrayRef>>,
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
        let for_scan =
            |(scan, column)| (scan, Arc::new(KeyFilter { column, ..KeyFilter::clone(&filter) }));
        self.0.extend(scans.into_iter().map(for_scan));
        Some(filter)
    }

    /// A copy of `run` that passes these filters to the operators below.
    pub(crate) fn attach_to(self, run: &Run) -> Run {
        match self.0.is_empty() {
            true => run.clone(),
            false => run.clone().giving(|config| config.set_extension(Arc::new(self))),
        }
    }

    pub(crate) fn for_scan(self, scan: &NodeId) -> Vec<Arc<KeyFilter>> {
        self.0.into_iter().filter(|(own, _)| own == scan).map(|(_, filter)| filter).collect()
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
            exact_keys: RwLock::default(),
        };
        Some(Arc::new(Self { column: 0, wanted: Arc::new(wanted) }))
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

    pub(super) fn publish(&self, ranges: Vec<Range>, exact_keys: Option<ArrayRef>) {
        let exact_keys = exact_keys.and_then(|keys| cast(&keys, &self.wanted.data_type).ok());
        (*self.wanted.ranges.write(), *self.wanted.exact_keys.write()) = (Some(ranges), exact_keys);
    }

    /// Which of a column's values are among the keys, if those are few.
    pub(crate) fn among_exact_keys(&self, values: &ArrayRef) -> Result<Option<BooleanBuffer>> {
        let Some(keys) = self.wanted.exact_keys.read().clone() else { return Ok(None) };
        let values = &cast(values, &self.wanted.data_type)?;
        let mut found = BooleanBuffer::new_unset(values.len());
        for key in (0..keys.len()).filter(|&key| keys.is_valid(key)) {
            found = &found | eq(values, &Scalar::new(keys.slice(key, 1)))?.values();
        }
        Ok(Some(found))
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
