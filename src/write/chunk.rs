//! An encoded column chunk, each of whose pages has a CRC.
//!
//! The `parquet` crate checks page CRCs but writes none. So its pages are intercepted on their way
//! to a [`PageStore`] and given CRCs, and the chunk's offsets are corrected for the longer headers.

use std::collections::VecDeque;
use std::fmt;
use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::error::Result;
use datafusion::parquet::arrow::arrow_writer::{
    PageKey, PageStore, PageStoreArgs, PageStoreFactory,
};
use datafusion::parquet::column::page::{CompressedPage, PageWriter};
use datafusion::parquet::column::page_store::InMemoryPageStore;
use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::writer::{
    SerializedPageWriter, SerializedRowGroupWriter, TrackedWrite,
};
use parking_lot::Mutex;

use crate::storage::{
    PageLayout, append_pieces, bloom_filter_bytes, bloom_filter_crc, is_dictionary_header,
};

/// What the footer and page index take in memory for a column chunk of a few pages, roughly.
pub(super) const CHUNK_METADATA_BYTES: usize = 1024;
/// What the page index takes for each page of a chunk of many.
const PAGE_METADATA_BYTES: usize = 128;

/// One leaf column's chunk of a row group, ready to be appended to a file.
pub(crate) struct EncodedChunk {
    pub(super) close: ColumnCloseResult,
    pages: SharedPages,
}

/// Gives each leaf's writer a page store that adds CRCs, and wraps a store from `inner`.
pub(super) struct ChecksummedPages {
    inner: Arc<dyn PageStoreFactory>,
    /// The stores created so far, in the order of the leaves.
    created: Mutex<VecDeque<SharedPages>>,
}

#[derive(Clone)]
struct SharedPages(Arc<Mutex<Pages>>);

struct Pages {
    store: Box<dyn PageStore>,
    /// The header of the page whose data comes next.
    header: Option<Bytes>,
    /// The keys of each page's header and data, in file order.
    keys: VecDeque<PageKey>,
    layout: PageLayout,
}

impl ChecksummedPages {
    pub(super) fn new(inner: Arc<dyn PageStoreFactory>) -> Self {
        Self { inner, created: Mutex::default() }
    }

    /// The chunk of the next leaf, given the result of closing its column writer.
    pub(super) fn next_chunk(&self, close: ColumnCloseResult) -> Result<EncodedChunk> {
        let pages = self.created.lock().pop_front().ok_or_else(misused)?;
        let close = pages.0.lock().layout.correct(close)?;
        Ok(EncodedChunk { close, pages })
    }
}

impl EncodedChunk {
    /// A chunk of pages that Weir has encoded itself. The sizes in `close` exclude page headers.
    pub(super) fn of_pages(encoded: Vec<CompressedPage>, close: ColumnCloseResult) -> Result<Self> {
        let mut pages = Pages::new(Box::<InMemoryPageStore>::default());
        for page in encoded {
            let data = page.compressed_page().buffer().clone();
            let mut bytes = TrackedWrite::new(vec![]);
            SerializedPageWriter::new(&mut bytes).write_page(page)?;
            let bytes = bytes.into_inner()?;
            pages.push(&bytes[..bytes.len() - data.len()], data)?;
        }
        let close = pages.layout.correct(close)?;
        Ok(Self { close, pages: SharedPages(Arc::new(Mutex::new(pages))) })
    }

    /// The bytes that it takes in a file.
    pub(super) fn stored_bytes(&self) -> u64 {
        let filter_bytes = self.close.bloom_filter.as_ref().map_or(0, bloom_filter_bytes);
        self.close.metadata.compressed_size() as u64 + filter_bytes as u64
    }

    /// The memory that its part of a file's footer and page index takes, roughly.
    pub(super) fn metadata_bytes(&self) -> usize {
        let pages =
            self.close.offset_index.as_ref().map_or(0, |index| index.page_locations().len());
        CHUNK_METADATA_BYTES.max(PAGE_METADATA_BYTES * pages)
    }

    /// Appends the chunk to a row group, and returns the CRCs of its page headers and Bloom filter.
    pub(super) fn append_to<W: Write + Send>(
        self,
        group: &mut SerializedRowGroupWriter<'_, W>,
    ) -> Result<Vec<u32>> {
        let Pages { store, keys, layout, .. } = &mut *self.pages.0.lock();
        let filter_crc = self.close.bloom_filter.as_ref().map(bloom_filter_crc).transpose()?;
        append_pieces(keys.drain(..).map(|key| store.take(key)), self.close, group)?;
        Ok(layout.header_crcs.drain(..).chain(filter_crc).collect())
    }
}

impl PageStoreFactory for ChecksummedPages {
    fn create(&self, leaf: &PageStoreArgs<'_>) -> ParquetResult<Box<dyn PageStore>> {
        let pages = SharedPages(Arc::new(Mutex::new(Pages::new(self.inner.create(leaf)?))));
        self.created.lock().push_back(pages.clone());
        Ok(Box::new(pages))
    }
}

impl Pages {
    fn new(store: Box<dyn PageStore>) -> Self {
        Self { store, header: None, keys: VecDeque::new(), layout: PageLayout::default() }
    }

    fn push(&mut self, header: &[u8], data: Bytes) -> ParquetResult<()> {
        let header = self.layout.push(header, &data)?;
        let is_dictionary = is_dictionary_header(&header);
        self.keys.extend([self.store.put(header.into())?, self.store.put(data)?]);
        if is_dictionary {
            // The dictionary page is encoded last, but comes first in the chunk.
            self.keys.rotate_right(2);
        }
        Ok(())
    }
}

/// The column writer calls `put` with a page's header and then its data. The keys are unused.
impl PageStore for SharedPages {
    fn put(&mut self, bytes: Bytes) -> ParquetResult<PageKey> {
        let mut pages = self.0.lock();
        match pages.header.take() {
            Some(header) => pages.push(&header, bytes)?,
            None => pages.header = Some(bytes),
        }
        Ok(PageKey::new(0))
    }

    fn take(&mut self, _: PageKey) -> ParquetResult<Bytes> {
        Err(misused())
    }
}

fn misused() -> ParquetError {
    ParquetError::General("the Parquet writer's pages are not as Weir expects".to_owned())
}

impl fmt::Debug for ChecksummedPages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ChecksummedPages").field(&self.inner).finish()
    }
}
