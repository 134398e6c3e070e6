//! Evicting caches ahead of DataFusion's operators, which cannot do so when they need memory.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;

use super::aggregate::has_small_state;
use crate::engine::exec::{Plan, is_weir_operator};
use crate::engine::memory::Caches;

/// DataFusion's operators that reserve nothing.
const NON_RESERVING: [&str; 13] = [
    "AnalyzeExec",
    "CoalescePartitionsExec",
    "CooperativeExec",
    "DataSourceExec",
    "EmptyExec",
    "ExplainExec",
    "FilterExec",
    "GlobalLimitExec",
    "LazyMemoryExec",
    "LocalLimitExec",
    "PlaceholderRowExec",
    "ProjectionExec",
    "ScalarSubqueryExec",
];

/// The last physical optimizer rule. If a plan has one of DataFusion's operators that may reserve
/// memory, it shrinks the caches on the session's pool to a thirty-second of the limit.
#[derive(Debug)]
pub(crate) struct EvictCaches(pub Arc<dyn MemoryPool>);

fn may_reserve(plan: &Plan) -> bool {
    match plan.downcast_ref::<AggregateExec>() {
        Some(aggregate) => {
            !aggregate.group_expr().expr().is_empty()
                || !aggregate.aggr_expr().iter().all(|function| has_small_state(function))
        }
        None => !is_weir_operator(plan) && !NON_RESERVING.contains(&plan.name()),
    }
}

impl PhysicalOptimizerRule for EvictCaches {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let caches = Caches::on(&self.0);
        if let MemoryLimit::Finite(limit) = self.0.memory_limit()
            && caches.bytes() > limit / 32
            && plan.exists(|plan| Ok(may_reserve(plan)))?
        {
            caches.evict_while(|| caches.bytes() > limit / 32);
        }
        Ok(plan)
    }

    fn name(&self) -> &str {
        "weir_make_room"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
