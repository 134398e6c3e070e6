//! Measuring batches in bytes, selecting their rows, and compacting their buffers.

use std::borrow::Borrow;
use std::sync::Arc;

use arrow_select::dictionary::garbage_collect_any_dictionary;
use datafusion::arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, make_array,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{concat, concat_batches, filter_record_batch, interleave};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::arrow::row::{OwnedRow, Rows};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::scalar::copy_array_data;
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::error::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::BinaryExpr;

use super::copies::{rows_per_evaluation, slices_for_repeats};
use super::widths::Widths;
pub(crate) use super::widths::array_bytes;

/// The most rows that Weir puts in a batch.
pub(crate) const MAX_ROWS: usize = 8192;

/// About how many batches each thread has in flight between operators.
pub(crate) const BATCHES_IN_FLIGHT: usize = 8;

/// The most of an expression's result that is made a slice at a time. It is more than a batch.
const MAX_SLICED_BYTES: usize = 32 << 20;

/// Consecutive rows are quicker to copy as slices, if there are this many on average.
const MIN_STRETCH_ROWS: usize = 32;

/// The size of a batch that is oversized (1 MiB or more) and has too few rows to split.
pub(crate) fn heavy_bytes(batch: &RecordBatch) -> Option<usize> {
    (batch.num_rows() <= 2).then(|| value_bytes(batch)).filter(|&bytes| bytes >= 1 << 20)
}

/// A batch that keeps its row count even with no columns.
pub(crate) fn assemble(
    schema: SchemaRef,
    columns: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
}

/// The value of an expression for each row of a batch.
pub(crate) fn evaluate(expr: &Arc<dyn PhysicalExpr>, batch: &RecordBatch) -> Result<ArrayRef> {
    let evaluate = |rows: &RecordBatch| expr.evaluate(rows)?.into_array(rows.num_rows());
    let count = batch.num_rows();
    let step = rows_per_evaluation([expr]).min(count.div_ceil(slices_for_repeats(expr)));
    if count <= step {
        return evaluate(batch);
    }
    let (mut parts, mut start, mut bytes) = (Vec::<ArrayRef>::new(), 0, 0);
    while start < count {
        // Slices cannot keep a large result small, and would hide its size from a function's check.
        let end = if bytes > MAX_SLICED_BYTES { count } else { count.min(start + step) };
        let mut values = compact_array(&evaluate(&batch.slice(start, end - start))?)?;
        (start, bytes) = (end, bytes + array_bytes(&values));
        // Many small arrays, kept between the large ones that are freed, would fragment the heap.
        while let Some(before) = parts.pop_if(|before| before.len() <= values.len()) {
            values = concat(&[&before, &values])?;
        }
        parts.push(values);
    }
    Ok(concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?)
}

/// Like [`evaluate`], for each of several expressions.
pub(crate) fn evaluate_all<'a>(
    exprs: impl IntoIterator<Item = &'a Arc<dyn PhysicalExpr>>,
    batch: &RecordBatch,
) -> Result<Vec<ArrayRef>> {
    exprs.into_iter().map(|expr| evaluate(expr, batch)).collect()
}

/// The hash of each of the `rows` rows of some columns. Uses with different seeds are independent.
pub(crate) fn hashes(columns: &[ArrayRef], rows: usize, seed: u64) -> Result<Vec<u64>> {
    let mut hashes = vec![0; rows];
    create_hashes(columns, &RandomState::with_seed(seed), &mut hashes)?;
    Ok(hashes)
}

/// The rows for which a predicate is true.
pub(crate) fn passing(
    predicate: &Arc<dyn PhysicalExpr>,
    batch: &RecordBatch,
) -> Result<BooleanBuffer> {
    let values = match (evaluate(predicate, batch), predicate.downcast_ref::<BinaryExpr>()) {
        // The left side may guard the right from the rows that fail, as in `x <> 0 AND 1 / x > 2`.
        (Err(_), Some(both)) if *both.op() == Operator::And => {
            let left = passing(both.left(), batch)?;
            return Ok(narrow(&left, &passing(both.right(), &select(batch, left.clone())?)?));
        }
        (values, _) => values?,
    };
    let values: &BooleanArray = as_boolean_array(&values)?;
    let bits = values.values();
    Ok(values.nulls().map_or_else(|| bits.clone(), |valid| bits & valid.inner()))
}

