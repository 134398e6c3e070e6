//! Reading the wanted rows of one row group.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, ArrowPrimitiveType, AsArray, BooleanBufferBuilder, PrimitiveArray, RecordBatch,
    UInt64Array,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{DataType, Int32Type, Int64Type};
use datafusion::error::Result;
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use datafusion::physical_expr::PhysicalExpr;
use itertools::Itertools;

use super::file::{FileReader, RowGroup};
use super::layout::Decoder;
use crate::engine::join::KeyFilter;
use crate::engine::memory::{Budget, Reservation, batch};
use crate::error::bail;
use crate::storage::GroupReader;
use crate::table::{ColumnStats, RowTrackingColumn};

/// How many rows share one test against a join's keys.
const KEY_STRIDE: usize = 512;
/// A row group is read in one pass unless a second would defer at least this many bytes.
const MIN_DEFERRED_BYTES: usize = 32 << 10;

impl RowGroup {
    pub(crate) fn rows(&self) -> usize {
        self.file.parquet.group_rows(self.index)
    }

    /// The size of the Bloom filter of the file's top-level column of this name, if it has one.
    pub(crate) fn bloom_filter_size(&self, name: &str) -> Option<usize> {
        let parquet = &self.file.parquet;
        let leaf =
            parquet.schema().columns().iter().position(|own| own.path().parts() == [name])?;
        parquet.bloom_filter_size(self.index, leaf)
    }

    /// Estimates the memory that reading it takes.
    pub(crate) fn reader_bytes(&self, budget: &Budget) -> usize {
        self.file.parquet.reader_bytes(self.index, &self.file.layout.whole.projection, budget)
    }

    /// Starts to read the rows that are live, in pages that may match, and pass the filter.
    ///
    /// If few rows pass the filter and the joins' keys, their columns are read first, and the rest
    /// only where rows pass. No expression is ever evaluated on a deleted row.
    pub(crate) async fn read<'a>(
        &'a self,
        reader: &'a FileReader,
        budget: &Budget,
    ) -> Result<GroupRows<'a>> {
        let (layout, filter) = (&self.file.layout, reader.filter.as_ref());
        let mut candidates = intersect(self.live_rows(), self.rows_of_kept_pages(reader)?);
        if let Some(search) = &self.repeated_search {
            let found = search.rows(&self.file.parquet, &layout.fields, self.index, budget).await?;
            candidates = intersect(candidates, found);
        }
        let start =
            |decoder, tests, mask| GroupRows::start(self, reader, decoder, tests, mask, budget);
        let all_keys = Vec::from_iter(reader.keys.iter().map(Arc::as_ref));
        let (keys, other_keys): (Vec<&KeyFilter>, _) =
            all_keys.iter().partition(|key| key.is_selective());
        let tested = filter.iter().flat_map(|filter| &filter.columns).copied();
        let tested = tested.chain(keys.iter().map(|key| key.column)).unique().collect_vec();
        let Some(decoder) = self.first_pass(reader, tested)? else {
            let filter = filter.map(|filter| &filter.among_all);
            let tests = RowTests { filter, keys: all_keys, is_first: true };
            return Ok(start(Arc::clone(&layout.whole), tests, candidates));
        };

        let tests = RowTests { filter: filter.map(|filter| &filter.alone), keys, is_first: true };
        let mut passed = BooleanBufferBuilder::new(self.rows());
        let mut first_pass = start(decoder, tests, candidates);
        while let Some(filtered) = first_pass.next_filtered().await? {
            filtered.mark(&mut passed);
        }
        passed.resize(self.rows());
        let tests = RowTests { filter: None, keys: other_keys, is_first: false };
        Ok(start(Arc::clone(&layout.projected), tests, Some(passed.finish())))
    }

    /// The decoder of the `tested` columns, if reading them first is likely to save time.
    fn first_pass(&self, reader: &FileReader, tested: Vec<usize>) -> Result<Option<Arc<Decoder>>> {
        let (file, layout) = (&self.file.parquet, &self.file.layout);
        let bytes = |own: &Decoder| file.stored_bytes(self.index, own.projection.leaves());
        if tested.is_empty() || bytes(&layout.whole) < MIN_DEFERRED_BYTES {
            return Ok(None);
        }
        let first = layout.first_pass(reader.table(), tested)?;
        let cost = |own: &Decoder| file.decoding_cost(self.index, own.projection.leaves());
        let pays = bytes(&layout.whole) - bytes(&first) >= MIN_DEFERRED_BYTES
            && reader.deferral.pays(cost(&first), cost(&layout.projected), cost(&layout.whole));
        Ok(pays.then_some(first))
    }

    /// The rows that are not deleted, or `None` if that is all of them.
    fn live_rows(&self) -> Option<BooleanBuffer> {
        let (rows, deleted) = (self.rows(), &self.file.deleted);
        let (start, end) = (self.first_row, self.first_row + rows as u64);
        if deleted.range_cardinality(start..end) == 0 {
            return None;
        }
        let mut words = vec![u64::MAX; rows.div_ceil(64)];
        for (high, bitmap) in deleted.bitmaps() {
            let base = u64::from(high) << 32;
            let (Ok(first), Some(last)) =
                (u32::try_from(start.saturating_sub(base)), (end - 1).checked_sub(base))
            else {
                continue;
            };
            bitmap.range(first..=last.min(u32::MAX.into()) as u32).for_each(|low| {
                let row = (base + u64::from(low) - start) as usize;
                words[row / 64] &= !(1u64 << (row % 64)).to_le();
            });
        }
        Some(BooleanBuffer::new(words.into(), 0, rows))
    }

    fn rows_of_kept_pages(&self, reader: &FileReader) -> Result<Option<BooleanBuffer>> {
        let (Some(pruner), Some(leaves)) = (&reader.pruner, &self.file.layout.stats_leaves) else {
            return Ok(None);
        };
        let mut kept = None;
        // Columns break their pages at different rows, so each is tested on its own.
        for at in 0..pruner.columns.len() {
            let pages = leaves.pages(pruner, at, &self.file.parquet, self.index);
            let Some((pages, bounds)) = pages else { continue };
            let has_nulls =
                |stats: &ColumnStats| stats.null_count.iter().any(|nulls| nulls != Some(0));
            if reader.table().tracked(pruner.columns[at].column).is_some()
                && bounds.columns.iter().flatten().any(has_nulls)
            {
                continue;
            }
            let mut rows = BooleanBufferBuilder::new(self.rows());
            for (page, keep) in pages.iter().zip(&pruner.keep(&bounds)?) {
                rows.append_n(page.len(), keep);
            }
            kept = intersect(kept, Some(rows.finish()).filter(|rows| rows.len() == self.rows()));
        }
        Ok(kept)
    }
}

