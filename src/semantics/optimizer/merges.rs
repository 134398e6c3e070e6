//! Giving `SortPreservingMergeExec` the sorted input that `SanityCheckPlan` requires.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::sanity_checker::SanityCheckPlan;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;

use crate::engine::exec::Plan;

/// DataFusion removes a sort whose key a filter makes constant. `SanityCheckPlan` cannot always
/// prove the order, and then fails the query. This rule puts the sort back.
#[derive(Debug)]
pub(crate) struct RestoreMergeInputSort;

impl RestoreMergeInputSort {
    pub(crate) fn install(rules: &mut Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>>) {
        let check = SanityCheckPlan::new();
        if let Some(at) = rules.iter().position(|rule| rule.name() == check.name()) {
            rules.insert(at, Arc::new(Self));
        }
    }
}

impl PhysicalOptimizerRule for RestoreMergeInputSort {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let sort = |plan: Plan| {
            let Some(merge) = plan.downcast_ref::<SortPreservingMergeExec>() else {
                return Ok(Transformed::no(plan));
            };
            let (keys, input) = (merge.expr().clone(), Arc::clone(merge.input()));
            if input.equivalence_properties().ordering_satisfy(keys.clone())? {
                return Ok(Transformed::no(plan));
            }
            let sorted: Plan =
                Arc::new(SortExec::new(keys, input).with_preserve_partitioning(true));
            plan.map_children(|_| Ok(Transformed::yes(Arc::clone(&sorted))))
        };
        plan.transform_up(sort).data()
    }

    fn name(&self) -> &str {
        "weir_sort_before_merge"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
