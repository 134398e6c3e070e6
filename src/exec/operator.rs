//! Weir's operators, and the [`ExecutionPlan`] that carries each of them.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::config::SessionConfig;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType, MetricsSet,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties,
};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::tasks::fold;
use super::{Batches, merge};
use crate::error::in_table;
use crate::memory::{Budget, batch};
use crate::settings::Settings;

/// A physical operator whose partitions start together, and so can share work and memory.
///
/// `Display` gives the details that `EXPLAIN` shows after its name.
pub(crate) trait Operator: fmt::Display + Send + Sync + Sized + 'static {
    const NAME: &'static str;

    fn schema(&self) -> SchemaRef;

    /// How many streams [`Self::start`] returns.
    fn partitions(&self) -> usize {
        1
    }

    /// The table to name in errors.
    fn table(&self) -> Option<&str> {
        None
    }

    /// Begins one execution. The streams must do nothing until polled, and each must be able to
    /// finish while the others are not polled.
    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>>;

    /// Makes a plan of this operator over `inputs`.
    fn over(self, inputs: Vec<Arc<dyn ExecutionPlan>>) -> Arc<dyn ExecutionPlan> {
        let equivalences = EquivalenceProperties::new(self.schema());
        OperatorExec::unordered(self, inputs, equivalences)
    }

    /// Like [`Self::over`], for an operator that gives the rows of another in any order. It keeps
    /// what that one knows of which columns are equal or constant.
    fn equal_to(
        self,
        other: &Arc<dyn ExecutionPlan>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Arc<dyn ExecutionPlan> {
        let mut equivalences = other.equivalence_properties().clone();
        equivalences.clear_orderings();
        equivalences.clear_per_partition_constants();
        OperatorExec::unordered(self, inputs, equivalences)
    }

    /// Makes a plan of an operator that gives its input's rows as they come.
    fn passing_on(self, input: &Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        OperatorExec::plan(Arc::new(self), vec![Arc::clone(input)], Arc::clone(input.properties()))
    }

    /// Makes a plan of this operator with the inputs and the properties of another.
    fn in_place_of(self, other: &Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        let inputs = other.children().into_iter().cloned().collect();
        OperatorExec::plan(Arc::new(self), inputs, Arc::clone(other.properties()))
    }
}

/// What an operator needs for one execution.
#[derive(Clone)]
pub(crate) struct Run {
    pub task: Arc<TaskContext>,
    pub budget: Budget,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    metrics: ExecutionPlanMetricsSet,
}

impl Run {
    /// Starts every partition of an input.
    pub(crate) fn partitions(&self, input: usize) -> Result<Vec<Batches>> {
        self.partitions_of(&self.inputs[input])
    }

    pub(crate) fn partitions_of(&self, plan: &Arc<dyn ExecutionPlan>) -> Result<Vec<Batches>> {
        let start = |partition| {
            // Other operators bound their batches in rows alone.
            let budget = self.budget.clone();
            let split = move |rows| {
                budget.mind_allocator();
                stream::iter(batch::split(rows, 4 * budget.batch_bytes()).map(Ok))
            };
            Ok(plan.execute(partition, Arc::clone(&self.task))?.map_ok(split).try_flatten().boxed())
        };
        (0..plan.output_partitioning().partition_count()).map(start).collect()
    }

    /// Starts an input, as no more streams than may be at work at once.
    pub(crate) fn lanes(&self, input: usize) -> Result<Vec<Batches>> {
        Ok(fold(self.partitions(input)?, self.budget.threads()))
    }

    /// Starts an input, as one stream. It keeps its order if it has one partition.
    pub(crate) fn input(&self, input: usize) -> Result<Batches> {
        Ok(merge(self.lanes(input)?))
    }