/// The rows in both sets, where `None` is every row.
fn intersect(a: Option<BooleanBuffer>, b: Option<BooleanBuffer>) -> Option<BooleanBuffer> {
    match (a, b) {
        (Some(a), Some(b)) => Some(&a & &b),
        (a, b) => a.or(b),
    }
}

/// A pass over a row group.
///
/// The decoder skips only runs of 64 or more unwanted rows, since shorter ones are quicker to
/// decode and drop.
pub(crate) struct GroupRows<'a> {
    group: &'a RowGroup,
    reader: &'a FileReader,
    decoder: Arc<Decoder>,
    tests: RowTests<'a>,
    wanted: Option<BooleanBuffer>,
    /// The rows that the decoder has yet to give.
    ranges: VecDeque<Range<usize>>,
    batches: GroupReader,
    _memory: Reservation,
}

/// What a pass tests its rows by.
struct RowTests<'a> {
    filter: Option<&'a Arc<dyn PhysicalExpr>>,
    keys: Vec<&'a KeyFilter>,
    /// Whether no earlier pass has tested the rows.
    is_first: bool,
}

/// A decoded batch after filtering, and where its rows are in the row group.
struct FilteredBatch {
    batch: RecordBatch,
    /// The rows of the row group that were decoded.
    ranges: Vec<Range<usize>>,
    /// Which of those are in `batch`, unless all are.
    kept: Option<BooleanBuffer>,
}

impl FilteredBatch {
    /// The start of each range, and which of its rows were kept.
    fn pieces(&self) -> impl Iterator<Item = (usize, BooleanBuffer)> {
        self.ranges.iter().scan(0, |at, range| {
            let start = std::mem::replace(at, *at + range.len());
            let kept = self.kept.as_ref().map(|kept| kept.slice(start, range.len()));
            Some((range.start, kept.unwrap_or_else(|| BooleanBuffer::new_set(range.len()))))
        })
    }

