//! Adding a CRC to each page of a column chunk, which lengthens headers and so shifts later pages.

use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::errors::{ParquetError, Result};

use super::headers::{is_dictionary_header, with_crc};

/// The lengths of a chunk's pages, once their headers have CRCs.
#[derive(Debug, Default)]
pub(crate) struct PageLayout {
    /// The CRCs of the headers themselves, for the file's block of checksums.
    pub header_crcs: Vec<u32>,
    dictionary_bytes: usize,
    data_page_bytes: Vec<usize>,
}

impl PageLayout {
    /// Adds a page whose header the `parquet` crate wrote. Returns the header with `data`'s CRC.
    pub(crate) fn push(&mut self, header: &[u8], data: &[u8]) -> Result<Vec<u8>> {
        let header = with_crc(header, crc32fast::hash(data)).ok_or_else(|| {
            ParquetError::General("a page's header is not as Weir expects".to_owned())
        })?;
        self.header_crcs.push(crc32fast::hash(&header));
        match is_dictionary_header(&header) {
            true => self.dictionary_bytes += header.len() + data.len(),
            false => self.data_page_bytes.push(header.len() + data.len()),
        }
        Ok(header)
    }

    /// Updates a chunk's sizes and offsets for the new headers, as if the chunk started at 0.
    pub(crate) fn correct(&self, mut close: ColumnCloseResult) -> Result<ColumnCloseResult> {
        let mut end = self.dictionary_bytes as i64;
        let mut locations = close.offset_index.iter_mut().flat_map(|i| &mut i.page_locations);
        for &bytes in &self.data_page_bytes {
            if let Some(location) = locations.next() {
                (location.offset, location.compressed_page_size) = (end, bytes as i32);
            }
            end += bytes as i64;
        }
        let uncompressed = close.metadata.uncompressed_size() + end;
        let uncompressed = uncompressed - close.metadata.compressed_size();
        close.bytes_written = end as u64;
        close.metadata = (close.metadata.into_builder())
            .set_dictionary_page_offset((self.dictionary_bytes > 0).then_some(0))
            .set_data_page_offset(self.dictionary_bytes as i64)
            .set_total_compressed_size(end)
            .set_total_uncompressed_size(uncompressed)
            .build()?;
        Ok(close)
    }
}
