//! The pages of a row group, as the decoder asks for them.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::parquet::arrow::arrow_reader::RowGroups;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use datafusion::parquet::file::serialized_reader::SerializedPageReader;
use parking_lot::Mutex;

use super::file::{ParquetFile, remote_bytes};
use super::headers::CheckedHeaders;
use super::meter::{MeteredColumn, PageMeter};
use super::projection::Projection;
use super::zstd;
use crate::engine::memory::{Budget, InputLimit};
use crate::storage::source::ByteSource;

/// The column chunks of one row group, each behind a window of its own.
pub(super) struct Chunks<'a> {
    pub file: &'a ParquetFile,
    pub group: usize,
    pub projection: &'a Projection,
    pub meter: &'a Arc<Mutex<PageMeter>>,
    pub budget: &'a Budget,
    /// The first bytes of each of the projection's leaves, if they have been fetched.
    pub heads: Vec<Bytes>,
}

/// How much of each column of a remote row group to request at a time.
pub(super) fn window_bytes(projection: &Projection, budget: &Budget) -> usize {
    (remote_bytes(budget) / projection.leaves().len().max(1)).max(16 << 10)
}

impl RowGroups for Chunks<'_> {
    fn num_rows(&self) -> usize {
        self.file.group_rows(self.group)
    }

    fn column_chunks(&self, leaf: usize) -> ParquetResult<Box<dyn PageIterator>> {
        let (source, chunk) = (&self.file.source, self.file.chunk(self.group, leaf));
        let (start, length) = chunk.byte_range();
        let ahead = window_bytes(self.projection, self.budget);
        let window =
            source.window(start.saturating_add(length), ahead, InputLimit::Page, self.budget);
        let at = self.projection.leaves().binary_search(&leaf).ok();
        if let Some(head) = at.and_then(|at| self.heads.get(at)) {
            window.preload(start, head.clone());
        }
        let index =
            self.metadata().offset_index().and_then(|index| index.get(self.group)?.get(leaf));
        let locations = index.map(|index| index.page_locations().clone());
        let crcs = self.file.chunk_crcs(self.group, leaf);
        let bytes = CheckedHeaders::new(window, locations.is_some(), crcs);
        let is_zstd = matches!(chunk.compression(), Compression::ZSTD(_));
        let as_read = match is_zstd {
            true => {
                &chunk.clone().into_builder().set_compression(Compression::UNCOMPRESSED).build()?
            }
            false => chunk,
        };
        let reader = Arc::new(bytes.clone());
        Ok(Box::new(OneChunk(Some(Box::new(MeteredPages {
            pages: SerializedPageReader::new(reader, as_read, self.num_rows(), locations)?,
            zstd_headers: is_zstd.then_some(bytes),
            column: MeteredColumn::new(chunk, self.projection.is_view(leaf)),
            meter: Arc::clone(self.meter),
            source: Arc::clone(source),
            is_skipping: false,
        })))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.metadata().row_group(self.group)))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.file.metadata()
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

/// Shows each page of a column to the [`PageMeter`] before the decoder has it.
struct MeteredPages {
    pages: SerializedPageReader<CheckedHeaders>,
    /// For a Zstandard chunk, the reader under `pages`. Pages then arrive compressed, and this
    /// gives their uncompressed sizes.
    zstd_headers: Option<CheckedHeaders>,
    column: MeteredColumn,
    meter: Arc<Mutex<PageMeter>>,
    source: Arc<ByteSource>,
    /// The decoder peeks at a page only when it has rows to skip.
    is_skipping: bool,
}

impl MeteredPages {
    /// Runs `read`, and stores any error in the meter, since the decoder keeps only its text.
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
            let Some(mut page) = this.pages.get_next_page()? else { return Ok(None) };
            if let Some(headers) = &this.zstd_headers {
                zstd::decompress(&mut page, headers.latest_size())?;
            }
            let is_skipping = std::mem::take(&mut this.is_skipping);
            let recorded =
                this.meter.lock().record(&mut this.column, &page, is_skipping, &this.source.object);
            recorded.map(|()| Some(page)).map_err(|error| ParquetError::External(Box::new(error)))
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
