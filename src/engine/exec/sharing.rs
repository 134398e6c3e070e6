//! Starting all the partitions of a plan together, so that they can share work and memory.
//!
//! A partition that is executed by itself depends on no other; see [`Operator::SHARES_WORK`]. It is
//! quicker for the partitions of a scan to share one queue of files, and those of a join one hash
//! table. That is right only for a consumer that takes each partition once, so it is the consumer
//! that asks for it. One of Weir's operators starts another directly. Through DataFusion's
//! operators, it passes a [`SharedExecution`] down in the task context.
//!
//! [`Operator::SHARES_WORK`]: super::operator::Operator::SHARES_WORK

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning, PlanProperties};
use futures::StreamExt;
use parking_lot::Mutex;

use super::Plan;
use super::lineage::ColumnSource;
use super::operator::Operator;
use super::plan::{NodeId, OperatorExec, estimates_of, operator_of};
use super::run::{Run, with_config};
use super::tasks::{Batches, merge};
use crate::error::bail;
use crate::settings::Settings;

/// One execution of all the partitions of a plan. It holds the streams of the operators in that
/// plan that have been started, until DataFusion's operators ask for them.
#[derive(Default)]
pub(super) struct SharedExecution(Mutex<Vec<(NodeId, Arc<Mutex<Unclaimed>>)>>);

/// The stream of each partition of an operator, until it is taken. Empty before the operator starts.
type Unclaimed = Vec<Option<Batches>>;

/// Starts every partition of a plan.
pub(super) fn execute_all(plan: &Plan, task: &Arc<TaskContext>) -> Result<Vec<Batches>> {
    let each = |task: &Arc<TaskContext>| -> Result<Vec<Batches>> {
        let partitions = 0..plan.output_partitioning().partition_count();
        partitions.map(|at| Ok(plan.execute(at, Arc::clone(task))?.boxed())).collect()
    };
    if !Settings::of(task.session_config().options()).share_work {
        return each(task);
    } else if let Some(own) = plan.downcast_ref::<OperatorExec>() {
        return own.start(None, Arc::clone(task));
    }
    each(&SharedExecution::begin(task))
}

impl SharedExecution {
    /// A copy of a task context, with a new execution.
    fn begin(task: &TaskContext) -> Arc<TaskContext> {
        with_config(task, |config| config.set_extension(Arc::new(Self::default())))
    }

    /// Takes the stream of one partition of an operator. The first call for it runs `start`.
    pub(super) fn claim(
        &self,
        node: &NodeId,
        partition: usize,
        task: &TaskContext,
        start: impl FnOnce(Arc<TaskContext>) -> Result<Vec<Batches>>,
    ) -> Result<Batches> {
        let unclaimed = {
            let mut nodes = self.0.lock();
            // A recursive query makes new nodes for each of its rounds.
            nodes.retain(|(known, _)| known.is_in_use());
            match nodes.iter().find(|(known, _)| known == node) {
                Some((_, unclaimed)) => Arc::clone(unclaimed),
                None => Arc::clone(&nodes.push_mut((node.clone(), Arc::default())).1),
            }
        };
        let mut unclaimed = unclaimed.lock();
        if unclaimed.is_empty() {
            // The streams hold their context, which must not in turn hold them.
            *unclaimed = start(Self::begin(task))?.into_iter().map(Some).collect();
        }
        unclaimed.get_mut(partition).and_then(Option::take).ok_or_else(|| {
            internal_datafusion_err!(
                "partition {partition} of one of Weir's operators was executed twice in one \
                 execution; reset the plan's state first, or SET lake.share_work = false"
            )
        })
    }
}

/// The physical optimizer rule that puts a [`GatherExec`] at the root of a plan that needs one.
#[derive(Debug)]
pub(crate) struct ShareWork;

impl PhysicalOptimizerRule for ShareWork {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let has_partitions = |node: &Plan| node.output_partitioning().partition_count() > 1;
        let starts_its_inputs = plan.is::<OperatorExec>() && !has_partitions(&plan);
        if !Settings::of(config).share_work {
            return check_hash_partitions(&plan).map(|()| plan);
        }
        let is_needed = !starts_its_inputs
            && plan.exists(|node| Ok(node.is::<OperatorExec>() && has_partitions(node)))?;
        Ok(if is_needed { gather(&plan) } else { plan })
    }

    fn name(&self) -> &str {
        "weir_share_work"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Without shared work, a shuffle of Weir's puts every row in its first partition. That would not
/// line up with partitions that another operator has made by hash.
fn check_hash_partitions(plan: &Plan) -> Result<()> {
    let is_hashed = |node: &Plan| matches!(node.output_partitioning(), Partitioning::Hash(..));
    let is_origin = |node: &Plan| node.is::<RepartitionExec>() || node.children().is_empty();
    if plan.exists(|node| Ok(is_hashed(node) && node.is::<OperatorExec>()))?
        && plan.exists(|node| Ok(is_hashed(node) && is_origin(node)))?
    {
        bail!(
            Unsupported,
            "this query has partitions that DataFusion makes by hash, and others that Weir does; \
             SET lake.share_work = true, or SET datafusion.execution.target_partitions = 1"
        );
    }
    Ok(())
}

/// A plan of one partition, which starts all those of `input` together.
pub(crate) fn gather(input: &Plan) -> Plan {
    let partitions = input.output_partitioning().partition_count();
    let mut equivalences = input.equivalence_properties().clone();
    if partitions > 1 {
        equivalences.clear_orderings();
        equivalences.clear_per_partition_constants();
    }
    let one = Partitioning::UnknownPartitioning(1);
    let properties =
        PlanProperties::new(equivalences, one, input.pipeline_behavior(), input.boundedness());
    let operator = GatherExec { schema: input.schema(), partitions };
    OperatorExec::plan(operator, vec![Arc::clone(input)], Arc::new(properties), estimates_of(input))
}

/// Undoes [`ShareWork`], for a plan that is to be the input of one of Weir's operators.
pub(crate) fn without_gather(plan: Plan) -> Plan {
    match operator_of::<GatherExec>(&plan) {
        Some(_) => Arc::clone(plan.children()[0]),
        None => plan,
    }
}

/// Starts all the partitions of its input together, and gives their batches as they come.
struct GatherExec {
    schema: SchemaRef,
    partitions: usize,
}

impl Operator for GatherExec {
    const NAME: &'static str = "WeirGatherExec";

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn source_of(&self, column: usize) -> Option<ColumnSource> {
        Some(ColumnSource::Input { input: 0, column })
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![merge(execute_all(run.input_plan(0), &run.task)?)])
    }

    fn details(&self) -> String {
        format!("partitions={}", self.partitions)
    }
}
