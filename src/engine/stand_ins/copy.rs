//! In place of writing Parquet files with COPY, which holds row groups of so many rows, however
//! wide, and fails if the pool refuses them.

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

/// Stores take no smaller part of an upload.
const PART_BYTES: usize = 5 << 20;

pub(super) fn stand_in(plan: &Plan, _: &ConfigOptions) -> Result<Option<Plan>> {
    let exec = plan.downcast_ref::<DataSinkExec>();
    Ok(exec.and_then(|exec| {
        let original = exec.sink().downcast_ref::<ParquetSink>()?;
        let sink = ParquetSink::new(original.config().clone(), original.parquet_options().clone());
        Some(
            CopyExec { order: sorting_columns(exec, &sink), sink, schema: exec.schema() }
                .in_place_of(plan),
        )
    }))
}

/// The order that the files declare, where the rows' columns are the files' leaves.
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
        execution.objectstore_writer_buffer_size = execution
            .objectstore_writer_buffer_size
            .min(budget.share(Share::CopyUpload).max(PART_BYTES));
        let group_bytes = (budget.share(Share::CopyRowGroups)
            / execution.minimum_parallel_output_files.get())
        .max(1 << 20);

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

        let rows = execute_input_stream(
            gather(run.input_plan(0)),
            sink.schema().clone(),
            0,
            Arc::clone(task),
        )?;
        let count =
            Arc::new(UInt64Array::from(vec![DataSink::write_all(&sink, rows, &own_task).await?]));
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
