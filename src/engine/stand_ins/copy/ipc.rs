//! Writing the Arrow files of a COPY.

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::CompressionType;
use datafusion::arrow::ipc::writer::{self, IpcWriteOptions};
use datafusion::error::Result;
use object_store::buffered::BufWriter;
use tokio::sync::mpsc::Receiver;

use super::sink::{FileWriter, UnpublishedFile};

/// Compresses with LZ4, as DataFusion's sink does.
#[derive(Debug)]
pub(super) struct ArrowFileWriter(pub SchemaRef);

#[async_trait]
impl FileWriter for ArrowFileWriter {
    async fn write_file(
        &self,
        mut input: Receiver<RecordBatch>,
        mut upload: BufWriter,
    ) -> Result<UnpublishedFile> {
        let options =
            IpcWriteOptions::default().try_with_compression(Some(CompressionType::LZ4_FRAME))?;
        let mut file = writer::FileWriter::try_new_with_options(vec![], &self.0, options)?;
        let mut rows = 0;
        while let Some(batch) = input.recv().await {
            file.write(&batch)?;
            upload.put(std::mem::take(file.get_mut()).into()).await?;
            rows += batch.num_rows() as u64;
        }
        upload.put(file.into_inner()?.into()).await?;
        Ok(UnpublishedFile { upload: Box::new(upload), rows })
    }
}
