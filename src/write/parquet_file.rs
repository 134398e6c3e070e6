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
use crate::storage::{Object, Publish, Upload};

/// What the footer and page index take in memory for one column chunk, roughly.
const CHUNK_METADATA_BYTES: usize = 1024;

/// A Parquet file being written. It holds its footer, and no row group once that is appended.
pub(crate) struct ParquetWriter {
    writer: SerializedFileWriter<Vec<u8>>,
    upload: Upload,
    has_nan: Vec<bool>,
    footer: Reservation,
}

/// A file that has been written.
pub(crate) struct WrittenFile {
    pub size: u64,
    pub footer: ParquetMetaData,
    /// For each top-level column.
    pub has_nan: Vec<bool>,
    /// False if it was to be published only if absent, and was not absent.
    pub is_published: bool,
}

impl ParquetWriter {
    pub(crate) fn create(
        object: Object,
        publish: Publish,
        schema: &Schema,
        budget: &Budget,
    ) -> Result<Self> {
        let root = ArrowSchemaConverter::new().convert(schema)?.root_schema_ptr();
        Ok(Self {
            writer: SerializedFileWriter::new(vec![], root, Arc::new(WriterProperties::default()))?,
            upload: Upload::start(object, publish, budget)?,
            has_nan: vec![false; schema.fields().len()],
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

    pub(crate) async fn append(&mut self, group: PendingGroup) -> Result<()> {
        let columns = group.finish().await?;
        let chunks = columns.iter().flat_map(|column| &column.chunks);
        let bytes: u64 = chunks.map(|chunk| chunk.close().bytes_written).sum();
        self.writer.inner_mut().reserve(bytes as usize + (16 << 10));
        {
            let mut group = self.writer.next_row_group()?;
            for (column, has_nan) in columns.into_iter().zip(&mut self.has_nan) {
                *has_nan |= column.has_nan;
                self.footer.grow(CHUNK_METADATA_BYTES * column.chunks.len());
                column.chunks.into_iter().try_for_each(|c| c.append_to_row_group(&mut group))?;
            }
            group.close()?;
        }
        self.upload.write(&std::mem::take(self.writer.inner_mut())).await
    }

    pub(crate) async fn finish(mut self) -> Result<WrittenFile> {
        let footer = self.writer.finish()?;
        self.upload.write(&std::mem::take(self.writer.inner_mut())).await?;
        let size = self.size();
        Ok(WrittenFile {
            size,
            footer,
            has_nan: self.has_nan,
            is_published: self.upload.finish().await?,
        })
    }
}
