//! Putting encoded row groups together into a file.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use datafusion::parquet::arrow::ArrowSchemaConverter;
use datafusion::parquet::arrow::arrow_writer::ArrowColumnChunk;
use datafusion::parquet::file::metadata::{KeyValue, ParquetMetaData};
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use datafusion::parquet::schema::types::TypePtr;

use crate::exec::joined;
use crate::memory::{Budget, Reservation};
use crate::storage::{Blocking, Upload};

/// What the footer and page index take in memory for one column chunk, roughly.
pub(super) const CHUNK_METADATA_BYTES: usize = 1024;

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
        Self::with_root(
            upload,
            ArrowSchemaConverter::new().convert(schema)?.root_schema_ptr(),
            budget,
        )
    }

    pub(super) fn with_root(upload: Upload, root: TypePtr, budget: &Budget) -> Result<Self> {
        Ok(Self {
            writer: SerializedFileWriter::new(upload, root, Arc::new(WriterProperties::default()))?,
            footer: budget.hold("Weir Parquet footer", 0),
        })
    }

    pub(super) fn note(&mut self, entry: KeyValue) {
        self.writer.append_key_value_metadata(entry);
    }

    /// The bytes written so far.
    pub(crate) fn size(&self) -> u64 {
        self.writer.bytes_written() as u64
    }

    pub(crate) async fn append(&mut self, chunks: Vec<ArrowColumnChunk>) -> Result<()> {
        self.footer.grow(CHUNK_METADATA_BYTES * chunks.len());
        {
            let mut group = self.writer.next_row_group()?;
            chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
            group.close()?;
        }
        self.writer.inner_mut().drain().await
    }

    /// Appends a row group of any size, which `fill` writes on a thread that may block.
    pub(super) async fn append_with(
        mut self,
        fill: impl FnOnce(&mut SerializedRowGroupWriter<'_, Upload>) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        self.footer.grow(CHUNK_METADATA_BYTES * self.writer.schema_descr().num_columns());
        let owner = Arc::new(());
        let blocking = Blocking::new(&owner);
        let append = move || {
            self.writer.inner_mut().blocking = Some(blocking);
            let mut group = self.writer.next_row_group()?;
            fill(&mut group)?;
            group.close()?;
            self.writer.inner_mut().blocking = None;
            Ok(self)
        };
        let mut this = joined(SpawnedTask::spawn_blocking(append).await)?;
        this.writer.inner_mut().drain().await.map(|()| this)
    }

    pub(crate) async fn finish(mut self) -> Result<WrittenFile> {
        let footer = self.writer.finish()?;
        let is_published = self.writer.inner_mut().finish().await?;
        Ok(WrittenFile { size: self.size(), footer, is_published })
    }
}
