//! Encoding a column of a few short strings, such as a status or a country, as a dictionary.
//!
//! The `parquet` crate hashes each value's bytes, and compares them three times: with the
//! dictionary's entry, and with the page's bounds. Here a short string is looked up by its view,
//! and a page's bounds come from the entries that it uses.

use bytes::Bytes;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, MAX_INLINE_VIEW_LEN};
use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::error::Result;
use datafusion::parquet::arrow::ArrowSchemaConverter;
use datafusion::parquet::basic::{BoundaryOrder, Compression, Encoding, PageType, Type};
use datafusion::parquet::column::page::{CompressedPage, Page};
use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::data_type::ByteArray;
use datafusion::parquet::file::metadata::{
    ColumnChunkMetaData, ColumnIndexBuilder, OffsetIndexBuilder, PageEncodingStats,
};
use datafusion::parquet::file::properties::{DEFAULT_DATA_PAGE_ROW_COUNT_LIMIT, WriterVersion};
use datafusion::parquet::file::statistics::Statistics;
use hashbrown::HashMap;

use super::chunk::EncodedChunk;
use super::hybrid::append_hybrid;
use crate::table::ParquetFormat;

const MAX_ENTRIES: usize = 4096;
/// A column that starts with this many strings, none of them twice, is taken to have too many.
const MAX_LEADING_ENTRIES: usize = 512;
/// A longer string would have to be cut to serve as a bound.
const MAX_ENTRY_BYTES: usize = 64;
/// Entries must be used this often, on average.
const MIN_USES: usize = 8;
const NULL_KEY: u16 = u16::MAX;

/// A column as its distinct strings, and each row's key into them.
pub(super) struct Dictionary<'a> {
    entries: Vec<&'a str>,
    keys: Vec<u16>,
    format: ParquetFormat,
}

/// What the page index says of one data page.
struct PageSummary<'a> {
    /// The least and the greatest string, unless every row is null.
    bounds: Option<(&'a str, &'a str)>,
    nulls: usize,
    text_bytes: usize,
}

impl<'a> Dictionary<'a> {
    /// Returns `None` for a column or a format that is left to the `parquet` crate.
    pub(super) fn of(arrays: &'a [ArrayRef], format: ParquetFormat) -> Option<Self> {
        use Compression::{SNAPPY, UNCOMPRESSED, ZSTD};
        arrays.first()?.as_string_view_opt().filter(|_| {
            format.version == WriterVersion::PARQUET_1_0
                && matches!(format.compression, UNCOMPRESSED | SNAPPY | ZSTD(_))
        })?;
        let rows: usize = arrays.iter().map(|array| array.len()).sum();
        let max_entries = MAX_ENTRIES.min(rows / MIN_USES);
        let (mut entries, mut keys) = (vec![], Vec::with_capacity(rows));
        let (mut by_view, mut by_text) = (HashMap::new(), HashMap::new());
        for array in arrays {
            let array = array.as_string_view_opt()?;
            for (row, &view) in array.views().iter().enumerate() {
                let (next, bytes) = (entries.len() as u16, view as u32);
                let key = match bytes {
                    _ if array.is_null(row) => NULL_KEY,
                    ..=MAX_INLINE_VIEW_LEN => *by_view.entry(view).or_insert(next),
                    _ => *by_text.entry(array.value(row)).or_insert(next),
                };
                if key == next {
                    let has_no_repeats =
                        entries.len() == MAX_LEADING_ENTRIES && keys.len() == entries.len();
                    if entries.len() == max_entries
                        || has_no_repeats
                        || bytes as usize > MAX_ENTRY_BYTES
                    {
                        return None;
                    }
                    entries.push(array.value(row));
                }
                keys.push(key);
            }
        }
        (!entries.is_empty()).then_some(Self { entries, keys, format })
    }

