//! Writing the Parquet files of a COPY. DataFusion's sink bounds row groups only by their row count,
//! and holds an encoder and a compressor for every column at once.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::config::TableParquetOptions;
use datafusion::datasource::file_format::parquet::ParquetSink;
use datafusion::datasource::file_format::write::{SharedBuffer, get_writer_schema};
use datafusion::datasource::physical_plan::{FileSink, FileSinkConfig};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::error::Result;
use datafusion::parquet::arrow::arrow_writer::{
    ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use datafusion::parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use datafusion::parquet::file::metadata::SortingColumn;
use datafusion::parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use datafusion::parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use datafusion::physical_expr::expressions::Column;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::buffered::BufWriter;
use tokio::sync::mpsc::Receiver;

use super::row_group::BufferedRowGroup;
use super::sink::{FileWriter, UnpublishedFile};
use super::values::check_names;
use crate::engine::exec::{Batches, Run};
use crate::engine::memory::{Budget, InputLimit, Share};
use crate::pause::pause;

/// What a file's footer and page index take in memory for one column chunk, roughly.
const CHUNK_METADATA_BYTES: usize = 768;

/// Buffers the rows of a row group, and then encodes them a column at a time.
#[derive(Debug)]
pub(crate) struct ParquetEncoder {
    pub schema: SchemaRef,
    pub options: TableParquetOptions,
    pub order: Option<Vec<SortingColumn>>,
    /// How many files are written at once.
    pub open_files: usize,
    pub budget: Budget,
}

/// Where the bytes of a file go.
#[async_trait]
pub(crate) trait Output: Send {
    async fn send(&mut self, bytes: Vec<u8>) -> Result<()>;
}

#[async_trait]
impl Output for BufWriter {
    async fn send(&mut self, bytes: Vec<u8>) -> Result<()> {
        Ok(self.put(bytes.into()).await?)
    }
}

#[async_trait]
impl Output for &mut (dyn std::io::Write + Send + '_) {
    async fn send(&mut self, bytes: Vec<u8>) -> Result<()> {
        Ok(self.write_all(&bytes)?)
    }
}

#[async_trait]
impl FileWriter for ParquetEncoder {
    async fn write_file(
        &self,
        mut input: Receiver<RecordBatch>,
        mut upload: BufWriter,
    ) -> Result<UnpublishedFile> {
        let input = stream::poll_fn(move |task| input.poll_recv(task)).map(Ok).boxed();
        let rows = self.encode(input, &mut upload).await?;
        Ok(UnpublishedFile { upload: Box::new(upload), rows })
    }
}

impl ParquetEncoder {
    /// The encoder for a Parquet sink, unless it encrypts or chunks by content.
    pub(super) fn of(exec: &DataSinkExec, run: &Run) -> Option<Self> {
        let sink = exec.sink().downcast_ref::<ParquetSink>()?;
        let (config, options) = (sink.config().clone(), sink.parquet_options().clone());
        let is_plain = options.crypto == Default::default()
            && !options.global.content_defined_chunking.enabled;
        let is_one_at_a_time = !config.table_partition_cols.is_empty()
            || config.file_output_mode.single_file_output(config.table_paths.first()?);
        let parallel = run.task.session_config().options().execution.minimum_parallel_output_files;
        let open_files = if is_one_at_a_time { 1 } else { parallel.get() };
        let (order, budget) = (sorting_columns(exec, &config), run.budget.clone());
        is_plain.then_some(Self {
            schema: get_writer_schema(&config),
            options,
            order,
            open_files,
            budget,
        })
    }

    fn properties(&self, schema: &SchemaRef) -> Result<WriterProperties> {
        let mut options = self.options.clone();
        if !options.global.skip_arrow_metadata {
            options.arrow_schema(schema);
        }
        Ok(WriterPropertiesBuilder::try_from(&options)?
            .set_sorting_columns(self.order.clone())
            .build())
    }

    /// Writes one whole file, and returns its count of rows.
    pub(crate) async fn encode(&self, input: Batches, output: &mut dyn Output) -> Result<u64> {
        let (budget, schema, mut input) = (&self.budget, Arc::clone(&self.schema), input.fuse());
        check_names(&schema)?;
        let properties = self.properties(&schema)?;
        let max_rows = properties.max_row_group_row_count().unwrap_or(usize::MAX);
        let max_bytes = (budget.share(Share::CopyRowGroups) / self.open_files).max(1 << 20);
        let max_bytes = max_bytes.min(properties.max_row_group_bytes().unwrap_or(usize::MAX));
        // A row group is held as rows, and then as pages.
        let _memory = budget.hold("Weir COPY", 2 * max_bytes);
        let footer = budget.hold("Weir Parquet footer", 0);
        let options = ArrowWriterOptions::new()
            .with_properties(properties)
            .with_skip_arrow_metadata(self.options.global.skip_arrow_metadata);
        let encoded = SharedBuffer::new(0);
        let (mut file, _) =
            ArrowWriter::try_new_with_options(encoded.clone(), Arc::clone(&schema), options)?
                .into_serialized_writer()?;

        let (mut count, mut left) = (0, None::<RecordBatch>);
        loop {
            // Once the footer is large, row groups outgrow memory, so that there are few more.
            let may_spill =
                4 * self.open_files * footer.size() > budget.allowance(InputLimit::CopiedFooters);
            let mut group = BufferedRowGroup::default();
            while group.rows < max_rows {
                if group.held_bytes >= max_bytes {
                    if !may_spill || group.widest_bytes() >= max_bytes {
                        break;
                    }
                    group.spill(budget).await?;
                }
                let next = if left.is_some() { left.take() } else { input.try_next().await? };
                let Some(next) = next else { break };
                let taken = next.num_rows().min(max_rows - group.rows);
                left =
                    (taken < next.num_rows()).then(|| next.slice(taken, next.num_rows() - taken));
                group.push(next.slice(0, taken))?;
            }
            if group.rows == 0 {
                break;
            }
            footer.grow(CHUNK_METADATA_BYTES * file.schema_descr().num_columns());
            budget.admit(
                InputLimit::CopiedFooters,
                self.open_files * footer.size(),
                "the footer of a file",
            )?;
            let (properties, mut chunks) = (Arc::clone(file.properties()), file.next_row_group()?);
            for (index, field) in schema.fields().iter().enumerate() {
                append_column(&mut chunks, field, group.column(index), &properties).await?;
                send(&encoded, output).await?;
            }
            chunks.close()?;
            count += group.rows as u64;
        }
        file.close()?;
        send(&encoded, output).await?;
        Ok(count)
    }
}

async fn send(encoded: &SharedBuffer, output: &mut dyn Output) -> Result<()> {
    let bytes = std::mem::take(&mut *encoded.buffer.lock().await);
    output.send(bytes).await
}

async fn append_column(
    group: &mut SerializedRowGroupWriter<'_, SharedBuffer>,
    field: &FieldRef,
    arrays: impl Iterator<Item = Result<ArrayRef>>,
    properties: &Arc<WriterProperties>,
) -> Result<()> {
    // Only a file writer can create column writers, so use a dummy whose schema is this column.
    let alone = Arc::new(Schema::new([Arc::clone(field)]));
    let converter = ArrowSchemaConverter::new().with_coerce_types(properties.coerce_types());
    let root = converter.convert(&alone)?.root_schema_ptr();
    let dummy = SerializedFileWriter::new(std::io::sink(), root, Arc::clone(properties))?;
    let mut writers = ArrowRowGroupWriterFactory::new(&dummy, alone).create_column_writers(0)?;
    for values in arrays {
        for (writer, leaf) in writers.iter_mut().zip(compute_leaves(field, &values?)?) {
            writer.write(&leaf)?;
        }
        pause().await;
    }
    writers.into_iter().try_for_each(|writer| Ok(writer.close()?.append_to_row_group(group)?))
}

/// The sort order to declare in the files, if each column of the rows is one Parquet leaf.
fn sorting_columns(exec: &DataSinkExec, config: &FileSinkConfig) -> Option<Vec<SortingColumn>> {
    let is_flat = config.table_partition_cols.is_empty()
        && !config.output_schema.fields().iter().any(|field| field.data_type().is_nested());
    let order = exec.sort_order().as_ref().filter(|_| is_flat)?.iter().map(|key| {
        let (column, options) = (key.expr.downcast_ref::<Column>()?, key.options?);
        Some(SortingColumn {
            column_idx: column.index() as i32,
            descending: options.descending,
            nulls_first: options.nulls_first,
        })
    });
    order.collect()
}
