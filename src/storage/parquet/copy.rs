//! Copying column chunks to another file, without decoding them.

use std::io;
use std::io::Write;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::parquet::basic::{ColumnOrder, Compression, SortOrder, Type as PhysicalType};
use datafusion::parquet::bloom_filter::Sbbf;
use datafusion::parquet::column::page::{CompressedPage, Page, PageWriter};
use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::serialized_reader::SerializedPageReader;
use datafusion::parquet::file::writer::{
    SerializedPageWriter, SerializedRowGroupWriter, TrackedWrite,
};

use super::bloom::{bloom_filter_crc, read_bloom_filter};
use super::file::{ParquetFile, decode, remote_bytes};
use super::headers::{CheckedHeaders, MAX_HEADER_BYTES};
use super::layout::PageLayout;
use super::pieces::append_pieces;
use crate::engine::memory::{Budget, InputLimit, Reservation};
use crate::storage::source::Window;

/// How much of a local file is read at a time. It fits in a processor's cache.
const LOCAL_BYTES: usize = 256 << 10;
/// The memory held for each page of a chunk that is being given CRCs.
const PAGE_ENTRY_BYTES: usize = 2 * MAX_HEADER_BYTES as usize;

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
        let chunks = file.metadata().row_group(group).columns().iter();
        let end = chunks.map(|chunk| chunk.data_page_offset() + chunk.compressed_size()).max();
        let end = end.unwrap_or(0) as u64;
        let ahead = if file.source.is_remote() { remote_bytes(budget) } else { 0 }.max(LOCAL_BYTES);
        Self {
            window: file.source.window_of(end, ahead as u64, InputLimit::Page, budget),
            blooms: budget.hold("Weir Bloom filters", 0),
            _memory: budget.hold("Weir Parquet copy", ahead),
            file,
            group,
            budget,
        }
    }

    /// Appends a leaf's chunk, with its statistics, page indexes and Bloom filter. Returns the CRCs
    /// of its page headers and filter. If the source has none, they and the page CRCs are computed.
    pub(crate) fn copy<W: Write + Send>(
        &self,
        leaf: usize,
        to: &mut SerializedRowGroupWriter<'_, W>,
    ) -> Result<Vec<u32>> {
        decode(self.file.object(), || {
            let (close, crcs) = (self.describe(leaf)?, self.file.chunk_crcs(self.group, leaf));
            if crcs.is_empty() {
                return self.append_with_crcs(close, to);
            }
            to.append_column(&self.window, close).map(|()| crcs)
        })
    }

    /// Appends another writer's chunk, and adds the CRCs that Weir's own chunks have. Returns the
    /// CRCs of its page headers and filter. A CRC that a page already has is checked.
    ///
    /// A chunk's length must be known before it is appended, and depends on its pages' CRCs. So the
    /// chunk is read twice, and only the new headers are held in between. The `parquet` crate
    /// writes the new headers, and leaves out the page statistics that old writers put in them.
    fn append_with_crcs<W: Write + Send>(
        &self,
        close: ColumnCloseResult,
        to: &mut SerializedRowGroupWriter<'_, W>,
    ) -> ParquetResult<Vec<u32>> {
        let memory = self.budget.hold("Weir Parquet page headers", 0);
        // Declaring the chunk uncompressed makes the reader return its pages as they are stored.
        let stored = close.metadata.clone().into_builder();
        let stored = stored.set_compression(Compression::UNCOMPRESSED).build()?;
        let bytes = CheckedHeaders::new(self.window.clone(), false, vec![]);
        let rows = close.rows_written as usize;
        let pages = || SerializedPageReader::new(Arc::new(bytes.clone()), &stored, rows, None);

        let (mut layout, mut headers) = (PageLayout::default(), vec![]);
        for page in pages()? {
            let page = page?;
            let data = page.buffer().clone();
            headers.push(layout.push(&header_of(page, bytes.latest_size())?, &data)?);
            memory.grow(PAGE_ENTRY_BYTES);
        }
        let pieces = headers
            .into_iter()
            .zip(pages()?)
            .flat_map(|(header, page)| [Ok(header.into()), page.map(|page| page.buffer().clone())]);
        let filter_crc = close.bloom_filter.as_ref().map(bloom_filter_crc).transpose()?;
        append_pieces(pieces, layout.correct(close)?, to)?;
        Ok(layout.header_crcs.into_iter().chain(filter_crc).collect())
    }

    fn describe(&self, leaf: usize) -> ParquetResult<ColumnCloseResult> {
        let (footer, group) = (self.file.metadata(), self.group);
        let chunk = footer.row_group(group).column(leaf);
        let offsets = footer.offset_index().and_then(|index| index.get(group)?.get(leaf));
        let bounds =
            offsets.and(footer.column_index()).and_then(|index| index.get(group)?.get(leaf));
        let mut close = ColumnCloseResult {
            bytes_written: chunk.compressed_size() as u64,
            rows_written: self.file.group_rows(group) as u64,
            metadata: chunk.clone(),
            bloom_filter: self.bloom_filter(leaf)?,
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

    fn bloom_filter(&self, leaf: usize) -> ParquetResult<Option<Sbbf>> {
        let Self { file, group, window, blooms, budget, .. } = self;
        let fits = |bytes: &usize| blooms.size() + bytes <= budget.allowance(InputLimit::Footer);
        let Some(bytes) = file.bloom_filter_size(*group, leaf).filter(fits) else {
            return Ok(None);
        };
        blooms.grow(bytes);
        read_bloom_filter(file.chunk(*group, leaf), &file.chunk_crcs(*group, leaf), window)
    }
}

/// The header that the `parquet` crate writes for a page.
fn header_of(page: Page, uncompressed_size: usize) -> ParquetResult<Vec<u8>> {
    let (data_bytes, mut start) = (page.buffer().len(), TrackedWrite::new(FirstBytes(vec![])));
    let page = CompressedPage::new(page, uncompressed_size);
    let written = SerializedPageWriter::new(&mut start).write_page(page)?;
    let FirstBytes(mut header) = start.into_inner()?;
    header.truncate(written.compressed_size - data_bytes);
    Ok(header)
}

/// Keeps enough of what is written to it to hold a page's header.
struct FirstBytes(Vec<u8>);

impl Write for FirstBytes {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.extend(bytes.iter().take(MAX_HEADER_BYTES as usize - self.0.len()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
