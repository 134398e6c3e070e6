//! Appending a column chunk whose bytes are produced in order, a piece at a time.

use std::io;
use std::io::{Read, Write};

use bytes::Bytes;
use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::reader::{ChunkReader, Length};
use datafusion::parquet::file::writer::SerializedRowGroupWriter;
use parking_lot::Mutex;

use crate::storage::chunks::ChunksReader;

/// Appends a chunk to a row group, and frees each piece as it goes. `close` must describe the chunk
/// as starting at offset 0.
pub(crate) fn append_pieces<W: Write + Send>(
    pieces: impl Iterator<Item = Result<Bytes>> + Send,
    close: ColumnCloseResult,
    to: &mut SerializedRowGroupWriter<'_, W>,
) -> Result<()> {
    let reader =
        Mutex::new(Some(ChunksReader::new(pieces.map(|piece| Ok::<_, io::Error>(piece?)))));
    to.append_column(&OneShotChunk { reader, length: close.bytes_written }, close)
}

/// A [`ChunkReader`] that can be read only once, from its start.
struct OneShotChunk<R> {
    reader: Mutex<Option<R>>,
    length: u64,
}

impl<R> Length for OneShotChunk<R> {
    fn len(&self) -> u64 {
        self.length
    }
}

impl<R: Read + Send> ChunkReader for OneShotChunk<R> {
    type T = R;

    fn get_read(&self, _: u64) -> Result<R> {
        self.reader.lock().take().ok_or_else(misread)
    }

    fn get_bytes(&self, _: u64, _: usize) -> Result<Bytes> {
        Err(misread())
    }
}

fn misread() -> ParquetError {
    ParquetError::General("a copied column chunk is not read as Weir expects".to_owned())
}