    /// Appends the kept rows to a mask of the whole row group.
    fn mark(&self, rows: &mut BooleanBufferBuilder) {
        for (start, kept) in self.pieces() {
            rows.resize(start);
            rows.append_buffer(&kept);
        }
    }

    fn positions(&self, first_row: u64) -> UInt64Array {
        let mut positions = Vec::with_capacity(self.batch.num_rows());
        for (start, kept) in self.pieces() {
            let start = first_row + start as u64;
            match self.kept {
                Some(_) => positions.extend(kept.set_indices().map(|row| start + row as u64)),
                None => positions.extend(start..start + kept.len() as u64),
            }
        }
        positions.into()
    }
}

impl<'a> GroupRows<'a> {
    fn start(
        group: &'a RowGroup,
        reader: &'a FileReader,
        decoder: Arc<Decoder>,
        tests: RowTests<'a>,
        wanted: Option<BooleanBuffer>,
        budget: &Budget,
    ) -> Self {
        let rows = group.rows();
        let ranges =
            wanted.as_ref().map_or_else(|| std::iter::once(0..rows).collect(), coarse_ranges);
        let selection = (ranges.front() != Some(&(0..rows)))
            .then(|| RowSelection::from_consecutive_ranges(ranges.iter().cloned(), rows));
        let max_rows = if tests.filter.is_some() { batch::MAX_ROWS } else { reader.max_rows };
        let max_rows = match group.file.absent.row_bytes() {
            0 => max_rows,
            bytes => max_rows.min(batch::rows_within(budget.batch_bytes(), bytes)),
        };
        let (file, columns) = (&group.file.parquet, &decoder.projection);
        let batches = GroupReader::new(file, group.index, columns, selection, max_rows, budget);
        let _memory = budget.hold("Weir row selection", wanted.as_ref().map_or(0, |_| rows / 4));
        Self { group, reader, decoder, tests, wanted, ranges, batches, _memory }
    }

    /// The next batch, with the scan's schema.
    pub(crate) async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let Some(filtered) = self.next_filtered().await? else { return Ok(None) };
        let rows = filtered.batch.num_rows();
        let mut columns = filtered.batch.columns()[..self.reader.projection.len()].to_vec();
        let mut fields = self.reader.schema.fields().iter().zip(&columns);
        if let Some((field, _)) =
            fields.find(|(field, values)| !field.is_nullable() && values.null_count() > 0)
        {
            bail!(Damaged, "a data file has nulls in the NOT NULL column '{}'", field.name());
        }
        if self.reader.positions {
            columns.push(Arc::new(UInt64Array::from_value(self.group.file.id, rows)));
            columns.push(Arc::new(filtered.positions(self.group.first_row)));
        }
        batch::assemble(self.reader.schema.clone(), columns, rows).map(Some)
    }

    async fn next_filtered(&mut self) -> Result<Option<FilteredBatch>> {
        let file = &self.group.file;
        while !self.ranges.is_empty() {
            let Some(decoded) = self.batches.next().await? else {
                bail!(Damaged, "'{}' has fewer rows than its footer says", file.parquet.object());
            };
            let ranges = self.advance(decoded.num_rows())?;
            let batch =
                self.decoder.adapt(&decoded, self.reader.table(), &file.partition, &file.absent)?;
            let mut batch = self.fill_row_ids(batch, &ranges)?;
            let mut kept = self.wanted.as_ref().map(|wanted| {
                let mut kept = BooleanBufferBuilder::new(batch.num_rows());
                ranges.iter().for_each(|r| kept.append_buffer(&wanted.slice(r.start, r.len())));
                kept.finish()
            });
            for key in &self.tests.keys {
                if let Some(position) = self.decoder.position(key.column) {
                    kept = intersect(kept, rows_with_keys(batch.column(position), key)?);
                }
            }
            if let Some(kept) = &kept {
                batch = batch::select(&batch, kept.clone())?;
            }
            if let Some(filter) = self.tests.filter.filter(|_| batch.num_rows() > 0) {
                let passed = batch::passing(filter, &batch)?;
                batch = batch::select(&batch, passed.clone())?;
                kept =
                    Some(kept.map_or_else(|| passed.clone(), |kept| batch::narrow(&kept, &passed)));
            }
            if self.tests.is_first {
                self.reader.deferral.note(kept.as_ref(), decoded.num_rows());
            }
            if batch.num_rows() > 0 {
                return Ok(Some(FilteredBatch { batch, ranges, kept }));
            }
        }
        Ok(None)
    }

    /// Gives default row ids and commit versions to the rows for which the file stores none.
    fn fill_row_ids(&self, batch: RecordBatch, ranges: &[Range<usize>]) -> Result<RecordBatch> {
        let Some(first) = self.reader.table().row_ids else { return Ok(batch) };
        let RowGroup { file, first_row, .. } = self.group;
        let (schema, mut columns, rows) = batch.into_parts();
        for (at, column) in (first..).zip(RowTrackingColumn::BOTH) {
            if let Some(at) = self.decoder.position(at) {
                let positions = ranges.iter().cloned().flatten().map(|row| first_row + row as u64);
                let end = first_row + self.group.rows() as u64;
                columns[at] = file.row_defaults.fill(column, &columns[at], positions, end)?;
            }
        }
        batch::assemble(schema, columns, rows)
    }

    /// Takes the next `rows` rows from the ranges.
    fn advance(&mut self, mut rows: usize) -> Result<Vec<Range<usize>>> {
        let mut taken = vec![];
        while rows > 0 {
            let Some(range) = self.ranges.pop_front() else {
                let file = &self.group.file;
                bail!(Damaged, "'{}' has more rows than its footer says", file.parquet.object());
            };
            let end = range.end.min(range.start + rows);
            if end < range.end {
                self.ranges.push_front(end..range.end);
            }
            rows -= end - range.start;
            taken.push(range.start..end);
        }
        Ok(taken)
    }
}