    /// Encodes the column, with the statistics and page index that the `parquet` crate would give.
    pub(super) fn encode(&self, field: FieldRef) -> Result<EncodedChunk> {
        let column = ArrowSchemaConverter::new().convert(&Schema::new([field]))?.column(0);
        let (mut pages, mut summaries) = (vec![self.dictionary_page()?], vec![]);
        let mut column_index = ColumnIndexBuilder::new(Type::BYTE_ARRAY);
        let mut offset_index = OffsetIndexBuilder::new();
        for keys in self.keys.chunks(DEFAULT_DATA_PAGE_ROW_COUNT_LIMIT) {
            let summary = self.summarize(keys);
            pages.push(self.data_page(keys, summary.nulls, column.max_def_level() > 0)?);
            let (min, max) = summary.bounds.unwrap_or_default();
            let is_all_null = summary.bounds.is_none();
            column_index.append(is_all_null, min.into(), max.into(), summary.nulls as i64);
            offset_index.append_row_count(keys.len() as i64);
            // The chunk fills in the offsets and sizes of its pages.
            offset_index.append_offset_and_size(0, 0);
            offset_index.append_unencoded_byte_array_data_bytes(Some(summary.text_bytes as i64));
            summaries.push(summary);
        }
        column_index.set_boundary_order(boundary_order(&summaries));

        let total = |part: fn(&PageSummary) -> usize| summaries.iter().map(part).sum::<usize>();
        let [min, max] = [self.entries.iter().min(), self.entries.iter().max()]
            .map(|entry| entry.copied().map(ByteArray::from));
        let nulls = total(|page| page.nulls) as u64;
        let stats = |page_type, encoding, count| PageEncodingStats { page_type, encoding, count };
        let page_counts = vec![
            stats(PageType::DICTIONARY_PAGE, Encoding::PLAIN, 1),
            stats(PageType::DATA_PAGE, Encoding::RLE_DICTIONARY, summaries.len() as i32),
        ];
        let metadata = ColumnChunkMetaData::builder(column)
            .set_compression(self.format.compression)
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
            .set_page_encoding_stats(page_counts)
            .set_num_values(self.keys.len() as i64)
            .set_statistics(Statistics::byte_array(min, max, None, Some(nulls), false))
            .set_unencoded_byte_array_data_bytes(Some(total(|page| page.text_bytes) as i64))
            .set_total_compressed_size(pages.iter().map(|page| page.data().len() as i64).sum())
            .set_total_uncompressed_size(
                pages.iter().map(|page| page.uncompressed_size() as i64).sum(),
            );
        let close = ColumnCloseResult {
            bytes_written: 0,
            rows_written: self.keys.len() as u64,
            metadata: metadata.build()?,
            bloom_filter: None,
            column_index: Some(column_index.build()?),
            offset_index: Some(offset_index.build()),
        };
        EncodedChunk::of_pages(pages, close)
    }

    fn summarize(&self, keys: &[u16]) -> PageSummary<'a> {
        let (mut uses, mut nulls) = (vec![0; self.entries.len()], 0);
        for &key in keys {
            *uses.get_mut(usize::from(key)).unwrap_or(&mut nulls) += 1;
        }
        let used = || self.entries.iter().zip(&uses).filter(|&(_, &count)| count > 0);
        let strings = || used().map(|(&entry, _)| entry);
        let text_bytes = used().map(|(entry, count)| entry.len() * count).sum();
        PageSummary { bounds: strings().min().zip(strings().max()), nulls, text_bytes }
    }

    fn dictionary_page(&self) -> Result<CompressedPage> {
        let mut plain = vec![];
        for entry in &self.entries {
            plain.extend((entry.len() as u32).to_le_bytes());
            plain.extend(entry.as_bytes());
        }
        let page = Page::DictionaryPage {
            buf: self.compress(&plain)?,
            num_values: self.entries.len() as u32,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        };
        Ok(CompressedPage::new(page, plain.len()))
    }

    /// A data page of version 1: any definition levels after their length, and then the keys of the
    /// rows that are not null after their width.
    fn data_page(&self, keys: &[u16], nulls: usize, is_optional: bool) -> Result<CompressedPage> {
        let mut plain = vec![];
        if is_optional {
            let mut levels = vec![];
            let is_valid = Vec::from_iter(keys.iter().map(|&key| u16::from(key != NULL_KEY)));
            append_hybrid(&is_valid, 1, &mut levels);
            plain.extend((levels.len() as u32).to_le_bytes());
            plain.extend(levels);
        }
        let bits = (self.entries.len() - 1).max(1).ilog2() as usize + 1;
        let present = match nulls {
            0 => keys,
            _ => &Vec::from_iter(keys.iter().copied().filter(|&key| key != NULL_KEY)),
        };
        plain.push(bits as u8);
        append_hybrid(present, bits, &mut plain);
        let page = Page::DataPage {
            buf: self.compress(&plain)?,
            num_values: keys.len() as u32,
            encoding: Encoding::RLE_DICTIONARY,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        Ok(CompressedPage::new(page, plain.len()))
    }

    fn compress(&self, plain: &[u8]) -> std::io::Result<Bytes> {
        Ok(Bytes::from(match self.format.compression {
            Compression::ZSTD(level) => zstd::bulk::compress(plain, level.compression_level())?,
            Compression::SNAPPY => snap::raw::Encoder::new().compress_vec(plain)?,
            _ => plain.to_vec(),
        }))
    }
}

