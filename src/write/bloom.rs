//! Writing Bloom filters for the columns that rows are looked up by.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, make_comparator};
use datafusion::arrow::compute::{SortOptions, cast};
use datafusion::arrow::datatypes::{DataType, Field, Int32Type, Int64Type};
use datafusion::error::Result;
use datafusion::parquet::bloom_filter::Sbbf;
use itertools::Itertools;

use super::chunk::EncodedChunk;
use super::encodings::{count_distinct, sample};
use crate::storage::{bloom_filter_bits, bloom_filter_bytes};
use crate::table::{TableDefinition, takes_bloom_filter};

/// Keys are looked for among a table's first columns, and only the first few get filters.
const GUESSED_AMONG: usize = 32;
const MAX_GUESSED: usize = 2;
/// A row group with fewer rows is as quick to read as its filter.
const MIN_GUESSED_ROWS: usize = 4096;
const MAX_KEY_BYTES: usize = 256;
/// Guessed filters are folded until they add at most this to a row group.
const MAX_GUESSED_PERCENT: usize = 6;
/// A filter starts with at least this many bits for each row, which lets 1 in 200 absent keys pass.
const BITS_PER_ROW: usize = 12;
/// With fewer bits than this, 1 in 6 would pass, and a guessed filter is dropped.
const MIN_BITS_PER_ROW: usize = 5;

/// The stored names of the columns that may get a filter.
#[derive(Debug, Default)]
pub(crate) struct BloomColumns {
    names: Vec<String>,
    /// Whether the table names no columns, so that each row group's values decide.
    pub(super) is_guessed: bool,
}

impl BloomColumns {
    pub(crate) fn of(table: &dyn TableDefinition) -> Result<Self> {
        let (schema, named) = (table.schema(), table.bloom_filter_columns()?);
        let is_guessed = named.is_none();
        let columns = named.unwrap_or_else(|| {
            let stored = schema.stored_columns().into_iter().take(GUESSED_AMONG);
            stored.filter(|&column| schema.tracked(column).is_none()).collect()
        });
        let fields = columns.into_iter().map(|column| schema.stored_field(column));
        let fields = fields.filter(|field| takes_bloom_filter(field.data_type()));
        Ok(Self { names: fields.map(|field| field.name().clone()).collect(), is_guessed })
    }

    /// An empty filter for a column that a patch encodes again, if it gets one. A guessed filter is
    /// no larger than the `old_bytes` of the one that it replaces.
    pub(crate) fn for_patch(
        &self,
        field: &Field,
        rows: usize,
        old_bytes: Option<usize>,
    ) -> Option<Sbbf> {
        let most = if self.is_guessed { 1 << old_bytes?.checked_ilog2()? } else { usize::MAX };
        let filter = || Sbbf::new_with_num_of_bytes(filter_bytes(rows).min(most));
        self.names.contains(field.name()).then(filter)
    }

    /// Whether a row group's column gets a filter, if `chosen` columns before it have.
    pub(super) fn chooses(&self, field: &Field, arrays: &[ArrayRef], chosen: usize) -> bool {
        let is_key = || chosen < MAX_GUESSED && is_random_key(arrays).unwrap_or(false);
        self.names.contains(field.name()) && (!self.is_guessed || is_key())
    }
}

/// Whether values look like keys that bounds cannot find: they do not repeat, they come in no
/// order, and they are not prose.
fn is_random_key(arrays: &[ArrayRef]) -> Result<bool> {
    if arrays.iter().map(|array| array.len() - array.null_count()).sum::<usize>() < MIN_GUESSED_ROWS
    {
        return Ok(false);
    }
    let runs = sample(arrays);
    if runs[0].data_type().is_string() {
        let is_prose = |text: &str| text.len() > MAX_KEY_BYTES || text.contains(' ');
        let texts = cast(&runs[0], &DataType::Utf8View)?;
        if 4 * texts.as_string_view().iter().flatten().filter(|text| is_prose(text)).count()
            > texts.len()
        {
            return Ok(false);
        }
    }
    // One run rules most columns out, at little cost.
    for runs in [&runs[..1], &runs] {
        let (sampled, distinct) = count_distinct(runs)?;
        if (sampled - distinct) * 1000 > sampled {
            return Ok(false);
        }
    }
    let mut rises = 0;
    for (run, next) in runs.iter().tuple_windows() {
        rises += usize::from(make_comparator(run, next, SortOptions::default())?(0, 0).is_lt());
    }
    Ok((runs.len() / 4..=3 * runs.len() / 4).contains(&rises))
}

/// An empty filter for a row group. Its size is a power of two, as some readers require.
pub(super) fn new_filter(rows: usize) -> Sbbf {
    Sbbf::new_with_num_of_bytes(filter_bytes(rows))
}

fn filter_bytes(rows: usize) -> usize {
    rows * BITS_PER_ROW / 8
}

/// Adds values of a type that [takes a filter](takes_bloom_filter), as Parquet stores them.
pub(super) fn insert(filter: &mut Sbbf, values: &ArrayRef) -> Result<()> {
    if let Some(values) = values.as_primitive_opt::<Int32Type>() {
        values.iter().flatten().for_each(|value| filter.insert(&value));
    } else if let Some(values) = values.as_primitive_opt::<Int64Type>() {
        values.iter().flatten().for_each(|value| filter.insert(&value));
    } else {
        let values = cast(values, &DataType::BinaryView)?;
        values.as_binary_view().iter().flatten().for_each(|value| filter.insert(value));
    }
    Ok(())
}

/// Folds or drops a row group's guessed filters, so that they fit their part of its size. Earlier
/// columns have the first claim.
pub(super) fn fit_guessed_filters(chunks: &mut [EncodedChunk]) -> Result<()> {
    let stored: i64 = chunks.iter().map(|chunk| chunk.close.metadata.compressed_size()).sum();
    let mut room = stored as usize * MAX_GUESSED_PERCENT / 100;
    for close in chunks.iter_mut().map(|chunk| &mut chunk.close) {
        let Some(mut filter) = close.bloom_filter.take() else { continue };
        while bloom_filter_bytes(&filter) > room && filter.num_blocks() > 1 {
            filter = folded(&filter)?;
        }
        let bytes = bloom_filter_bytes(&filter);
        if 8 * bytes >= MIN_BITS_PER_ROW * close.rows_written as usize {
            (room, close.bloom_filter) = (room - bytes, Some(filter));
        }
    }
    Ok(())
}

/// A filter of half the size. The top bits of a hash choose its block, so neighbours are merged.
fn folded(filter: &Sbbf) -> Result<Sbbf> {
    let bits = bloom_filter_bits(filter)?;
    let blocks = bits.chunks(bits.len() / filter.num_blocks()).tuples();
    let merged = blocks.flat_map(|(even, odd)| even.iter().zip(odd).map(|(a, b)| a | b));
    Ok(Sbbf::new(&merged.collect_vec()))
}
