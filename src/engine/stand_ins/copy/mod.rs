//! The stand-in for a COPY. DataFusion's sinks keep a file open for every partition value.

mod arrow;
mod ipc;
mod parquet;
mod row_group;
mod sink;
mod text;
mod values;

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::config::ConfigOptions;
use datafusion::datasource::file_format::csv::CsvSink;
use datafusion::datasource::file_format::json::JsonSink;
use datafusion::datasource::file_format::parquet::ParquetSink;
use datafusion::datasource::file_format::write::get_writer_schema;
use datafusion::datasource::physical_plan::{FileSink, FileSinkConfig};
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, execute_input_stream};
use futures::channel::mpsc;
use futures::future::try_join;
use futures::stream::BoxStream;
use futures::{SinkExt, StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use self::arrow::ArrowSink;
pub(crate) use self::arrow::expose_arrow_sink;
use self::ipc::ArrowFileWriter;
pub(crate) use self::parquet::ParquetEncoder;
use self::sink::{CopySink, FileWriter};
use self::text::TextFileWriter;
use self::values::{check_json_values, check_names, check_partitions};
use crate::engine::exec::{Batches, Emitter, Operator, Plan, Run, gather, produce};
use crate::engine::memory::{KeyChanges, Share, SortKeys, Sorter};

/// The smallest part of a multipart upload that object stores accept.
const PART_BYTES: usize = 5 << 20;

pub(super) fn stand_in(plan: &Plan, _: &ConfigOptions) -> Result<Option<Plan>> {
    let Some(exec) = plan.downcast_ref::<DataSinkExec>() else { return Ok(None) };
    let sink = exec.sink();
    let config = (sink.downcast_ref::<ParquetSink>().map(FileSink::config))
        .or_else(|| sink.downcast_ref::<CsvSink>().map(FileSink::config))
        .or_else(|| sink.downcast_ref::<JsonSink>().map(FileSink::config))
        .or_else(|| sink.downcast_ref::<ArrowSink>().map(|own| &own.config));
    Ok(config.map(|config| {
        CopyExec { original: exec.clone(), config: config.clone() }.in_place_of(plan)
    }))
}

/// Writes its input to files. With `PARTITIONED BY`, it sorts the rows in a third of the limit, and
/// gives the sink one partition at a time.
struct CopyExec {
    original: DataSinkExec,
    config: FileSinkConfig,
}

impl CopyExec {
    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        let part_bytes = run.budget.share(Share::CopyUpload).max(PART_BYTES);
        let task = run
            .clone()
            .giving(|config| {
                let bytes = &mut config.options_mut().execution.objectstore_writer_buffer_size;
                *bytes = part_bytes.min(*bytes);
            })
            .task;
        let original = self.original.sink();
        if !original.is::<CsvSink>() {
            check_names(original.schema())?;
        }
        let own = self.writer(&run).map(|writer| CopySink { config: self.config.clone(), writer });
        let sink = own.as_ref().map_or(original, |own| own as &dyn DataSink);
        let input = gather(run.input_plan(0));
        let rows = execute_input_stream(input, sink.schema().clone(), 0, Arc::clone(&run.task))?;
        let is_json = original.is::<JsonSink>();
        let rows =
            rows.map(move |rows| if is_json { check_json_values(rows?) } else { rows }).boxed();
        let count = match self.config.table_partition_cols.is_empty() {
            true => write(rows, sink, &task).await?,
            false => self.write_partitions(rows, sink, &run, &task).await?,
        };
        let count = Arc::new(UInt64Array::from(vec![count]));
        output.emit(RecordBatch::try_new(self.schema(), vec![count])?).await
    }

    /// The writer to use in place of DataFusion's, if there is one for the format and its options.
    fn writer(&self, run: &Run) -> Option<Arc<dyn FileWriter>> {
        match ParquetEncoder::of(&self.original, run) {
            Some(parquet) => Some(Arc::new(parquet)),
            None if self.original.sink().is::<ArrowSink>() => {
                Some(Arc::new(ArrowFileWriter(get_writer_schema(&self.config))))
            }
            None => Some(Arc::new(TextFileWriter::of(self.original.sink(), &run.budget)?)),
        }
    }

    async fn write_partitions(
        &self,
        mut input: Batches,
        sink: &dyn DataSink,
        run: &Run,
        task: &Arc<TaskContext>,
    ) -> Result<u64> {
        let (schema, budget) = (sink.schema(), &run.budget);
        let key = |(name, _): &(String, _)| Ok((schema.index_of(name)?, Default::default()));
        let keys = self.config.table_partition_cols.iter().map(key).collect::<Result<_>>()?;
        let keys = SortKeys::try_new(schema, keys)?;
        let mut sorter = Sorter::new(budget, budget.share(Share::Sort), Arc::clone(&keys));
        while let Some(rows) = input.try_next().await? {
            check_partitions(&rows, &self.config)?;
            sorter.push_in_parallel(rows).await?;
        }
        drop(input);

        let mut starts = KeyChanges::new(keys);
        let pieces = sorter.finish().await?.map(|rows| starts.split(&rows?)).flatten_ok();
        let (mut pieces, mut count) = (pieces.peekable(), 0);
        while let Some(first) = pieces.next() {
            let rest =
                std::iter::from_fn(|| pieces.next_if(|piece| !matches!(piece, Ok((true, _)))));
            let partition = [first].into_iter().chain(rest).map_ok(|(_, rows)| rows);
            count += write(stream::iter(partition).boxed(), sink, task).await?;
        }
        Ok(count)
    }
}

/// Writes rows to a sink. If they fail, the sink is dropped before it sees their end. It would
/// otherwise take the rows so far for all of them.
async fn write(
    mut rows: BoxStream<'_, Result<RecordBatch>>,
    sink: &dyn DataSink,
    task: &Arc<TaskContext>,
) -> Result<u64> {
    let (mut sender, receiver) = mpsc::channel(0);
    let send = async {
        // A sink that has stopped listening has an error of its own to give.
        while let Some(batch) = rows.try_next().await?
            && sender.send(Ok(batch)).await.is_ok()
        {}
        sender.close_channel();
        Ok(())
    };
    let received = Box::pin(RecordBatchStreamAdapter::new(Arc::clone(sink.schema()), receiver));
    Ok(try_join(send, sink.write_all(received, task)).await?.1)
}

impl Operator for CopyExec {
    const NAME: &'static str = "WeirCopyExec";

    fn schema(&self) -> SchemaRef {
        self.original.schema()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| self.run(run, output))])
    }

    fn details(&self) -> String {
        format!("to={}", self.config.original_url)
    }
}
