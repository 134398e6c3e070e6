//! The pages of a row group, as the decoder asks for them.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use datafusion::error::{DataFusionError, Result};
use datafusion::parquet::arrow::arrow_reader::RowGroups;
use datafusion::parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use datafusion::parquet::file::reader::{ChunkReader, Length};
use datafusion::parquet::file::serialized_reader::SerializedPageReader;
use parking_lot::Mutex;

use super::levels::varint;
use super::meter::{Column, Meter};
use super::{ParquetFile, Projection, remote_bytes};
use crate::memory::{Budget, Whole};
use crate::storage::source::{Source, Window, WindowReader};

/// The column chunks of one row group, each behind a window of its own.
pub(super) struct Chunks<'a> {
    pub file: &'a ParquetFile,
    pub group: usize,
    pub projection: &'a Projection,
    pub meter: &'a Arc<Mutex<Meter>>,
    pub budget: &'a Budget,
}

impl RowGroups for Chunks<'_> {
    fn num_rows(&self) -> usize {
        self.file.group_rows(self.group)
    }

    fn column_chunks(&self, leaf: usize) -> ParquetResult<Box<dyn PageIterator>> {
        let (source, chunk) =
            (&self.file.source, self.metadata().row_group(self.group).column(leaf));
        let (start, length) = chunk.byte_range();
        let ahead = (remote_bytes(self.budget) / self.projection.leaves().len()).max(16 << 10);
        let window = source.window(start.saturating_add(length), ahead, Whole::Page, self.budget);
        let index =
            self.metadata().offset_index().and_then(|index| index.get(self.group)?.get(leaf));
        let locations = index.map(|index| index.page_locations().clone());
        let bytes = Arc::new(CheckedHeaders { window, is_indexed: locations.is_some() });
        Ok(Box::new(OneChunk(Some(Box::new(MeteredPages {
            pages: SerializedPageReader::new(bytes, chunk, self.num_rows(), locations)?,
            column: Column::new(chunk, self.projection.is_view(leaf)),
            meter: Arc::clone(self.meter),
            source: Arc::clone(source),
            is_skipping: false,
        })))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.metadata().row_group(self.group)))
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.file.metadata
    }
}

struct OneChunk(Option<Box<dyn PageReader>>);

impl Iterator for OneChunk {
    type Item = ParquetResult<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}

/// Shows each page of a column to the [`Meter`] before the decoder has it.
struct MeteredPages {
    pages: SerializedPageReader<CheckedHeaders>,
    column: Column,
    meter: Arc<Mutex<Meter>>,
    source: Arc<Source>,
    /// The decoder peeks at a page only when it has rows to skip.
    is_skipping: bool,
}

impl MeteredPages {
    /// Does some reading, and leaves its error with the meter.
    fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> ParquetResult<T>) -> ParquetResult<T> {
        read(self).map_err(|error| {
            let text = error.to_string();
            self.meter.lock().failure = Some(error.into());
            ParquetError::General(text)
        })
    }
}

impl PageReader for MeteredPages {
    fn get_next_page(&mut self) -> ParquetResult<Option<Page>> {
        self.attempt(|this| {
            let Some(page) = this.pages.get_next_page()? else { return Ok(None) };
            let is_skipping = std::mem::take(&mut this.is_skipping);
            let recorded =
                this.meter.lock().record(&mut this.column, &page, is_skipping, &this.source.object);
            recorded.map(|()| Some(page)).map_err(external)
        })
    }

    fn peek_next_page(&mut self) -> ParquetResult<Option<PageMetadata>> {
        self.is_skipping = true;
        self.attempt(|this| this.pages.peek_next_page())
    }

    fn skip_next_page(&mut self) -> ParquetResult<()> {
        self.is_skipping = false;
        self.attempt(|this| this.pages.skip_next_page())
    }

    fn at_record_boundary(&mut self) -> ParquetResult<bool> {
        self.attempt(|this| this.pages.at_record_boundary())
    }
}

impl Iterator for MeteredPages {
    type Item = ParquetResult<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

fn external(error: DataFusionError) -> ParquetError {
    ParquetError::External(Box::new(error))
}

/// A column's bytes. The page reader allocates what a page's header says, so that is checked first.
struct CheckedHeaders {
    window: Window,
    /// Whether headers are fetched along with their pages, rather than read on their own.
    is_indexed: bool,
}

/// Checks the sizes in the page header at `start`. One that is not legible is left to its parser.
fn check_header(window: &Window, start: u64) -> Result<()> {
    /// In Thrift, the next field, which is a 32-bit integer. A header starts with three.
    const NEXT_INTEGER: u8 = 0x15;
    let header = window.fetch(start, window.len().saturating_sub(start).min(18))?;
    let mut header = &header[..];
    let mut field = || {
        header = header.strip_prefix(&[NEXT_INTEGER])?;
        varint(&mut header).map(|zigzag| (zigzag as u32 >> 1) as usize)
    };
    match (field(), field(), field()) {
        (Some(_), Some(plain), Some(stored)) => window.admit(2 * plain + stored),
        _ => Ok(()),
    }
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
            unchecked: Some((self.window.clone(), start)),
            bytes: self.window.get_read(start)?,
        })
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        if self.is_indexed {
            check_header(&self.window, start).map_err(external)?;
        }
        self.window.get_bytes(start, length)
    }
}

/// Checks a header when it is first read. One may be asked for where there is none, and not read.
struct HeaderReader {
    unchecked: Option<(Window, u64)>,
    bytes: WindowReader,
}

impl Read for HeaderReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some((window, start)) = self.unchecked.take() {
            check_header(&window, start).map_err(io::Error::other)?;
        }
        self.bytes.read(buffer)
    }
}
