//! Checking the sizes in a page's header, before the page reader allocates them.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use datafusion::error::{DataFusionError, Result};
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::reader::{ChunkReader, Length};

use super::levels::varint;
use crate::storage::source::{Window, WindowReader};

/// A column's bytes.
#[derive(Clone)]
pub(super) struct CheckedHeaders {
    window: Window,
    /// Whether headers are fetched along with their pages, rather than read on their own.
    is_indexed: bool,
    latest_size: Arc<AtomicUsize>,
}

impl CheckedHeaders {
    pub(super) fn new(window: Window, is_indexed: bool) -> Self {
        Self { window, is_indexed, latest_size: Arc::default() }
    }

    /// The uncompressed size in the header that was read last.
    pub(super) fn latest_size(&self) -> usize {
        self.latest_size.load(Ordering::Relaxed)
    }

    fn check(&self, start: u64) -> Result<()> {
        let header = self.window.fetch(start, self.window.len().saturating_sub(start).min(24))?;
        let illegible = || ParquetError::General("a page's header is malformed".to_owned());
        let (plain, stored) =
            sizes(&header).ok_or_else(illegible).map_err(DataFusionError::from)?;
        self.latest_size.store(plain, Ordering::Relaxed);
        self.window.admit(2 * plain + stored)
    }
}

/// A page's sizes, uncompressed and stored. They are the second and third fields of its header.
fn sizes(mut header: &[u8]) -> Option<(usize, usize)> {
    let mut field = |number: u8| {
        // Thrift gives a 32-bit field's number as one more than the last, or else in full.
        header =
            header.strip_prefix(&[0x15]).or_else(|| header.strip_prefix(&[0x05, number << 1]))?;
        varint(&mut header).map(|zigzag| (zigzag as u32 >> 1) as usize)
    };
    field(1)?;
    Some((field(2)?, field(3)?))
}

impl Length for CheckedHeaders {
    fn len(&self) -> u64 {
        self.window.len()
    }
}

impl ChunkReader for CheckedHeaders {
    type T = HeaderReader;

    fn get_read(&self, start: u64) -> ParquetResult<HeaderReader> {
        Ok(HeaderReader {
            unchecked: Some((self.clone(), start)),
            bytes: self.window.get_read(start)?,
        })
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        if self.is_indexed {
            self.check(start).map_err(|error| ParquetError::External(Box::new(error)))?;
        }
        self.window.get_bytes(start, length)
    }
}

/// Checks a header when it is first read. One may be asked for where there is none, and not read.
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
