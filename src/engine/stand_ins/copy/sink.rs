//! The sink of a COPY. It completes its files only once all of their rows are written. DataFusion's
//! sinks may complete a file after an error too, and so replace an old file with a short one.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::runtime::{JoinSet, SpawnedTask};
use datafusion::datasource::file_format::write::demux::DemuxedStreamReceiver;
use datafusion::datasource::physical_plan::{FileSink, FileSinkConfig};
use datafusion::datasource::sink::DataSink;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use object_store::ObjectStore;
use object_store::buffered::BufWriter;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::Receiver;

use crate::engine::exec::joined;

/// Encodes files of one format.
#[async_trait]
pub(super) trait FileWriter: fmt::Debug + Send + Sync {
    /// Writes `input` until it ends, which it also does if the statement fails.
    async fn write_file(
        &self,
        input: Receiver<RecordBatch>,
        upload: BufWriter,
    ) -> Result<UnpublishedFile>;
}

/// A file that is encoded to its end, and is not yet visible in its store.
pub(super) struct UnpublishedFile {
    pub upload: Box<dyn AsyncWrite + Send + Unpin>,
    pub rows: u64,
}

impl UnpublishedFile {
    /// Makes the file visible, and returns its number of rows.
    async fn complete(mut self) -> Result<u64> {
        self.upload.shutdown().await?;
        Ok(self.rows)
    }
}

/// Has DataFusion name the files and divide the rows among them, and gives each to a writer.
#[derive(Debug)]
pub(super) struct CopySink {
    pub config: FileSinkConfig,
    pub writer: Arc<dyn FileWriter>,
}

#[async_trait]
impl FileSink for CopySink {
    fn config(&self) -> &FileSinkConfig {
        &self.config
    }

    async fn spawn_writer_tasks_and_join(
        &self,
        task: &Arc<TaskContext>,
        demux: SpawnedTask<Result<()>>,
        mut files: DemuxedStreamReceiver,
        store: Arc<dyn ObjectStore>,
    ) -> Result<u64> {
        let part_bytes = task.session_config().options().execution.objectstore_writer_buffer_size;
        let (mut writes, mut count) = (JoinSet::new(), 0);
        while let Some((path, rows)) = files.recv().await {
            // A file that ends before another begins is full.
            while let Some(full) = writes.try_join_next() {
                count += UnpublishedFile::complete(joined(full)?).await?;
            }
            let upload = BufWriter::with_capacity(Arc::clone(&store), path, part_bytes);
            let (upload, writer) = (upload.with_max_concurrency(2), Arc::clone(&self.writer));
            writes.spawn(async move { writer.write_file(rows, upload).await });
        }
        let last_files = writes.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
        joined(demux.await)?;
        for file in last_files {
            count += file.complete().await?;
        }
        Ok(count)
    }
}

#[async_trait]
impl DataSink for CopySink {
    fn schema(&self) -> &SchemaRef {
        &self.config.output_schema
    }

    async fn write_all(
        &self,
        rows: SendableRecordBatchStream,
        task: &Arc<TaskContext>,
    ) -> Result<u64> {
        FileSink::write_all(self, rows, task).await
    }
}

impl DisplayAs for CopySink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "CopySink({})", self.config.original_url)
    }
}
