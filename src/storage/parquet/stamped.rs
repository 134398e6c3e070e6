//! Copying another writer's column chunk, and adding the checksums that Weir's own chunks have.
//!
//! A chunk's length must be known before it is appended, and depends on its pages' CRCs. So the
//! chunk is read twice, and only the new headers are held in between. The `parquet` crate writes
//! the new headers, and leaves out the page statistics that old writers put in them.

use std::io::{Read, Write};
use std::sync::Arc;
use std::{io, vec};

use bytes::{Buf, Bytes};
use datafusion::parquet::basic::Compression;
use datafusion::parquet::column::page::{CompressedPage, Page, PageWriter};
use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::reader::{ChunkReader, Length};
use datafusion::parquet::file::serialized_reader::SerializedPageReader;
use datafusion::parquet::file::writer::{
    SerializedPageWriter, SerializedRowGroupWriter, TrackedWrite,
};
use parking_lot::Mutex;

use super::headers::{CheckedHeaders, MAX_HEADER_BYTES};
use super::layout::PageLayout;
use crate::engine::memory::Reservation;
use crate::storage::source::Window;

/// What is held for each page between the two readings.
const PAGE_ENTRY_BYTES: usize = 2 * MAX_HEADER_BYTES as usize;

/// Appends the chunk that `close` describes to a row group. Returns the CRCs of its page headers.
/// A CRC that a page already has is checked.
pub(super) fn append_stamped<W: Write + Send>(
    window: &Window,
    close: ColumnCloseResult,
    memory: Reservation,
    to: &mut SerializedRowGroupWriter<'_, W>,
) -> Result<Vec<u32>> {
    // Declaring the chunk uncompressed makes the reader return its pages as they are stored.
    let stored =
        close.metadata.clone().into_builder().set_compression(Compression::UNCOMPRESSED).build()?;
    let (bytes, rows) = (CheckedHeaders::new(window.clone(), false, vec![]), close.rows_written);
    let pages = || SerializedPageReader::new(Arc::new(bytes.clone()), &stored, rows as usize, None);

    let (mut layout, mut headers) = (PageLayout::default(), vec![]);
    for page in pages()? {
        let page = page?;
        let data = page.buffer().clone();
        headers.push(layout.push(&header_of(page, bytes.latest_size())?, &data)?);
        memory.grow(PAGE_ENTRY_BYTES);
    }
    let (headers, at_hand) = (headers.into_iter(), Bytes::new().chain(Bytes::new()));
    let reader = Mutex::new(Some(StampedPages { pages: pages()?, headers, at_hand }));
    to.append_column(&StampedChunk { reader, length: layout.bytes() }, layout.correct(close)?)?;
    Ok(layout.header_crcs)
}

fn header_of(page: Page, uncompressed_size: usize) -> Result<Vec<u8>> {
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

/// A column chunk with its new page headers. It can be read only once, from its start.
struct StampedChunk {
    reader: Mutex<Option<StampedPages>>,
    length: u64,
}

impl Length for StampedChunk {
    fn len(&self) -> u64 {
        self.length
    }
}

impl ChunkReader for StampedChunk {
    type T = StampedPages;

    fn get_read(&self, _: u64) -> Result<StampedPages> {
        self.reader.lock().take().ok_or_else(misread)
    }

    fn get_bytes(&self, _: u64, _: usize) -> Result<Bytes> {
        Err(misread())
    }
}

fn misread() -> ParquetError {
    ParquetError::General("a copied column chunk is not read as Weir expects".to_owned())
}

/// Reads each page's data after its new header.
struct StampedPages {
    pages: SerializedPageReader<CheckedHeaders>,
    headers: vec::IntoIter<Vec<u8>>,
    at_hand: bytes::buf::Chain<Bytes, Bytes>,
}

impl Read for StampedPages {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.at_hand.has_remaining()
            && let Some((header, page)) = self.headers.next().zip(self.pages.next())
        {
            let data = page.map_err(io::Error::other)?.buffer().clone();
            self.at_hand = Bytes::from(header).chain(data);
        }
        (&mut self.at_hand).reader().read(buffer)
    }
}