/// Whether the bounds of the pages rise or fall, which lets a reader search them.
fn boundary_order(pages: &[PageSummary]) -> BoundaryOrder {
    let bounds = || pages.iter().filter_map(|page| page.bounds);
    if bounds().is_sorted_by(|one, next| one.0 <= next.0 && one.1 <= next.1) {
        BoundaryOrder::ASCENDING
    } else if bounds().is_sorted_by(|one, next| one.0 >= next.0 && one.1 >= next.1) {
        BoundaryOrder::DESCENDING
    } else {
        BoundaryOrder::UNORDERED
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::{RecordBatch, StringViewArray};
    use datafusion::arrow::compute::concat_batches;
    use datafusion::arrow::datatypes::{DataType, Field};
    use datafusion::parquet::arrow::ArrowWriter;
    use datafusion::parquet::arrow::arrow_reader::{
        ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
    };
    use datafusion::parquet::file::metadata::PageIndexPolicy;
    use datafusion::parquet::file::page_index::column_index::ColumnIndexMetaData;
    use datafusion::parquet::file::writer::SerializedFileWriter;

    use super::*;

    /// Runs of one string, of nulls and of a mix, some of them longer than a page.
    fn random_column(random: &mut fastrand::Rng, has_nulls: bool) -> StringViewArray {
        let word = |number: usize| format!("{}{number}", "é".repeat(number % 29));
        let count = [1, 2, 3, 200, 257, 1500][random.usize(..6)];
        let words = Vec::from_iter((1..count).map(word).chain([String::new()]));
        let mut rows = vec![Some(&words[0]); MIN_USES * count];
        for _ in 0..random.usize(..12) {
            let (kind, mut word) = (random.u8(..4), random.choice(&words));
            for _ in 0..[1, 7, 9, 17, 600, 25_000][random.usize(..6)] {
                word = if kind < 2 { random.choice(&words) } else { word };
                let is_null = has_nulls && (kind == 3 || kind == 1 && random.bool());
                rows.push(word.filter(|_| !is_null));
            }
        }
        rows.into_iter().collect()
    }

    #[test]
    fn a_chunk_has_the_rows_and_bounds_that_the_parquet_crate_gives() {
        for seed in 0..30 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let field = Arc::new(Field::new("c", DataType::Utf8View, random.bool()));
            let column: ArrayRef = Arc::new(random_column(random, field.is_nullable()));
            let schema = Arc::new(Schema::new([Arc::clone(&field)]));
            let rows = RecordBatch::try_new(Arc::clone(&schema), vec![column.clone()]).unwrap();
            let zstd = Compression::ZSTD(Default::default());
            let compression =
                [zstd, Compression::SNAPPY, Compression::UNCOMPRESSED][seed as usize % 3];
            let version = WriterVersion::PARQUET_1_0;
            let format = ParquetFormat { compression, version, has_delta_encodings: true };
            let cut = random.usize(..column.len());
            let arrays = [column.slice(0, cut), column.slice(cut, column.len() - cut)];

            let root = ArrowSchemaConverter::new().convert(&schema).unwrap().root_schema_ptr();
            let mut file = SerializedFileWriter::new(vec![], root, Default::default()).unwrap();
            let mut group = file.next_row_group().unwrap();
            let chunk = Dictionary::of(&arrays, format).unwrap().encode(field).unwrap();
            chunk.append_to(&mut group).unwrap();
            group.close().unwrap();
            let options = ArrowReaderOptions::new()
                .with_page_index_policy(PageIndexPolicy::Required)
                .with_schema(Arc::clone(&schema));
            let file = Bytes::from(file.into_inner().unwrap());
            let reader =
                ParquetRecordBatchReaderBuilder::try_new_with_options(file, options).unwrap();
            let footer = Arc::clone(reader.metadata());
            let read = Vec::from_iter(reader.build().unwrap().map(Result::unwrap));
            assert_eq!(concat_batches(&schema, &read).unwrap(), rows, "seed {seed}");

            let mut stock = ArrowWriter::try_new(vec![], Arc::clone(&schema), None).unwrap();
            stock.write(&rows).unwrap();
            let stock = stock.close().unwrap();
            let [own, stock] = [&*footer, &stock].map(|footer| footer.row_group(0).column(0));
            assert_eq!(own.statistics(), stock.statistics(), "seed {seed}");
            assert_eq!(
                own.unencoded_byte_array_data_bytes(),
                stock.unencoded_byte_array_data_bytes()
            );

            let ColumnIndexMetaData::BYTE_ARRAY(index) = &footer.column_index().unwrap()[0][0]
            else {
                unreachable!()
            };
            let strings = Vec::from_iter(column.as_string_view());
            for (page, strings) in strings.chunks(DEFAULT_DATA_PAGE_ROW_COUNT_LIMIT).enumerate() {
                let present = || strings.iter().flatten().map(|text| text.as_bytes());
                assert_eq!(index.min_value(page), present().min());
                assert_eq!(index.max_value(page), present().max());
                assert_eq!(
                    index.null_count(page),
                    Some((strings.len() - present().count()) as i64)
                );
            }
        }
    }
}