/// Combines two masks. `passed` has one bit for each set bit of `kept`, and clears it if unset.
pub(crate) fn narrow(kept: &BooleanBuffer, passed: &BooleanBuffer) -> BooleanBuffer {
    if passed.len() == kept.len() {
        return passed.clone();
    }
    let mut passed = passed.iter();
    kept.iter().map(|kept| kept && passed.next() == Some(true)).collect()
}

/// The rows of a batch whose bits are set.
pub(crate) fn select(batch: &RecordBatch, keep: BooleanBuffer) -> Result<RecordBatch> {
    Ok(filter_record_batch(batch, &BooleanArray::new(keep, None))?)
}

/// The memory that a batch keeps alive.
pub(crate) fn held_bytes(batch: &RecordBatch) -> usize {
    /// What an array costs apart from its buffers, which matters in small batches.
    const PER_ARRAY: usize = 160;
    get_record_batch_memory_size(batch) + PER_ARRAY * batch.num_columns()
}

/// The bytes of a batch's values, as a copy of them would take.
pub(crate) fn value_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| array_bytes(column)).sum()
}

/// What a batch counts for in a buffer that will be copied or encoded. String views that share their
/// bytes are small in memory, but not in a copy.
pub(crate) fn buffered_bytes(batch: &RecordBatch) -> usize {
    held_bytes(batch).max(value_bytes(batch))
}

/// How many rows of `row_bytes` each fit in `bytes`, between one and [`MAX_ROWS`].
pub(crate) fn rows_within(bytes: usize, row_bytes: usize) -> usize {
    (bytes / row_bytes.max(1)).clamp(1, MAX_ROWS)
}

/// A guess at the bytes of one value of a type.
pub(crate) fn typical_bytes(kind: &DataType) -> usize {
    kind.primitive_width().unwrap_or(32)
}

/// The mean of [`value_bytes`] over a batch's rows.
pub(crate) fn row_bytes(batch: &RecordBatch) -> usize {
    value_bytes(batch).div_ceil(batch.num_rows().max(1))
}

/// Copies the columns whose buffers are much larger than their values, as with slices and views.
pub(crate) fn compact(batch: RecordBatch) -> Result<RecordBatch> {
    // The columns may share one allocation, as when they were read from an Arrow file.
    if is_tight(get_record_batch_memory_size(&batch), value_bytes(&batch)) {
        return Ok(batch);
    }
    compact_columns(batch)
}

fn is_tight(held: usize, shown: usize) -> bool {
    held <= shown + shown / 4 + 256
}

/// Like [`compact`], but judges each column alone. That suits a batch that is to be written out,
/// where a buffer that several columns share would be written once for each.
pub(crate) fn compact_columns(batch: RecordBatch) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(compact_array).collect::<Result<_>>()?;
    assemble(batch.schema(), columns, batch.num_rows())
}

/// Copies an array if its buffers are much larger than its values.
pub(crate) fn compact_array(array: &ArrayRef) -> Result<ArrayRef> {
    if is_tight(array.get_buffer_memory_size(), array_bytes(array)) {
        return Ok(array.clone());
    }
    match array.data_type() {
        DataType::Utf8View | DataType::BinaryView | DataType::Dictionary(..) => {
            drop_unused(array.to_data())
        }
        _ => drop_unused(copy_array_data(&array.to_data())),
    }
    .map(make_array)
}