    /// Starts a plan that is not among the inputs, as one stream.
    pub(crate) fn stream(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Batches> {
        self.with_inputs(vec![plan]).input(0)
    }

    pub(crate) fn input_plan(&self, input: usize) -> &Arc<dyn ExecutionPlan> {
        &self.inputs[input]
    }

    pub(crate) fn input_count(&self) -> usize {
        self.inputs.len()
    }

    /// This run with other inputs.
    pub(crate) fn with_inputs(&self, inputs: Vec<Arc<dyn ExecutionPlan>>) -> Self {
        Self { inputs, ..self.clone() }
    }

    /// Gives state to all the operators below, for this execution only, as session extensions.
    pub(crate) fn giving(self, give: impl FnOnce(&mut SessionConfig)) -> Self {
        let (task, mut config) = (&self.task, self.task.session_config().clone());
        give(&mut config);
        let task = TaskContext::new(
            task.task_id(),
            task.session_id(),
            config,
            task.scalar_functions().clone(),
            task.higher_order_functions().clone(),
            task.aggregate_functions().clone(),
            task.window_functions().clone(),
            task.runtime_env(),
        );
        Self { task: Arc::new(task), ..self }
    }

    /// What the session, or an operator above, may have given.
    pub(crate) fn extension<T: Send + Sync + 'static>(&self) -> Option<Arc<T>> {
        self.task.session_config().get_extension()
    }

    /// What an operator above must have given.
    pub(crate) fn given<T: Send + Sync + 'static>(&self) -> Result<Arc<T>> {
        let name = std::any::type_name::<T>();
        self.extension().ok_or_else(|| internal_datafusion_err!("an operator was given no {name}"))
    }

    pub(crate) fn settings(&self) -> Settings {
        Settings::of(self.task.session_config().options())
    }

    /// A new counter for `EXPLAIN ANALYZE`.
    pub(crate) fn counter(&self, name: &'static str) -> Count {
        MetricBuilder::new(&self.metrics).with_type(MetricType::Summary).global_counter(name)
    }
}

struct OperatorExec<O> {
    operator: Arc<O>,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    /// The streams of the latest execution that have not been asked for yet.
    unclaimed: Mutex<Vec<Option<Batches>>>,
}

impl<O: Operator> OperatorExec<O> {
    fn plan(
        operator: Arc<O>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
        properties: Arc<PlanProperties>,
    ) -> Arc<dyn ExecutionPlan> {
        Arc::new(Self {
            operator,
            inputs,
            properties,
            metrics: Default::default(),
            unclaimed: Mutex::default(),
        })
    }

    fn unordered(
        operator: O,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
        equivalences: EquivalenceProperties,
    ) -> Arc<dyn ExecutionPlan> {
        let partitioning = Partitioning::UnknownPartitioning(operator.partitions());
        let properties = PlanProperties::new(
            equivalences,
            partitioning,
            EmissionType::Both,
            Boundedness::Bounded,
        );
        Self::plan(Arc::new(operator), inputs, Arc::new(properties))
    }

    /// Takes a partition's stream. Asking for one a second time begins a new execution.
    fn claim(&self, partition: usize, task: Arc<TaskContext>) -> Result<Batches> {
        let mut unclaimed = self.unclaimed.lock();
        if unclaimed.get(partition).is_none_or(Option::is_none) {
            let budget = Budget::new(&task, &self.metrics);
            let run =
                Run { task, budget, inputs: self.inputs.clone(), metrics: self.metrics.clone() };
            *unclaimed = Arc::clone(&self.operator).start(run)?.into_iter().map(Some).collect();
        }
        let stream = unclaimed.get_mut(partition).and_then(Option::take);
        stream.ok_or_else(|| internal_datafusion_err!("{} has no partition {partition}", O::NAME))
    }
}

impl<O: Operator> ExecutionPlan for OperatorExec<O> {
    fn name(&self) -> &str {
        O::NAME
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.inputs.len()]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Self::plan(Arc::clone(&self.operator), children, Arc::clone(&self.properties)))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let operator = Arc::clone(&self.operator);
        let name_table = move |error| match operator.table() {
            Some(table) => in_table(error, table),
            None => error,
        };
        let batches = self.claim(partition, task).map_err(&name_table)?;
        let rows = MetricBuilder::new(&self.metrics).output_rows(partition);
        let batches =
            batches.inspect_ok(move |batch| rows.add(batch.num_rows())).map_err(name_table);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.operator.schema(), batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

impl<O: Operator> DisplayAs for OperatorExec<O> {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => write!(f, "{}", self.operator),
            _ => write!(f, "{}: {}", O::NAME, self.operator),
        }
    }
}

impl<O: Operator> fmt::Debug for OperatorExec<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}
