//! The [`Operator`] trait, and the one [`ExecutionPlan`] that carries any operator.

use std::any::Any;
use std::fmt::{self, Display};
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Statistics, internal_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::{
    Boundedness, ChildrenPropertiesMode, EmissionType, ReplaceChildrenOptions,
};
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::Plan;
use super::run::{NodeId, Run};
use super::sealed::SealedExec;
use super::sharing::SharedExecution;
use super::tasks::{Batches, merge};
use crate::error::in_table;

/// A physical operator. It holds no state of any execution, so a plan may be executed any number
/// of times, at once, and one partition at a time.
pub(crate) trait Operator: Send + Sync + Sized + 'static {
    const NAME: &'static str;

    /// Whether its partitions take work from one queue or use one hash table, so that any of them
    /// may give any row. That needs them to be [started together](super::sharing). Executed by
    /// itself, the first partition does all the work, on every core, and the others have no rows.
    const SHARES_WORK: bool = false;

    fn schema(&self) -> SchemaRef;

    /// What `EXPLAIN` shows after the operator's name.
    fn details(&self) -> String;

    /// The number of output partitions. [`Self::passing_on`] and [`Self::in_place_of`] do not ask,
    /// since they take the partitioning of another plan.
    fn partitions(&self) -> usize {
        1
    }

    /// The table to name in errors.
    fn table(&self) -> Option<&str> {
        None
    }

    /// Where an output column comes from, if a filter on it may be pushed down to there: that must
    /// remove only the output rows that fail the filter. Below a limit it would not, for example.
    fn source_of(&self, _column: usize) -> Option<ColumnSource> {
        None
    }

    /// Whether this and `other` are sure to give the same rows, whatever their inputs are.
    fn gives_same_rows(&self, _other: &Self) -> bool {
        false
    }

    /// Begins one execution, and returns a stream for each partition, or for the one that
    /// [`Run::only_partition`] names. Empty streams at the end may be left out.
    ///
    /// The streams must do nothing until polled, and each must be able to finish while the others
    /// are not polled.
    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>>;

    /// Makes a plan of this operator over `inputs`.
    fn over(self, inputs: Vec<Plan>) -> Plan {
        let equivalences = EquivalenceProperties::new(self.schema());
        OperatorExec::unordered(self, inputs, equivalences, None)
    }

    /// Like [`Self::over`], with estimates for the optimizer.
    fn estimated_as(self, estimates: Statistics, inputs: Vec<Plan>) -> Plan {
        let equivalences = EquivalenceProperties::new(self.schema());
        OperatorExec::unordered(self, inputs, equivalences, Some(estimates))
    }

    /// Like [`Self::over`], for an operator that returns the same rows as `other`, in any order. It
    /// keeps the equivalences, constants and estimates of `other`.
    fn equal_to(self, other: &Plan, inputs: Vec<Plan>) -> Plan {
        self.described_by(equivalences_in_any_order(other), estimates_of(other), inputs)
    }

    /// Like [`Self::over`], with all that is known of the rows.
    fn described_by(
        self,
        equivalences: EquivalenceProperties,
        estimates: Option<Statistics>,
        inputs: Vec<Plan>,
    ) -> Plan {
        OperatorExec::unordered(self, inputs, equivalences, estimates)
    }

    /// Makes a plan of an operator that returns its input's rows in the same partitions and order.
    fn passing_on(self, input: &Plan) -> Plan {
        let properties = Arc::clone(input.properties());
        OperatorExec::plan(self, vec![Arc::clone(input)], properties, estimates_of(input))
    }

    /// Makes a plan of this operator with the inputs and the properties of another.
    fn in_place_of(self, other: &Plan) -> Plan {
        let inputs = other.children().into_iter().cloned().collect();
        OperatorExec::plan(self, inputs, Arc::clone(other.properties()), estimates_of(other))
    }
}

/// `, name=value` for an operator's [details](Operator::details), or nothing without a value.
pub(crate) fn detail(name: &str, value: Option<impl Display>) -> String {
    value.map(|value| format!(", {name}={value}")).unwrap_or_default()
}

/// Where an operator gets a column.
#[derive(Debug, Clone, Copy)]
pub(crate) enum ColumnSource {
    /// The operator passes on this column of one of its inputs.
    Input { input: usize, column: usize },
    /// The operator passes on this column of each of its inputs.
    EveryInput { column: usize },
    /// The operator applies a filter itself, to this column: a scan's is a column of its table.
    Here { column: usize },
}

impl ColumnSource {
    /// The source of an expression over the operator's only input, if it is a plain column.
    pub(crate) fn of(expr: &Arc<dyn PhysicalExpr>) -> Option<Self> {
        Some(Self::Input { input: 0, column: expr.downcast_ref::<Column>()?.index() })
    }
}

/// The dyn-compatible part of [`Operator`].
pub(super) trait AnyOperator: Any + Send + Sync {
    fn name(&self) -> &'static str;
    fn details(&self) -> String;
    fn shares_work(&self) -> bool;
    fn table(&self) -> Option<&str>;
    fn source_of(&self, column: usize) -> Option<ColumnSource>;
    fn gives_same_rows(&self, other: &dyn Any) -> bool;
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