/// Drops the bytes that no view or dictionary key, at any depth, points to.
fn drop_unused(data: ArrayData) -> Result<ArrayData> {
    Ok(match data.data_type() {
        DataType::Utf8View => make_array(data).as_string_view().gc().into_data(),
        DataType::BinaryView => make_array(data).as_binary_view().gc().into_data(),
        DataType::Dictionary(..) => {
            let used = garbage_collect_any_dictionary(make_array(data).as_any_dictionary())?;
            let used = used.as_any_dictionary();
            used.with_values(make_array(drop_unused(used.values().to_data())?)).into_data()
        }
        _ if data.child_data().is_empty() => data,
        _ => {
            let children = data.child_data().iter().cloned().map(drop_unused);
            let children = children.collect::<Result<_>>()?;
            data.into_builder().child_data(children).build()?
        }
    })
}

/// A compact batch of the rows at `(batch, row)` positions. `rows` must not be empty.
pub(crate) fn gather(
    batches: &[impl Borrow<RecordBatch>],
    rows: &[(usize, usize)],
) -> Result<RecordBatch> {
    let schema = batches[0].borrow().schema();
    let stretches = || rows.chunk_by(|one, next| *next == (one.0, one.1 + 1));
    if stretches().nth(rows.len() / MIN_STRETCH_ROWS).is_none() {
        let slice = |own: &[(usize, usize)]| batches[own[0].0].borrow().slice(own[0].1, own.len());
        let slices = Vec::from_iter(stretches().map(slice));
        return compact(concat_batches(&schema, &slices)?);
    }
    // Interleaving costs something for each column of each batch, used or not.
    let (mut used, mut places) = (vec![], vec![None; batches.len()]);
    let place = |&(batch, row): &(usize, usize)| {
        let place = places[batch].get_or_insert_with(|| {
            used.push(batches[batch].borrow());
            used.len() - 1
        });
        (*place, row)
    };
    let rows: Vec<_> = rows.iter().map(place).collect();
    let column = |index| {
        let arrays: Vec<_> = used.iter().map(|batch| batch.column(index).as_ref()).collect();
        interleave(&arrays, &rows)
    };
    let columns = (0..schema.fields().len()).map(column).collect::<Result<_, _>>()?;
    compact(assemble(schema, columns, rows.len())?)
}

/// Takes enough of `rows` for a batch of about `bytes`: at least one row, unless none is left.
pub(crate) fn next_batchful<T>(
    rows: &mut impl Iterator<Item = T>,
    bytes: usize,
    width: impl Fn(&T) -> usize,
) -> impl Iterator<Item = T> {
    let mut room = bytes.max(1);
    let next = move || {
        let row = if room > 0 { rows.next()? } else { None? };
        room = room.saturating_sub(width(&row));
        Some(row)
    };
    std::iter::from_fn(next).take(MAX_ROWS)
}

/// Slices a batch into pieces of about `bytes`, unless it is less than twice that.
pub(crate) fn split(batch: RecordBatch, bytes: usize) -> impl Iterator<Item = RecordBatch> {
    let widths = (value_bytes(&batch) / 2 > bytes).then(|| Widths::of(&batch));
    let mut rows = 0..batch.num_rows();
    std::iter::from_fn(move || {
        let start = rows.start;
        let length = match &widths {
            Some(widths) => next_batchful(&mut rows, bytes, |&row| widths.get(row)).count(),
            None => std::mem::take(&mut rows).len(),
        };
        (length > 0).then(|| {
            if length == batch.num_rows() { batch.clone() } else { batch.slice(start, length) }
        })
    })
}

/// Slices a batch into pieces of at most `rows` rows.
pub(crate) fn in_steps(batch: RecordBatch, rows: usize) -> impl Iterator<Item = RecordBatch> {
    let count = batch.num_rows();
    (0..count).step_by(rows).map(move |start| batch.slice(start, rows.min(count - start)))
}

