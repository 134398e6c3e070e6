//! The [`ExecutionPlan`] that carries an [`Operator`].

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Statistics, internal_err};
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
use futures::{StreamExt, TryStreamExt, stream};

use super::Plan;
use super::lineage::ColumnSource;
use super::operator::Operator;
use super::run::Run;
use super::sealed::SealedExec;
use super::sharing::SharedExecution;
use super::tasks::{Batches, merge};
use crate::error::in_table;

/// What a plan needs of an [`Operator`] of any type.
pub(super) trait AnyOperator: Any + Send + Sync {
    fn name(&self) -> &'static str;
    fn details(&self) -> String;
    fn shares_work(&self) -> bool;
    fn table(&self) -> Option<&str>;
    fn source_of(&self, column: usize) -> Option<ColumnSource>;
    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>>;
}

impl<O: Operator> AnyOperator for O {
    fn name(&self) -> &'static str {
        O::NAME
    }

    fn details(&self) -> String {
        Operator::details(self)
    }

    fn shares_work(&self) -> bool {
        O::SHARES_WORK
    }

    fn table(&self) -> Option<&str> {
        Operator::table(self)
    }

    fn source_of(&self, column: usize) -> Option<ColumnSource> {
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

/// Tells a node of a plan from all others, including copies of it that have other inputs.
#[derive(Debug, Clone, Default)]
pub(crate) struct NodeId(Arc<()>);

impl NodeId {
    /// Whether its node, or an execution of that, still exists.
    pub(super) fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl PartialEq for NodeId {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

pub(super) struct OperatorExec {
    pub id: NodeId,
    pub operator: Arc<dyn AnyOperator>,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
    /// Never exact, or the optimizer would answer from them and no read would be recorded.
    estimates: Option<Arc<Statistics>>,
    metrics: ExecutionPlanMetricsSet,
}

impl OperatorExec {
    pub(super) fn plan(
        operator: impl Operator,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
        properties: Arc<PlanProperties>,
        estimates: Option<Statistics>,
    ) -> Arc<dyn ExecutionPlan> {
        let estimates = estimates.map(|estimates| Arc::new(estimates.to_inexact()));
        let (operator, (id, metrics)) = (Arc::new(operator), Default::default());
        Arc::new(Self { id, operator, inputs, properties, estimates, metrics })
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

    fn with_operator(&self, operator: Arc<dyn AnyOperator>) -> Self {
        Self {
            id: NodeId::default(),
            operator,
            inputs: self.inputs.clone(),
            properties: Arc::clone(&self.properties),
            estimates: self.estimates.clone(),
            metrics: self.metrics.clone(),
        }
    }

    /// Starts every partition together, or `only` one by itself.
    pub(super) fn start(
        &self,
        only: Option<usize>,
        task: Arc<TaskContext>,
    ) -> Result<Vec<Batches>> {
        let operator = Arc::clone(&self.operator);
        let name_table = move |error| match operator.table() {
            Some(table) => in_table(error, table),
            None => error,
        };
        let mut streams = vec![];
        if !self.operator.shares_work() || only.is_none_or(|partition| partition == 0) {
            let run = Run::new(task, self.id.clone(), only, &self.inputs, &self.metrics);
            streams = Arc::clone(&self.operator).start(run).map_err(&name_table)?;
        }
        if only.is_some() && streams.len() > 1 {
            if !self.operator.shares_work() {
                return internal_err!("{} started more than the partition asked for", self.name());
            }
            streams = vec![merge(streams)];
        }
        let partitions = only.map_or(0..self.partitions(), |only| only..only + 1);
        let streams = streams.into_iter().chain(std::iter::repeat_with(|| stream::empty().boxed()));
        let observed = |(partition, batches): (usize, Batches)| {
            let rows = MetricBuilder::new(&self.metrics).output_rows(partition);
            let batches = batches.inspect_ok(move |batch| rows.add(batch.num_rows()));
            batches.map_err(name_table.clone()).boxed()
        };
        Ok(partitions.zip(streams).map(observed).collect())
    }

    fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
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
            inputs: children,
            metrics: Default::default(),
            ..self.with_operator(Arc::clone(&self.operator))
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
        let batches = match self.partitions() {
            count if partition >= count => {
                return internal_err!("{} has no partition {partition}", self.name());
            }
            1 => merge(self.start(None, task)?),
            _ => match task.session_config().get_extension::<SharedExecution>() {
                Some(shared) => {
                    shared.claim(&self.id, partition, &task, |task| self.start(None, task))?
                }
                None => merge(self.start(Some(partition), task)?),
            },
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

impl DisplayAs for OperatorExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => write!(f, "{}", self.operator.details()),
            _ => write!(f, "{}: {}", self.name(), self.operator.details()),
        }
    }
}

impl fmt::Debug for OperatorExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

/// The operator at the root of a plan, if it is an `O`.
pub(super) fn operator_of<O: Operator>(plan: &Plan) -> Option<&O> {
    (&*plan.downcast_ref::<OperatorExec>()?.operator as &dyn Any).downcast_ref()
}

/// A plan with `operator` in the place of any other of its type. It reports the same metrics.
pub(crate) fn replace_operator<O: Operator>(plan: &Plan, operator: O) -> Result<Plan> {
    let operator = Arc::new(operator);
    let replace = |node: Plan| {
        Ok(
            match node.downcast_ref::<OperatorExec>().filter(|_| operator_of::<O>(&node).is_some())
            {
                Some(old) => {
                    Transformed::yes(Arc::new(old.with_operator(operator.clone())) as Plan)
                }
                None => Transformed::no(node),
            },
        )
    };
    Arc::clone(plan).transform_up(replace).data()
}

pub(crate) fn is_weir_operator(node: &Plan) -> bool {
    node.is::<OperatorExec>() || node.is::<SealedExec>()
}

/// Whether a plan reads or writes one of Weir's tables, or has any other of its operators.
pub(crate) fn has_weir_operator(plan: &Plan) -> Result<bool> {
    plan.exists(|node| Ok(is_weir_operator(node)))
}
