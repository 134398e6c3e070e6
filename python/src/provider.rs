//! A table for DataFusion for Python, whose session is in another library.
//!
//! `datafusion-ffi` carries no pool, store or optimizer rule. So each scan and insert runs in Weir's
//! own session, under its limit, and the host sees a plan of one node.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{exec_datafusion_err, exec_err, not_impl_err, project_schema};
use datafusion::datasource::source_as_provider;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::{ExecutionPlanProperties, execute_stream};
use datafusion::physical_planner::DefaultPhysicalPlanner;
use datafusion::prelude::SessionContext;
use datafusion_ffi::proto::logical_extension_codec::FFI_LogicalExtensionCodec;
use datafusion_ffi::table_provider::FFI_TableProvider;
use datafusion_weir::{Statement, Table};
use futures::channel::mpsc;
use futures::{SinkExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::call::{PRIVATE, add_private_tables};
use crate::caller::Caller;
use crate::engine::Owned;
use crate::error::failure;
use crate::stream_table::{Batches, Plan, StreamExec, StreamTable};

pub(crate) fn export<'py>(
    py: Python<'py>,
    context: Arc<Owned<SessionContext>>,
    table: &Table,
    version: Option<u64>,
    codec: &Bound<'py, PyCapsule>,
) -> PyResult<Bound<'py, PyCapsule>> {
    let codec = codec.pointer_checked(Some(c"datafusion_logical_extension_codec"))?;
    // SAFETY: a capsule of this name holds this type, and the caller's reference keeps it alive.
    #[expect(unsafe_code)]
    let codec = unsafe { codec.cast::<FFI_LogicalExtensionCodec>().as_ref() }.clone();
    let (own, latest) = (SessionContext::clone(&context), table.clone());
    let read = Caller::new(&context.engine, None).wait(py, at_version(own, latest, version))?;
    let (read, runtime) = (read.map_err(failure)?, context.engine.handle()?.clone());
    let hosted = Hosted { schema: read.schema(), read, table: table.clone(), context };
    let provider =
        FFI_TableProvider::new_with_ffi_codec(Arc::new(hosted), true, Some(runtime), codec);
    PyCapsule::new_with_value(py, provider, c"datafusion_table_provider")
}

/// A copy of a session that knows these tables, in the catalog and schema [`PRIVATE`].
fn with_tables<const N: usize>(
    context: &SessionContext,
    tables: [(&str, Arc<dyn TableProvider>); N],
) -> Result<SessionContext> {
    let mut state = context.state();
    add_private_tables(&mut state, tables.map(|(name, table)| (name.to_owned(), table)))?;
    Ok(SessionContext::new_with_state(state))
}

