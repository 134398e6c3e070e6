//! Writing the CSV and JSON files of a COPY.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::csv::WriterBuilder;
use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::file_format::csv::CsvSink;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::json::{JsonSerializer, JsonSink};
use datafusion::datasource::file_format::write::BatchSerializer;
use datafusion::datasource::sink::DataSink;
use datafusion::error::Result;
use futures::{StreamExt, stream};
use object_store::buffered::BufWriter;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc::Receiver;

use super::sink::{FileWriter, UnpublishedFile};
use crate::engine::exec::joined;
use crate::engine::memory::Budget;
use crate::types::csv_encoding::encode_csv;

/// Unlike DataFusion's, it tells null from the empty string.
struct CsvSerializer(WriterBuilder);

impl BatchSerializer for CsvSerializer {
    fn serialize(&self, rows: RecordBatch, is_first: bool) -> Result<Bytes> {
        let dialect = self.0.clone().with_header(is_first && self.0.header());
        Ok(encode_csv(&rows, &dialect)?.into())
    }
}

/// Turns a batch into text on each thread, and writes the texts in order.
pub(super) struct TextFileWriter {
    serializer: Arc<dyn BatchSerializer>,
    compression: FileCompressionType,
    compression_level: Option<u32>,
    threads: usize,
}

impl TextFileWriter {
    /// The writer for a CSV or JSON sink.
    pub(super) fn of(sink: &dyn DataSink, budget: &Budget) -> Option<Self> {
        let (serializer, compression, compression_level): (Arc<dyn BatchSerializer>, _, _) =
            if let Some(options) = sink.downcast_ref().map(CsvSink::writer_options) {
                let csv = CsvSerializer(options.writer_options.clone());
                (Arc::new(csv), options.compression, options.compression_level)
            } else {
                let options = sink.downcast_ref().map(JsonSink::writer_options)?;
                (Arc::new(JsonSerializer::new()), options.compression, options.compression_level)
            };
        let (compression, threads) = (compression.into(), budget.threads());
        Some(Self { serializer, compression, compression_level, threads })
    }
}

#[async_trait]
impl FileWriter for TextFileWriter {
    async fn write_file(
        &self,
        mut input: Receiver<RecordBatch>,
        upload: BufWriter,
    ) -> Result<UnpublishedFile> {
        let mut file =
            self.compression.convert_async_writer_with_level(upload, self.compression_level)?;
        let serialize = |(index, rows): (usize, RecordBatch)| {
            let (serializer, count) = (Arc::clone(&self.serializer), rows.num_rows() as u64);
            SpawnedTask::spawn(async move { Ok((serializer.serialize(rows, index == 0)?, count)) })
        };
        let batches = stream::poll_fn(move |context| input.poll_recv(context));
        let (mut texts, mut total) = (batches.enumerate().map(serialize).buffered(self.threads), 0);
        while let Some((text, count)) = texts.next().await.map(joined).transpose()? {
            file.write_all(&text).await?;
            total += count;
        }
        Ok(UnpublishedFile { upload: file, rows: total })
    }
}

impl fmt::Debug for TextFileWriter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("TextFileWriter").finish_non_exhaustive()
    }
}
