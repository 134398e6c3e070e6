//! The stand-in for a COPY to Parquet. DataFusion's sink bounds row groups only by their row count,
//! and fails if the pool refuses their memory.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::config::{ConfigOptions, MaxRowGroupBytes};
use datafusion::datasource::file_format::parquet::ParquetSink;
use datafusion::datasource::physical_plan::FileSink;
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::GreedyMemoryPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::parquet::file::metadata::SortingColumn;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::{ExecutionPlan, execute_input_stream};

use crate::engine::exec::{Batches, Emitter, Operator, Plan, Run, gather, produce};
use crate::engine::memory::Share;

/// The smallest part of a multipart upload that object stores accept.
const PART_BYTES: usize = 5 << 20;

pub(super) fn stand_in(plan: &Plan, _: &ConfigOptions) -> Result<Option<Plan>> {
    let Some(exec) = plan.downcast_ref::<DataSinkExec>() else { return Ok(None) };
    let Some(original) = exec.sink().downcast_ref::<ParquetSink>() else { return Ok(None) };
    let sink = ParquetSink::new(original.config().clone(), original.parquet_options().clone());
    let copy = CopyExec { order: sorting_columns(exec, &sink), sink, schema: exec.schema() };
    Ok(Some(copy.in_place_of(plan)))
}

/// The sort order to declare in the files, if each column of the rows is one Parquet leaf.
fn sorting_columns(exec: &DataSinkExec, sink: &ParquetSink) -> Option<Vec<SortingColumn>> {
    let is_flat = sink.config().table_partition_cols.is_empty()
        && !sink.schema().fields().iter().any(|field| field.data_type().is_nested());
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

/// Runs DataFusion's sink with row groups bounded in bytes, and with memory that is set aside
/// first.
struct CopyExec {
    sink: ParquetSink,
    order: Option<Vec<SortingColumn>>,
    schema: SchemaRef,
}

impl CopyExec {
    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        let (task, budget) = (&run.task, &run.budget);
        let _memory = budget.hold("Weir COPY", budget.share(Share::Writer));
        let mut config = task.session_config().clone();
        let execution = &mut config.options_mut().execution;
        let buffer_bytes = &mut execution.objectstore_writer_buffer_size;
        *buffer_bytes = budget.share(Share::CopyUpload).max(PART_BYTES).min(*buffer_bytes);
        let open_files = execution.minimum_parallel_output_files.get();
        let group_bytes = (budget.share(Share::CopyRowGroups) / open_files).max(1 << 20);

        let mut options = self.sink.parquet_options().clone();
        options.global.allow_single_file_parallelism = false;
        if options.global.max_row_group_bytes.is_none() {
            options.global.max_row_group_bytes = Some(MaxRowGroupBytes::try_new(group_bytes)?);
        }
        let sink = ParquetSink::new(self.sink.config().clone(), options)
            .with_sorting_columns(self.order.clone());
        let pool = Arc::new(GreedyMemoryPool::new(budget.share(Share::CopyPool).max(64 << 20)));
        let runtime = RuntimeEnvBuilder::from_runtime_env(&task.runtime_env())
            .with_memory_pool(pool)
            .build_arc()?;
        let own_task =
            Arc::new(TaskContext::default().with_session_config(config).with_runtime(runtime));

        let input = gather(run.input_plan(0));
        let rows = execute_input_stream(input, sink.schema().clone(), 0, Arc::clone(task))?;
        let count = DataSink::write_all(&sink, rows, &own_task).await?;
        let count = Arc::new(UInt64Array::from(vec![count]));
        output.emit(RecordBatch::try_new(self.schema.clone(), vec![count])?).await
    }
}

impl Operator for CopyExec {
    const NAME: &'static str = "WeirCopyExec";

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| self.run(run, output))])
    }

    fn details(&self) -> String {
        format!("to={}", self.sink.config().original_url)
    }
}
