//! Page headers: checking one before the page reader acts on it, and giving one a CRC.

use std::io;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use datafusion::error::Result;
use datafusion::parquet::basic::PageType;
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::reader::{ChunkReader, Length};

use super::checksums::mismatch;
use super::levels::{append_varint, varint};
use crate::storage::source::{Window, WindowReader};

/// The Thrift compact field header of an `i32` whose field id is the previous id plus one.
const NEXT_INT: u8 = 0x15;
/// No header that Weir writes is longer.
pub(super) const MAX_HEADER_BYTES: u64 = 64;

/// A column chunk's bytes. Each page header's CRC and sizes are checked as it is read.
#[derive(Clone)]
pub(super) struct CheckedHeaders {
    window: Window,
    /// Whether headers are fetched along with their pages, rather than read on their own.
    is_indexed: bool,
    /// Each header must have one of these CRCs. If the list is empty, CRCs are not checked.
    crcs: Arc<[u32]>,
    latest_size: Arc<AtomicUsize>,
}

impl CheckedHeaders {
    pub(super) fn new(window: Window, is_indexed: bool, crcs: Vec<u32>) -> Self {
        Self { window, is_indexed, crcs: crcs.into(), latest_size: Arc::default() }
    }

    /// The uncompressed size in the header that was read last.
    pub(super) fn latest_size(&self) -> usize {
        self.latest_size.load(Ordering::Relaxed)
    }

    fn check(&self, start: u64) -> Result<()> {
        let header =
            self.window.fetch(start, self.window.left_after(start).min(MAX_HEADER_BYTES))?;
        let is_known = |length: usize| self.crcs.contains(&crc32fast::hash(&header[..length]));
        if !self.crcs.is_empty() && !length(&header).is_some_and(is_known) {
            return mismatch("header of a page", &self.window);
        }
        let malformed = || ParquetError::General("a page's header is malformed".to_owned());
        let (plain, stored) = sizes(&mut &header[..]).ok_or_else(malformed)?;
        self.latest_size.store(plain, Ordering::Relaxed);
        self.window.admit(2 * plain + stored)
    }
}

/// Consumes a header's first three fields: the page's type, and its uncompressed and compressed
/// sizes. Returns the sizes.
fn sizes(header: &mut &[u8]) -> Option<(usize, usize)> {
    let mut field = |number: u8| {
        // Thrift may also give a field's number in full.
        *header = header
            .strip_prefix(&[NEXT_INT])
            .or_else(|| header.strip_prefix(&[0x05, number << 1]))?;
        varint(header).map(|zigzag| (zigzag as u32 >> 1) as usize)
    };
    field(1)?;
    Some((field(2)?, field(3)?))
}

/// The length of a header that has only booleans, 32-bit numbers and structs, as Weir's do.
fn length(header: &[u8]) -> Option<usize> {
    let (mut rest, mut depth) = (header, 1);
    while depth > 0 {
        match rest.split_off_first()? & 0x0f {
            0 => depth -= 1,
            1 | 2 => {}
            5 => _ = varint(&mut rest)?,
            12 => depth += 1,
            _ => return None,
        }
    }
    Some(header.len() - rest.len())
}

/// A header that the `parquet` crate wrote, with the CRC of its page's data as its fourth field.
pub(super) fn with_crc(header: &[u8], crc: u32) -> Option<Vec<u8>> {
    let mut rest = header;
    length(header).and(sizes(&mut rest))?;
    let mut extended = [&header[..header.len() - rest.len()], &[NEXT_INT]].concat();
    let zigzag = crc << 1 ^ (crc as i32 >> 31) as u32;
    append_varint(zigzag as usize, &mut extended);
    // The next field header's high nibble is its id delta, which the new field lowers by one.
    extended.push(rest.split_off_first()?.checked_sub(0x10)?);
    extended.extend(rest);
    Some(extended)
}

pub(crate) fn is_dictionary_header(header: &[u8]) -> bool {
    header.starts_with(&[NEXT_INT, (PageType::DICTIONARY_PAGE as u8) << 1])
}

impl Length for CheckedHeaders {
    fn len(&self) -> u64 {
        self.window.len()
    }
}

impl ChunkReader for CheckedHeaders {
    type T = HeaderReader;

    fn get_read(&self, start: u64) -> ParquetResult<HeaderReader> {
        let bytes = self.window.get_read(start)?;
        Ok(HeaderReader { unchecked: Some((self.clone(), start)), bytes })
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        if self.is_indexed {
            self.check(start).map_err(|error| ParquetError::External(Box::new(error)))?;
        }
        self.window.get_bytes(start, length)
    }
}

/// Checks a page header on the first read, not on creation: the page reader may ask for a reader at
/// an offset that has no header, and never read from it.
pub(super) struct HeaderReader {
    unchecked: Option<(CheckedHeaders, u64)>,
    bytes: WindowReader,
}

impl Read for HeaderReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some((headers, start)) = self.unchecked.take() {
            headers.check(start).map_err(io::Error::other)?;
        }
        self.bytes.read(buffer)
    }
}