/// The runs of 64-row words that have a wanted row.
fn coarse_ranges(wanted: &BooleanBuffer) -> VecDeque<Range<usize>> {
    let words: BooleanBuffer = wanted.bit_chunks().iter_padded().map(|word| word != 0).collect();
    words.set_slices().map(|(start, end)| start * 64..wanted.len().min(end * 64)).collect()
}

/// The rows that may have one of a join's keys, unless that is most of them.
fn rows_with_keys(column: &ArrayRef, keys: &KeyFilter) -> Result<Option<BooleanBuffer>> {
    // An exact set is quicker to test than the bounds of a stretch are to find.
    let near = if keys.is_exact() { None } else { rows_near_keys(column, keys)? };
    match near {
        Some(near) if 8 * near.count_set_bits() < near.len() => Ok(Some(near)),
        near => Ok(keys.matching_if_selective(column)?.or(near)),
    }
}

/// The stretches of an integer column whose range holds one of a join's keys.
///
/// That is page pruning for files that have no page index, and is finer than it.
fn rows_near_keys(column: &ArrayRef, keys: &KeyFilter) -> Result<Option<BooleanBuffer>> {
    fn bounds<T: ArrowPrimitiveType<Native: Ord>>(column: &ArrayRef) -> [ArrayRef; 2] {
        let stretches = column.as_primitive::<T>().values().chunks(KEY_STRIDE);
        let widen = |(min, max): (T::Native, T::Native), &value| (min.min(value), max.max(value));
        let (min, max): (Vec<_>, Vec<_>) =
            stretches.map(|s| s.iter().fold((s[0], s[0]), widen)).unzip();
        [min, max].map(|bounds| Arc::new(PrimitiveArray::<T>::from_iter_values(bounds)) as _)
    }
    let [min, max] = match column.data_type() {
        _ if column.len() < KEY_STRIDE || (keys.wants_nulls() && column.null_count() > 0) => {
            return Ok(None);
        }
        DataType::Int32 => bounds::<Int32Type>(column),
        DataType::Int64 => bounds::<Int64Type>(column),
        _ => return Ok(None),
    };
    let near = keys.overlaps(&min, &max)?;
    let mut rows = BooleanBufferBuilder::new(column.len() + KEY_STRIDE);
    near.iter().for_each(|near| rows.append_n(KEY_STRIDE, near));
    rows.truncate(column.len());
    Ok((near.count_set_bits() < near.len()).then(|| rows.finish()))
}
