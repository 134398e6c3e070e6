//! A table, and a plan, whose one partition is whatever stream a function opens.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Statistics, project_schema};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use futures::StreamExt;
use futures::stream::BoxStream;

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;
pub(crate) type Plan = Arc<dyn ExecutionPlan>;

type OpenTable = dyn Fn(&TaskContext) -> Result<Batches> + Send + Sync;
type OpenPlan = dyn Fn(&[Plan], Arc<TaskContext>) -> Result<Batches> + Send + Sync;

pub(crate) struct StreamTable {
    schema: SchemaRef,
    /// An estimate of the number of rows.
    rows: Option<usize>,
    open: Arc<OpenTable>,
}

impl StreamTable {
    pub(crate) fn new(
        schema: SchemaRef,
        rows: Option<usize>,
        open: impl Fn(&TaskContext) -> Result<Batches> + Send + Sync + 'static,
    ) -> Self {
        Self { schema, rows, open: Arc::new(open) }
    }
}

#[async_trait]
impl TableProvider for StreamTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let (schema, open) = (project_schema(&self.schema, projection)?, Arc::clone(&self.open));
        let columns = projection.cloned().unwrap_or_else(|| (0..schema.fields().len()).collect());
        let exec = StreamExec::new("PythonDataExec", schema, vec![], move |_, task| {
            let columns = columns.clone();
            Ok(open(&task)?.map(move |rows| Ok(rows?.project(&columns)?)).boxed())
        });
        Ok(Arc::new(StreamExec { rows: self.rows, ..exec }))
    }
}

#[derive(Clone)]
pub(crate) struct StreamExec {
    name: &'static str,
    properties: Arc<PlanProperties>,
    inputs: Vec<Plan>,
    rows: Option<usize>,
    open: Arc<OpenPlan>,
}

impl StreamExec {
    /// `open` is given the inputs as they are once the plan has been optimized.
    pub(crate) fn new(
        name: &'static str,
        schema: SchemaRef,
        inputs: Vec<Plan>,
        open: impl Fn(&[Plan], Arc<TaskContext>) -> Result<Batches> + Send + Sync + 'static,
    ) -> Self {
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        ));
        Self { name, properties, inputs, rows: None, open: Arc::new(open) }
    }
}

impl ExecutionPlan for StreamExec {
    fn name(&self) -> &str {
        self.name
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { inputs, ..Self::clone(&self) }))
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let rows = self.rows.map_or(Precision::Absent, Precision::Inexact);
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }

    fn execute(&self, _: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), (self.open)(&self.inputs, task)?)))
    }
}

impl DisplayAs for StreamExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl fmt::Debug for StreamExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl fmt::Debug for StreamTable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("StreamTable").field("schema", &self.schema).finish_non_exhaustive()
    }
}