/// The provider that `lake_scan` makes for one version, or else the table itself.
async fn at_version(
    context: SessionContext,
    table: Table,
    version: Option<u64>,
) -> Result<Arc<dyn TableProvider>> {
    let mut found: Arc<dyn TableProvider> = Arc::new(table);
    let Some(version) = version else { return Ok(found) };
    let context = with_tables(&context, [("target", Arc::clone(&found))])?;
    let query = format!("FROM lake_scan('{PRIVATE}.{PRIVATE}.target', version => {version})");
    Statement::new(&context, query).await?.logical_plan().apply(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            found = source_as_provider(&scan.source)?;
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

#[derive(Clone)]
struct Hosted {
    /// The columns that the host was told of.
    schema: SchemaRef,
    read: Arc<dyn TableProvider>,
    table: Table,
    context: Arc<Owned<SessionContext>>,
}

impl Hosted {
    /// Runs `work` on Weir's threads. It is cancelled if the host drops its stream.
    fn spawn<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: F,
    ) -> Result<impl Future<Output = Result<T>> + use<T, F>> {
        let forked =
            |_| exec_datafusion_err!("the table was registered before a fork; do so again");
        let _context = self.context.engine.handle().map_err(forked)?.enter();
        let task = SpawnedTask::spawn(work);
        Ok(async { task.await.map_err(|cause| DataFusionError::External(cause.into()))? })
    }

    async fn open(self, columns: Option<Vec<usize>>, filters: Vec<Expr>) -> Result<Batches> {
        let state = self.context.state();
        let plan = self.read.scan(&state, columns.as_ref(), &filters, None).await?;
        if self.read.schema().fields() != self.schema.fields() {
            return exec_err!(
                "the columns of '{}' have changed; register it again",
                self.table.location()
            );
        }
        let plan =
            DefaultPhysicalPlanner::default().optimize_physical_plan(plan, &state, |_, _| {})?;
        let mut rows = self.context.engine.own(execute_stream(plan, state.task_ctx())?);
        Ok(stream::poll_fn(move |waker| rows.poll_next_unpin(waker)).boxed())
    }

    /// Writes the rows of `input`. They are read here, on the host's thread, where its operators expect
    /// to be, and are sent to the write.
    fn write(&self, input: &Plan, task: &Arc<TaskContext>, verb: &str) -> Result<Batches> {
        let partitions = 0..input.output_partitioning().partition_count();
        let parts = partitions.map(|partition| input.execute(partition, Arc::clone(task)));
        let mut parts = stream::select_all(parts.collect::<Result<Vec<_>>>()?);
        let (mut sender, receiver) = mpsc::channel(1);
        // Only an explicit `None` ends the rows, so that a sender that is dropped commits nothing.
        let rows = stream::try_unfold(receiver, async |mut receiver| match receiver.next().await {
            Some(rows) => Ok(Option::map(rows, |rows| (rows, receiver))),
            None => exec_err!("the rows to insert were cut short"),
        });
        let rows = Mutex::new(Some(rows.boxed()));
        let take =
            move |_: &TaskContext| rows.lock().take().map_or_else(|| exec_err!("read twice"), Ok);
        let source = Arc::new(StreamTable::new(input.schema(), None, take));
        let context = with_tables(
            &self.context,
            [("target", Arc::new(self.table.clone())), ("source", source)],
        )?;
        let insert = format!(
            "INSERT {verb} {PRIVATE}.{PRIVATE}.target BY NAME SELECT * FROM {PRIVATE}.{PRIVATE}.source"
        );
        let write = self.spawn(Statement::new(&context, insert).write())?;
        let table = self.table.clone();
        let feed = async move {
            loop {
                let rows = parts.try_next().await?;
                rows.iter().try_for_each(|rows| refuse_null_for_default(rows, &table))?;
                // If the write has gone, its own error says why.
                if rows.is_none() | sender.send(rows).await.is_err() {
                    return Ok(());
                }
            }
        };
        let count = async {
            let ((), done) = futures::try_join!(feed, write)?;
            let count: ArrayRef = Arc::new(UInt64Array::from(vec![done.rows_inserted]));
            Ok(RecordBatch::try_new(count_schema(), vec![count])?)
        };
        Ok(stream::once(count).boxed())
    }
}

/// The host knows no defaults, and gives a null for a column that its INSERT leaves out.
fn refuse_null_for_default(rows: &RecordBatch, table: &Table) -> Result<()> {
    for (field, values) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        if values.logical_null_count() > 0 && table.get_column_default(field.name()).is_some() {
            return not_impl_err!(
                "the column '{}' of '{}' has a default, and a null from DataFusion may or may not \
                 ask for that; give it a value, or insert through Weir's own sql",
                field.name(),
                table.location()
            );
        }
    }
    Ok(())
}

fn count_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("count", DataType::UInt64, false)]))
}

#[async_trait]
impl TableProvider for Hosted {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// A function may be the host's own, and may need Python, so such a filter stays with the host.
    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |(filter, own): (&&Expr, _)| match filter
            .exists(|part| Ok(matches!(part, Expr::ScalarFunction(_))))?
        {
            false if own == TableProviderFilterPushDown::Exact => {
                Ok(TableProviderFilterPushDown::Inexact)
            }
            _ => Ok(TableProviderFilterPushDown::Unsupported),
        };
        filters.iter().zip(self.read.supports_filters_pushdown(filters)?).map(support).collect()
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let (this, columns, filters) = (self.clone(), projection.cloned(), filters.to_vec());
        let schema = project_schema(&self.schema, projection)?;
        Ok(Arc::new(StreamExec::new("WeirTableExec", schema, vec![], move |_, _| {
            let rows = this.spawn(this.clone().open(columns.clone(), filters.clone()))?;
            Ok(stream::once(rows).try_flatten().boxed())
        })))
    }

    async fn insert_into(&self, _: &dyn Session, input: Plan, operation: InsertOp) -> Result<Plan> {
        let verb = match operation {
            InsertOp::Append => "INTO",
            InsertOp::Overwrite => "OVERWRITE",
            InsertOp::Replace => {
                return not_impl_err!("Weir does not implement REPLACE INTO; use merge");
            }
        };
        let this = self.clone();
        let write = move |inputs: &[Plan], task| this.write(&inputs[0], &task, verb);
        Ok(Arc::new(StreamExec::new("WeirInsertExec", count_schema(), vec![input], write)))
    }
}

impl fmt::Debug for Hosted {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Hosted").field(&self.table.location()).finish()
    }
}
