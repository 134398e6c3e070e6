//! A data file whose row groups are appended by tasks, so that several files fill at once.

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use tokio::sync::OwnedSemaphorePermit;

use super::chunk::EncodedChunk;
use super::parquet_file::{ParquetWriter, WrittenFile};
use crate::engine::exec::joined;

pub(super) struct OpenDataFile {
    pub path: String,
    /// The file's size, and its footer's memory, as they will be once its tasks are done.
    pub size: u64,
    pub footer_bytes: usize,
    /// The latest append. Each task first awaits the one before it.
    task: SpawnedTask<Result<ParquetWriter>>,
}

impl OpenDataFile {
    pub(super) fn new(path: String, writer: ParquetWriter) -> Self {
        let size = writer.size();
        Self { path, size, footer_bytes: 0, task: SpawnedTask::spawn(async { Ok(writer) }) }
    }

    /// Appends a row group, and holds `permit` until the group's memory is freed.
    pub(super) fn append(self, chunks: Vec<EncodedChunk>, permit: OwnedSemaphorePermit) -> Self {
        let bytes = chunks.iter().map(EncodedChunk::stored_bytes);
        Self {
            path: self.path,
            size: self.size + bytes.sum::<u64>(),
            footer_bytes: self.footer_bytes
                + chunks.iter().map(EncodedChunk::metadata_bytes).sum::<usize>(),
            task: SpawnedTask::spawn(async move {
                let mut writer = joined(self.task.await)?;
                writer.append(chunks).await?;
                drop(permit);
                Ok(writer)
            }),
        }
    }

    pub(super) async fn finish(self) -> Result<(String, WrittenFile)> {
        Ok((self.path, joined(self.task.await)?.finish().await?))
    }
}
