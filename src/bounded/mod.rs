//! Stand-ins for those of DataFusion's operators that would break the limit next to Weir's.

mod aggregate;
mod arrow;
mod columns;
mod copy;
mod filter;
mod groups;
mod join;
mod parquet;
mod project;
mod repartition;
mod room;
mod sort;
mod text;
mod unnest;
mod window;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

pub(crate) use self::filter::BoundedFilterExec;
pub(crate) use self::room::EvictCaches;
use crate::exec::has_weir_operator;
use crate::settings::Settings;

type Plan = Arc<dyn ExecutionPlan>;

/// Makes what replaces an operator, if it is of one kind.
type StandIn = fn(&Plan, &ConfigOptions) -> Result<Option<Plan>>;

/// The physical optimizer rules that put the stand-ins into queries that read one of Weir's tables.
/// The host's other queries are left as they are, unless `lake.bound_all_queries` is set.
#[derive(Debug, Clone, Copy)]
pub(crate) enum BoundMemory {
    /// Scans of Parquet files, before the optimizer takes an answer from their statistics.
    First,
    /// Joins and aggregates, which lose their input's order and partitioning when they spill. They
    /// go in before the optimizer relies on either, and before it repartitions for them.
    Early,
    /// The rest, each with the schema, partitions and order of what it replaces.
    Late,
}

impl BoundMemory {
    /// Adds the rules to a session's.
    pub(crate) fn install(rules: &mut Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>>) {
        if let Some(at) =
            rules.iter().position(|rule| rule.name() == EnsureRequirements::new().name())
        {
            rules.insert(at, Arc::new(Self::Early));
        }
        rules.insert(0, Arc::new(Self::First));
        rules.push(Arc::new(Self::Late));
    }

    fn stand_in(self, plan: &Plan, config: &ConfigOptions) -> Result<Option<Plan>> {
        let candidates: &[StandIn] = match self {
            _ if plan.boundedness().is_unbounded() => return Ok(None),
            Self::First => &[parquet::with_inexact_times],
            Self::Early => &[join::stand_in, aggregate::stand_in],
            Self::Late => &[
                arrow::stand_in,
                copy::stand_in,
                filter::stand_in,
                parquet::stand_in,
                project::stand_in,
                repartition::stand_in,
                sort::stand_in,
                text::stand_in,
                unnest::stand_in,
                window::stand_in,
            ],
        };
        candidates.iter().find_map(|candidate| candidate(plan, config).transpose()).transpose()
    }
}

impl PhysicalOptimizerRule for BoundMemory {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if !Settings::of(config).bound_all_queries && !has_weir_operator(&plan)? {
            return Ok(plan);
        }
        plan.transform_up(|plan| {
            Ok(self.stand_in(&plan, config)?.map_or(Transformed::no(plan), Transformed::yes))
        })
        .data()
    }

    fn name(&self) -> &str {
        match self {
            Self::First => "weir_doubt_footer_times",
            Self::Early => "weir_bound_joins_and_aggregates",
            Self::Late => "weir_bound_memory",
        }
    }

    fn schema_check(&self) -> bool {
        true
    }
}
