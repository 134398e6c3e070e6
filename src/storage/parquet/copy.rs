//! Copying column chunks to another file, without decoding them.

use std::io::Write;

use datafusion::error::Result;
use datafusion::parquet::basic::{ColumnOrder, SortOrder, Type as PhysicalType};
use datafusion::parquet::bloom_filter::Sbbf;
use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::file::writer::SerializedRowGroupWriter;

use super::stamped::append_stamped;
use super::{ParquetFile, decode, remote_bytes};
use crate::engine::memory::{Budget, InputLimit, Reservation};
use crate::storage::source::Window;

/// How much of a local file is read at a time. It fits in a processor's cache.
const LOCAL_BYTES: usize = 256 << 10;
/// A guess at the size of a Bloom filter whose footer does not give it.
const BLOOM_BYTES: usize = 1 << 20;

/// Copies from one row group. Its reads block.
pub(crate) struct ChunkCopier<'a> {
    file: &'a ParquetFile,
    group: usize,
    window: Window,
    /// Memory for the Bloom filters, which the writer holds until the row group ends. Filters that
    /// would take the total past the size limit for a footer are not copied.
    blooms: Reservation,
    budget: &'a Budget,
    _memory: Reservation,
}

impl<'a> ChunkCopier<'a> {
    pub(crate) fn new(file: &'a ParquetFile, group: usize, budget: &'a Budget) -> Self {
        let chunks = file.metadata.row_group(group).columns().iter();
        let end = chunks.map(|chunk| chunk.data_page_offset() + chunk.compressed_size()).max();
        let ahead = if file.source.is_remote() { remote_bytes(budget) } else { 0 }.max(LOCAL_BYTES);
        Self {
            window: file.source.window_of(
                end.unwrap_or(0) as u64,
                ahead as u64,
                InputLimit::Page,
                budget,
            ),
            blooms: budget.hold("Weir Bloom filters", 0),
            _memory: budget.hold("Weir Parquet copy", ahead),
            file,
            group,
            budget,
        }
    }

    /// Appends a leaf's chunk, with its statistics, page indexes and Bloom filter. Returns the CRCs
    /// of its page headers. If the source has no header CRCs, they and the page CRCs are computed.
    pub(crate) fn copy<W: Write + Send>(
        &self,
        leaf: usize,
        to: &mut SerializedRowGroupWriter<'_, W>,
    ) -> Result<Vec<u32>> {
        decode(self.file.object(), || {
            let (close, crcs) = (self.describe(leaf)?, self.file.header_crcs(self.group, leaf));
            if crcs.is_empty() {
                let memory = self.budget.hold("Weir Parquet page headers", 0);
                return append_stamped(&self.window, close, memory, to);
            }
            to.append_column(&self.window, close).map(|()| crcs)
        })
    }

    fn describe(&self, leaf: usize) -> ParquetResult<ColumnCloseResult> {
        let (footer, group) = (&self.file.metadata, self.group);
        let chunk = footer.row_group(group).column(leaf);
        let offsets = footer.offset_index().and_then(|index| index.get(group)?.get(leaf));
        let bounds =
            offsets.and(footer.column_index()).and_then(|index| index.get(group)?.get(leaf));
        let mut close = ColumnCloseResult {
            bytes_written: chunk.compressed_size() as u64,
            rows_written: self.file.group_rows(group) as u64,
            metadata: chunk.clone(),
            bloom_filter: self.bloom_filter(chunk)?,
            column_index: bounds.cloned(),
            offset_index: offsets.cloned(),
        };
        // The new footer declares type-defined column order, so drop bounds in any other order.
        let is_signed_integer = chunk.column_descr().sort_order() == SortOrder::SIGNED
            && matches!(chunk.column_type(), PhysicalType::INT32 | PhysicalType::INT64);
        let order = footer.file_metadata().column_order(leaf);
        if !matches!(order, ColumnOrder::TYPE_DEFINED_ORDER(_)) && !is_signed_integer {
            close.metadata = close.metadata.into_builder().clear_statistics().build()?;
            close.column_index = None;
        }
        Ok(close)
    }

    fn bloom_filter(&self, chunk: &ColumnChunkMetaData) -> ParquetResult<Option<Sbbf>> {
        let bytes = chunk.bloom_filter_length().map_or(BLOOM_BYTES, |bytes| bytes.max(0) as usize);
        if chunk.bloom_filter_offset().is_none()
            || self.blooms.size() + bytes > self.budget.allowance(InputLimit::Footer)
        {
            return Ok(None);
        }
        self.blooms.grow(bytes);
        Sbbf::read_from_column_chunk(chunk, &self.window)
    }
}
