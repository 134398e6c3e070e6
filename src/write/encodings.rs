//! Choosing a column's Parquet encoding and compression from a sample of its values.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::error::Result;
use datafusion::parquet::basic::{Compression, Encoding};
use datafusion::parquet::file::properties::WriterPropertiesBuilder;
use datafusion::parquet::schema::types::ColumnPath;
use itertools::Itertools;

use crate::engine::memory::batch;
use crate::table::ParquetFormat;

/// A sample is this many runs of this many values, so that it sees both near and far repeats.
const SAMPLE_RUN: usize = 64;
/// A dictionary is slow to build if the sample has this many distinct values.
const LARGE_DICTIONARY: usize = 512;
/// A dictionary's cost in bits per value, beyond the bits that index the sample's distinct values.
/// It covers the dictionary page, and the values that the sample missed.
const DICTIONARY_EXTRA_BITS: u32 = 4;
/// Snappy is tried on this many bytes of a column, which is the size of its window.
const TRIAL_BYTES: usize = 64 << 10;
/// A smaller column is compressed without a trial.
const MIN_TRIED_BYTES: usize = 4 * TRIAL_BYTES;

/// Turns the dictionary off for leaves whose values hardly repeat, where building and abandoning it
/// would be most of the work, and for integers that differ little from one to the next. If the
/// format allows, such integers use `DELTA_BINARY_PACKED` and such strings
/// `DELTA_LENGTH_BYTE_ARRAY`. Strings that Snappy hardly shrinks, such as hashes, are left
/// uncompressed.
pub(super) fn choose_encodings(
    mut properties: WriterPropertiesBuilder,
    format: ParquetFormat,
    path: Vec<String>,
    arrays: &[ArrayRef],
) -> Result<WriterPropertiesBuilder> {
    let kind = arrays[0].data_type();
    if let DataType::Struct(fields) = kind {
        for (index, field) in fields.iter().enumerate() {
            let children: Vec<_> =
                arrays.iter().map(|a| a.as_struct().column(index).clone()).collect();
            let path = [&path[..], std::slice::from_ref(field.name())].concat();
            properties = choose_encodings(properties, format, path, &children)?;
        }
        return Ok(properties);
    }
    if kind.is_nested() {
        return Ok(properties);
    }
    let (path, sample) = (ColumnPath::new(path), sample(arrays));
    let (sampled, distinct) = count_distinct(&sample)?;
    let is_mostly_distinct = sampled >= SAMPLE_RUN && (sampled - distinct) * 50 < sampled;
    if !(is_mostly_distinct
        || format.has_delta_encodings && has_small_differences(&sample, distinct)?)
    {
        return Ok(properties);
    }
    let or_plain = |delta| if format.has_delta_encodings { delta } else { Encoding::PLAIN };
    if kind.is_integer() || kind.is_temporal() {
        let encoding = or_plain(Encoding::DELTA_BINARY_PACKED);
        properties = properties.set_column_encoding(path.clone(), encoding);
    } else if kind.is_string() || matches!(kind, DataType::Binary | DataType::BinaryView) {
        let encoding = or_plain(Encoding::DELTA_LENGTH_BYTE_ARRAY);
        properties = properties.set_column_encoding(path.clone(), encoding);
        let bytes: usize = arrays.iter().map(|array| array.get_buffer_memory_size()).sum();
        if format.compression == Compression::SNAPPY
            && bytes >= MIN_TRIED_BYTES
            && resists_snappy(&sample, encoding)?
        {
            properties = properties.set_column_compression(path.clone(), Compression::UNCOMPRESSED);
        }
    }
    Ok(properties.set_column_dictionary_enabled(path, false))
}

/// Runs of consecutive values, evenly spaced over `arrays`.
pub(super) fn sample(arrays: &[ArrayRef]) -> Vec<ArrayRef> {
    let stride =
        (arrays.iter().map(|array| array.len()).sum::<usize>() / SAMPLE_RUN).max(SAMPLE_RUN);
    let (mut runs, mut start) = (vec![], 0);
    for array in arrays {
        while start < array.len() {
            runs.push(array.slice(start, SAMPLE_RUN.min(array.len() - start)));
            start += stride;
        }
        start -= array.len();
    }
    runs
}

/// The number of non-null values in a sample, and the number of distinct ones.
pub(super) fn count_distinct(sample: &[ArrayRef]) -> Result<(usize, usize)> {
    let mut hashes = vec![];
    for run in sample {
        let run_hashes = batch::hashes(std::slice::from_ref(run), run.len(), 0)?;
        hashes.extend((0..run.len()).filter(|&row| run.is_valid(row)).map(|row| run_hashes[row]));
    }
    let sampled = hashes.len();
    hashes.sort_unstable();
    hashes.dedup();
    Ok((sampled, hashes.len()))
}

/// Whether delta encoding of sampled integers or dates takes about as few bits as the keys of a
/// large dictionary would. Deltas are much quicker to compute.
fn has_small_differences(sample: &[ArrayRef], distinct: usize) -> Result<bool> {
    let kind = sample.first().map(|run| run.data_type());
    if distinct < LARGE_DICTIONARY
        || !kind.is_some_and(|kind| kind.is_integer() || *kind == DataType::Date32)
    {
        return Ok(false);
    }
    let mut bits = 0;
    for run in sample {
        let run = cast(run, &DataType::Int64)?;
        let values = run.as_primitive::<Int64Type>().iter().flatten();
        let steps = values.tuple_windows().map(|(value, next)| next.saturating_sub(value));
        if let Some((least, most)) = steps.minmax().into_option() {
            bits += u64::BITS - most.abs_diff(least).leading_zeros();
        }
    }
    Ok(bits <= sample.len() as u32 * (distinct.ilog2() + DICTIONARY_EXTRA_BITS))
}

/// Whether Snappy saves less than an eighth of the sampled strings, once they are encoded. False
/// for long strings, which may repeat at distances that a piece of each run would not show.
fn resists_snappy(sample: &[ArrayRef], encoding: Encoding) -> Result<bool> {
    let (mut bytes, each) = (Vec::with_capacity(TRIAL_BYTES), TRIAL_BYTES / sample.len().max(1));
    for run in sample {
        let run = cast(run, &DataType::BinaryView)?;
        let end = bytes.len() + each;
        for value in run.as_binary_view().iter().flatten() {
            if value.len() > each / 4 {
                return Ok(false);
            } else if bytes.len() + value.len() <= end {
                if encoding == Encoding::PLAIN {
                    bytes.extend((value.len() as u32).to_le_bytes());
                }
                bytes.extend_from_slice(value);
            }
        }
    }
    let compressed =
        snap::raw::Encoder::new().compress_vec(&bytes).map_err(std::io::Error::from)?;
    Ok(compressed.len() > bytes.len() - bytes.len() / 8)
}
