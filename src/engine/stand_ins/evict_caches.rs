//! Evicting caches ahead of DataFusion's operators, which cannot do so when they need memory.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::analyze::AnalyzeExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::explain::ExplainExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;

use super::aggregate::has_small_state;
use crate::engine::exec::{Plan, is_weir_operator};
use crate::engine::memory::Caches;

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
        None => !is_weir_operator(plan) && !reserves_nothing(plan),
    }
}

fn reserves_nothing(plan: &Plan) -> bool {
    plan.is::<AnalyzeExec>()
        || plan.is::<CoalescePartitionsExec>()
        || plan.is::<CooperativeExec>()
        || plan.is::<DataSourceExec>()
        || plan.is::<EmptyExec>()
        || plan.is::<ExplainExec>()
        || plan.is::<FilterExec>()
        || plan.is::<GlobalLimitExec>()
        || plan.is::<LazyMemoryExec>()
        || plan.is::<LocalLimitExec>()
        || plan.is::<PlaceholderRowExec>()
        || plan.is::<ProjectionExec>()
        || plan.is::<ScalarSubqueryExec>()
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
