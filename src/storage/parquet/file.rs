//! An open Parquet file: its footer, and estimates of the memory that reading it takes.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::{DataType, Fields, TimeUnit};
use datafusion::error::{DataFusionError, Result};
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::basic::Type as PhysicalType;
use datafusion::parquet::file::metadata::{
    ColumnChunkMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use datafusion::parquet::schema::types::SchemaDescriptor;

use super::checksums::Checksums;
use super::projection::{Projection, map_leaves};
use crate::engine::memory::{Budget, InputLimit, Reservation, Share, batch, trim_heap};
use crate::error::bail;
use crate::storage::object::Object;
use crate::storage::source::{ByteSource, Window};

/// Writers aim for pages of this size.
const PAGE_BYTES: usize = 1 << 20;
/// A guess at the memory needed to read one column, for when the footer has not been read.
pub(crate) const COLUMN_BYTES: usize = 2 * PAGE_BYTES;
/// Some writers check a page's size only after this many values.
const PAGE_VALUES: usize = 1024;
/// The memory of a column's decoder, apart from its pages.
const DECODER_BYTES: usize = 8 << 10;
const FOOTER_WINDOW: usize = 256 << 10;
const LARGE_FOOTER_BYTES: usize = 16 << 20;

/// An open Parquet file and its footer.
#[derive(Debug)]
pub(crate) struct ParquetFile {
    pub(super) source: Arc<ByteSource>,
    metadata: ParquetMetaData,
    /// Only files that Weir wrote have these. Page CRCs are checked in any writer's files.
    checksums: Option<Checksums>,
    memory: Reservation,
}

impl ParquetFile {
    pub(crate) async fn open(object: Object, size: Option<u64>, budget: &Budget) -> Result<Self> {
        Self::of_source(ByteSource::open(object, size).await?, budget).await
    }

    /// Opens an object that has been read whole.
    pub(crate) async fn of_bytes(object: Object, bytes: Bytes, budget: &Budget) -> Result<Self> {
        Self::of_source(ByteSource::of_bytes(object, bytes), budget).await
    }

    async fn of_source(source: ByteSource, budget: &Budget) -> Result<Self> {
        let source = Arc::new(source);
        let memory = budget.hold("Weir Parquet footer", 0);
        let read = |window: &Window| {
            let checksums = Checksums::read(window)?;
            Ok((ParquetMetaDataReader::new().parse_and_finish(window)?, checksums))
        };
        let file = Self::load(source, memory, budget, read).await?;
        if file.footer_bytes() > LARGE_FOOTER_BYTES {
            // The footers before it were freed to the arenas of other threads.
            trim_heap();
        }
        if !file.metadata.row_groups().iter().all(is_consistent) {
            let object = file.object();
            bail!(Damaged, "the footer of '{object}' has impossible counts of rows or bytes");
        }
        Ok(file)
    }

    /// Loads the page index (column and offset indexes), if the file has one that is not too large.
    pub(crate) async fn with_page_index(self, budget: &Budget) -> Result<Self> {
        let columns = self.metadata.row_groups().iter().flat_map(RowGroupMetaData::columns);
        let lengths = columns.flat_map(|c| [c.column_index_length(), c.offset_index_length()]);
        let bytes: i64 = lengths.flatten().map(i64::from).sum();
        if bytes > budget.allowance(InputLimit::Footer) as i64 / 8 {
            return Ok(self);
        }
        let mut reader = ParquetMetaDataReader::new_with_metadata(self.metadata)
            .with_page_index_policy(PageIndexPolicy::Optional);
        Self::load(self.source, self.memory, budget, move |window| {
            self.checksums.iter().try_for_each(|sums| sums.check_page_index(window))?;
            reader.read_page_indexes(window)?;
            Ok((reader.finish()?, self.checksums))
        })
        .await
    }

    async fn load(
        source: Arc<ByteSource>,
        memory: Reservation,
        budget: &Budget,
        read: impl FnOnce(&Window) -> Result<(ParquetMetaData, Option<Checksums>)> + Send + 'static,
    ) -> Result<Self> {
        let window = source.window(u64::MAX, FOOTER_WINDOW, InputLimit::Footer, budget);
        let read = move || decode(window.object(), || read(&window));
        let (metadata, checksums) = source.run(read).await?;
        let checksum_bytes = checksums.as_ref().map_or(0, Checksums::memory_size);
        memory.resize(metadata.memory_size() + checksum_bytes + source.loaded_bytes());
        Ok(Self { source, metadata, checksums, memory })
    }

    /// The CRCs of a column chunk's page headers and Bloom filter, or none if the file has none.
    pub(super) fn chunk_crcs(&self, group: usize, leaf: usize) -> Vec<u32> {
        let chunk = group * self.schema().num_columns() + leaf;
        self.checksums.as_ref().map(|sums| sums.chunk_crcs(chunk)).unwrap_or_default()
    }

    /// The memory that the footer takes.
    pub(crate) fn footer_bytes(&self) -> usize {
        self.memory.size()
    }

    /// Estimates [`Self::footer_bytes`] of a file that is not open, from the length at its end.
    pub(crate) async fn guess_footer_bytes(object: &Object, size: u64) -> Result<usize> {
        /// A footer takes about this many times its stored size once it is decoded.
        const EXPANSION: usize = 8;
        let end = object.read(size.saturating_sub(8)..size).await?;
        Ok(end.first_chunk().map_or(0, |&length| EXPANSION * u32::from_le_bytes(length) as usize))
    }

    pub(crate) fn object(&self) -> &Object {
        &self.source.object
    }

    pub(crate) fn metadata(&self) -> &ParquetMetaData {
        &self.metadata
    }

    pub(crate) fn schema(&self) -> &SchemaDescriptor {
        self.metadata.file_metadata().schema_descr()
    }

    pub(super) fn chunk(&self, group: usize, leaf: usize) -> &ColumnChunkMetaData {
        self.metadata.row_group(group).column(leaf)
    }

    pub(crate) fn group_rows(&self, group: usize) -> usize {
        self.metadata.row_group(group).num_rows().max(0) as usize
    }

    /// The position in the file of each row group's first row.
    pub(crate) fn first_rows(&self) -> Vec<u64> {
        let rows = (0..self.metadata.num_row_groups()).map(|group| self.group_rows(group) as u64);
        rows.scan(0, |first, rows| Some(std::mem::replace(first, *first + rows))).collect()
    }

    /// The rows in the file.
    pub(crate) fn rows(&self) -> u64 {
        (0..self.metadata.num_row_groups()).map(|group| self.group_rows(group) as u64).sum()
    }

    /// The Arrow fields to decode the file to. Strings are views where `as_view` accepts their
    /// Parquet path, and INT96 timestamps are microseconds, in which far dates do not overflow.
    pub(crate) fn fields(&self, as_view: impl Fn(&[String]) -> bool) -> Result<Fields> {
        let schema = self.schema();
        let natural = decode(self.object(), || parquet_to_arrow_schema(schema, None))?;
        let mut leaves = schema.columns().iter();
        let mut retype = |kind: &DataType| match (leaves.next(), kind) {
            (Some(leaf), _) if leaf.physical_type() == PhysicalType::INT96 => {
                DataType::Timestamp(TimeUnit::Microsecond, None)
            }
            (Some(leaf), DataType::Utf8) if as_view(leaf.path().parts()) => DataType::Utf8View,
            _ => kind.clone(),
        };
        Ok(natural.fields().iter().map(|field| map_leaves(field, &mut retype)).collect())
    }

    /// The bytes that some columns of a row group take in the file.
    pub(crate) fn stored_bytes(&self, group: usize, leaves: &[usize]) -> usize {
        leaves.iter().map(|&leaf| self.chunk(group, leaf).compressed_size().max(0) as usize).sum()
    }

    /// Estimates the time that decoding some columns of a row group takes, in arbitrary units.
    pub(crate) fn decoding_cost(&self, group: usize, leaves: &[usize]) -> f64 {
        /// Decoding a value takes about as long as decompressing this many bytes.
        const VALUE_COST: f64 = 4.0;
        let chunks = leaves.iter().map(|&leaf| self.chunk(group, leaf));
        chunks.map(|c| c.uncompressed_size() as f64 + VALUE_COST * c.num_values() as f64).sum()
    }

    /// Estimates the bytes that a row takes once decoded.
    pub(crate) fn row_bytes(&self, group: usize, leaves: &[usize]) -> usize {
        let columns = leaves.iter().map(|&leaf| self.chunk(group, leaf));
        let bytes = columns.map(|column| {
            let values = column.num_values() as usize;
            match column.column_type() {
                PhysicalType::BYTE_ARRAY => {
                    let text = column.unencoded_byte_array_data_bytes().unwrap_or(0);
                    (text.max(column.uncompressed_size()) as usize)
                        .saturating_add(values.saturating_mul(16))
                }
                _ => values.saturating_mul(value_width(column)),
            }
        });
        bytes.fold(0, usize::saturating_add) / self.group_rows(group).max(1)
    }

    /// Estimates the memory to read some columns: for each, a page, compressed and not, and a
    /// dictionary.
    pub(super) fn page_bytes(&self, group: usize, leaves: &[usize]) -> usize {
        let bytes = leaves.iter().map(|&leaf| {
            let column = self.chunk(group, leaf);
            let stored = column.compressed_size() as usize;
            let plain = column.uncompressed_size() as usize;
            let page = (plain / (column.num_values() as usize).max(1)).saturating_mul(PAGE_VALUES);
            DECODER_BYTES + stored.saturating_add(plain).min(page.max(PAGE_BYTES).saturating_mul(3))
        });
        bytes.fold(0, usize::saturating_add)
    }

    /// Estimates the memory that reading a row group takes.
    pub(crate) fn reader_bytes(
        &self,
        group: usize,
        projection: &Projection,
        budget: &Budget,
    ) -> usize {
        let leaves = projection.leaves();
        let pages = self.page_bytes(group, leaves);
        let row = self.row_bytes(group, leaves);
        let decoded = row.saturating_mul(self.group_rows(group)).min(2 * budget.batch_bytes());
        let decoded =
            decoded.max(row.min(budget.allowance(InputLimit::Row)) * batch::BATCHES_IN_FLIGHT);
        let requests = match self.source.is_remote() {
            true => self.stored_bytes(group, leaves).min(remote_bytes(budget)),
            false => 0,
        };
        pages.min(budget.allowance(InputLimit::Page)) + decoded + requests
    }
}

/// Whether a row group's counts agree, so that none of them need be trusted alone.
fn is_consistent(group: &RowGroupMetaData) -> bool {
    let is_sound = |column: &ColumnChunkMetaData| {
        let sizes =
            [column.compressed_size(), column.uncompressed_size(), column.data_page_offset()];
        column.num_values() >= group.num_rows()
            && sizes.iter().all(|size| (0..1 << 48).contains(size))
    };
    group.num_rows() == 0 || (group.num_rows() > 0 && group.columns().iter().all(is_sound))
}

/// The most that a value of a column takes once decoded, apart from the bytes of a string.
pub(super) fn value_width(column: &ColumnChunkMetaData) -> usize {
    match column.column_type() {
        PhysicalType::FIXED_LEN_BYTE_ARRAY => column.column_descr().type_length().max(16) as usize,
        _ => 8,
    }
}

/// How much of a remote row group to request at a time.
pub(super) fn remote_bytes(budget: &Budget) -> usize {
    budget.share(Share::ReadWindow).min(64 << 20)
}

pub(super) fn decode<T, E>(object: &Object, work: impl FnOnce() -> Result<T, E>) -> Result<T>
where
    E: Into<DataFusionError>,
{
    object.decode("Parquet", work)
}
