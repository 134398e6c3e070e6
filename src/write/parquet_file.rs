//! Putting encoded row groups together into a file.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::error::Result;
use datafusion::parquet::arrow::ArrowSchemaConverter;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::parquet::file::writer::SerializedFileWriter;

use super::PendingGroup;
use crate::memory::{Budget, Reservation};
use crate::storage::Upload;

/// What the footer and page index take in memory for one column chunk, roughly.
const CHUNK_METADATA_BYTES: usize = 1024;

/// A Parquet file being written. It holds its footer, and no row group once that is appended.
pub(crate) struct ParquetWriter {
    writer: SerializedFileWriter<Upload>,
    footer: Reservation,
}

/// A file that has been written.
pub(crate) struct WrittenFile {
    pub size: u64,
    pub footer: ParquetMetaData,
    /// False if it was to be published only if absent, and was not absent.
    pub is_published: bool,
}

impl ParquetWriter {
    pub(crate) fn try_new(upload: Upload, schema: &Schema, budget: &Budget) -> Result<Self> {
        let root = ArrowSchemaConverter::new().convert(schema)?.root_schema_ptr();
        Ok(Self {
            writer: SerializedFileWriter::new(upload, root, Arc::new(WriterProperties::default()))?,
            footer: budget.hold("Weir Parquet footer", 0),
        })
    }

    /// The bytes written so far.
    pub(crate) fn size(&self) -> u64 {
        self.writer.bytes_written() as u64
    }

    /// The memory that the footer takes so far.
    pub(crate) fn footer_bytes(&self) -> usize {
        self.footer.size()
    }

    /// The memory that it will hold until it is finished.
    pub(crate) fn held_bytes(&self) -> usize {
        self.footer_bytes() + self.writer.inner().held_bytes()
    }

    pub(crate) async fn append(&mut self, group: PendingGroup) -> Result<()> {
        let chunks = group.finish().await?;
        self.footer.grow(CHUNK_METADATA_BYTES * chunks.len());
        {
            let mut group = self.writer.next_row_group()?;
            chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
            group.close()?;
        }
        self.writer.inner_mut().drain().await
    }

    pub(crate) async fn finish(mut self) -> Result<WrittenFile> {
        let footer = self.writer.finish()?;
        let is_published = self.writer.inner_mut().finish().await?;
        Ok(WrittenFile { size: self.size(), footer, is_published })
    }
}
