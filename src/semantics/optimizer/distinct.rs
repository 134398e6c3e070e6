//! DataFusion's rewrite of a DISTINCT aggregate as two groupings, applied only if no type changes.

use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::LogicalRule;
use crate::semantics::plan::types_of;

/// Wraps `single_distinct_aggregation_to_group_by`, whose sum of partial decimal sums has ten more
/// digits than the planned type.
#[derive(Debug)]
pub(super) struct GroupByDistinct(pub LogicalRule);

impl OptimizerRule for GroupByDistinct {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        if !matches!(plan, LogicalPlan::Aggregate(_)) {
            return Ok(Transformed::no(plan));
        }
        let rewritten = self.0.rewrite(plan.clone(), config)?;
        Ok(if types_of(&rewritten.data) == types_of(&plan) {
            rewritten
        } else {
            Transformed::no(plan)
        })
    }
}
