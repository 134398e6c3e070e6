//! Putting encoded row groups together into a file.

use std::io;
use std::io::Write;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use datafusion::parquet::arrow::ArrowSchemaConverter;
use datafusion::parquet::file::metadata::{KeyValue, ParquetMetaData};
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use datafusion::parquet::schema::types::TypePtr;

use super::chunk::{CHUNK_METADATA_BYTES, EncodedChunk};
use crate::engine::exec::joined;
use crate::engine::memory::{Budget, Reservation};
use crate::storage::{Blocking, ChecksumWriter, ChunkCopier, Upload};

/// A Parquet file being written. Its footer stays in memory, but appended row groups do not.
pub(crate) struct ParquetWriter {
    writer: SerializedFileWriter<FileSink>,
    checksums: ChecksumWriter,
    footer: Reservation,
}

/// An upload that can buffer the end of the file in `tail`, so that checksums can be inserted.
struct FileSink {
    upload: Upload,
    tail: Option<Vec<u8>>,
}

/// A row group that is being appended, a leaf at a time.
pub(super) struct GroupWriter<'a> {
    group: SerializedRowGroupWriter<'a, FileSink>,
    checksums: &'a mut ChecksumWriter,
}

/// A file that has been written.
pub(crate) struct WrittenFile {
    pub size: u64,
    pub footer: ParquetMetaData,
    /// False if the upload was put-if-absent, and the object already existed.
    pub is_published: bool,
}

impl ParquetWriter {
    pub(crate) fn try_new(upload: Upload, schema: &Schema, budget: &Budget) -> Result<Self> {
        let root = ArrowSchemaConverter::new().convert(schema)?.root_schema_ptr();
        Self::with_root(upload, root, budget)
    }

    pub(super) fn with_root(upload: Upload, root: TypePtr, budget: &Budget) -> Result<Self> {
        let sink = FileSink { upload, tail: None };
        Ok(Self {
            writer: SerializedFileWriter::new(sink, root, Arc::new(WriterProperties::default()))?,
            checksums: ChecksumWriter::default(),
            footer: budget.hold("Weir Parquet footer", 0),
        })
    }

    pub(super) fn append_key_value(&mut self, entry: KeyValue) {
        self.writer.append_key_value_metadata(entry);
    }

    /// The bytes written so far.
    pub(crate) fn size(&self) -> u64 {
        self.writer.bytes_written() as u64
    }

    pub(crate) async fn append(&mut self, chunks: Vec<EncodedChunk>) -> Result<()> {
        self.footer.grow(chunks.iter().map(EncodedChunk::metadata_bytes).sum());
        self.write_group(|group| chunks.into_iter().try_for_each(|chunk| group.append(chunk)))?;
        self.upload().drain().await
    }

    /// Appends a row group of any size, which `fill` writes on a thread that may block.
    pub(super) async fn append_with(
        mut self,
        fill: impl FnOnce(&mut GroupWriter) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        self.footer.grow(CHUNK_METADATA_BYTES * self.writer.schema_descr().num_columns());
        let owner = Arc::new(());
        let blocking = Blocking::new(&owner);
        let append = move || {
            self.upload().blocking = Some(blocking);
            self.write_group(fill)?;
            self.upload().blocking = None;
            Ok(self)
        };
        let mut this = joined(SpawnedTask::spawn_blocking(append).await)?;
        this.upload().drain().await.map(|()| this)
    }

    fn write_group(&mut self, fill: impl FnOnce(&mut GroupWriter) -> Result<()>) -> Result<()> {
        let mut writer =
            GroupWriter { group: self.writer.next_row_group()?, checksums: &mut self.checksums };
        fill(&mut writer)?;
        Ok(writer.group.close().map(drop)?)
    }

    fn upload(&mut self) -> &mut Upload {
        &mut self.writer.inner_mut().upload
    }

    pub(crate) async fn finish(mut self) -> Result<WrittenFile> {
        self.writer.flush()?;
        let mut size = self.size();
        self.writer.inner_mut().tail = Some(vec![]);
        let footer = self.writer.finish()?;
        let tail = self.writer.inner_mut().tail.take().unwrap_or_default();
        for part in self.checksums.insert_into(tail.into()) {
            size += part.len() as u64;
            self.upload().write_all(&part)?;
        }
        Ok(WrittenFile { size, footer, is_published: self.upload().finish().await? })
    }
}

impl GroupWriter<'_> {
    pub(super) fn append(&mut self, chunk: EncodedChunk) -> Result<()> {
        chunk.append_to(&mut self.group).map(|crcs| self.checksums.push_chunk(&crcs))
    }

    pub(super) fn copy(&mut self, copier: &ChunkCopier, leaf: usize) -> Result<()> {
        copier.copy(leaf, &mut self.group).map(|crcs| self.checksums.push_chunk(&crcs))
    }
}

impl Write for FileSink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.tail {
            Some(tail) => tail.write(bytes),
            None => self.upload.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.upload.flush()
    }
}
