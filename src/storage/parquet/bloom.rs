//! Reading the Bloom filters of a Parquet file.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::parquet::bloom_filter::Sbbf;
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::file::reader::ChunkReader;

use super::file::{ParquetFile, decode};
use crate::engine::memory::{Budget, InputLimit};
use crate::storage::source::Window;

/// A guess at the size of a filter whose footer does not give it.
const GUESSED_BYTES: usize = 1 << 20;
/// A larger filter is not read.
const MAX_BYTES: usize = 4 << 20;
const BLOCK_BYTES: usize = 32;

/// The bytes of a filter's bits.
pub(crate) fn bloom_filter_bytes(filter: &Sbbf) -> usize {
    filter.num_blocks() * BLOCK_BYTES
}

/// A filter's bits as they are stored.
pub(crate) fn bloom_filter_bits(filter: &Sbbf) -> ParquetResult<Vec<u8>> {
    let mut bits = Vec::with_capacity(bloom_filter_bytes(filter));
    filter.write_bitset(&mut bits).map(|()| bits)
}

/// The CRC that a file's block of checksums has for a filter.
pub(crate) fn bloom_filter_crc(filter: &Sbbf) -> ParquetResult<u32> {
    Ok(crc32fast::hash(&bloom_filter_bits(filter)?))
}

/// The filter of a chunk, if it has one. `crcs` are the chunk's, if its file has any.
///
/// A filter that fails its checksum is left out, since its column can still be read.
pub(super) fn read_bloom_filter(
    chunk: &ColumnChunkMetaData,
    crcs: &[u32],
    window: &Window,
) -> ParquetResult<Option<Sbbf>> {
    let filter = match (chunk.bloom_filter_offset(), chunk.bloom_filter_length()) {
        (Some(start), Some(length)) => {
            Sbbf::from_bytes(&window.get_bytes(start as u64, length.max(0) as usize)?).ok()
        }
        _ => Sbbf::read_from_column_chunk(chunk, window)?,
    };
    let Some(filter) = filter.filter(|filter| filter.num_blocks() > 0) else { return Ok(None) };
    Ok((crcs.is_empty() || crcs.contains(&bloom_filter_crc(&filter)?)).then_some(filter))
}

impl ParquetFile {
    /// About how many bytes a chunk's Bloom filter takes, if it has one.
    pub(crate) fn bloom_filter_size(&self, group: usize, leaf: usize) -> Option<usize> {
        let chunk = self.chunk(group, leaf);
        let bytes =
            chunk.bloom_filter_length().map_or(GUESSED_BYTES, |bytes| bytes.max(0) as usize);
        chunk.bloom_filter_offset().map(|_| bytes)
    }

    /// Reads a chunk's Bloom filter, unless it has none or one that is very large.
    pub(crate) async fn bloom_filter(
        &self,
        group: usize,
        leaf: usize,
        budget: &Budget,
    ) -> Result<Option<Arc<Sbbf>>> {
        let bytes = self.bloom_filter_size(group, leaf).filter(|&bytes| bytes <= MAX_BYTES);
        let Some(bytes) = bytes else { return Ok(None) };
        let _memory = budget.hold("Weir Bloom filters", 2 * bytes);
        let window = self.source.window_of(u64::MAX, 0, InputLimit::Footer, budget);
        let (chunk, crcs) = (self.chunk(group, leaf).clone(), self.chunk_crcs(group, leaf));
        let read = move || decode(window.object(), || read_bloom_filter(&chunk, &crcs, &window));
        Ok(self.source.run(read).await?.map(Arc::new))
    }
}
