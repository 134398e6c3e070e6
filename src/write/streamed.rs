//! Encoding a column chunk that may be too large for memory.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch};
use datafusion::arrow::datatypes::FieldRef;
use datafusion::error::{DataFusionError, Result};
use datafusion::parquet::arrow::arrow_writer::{
    PageKey, PageStore, PageStoreArgs, PageStoreFactory,
};
use datafusion::parquet::bloom_filter::Sbbf;
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::properties::WriterProperties;

use super::chunk::EncodedChunk;
use super::column::ColumnEncoder;
use crate::engine::memory::{Spool, SpoolGroup, batch};
use crate::table::ParquetFormat;
use crate::types::{Matching, conform, leaf_count};

/// Encodings are chosen once there are this many rows, or this many bytes.
const SAMPLE_ROWS: usize = 4096;
const SAMPLE_BYTES: usize = 256 << 10;
/// The size limit of a page and of a dictionary. A nested column divides it among its leaves.
const PAGE_BYTES: usize = 1 << 20;
const MIN_PAGE_BYTES: usize = 16 << 10;

/// Encodes one column incrementally, holding a page and a dictionary for each leaf. Finished pages
/// go to spools on a `SpoolGroup`, which spill.
pub(crate) struct StreamedColumn {
    field: FieldRef,
    format: ParquetFormat,
    spools: SpoolGroup,
    sample: Vec<ArrayRef>,
    encoder: Option<ColumnEncoder>,
    /// An empty filter, if the column is to have one. The encoder takes it.
    pub bloom_filter: Option<Sbbf>,
}

impl StreamedColumn {
    /// `field` is the column as data files store it.
    pub(crate) fn new(field: FieldRef, format: ParquetFormat, spools: &SpoolGroup) -> Self {
        Self {
            field,
            format,
            spools: spools.clone(),
            sample: vec![],
            encoder: None,
            bloom_filter: None,
        }
    }

    /// Adds values of the column's logical type.
    pub(crate) fn write(&mut self, values: &ArrayRef) -> Result<()> {
        let values = conform(values, &self.field, Matching::Position)?;
        if let Some(encoder) = &mut self.encoder {
            return encoder.write(&values);
        }
        self.sample.push(values);
        let rows: usize = self.sample.iter().map(|values| values.len()).sum();
        let bytes: usize = self.sample.iter().map(|values| batch::array_bytes(values)).sum();
        if rows >= SAMPLE_ROWS || bytes >= SAMPLE_BYTES {
            self.encoder = Some(self.start()?);
        }
        Ok(())
    }

    fn start(&mut self) -> Result<ColumnEncoder> {
        let page_bytes =
            (PAGE_BYTES / leaf_count(std::slice::from_ref(&self.field))).max(MIN_PAGE_BYTES);
        let properties = WriterProperties::builder()
            .set_data_page_size_limit(page_bytes)
            .set_dictionary_page_size_limit(page_bytes);
        let sample = std::mem::take(&mut self.sample);
        let pages = Arc::new(SpooledPageStores(self.spools.clone()));
        let field = Arc::clone(&self.field);
        let mut encoder = ColumnEncoder::try_new(field, &sample, properties, self.format, pages)?;
        encoder.bloom_filter = self.bloom_filter.take();
        sample.iter().try_for_each(|values| encoder.write(values))?;
        Ok(encoder)
    }

    /// Returns a chunk for each leaf. At least one row must have been written.
    pub(crate) fn finish(mut self) -> Result<Vec<EncodedChunk>> {
        self.encoder.take().map_or_else(|| self.start(), Ok)?.finish()
    }
}

struct SpooledPageStores(SpoolGroup);

impl PageStoreFactory for SpooledPageStores {
    fn create(&self, _: &PageStoreArgs<'_>) -> ParquetResult<Box<dyn PageStore>> {
        Ok(Box::new(SpooledPages(self.0.spool())))
    }
}

impl fmt::Debug for SpooledPageStores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SpooledPageStores")
    }
}

/// A `PageStore` over a spool, in which each page is a batch of one row.
struct SpooledPages(Spool);

impl PageStore for SpooledPages {
    fn put(&mut self, page: Bytes) -> ParquetResult<PageKey> {
        let page: ArrayRef = Arc::new(BinaryArray::from_vec(vec![&page]));
        let key = PageKey::new(self.0.rows() as u64);
        self.0.push(RecordBatch::try_from_iter([("page", page)])?).map(|()| key).map_err(external)
    }

    fn take(&mut self, key: PageKey) -> ParquetResult<Bytes> {
        let page = self.0.get(key.get() as usize).map_err(external)?;
        Ok(Bytes::copy_from_slice(page.column(0).as_binary::<i32>().value(0)))
    }
}

fn external(error: DataFusionError) -> ParquetError {
    ParquetError::External(Box::new(error))
}
