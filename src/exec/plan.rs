//! The [`ExecutionPlan`] that carries an [`Operator`].

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Statistics, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use futures::TryStreamExt;
use parking_lot::Mutex;

use super::{Batches, Operator, Run, Source};
use crate::error::in_table;

/// What a plan needs of an [`Operator`] of any type.
pub(super) trait AnyOperator: fmt::Display + Send + Sync {
    fn name(&self) -> &'static str;
    fn table(&self) -> Option<&str>;
    fn source_of(&self, column: usize) -> Option<Source>;
    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>>;
}

impl<O: Operator> AnyOperator for O {
    fn name(&self) -> &'static str {
        O::NAME
    }

    fn table(&self) -> Option<&str> {
        Operator::table(self)
    }

    fn source_of(&self, column: usize) -> Option<Source> {
        Operator::source_of(self, column)
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Operator::start(self, run)
    }
}

/// What the optimizer expects of a plan's rows.
pub(crate) fn estimates_of(plan: &Arc<dyn ExecutionPlan>) -> Option<Statistics> {
    StatisticsContext::new().compute(&**plan, &StatisticsArgs::new()).ok().map(Arc::unwrap_or_clone)
}

pub(super) struct OperatorExec {
    pub operator: Arc<dyn AnyOperator>,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
    /// Never exact, or the optimizer would answer from them and no read would be recorded.
    estimates: Option<Arc<Statistics>>,
    metrics: ExecutionPlanMetricsSet,
    /// The streams of the latest execution that have not been asked for yet.
    unclaimed: Mutex<Vec<Option<Batches>>>,
}

impl OperatorExec {
    pub(super) fn plan(
        operator: impl Operator,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
        properties: Arc<PlanProperties>,
        estimates: Option<Statistics>,
    ) -> Arc<dyn ExecutionPlan> {
        let estimates = estimates.map(|estimates| Arc::new(estimates.to_inexact()));
        let (operator, (metrics, unclaimed)) = (Arc::new(operator), Default::default());
        Arc::new(Self { operator, inputs, properties, estimates, metrics, unclaimed })
    }

    pub(super) fn unordered(
        operator: impl Operator,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
        equivalences: EquivalenceProperties,
        estimates: Option<Statistics>,
    ) -> Arc<dyn ExecutionPlan> {
        let partitioning = Partitioning::UnknownPartitioning(operator.partitions());
        let properties = PlanProperties::new(
            equivalences,
            partitioning,
            EmissionType::Both,
            Boundedness::Bounded,
        );
        Self::plan(operator, inputs, Arc::new(properties), estimates)
    }

    /// Takes a partition's stream. Asking for one a second time begins a new execution.
    fn claim(&self, partition: usize, task: Arc<TaskContext>) -> Result<Batches> {
        let mut unclaimed = self.unclaimed.lock();
        if unclaimed.get(partition).is_none_or(Option::is_none) {
            let run = Run::new(task, &self.inputs, &self.metrics);
            *unclaimed = Arc::clone(&self.operator).start(run)?.into_iter().map(Some).collect();
        }
        let stream = unclaimed.get_mut(partition).and_then(Option::take);
        stream
            .ok_or_else(|| internal_datafusion_err!("{} has no partition {partition}", self.name()))
    }
}

impl ExecutionPlan for OperatorExec {
    fn name(&self) -> &str {
        self.operator.name()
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
        Ok(Arc::new(Self {
            operator: Arc::clone(&self.operator),
            inputs: children,
            properties: Arc::clone(&self.properties),
            estimates: self.estimates.clone(),
            metrics: Default::default(),
            unclaimed: Mutex::default(),
        }))
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        arguments: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        // Partitions take work as they are ready for it, so nothing is known of any one.
        let whole = self.estimates.clone().filter(|_| arguments.partition().is_none());
        Ok(whole.unwrap_or_else(|| Arc::new(Statistics::new_unknown(&self.schema()))))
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
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

impl DisplayAs for OperatorExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => write!(f, "{}", self.operator),
            _ => write!(f, "{}: {}", self.name(), self.operator),
        }
    }
}

impl fmt::Debug for OperatorExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

/// Whether a plan reads or writes one of Weir's tables, or has any other of its operators.
pub(crate) fn has_weir_operator(plan: &Arc<dyn ExecutionPlan>) -> Result<bool> {
    plan.exists(|node| Ok(node.name().starts_with("Weir")))
}