    fn gives_same_rows(&self, other: &dyn Any) -> bool {
        other.downcast_ref().is_some_and(|other| Operator::gives_same_rows(self, other))
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Operator::start(self, run)
    }
}

/// The equivalences and constants of a plan that hold however its rows are ordered and partitioned.
pub(crate) fn equivalences_in_any_order(plan: &Plan) -> EquivalenceProperties {
    if may_claim_false_constants(plan) {
        return EquivalenceProperties::new(plan.schema());
    }
    let mut equivalences = plan.equivalence_properties().clone();
    equivalences.clear_orderings();
    equivalences.clear_per_partition_constants();
    equivalences
}

/// Whether a plan has one of DataFusion's outer joins or grouping sets. They put nulls in columns,
/// and still claim the constants and equalities of their inputs, so that sorts lose keys.
pub(crate) fn may_claim_false_constants(plan: &Plan) -> bool {
    let adds_nulls = |node: &Plan| {
        let join = (node.downcast_ref().map(HashJoinExec::join_type).copied())
            .or_else(|| node.downcast_ref().map(NestedLoopJoinExec::join_type).copied())
            .or_else(|| node.downcast_ref().map(SortMergeJoinExec::join_type));
        let keys = node.downcast_ref().map(AggregateExec::group_expr);
        Ok(join.is_some_and(JoinType::is_outer) || keys.is_some_and(|keys| keys.has_grouping_set()))
    };
    plan.exists(adds_nulls).unwrap_or(true)
}

/// The statistics that the optimizer would compute for a plan.
pub(crate) fn estimates_of(plan: &Plan) -> Option<Statistics> {
    StatisticsContext::new().compute(&**plan, &StatisticsArgs::new()).ok().map(Arc::unwrap_or_clone)
}

/// The [`ExecutionPlan`] that carries an [`Operator`].
pub(super) struct OperatorExec {
    pub id: NodeId,
    pub operator: Arc<dyn AnyOperator>,
    inputs: Vec<Plan>,
    properties: Arc<PlanProperties>,
    /// Never exact, or the optimizer would answer from them and no read would be recorded.
    estimates: Option<Arc<Statistics>>,
    metrics: ExecutionPlanMetricsSet,
}

impl OperatorExec {
    pub(super) fn plan(
        operator: impl Operator,
        inputs: Vec<Plan>,
        properties: Arc<PlanProperties>,
        estimates: Option<Statistics>,
    ) -> Plan {
        let estimates = estimates.map(|estimates| Arc::new(estimates.to_inexact()));
        let (operator, (id, metrics)) = (Arc::new(operator), Default::default());
        Arc::new(Self { id, operator, inputs, properties, estimates, metrics })
    }

    fn unordered(
        operator: impl Operator,
        inputs: Vec<Plan>,
        equivalences: EquivalenceProperties,
        estimates: Option<Statistics>,
    ) -> Plan {
        let partitioning = Partitioning::UnknownPartitioning(operator.partitions());
        let (emission, boundedness) = (EmissionType::Both, Boundedness::Bounded);
        let properties = PlanProperties::new(equivalences, partitioning, emission, boundedness);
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

    fn children(&self) -> Vec<&Plan> {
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

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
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
pub(crate) fn operator_of<O: Operator>(plan: &Plan) -> Option<&O> {
    (&*plan.downcast_ref::<OperatorExec>()?.operator as &dyn Any).downcast_ref()
}

/// The metrics that the operator at the root of a plan reports to, if it is one of Weir's.
pub(crate) fn metrics_of(plan: &Plan) -> Option<&ExecutionPlanMetricsSet> {
    Some(&plan.downcast_ref::<OperatorExec>()?.metrics)
}

/// Whether two plans are of one operator, which [gives the same rows](Operator::gives_same_rows).
pub(crate) fn give_same_rows(a: &Plan, b: &Plan) -> bool {
    let both = a.downcast_ref::<OperatorExec>().zip(b.downcast_ref::<OperatorExec>());
    both.is_some_and(|(a, b)| a.operator.gives_same_rows(&*b.operator))
}

/// The root of a plan, over other inputs.
pub(crate) fn with_inputs(plan: &Plan, inputs: Vec<Plan>) -> Result<Plan> {
    let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute);
    Arc::clone(plan).replace_children(inputs, options)
}

/// Replaces each `O` in a plan with `operator`. The new nodes report to the old ones' metrics.
pub(crate) fn replace_operator<O: Operator>(plan: &Plan, operator: O) -> Result<Plan> {
    let operator = Arc::new(operator);
    let replace = |node: Plan| {
        let old = node.downcast_ref::<OperatorExec>().filter(|_| operator_of::<O>(&node).is_some());
        let new = old.map(|old| Arc::new(old.with_operator(operator.clone())) as Plan);
        Ok(new.map_or(Transformed::no(node), Transformed::yes))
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