/// Puts the rows of several sources side by side. The sources have the same number of rows.
pub(crate) fn side_by_side(
    sources: Vec<impl Iterator<Item = Result<RecordBatch>>>,
) -> impl Iterator<Item = Result<RecordBatch>> {
    // Each source, and the unread rest of its latest batch.
    let mut sources = Vec::from_iter(sources.into_iter().map(|own| (own, None::<RecordBatch>)));
    let mut schema: Option<SchemaRef> = None;
    let mut next = move || {
        let mut rows = usize::MAX;
        for (batches, left) in &mut sources {
            if left.as_ref().is_none_or(|left| left.num_rows() == 0) {
                *left = batches.next().transpose()?;
            }
            let Some(left) = left else { return Ok(None) };
            rows = rows.min(left.num_rows());
        }
        let (mut fields, mut columns) = (vec![], vec![]);
        for left in sources.iter_mut().filter_map(|(_, left)| left.as_mut()) {
            fields.extend(left.schema_ref().fields().iter().cloned());
            columns.extend(left.columns().iter().map(|column| column.slice(0, rows)));
            *left = left.slice(rows, left.num_rows() - rows);
        }
        let schema = schema.get_or_insert_with(|| Arc::new(Schema::new(fields)));
        assemble(Arc::clone(schema), columns, rows).map(Some)
    };
    std::iter::from_fn(move || next().transpose())
}

/// Splits a batch wherever its rows' `keys` change, and gives each piece's key.
pub(crate) fn runs<K: Copy + Eq>(batch: &RecordBatch, keys: &[K]) -> Vec<(K, RecordBatch)> {
    let piece = |start: &mut usize, run: &[K]| {
        Some((run[0], batch.slice(std::mem::replace(start, *start + run.len()), run.len())))
    };
    keys.chunk_by(K::eq).scan(0, piece).collect()
}

/// The first bytes of a key in Arrow's row format. Prefixes may tie, but never reverse key order.
pub(crate) fn key_prefix<const WORDS: usize>(key: &[u8]) -> [u64; WORDS] {
    std::array::from_fn(|word| {
        let rest = key.get(8 * word..).unwrap_or_default();
        // This is quicker than a call to copy so few bytes.
        let padded = || rest.iter().rfold(0, |word, &byte| word >> 8 | u64::from(byte) << 56);
        rest.first_chunk().map_or_else(padded, |&bytes| u64::from_be_bytes(bytes))
    })
}

/// The rows whose key differs from the previous row's. `last` carries the last key between batches.
pub(crate) fn key_changes(keys: &Rows, last: &mut Option<OwnedRow>) -> BooleanBuffer {
    let before = std::iter::once(last.as_ref().map(OwnedRow::row)).chain(keys.iter().map(Some));
    let changes = keys.iter().zip(before).map(|(key, before)| Some(key) != before).collect();
    *last = keys.iter().next_back().map(|key| key.owned());
    changes
}

/// Concatenates small batches into ones of a useful size, keeping their order.
#[derive(Debug)]
pub(crate) struct Coalescer {
    target_bytes: usize,
    pending: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

impl Coalescer {
    pub(crate) fn new(target_bytes: usize) -> Self {
        Self { target_bytes, pending: vec![], rows: 0, bytes: 0 }
    }

    /// Adds a batch, and returns all that is pending if there is now enough.
    pub(crate) fn push(&mut self, batch: RecordBatch) -> Result<Option<RecordBatch>> {
        if batch.num_rows() == 0 {
            return Ok(None);
        }
        self.rows += batch.num_rows();
        self.bytes += buffered_bytes(&batch);
        self.pending.push(batch);
        if self.rows < MAX_ROWS / 2 && self.bytes < self.target_bytes / 2 {
            return Ok(None);
        }
        self.flush()
    }

    /// Returns all that is pending.
    pub(crate) fn flush(&mut self) -> Result<Option<RecordBatch>> {
        (self.rows, self.bytes) = (0, 0);
        let mut pending = std::mem::take(&mut self.pending);
        if pending.len() < 2 {
            return Ok(pending.pop());
        }
        let joined = concat_batches(pending[0].schema_ref(), &pending)?;
        compact(joined).map(Some)
    }
}
