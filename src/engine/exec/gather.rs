//! The operator at the root of a query that starts its partitions [together](super::sharing).

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning, PlanProperties};

use super::Plan;
use super::inputs::execute_all;
use super::operator::{ColumnSource, Operator, OperatorExec, estimates_of, operator_of};
use super::run::Run;
use super::tasks::{Batches, merge};
use crate::error::bail;
use crate::settings::Settings;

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
