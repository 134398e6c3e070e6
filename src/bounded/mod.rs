//! Stand-ins for those of DataFusion's operators that would break the limit next to Weir's.

mod deal;
mod parquet;
mod sort;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;

/// Replaces each operator that has a stand-in, in a plan that has been optimized. A stand-in has
/// the schema, partitions and order of what it replaces.
pub(crate) fn bound_memory(
    plan: Arc<dyn ExecutionPlan>,
    config: &ConfigOptions,
) -> Result<Arc<dyn ExecutionPlan>> {
    plan.transform_up(|plan| {
        let stand_in = sort::stand_in(&plan)
            .or_else(|| deal::stand_in(&plan))
            .or_else(|| parquet::stand_in(&plan, config));
        Ok(stand_in.map_or(Transformed::no(plan), Transformed::yes))
    })
    .data()
}

/// The physical optimizer rule that applies [`bound_memory`] to the queries that read one of
/// Weir's tables. The host's other queries are left as they are.
#[derive(Debug)]
pub(crate) struct BoundMemory;

impl PhysicalOptimizerRule for BoundMemory {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match plan.exists(|plan| Ok(plan.name().starts_with("Weir")))? {
            true => bound_memory(plan, config),
            false => Ok(plan),
        }
    }

    fn name(&self) -> &str {
        "weir_bound_memory"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
