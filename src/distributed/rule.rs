//! The optimizer rule that finds the fragments of a plan.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::config::SessionConfig;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning};

use super::coordinator::{DistributedExec, Workers};
use super::fragment::Fragment;
use super::spec::FragmentSpec;
use crate::engine::exec::{Distributor, Operator, Plan, operator_of, with_inputs};
use crate::engine::stand_ins::{BoundedFilterExec, RecursiveExec, split_aggregate};
use crate::settings::Settings;

/// Puts a [`DistributedExec`] above each longest fragment that workers can run. It comes after the
/// stand-ins, and leaves every other operator its schema and its number of partitions.
#[derive(Debug)]
pub(crate) struct Distribute;

impl Distribute {
    /// Has a session use these workers.
    pub(crate) fn to(workers: Workers, config: &mut SessionConfig) {
        config.set_extension(Arc::new(workers));
        config.set_extension(Arc::new(Distributor(|plan| distribute(plan, false))));
        Settings::change(config.options_mut(), |settings| settings.plans_for_workers.0 = true);
    }
}

impl PhysicalOptimizerRule for Distribute {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let Settings { plans_for_workers, use_workers, .. } = Settings::of(config);
        if plans_for_workers.0 && use_workers { distribute(plan, false) } else { Ok(plan) }
    }

    fn name(&self) -> &str {
        "weir_distribute"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// A plan `is_limited` if only its first rows are wanted. They come soonest from the coordinator,
/// since a task gives no row until it has them all.
fn distribute(plan: Plan, is_limited: bool) -> Result<Plan> {
    // A recursion would start new tasks in each of its rounds.
    if operator_of::<DistributedExec>(&plan).is_some()
        || operator_of::<RecursiveExec>(&plan).is_some()
    {
        return Ok(plan);
    }
    let split = split_aggregate(&plan)?;
    if let Some(split) = &split
        && let Some(partial) = on_workers(split.children()[0])?
    {
        return with_inputs(split, vec![partial]);
    }
    let reads_all = split.is_some() || plan.is::<AggregateExec>();
    let filter_fetch = operator_of::<BoundedFilterExec>(&plan).and_then(|filter| filter.fetch);
    let is_limited = !reads_all && (is_limited || plan.fetch().or(filter_fetch).is_some());
    if !is_limited && let Some(plan) = on_workers(&plan)? {
        return Ok(plan);
    }
    plan.map_children(|input| distribute(input, is_limited).map(Transformed::yes)).data()
}

/// The whole of `plan` on workers, if they can run it and that is worth while.
fn on_workers(plan: &Plan) -> Result<Option<Plan>> {
    let Some(fragment) = Fragment::at(plan).filter(Fragment::is_worth_sending) else {
        return Ok(None);
    };
    if matches!(plan.output_partitioning(), Partitioning::Hash(..)) {
        return Ok(None);
    }
    if let Err(reason) = FragmentSpec::of(&fragment) {
        tracing::debug!(operator = plan.name(), "stays on the coordinator: {}", reason.message());
        return Ok(None);
    }
    let partitions = plan.output_partitioning().partition_count();
    let operator = DistributedExec { schema: plan.schema(), partitions };
    // The build sides of its joins may have fragments of their own.
    let below = fragment.with_feeds(|build| distribute(Arc::clone(build), false))?;
    Ok(Some(operator.equal_to(plan, vec![below])))
}
