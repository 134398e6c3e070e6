//! DataFusion's rewrite of a DISTINCT aggregate as two groupings, applied only if no type changes.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::LogicalPlan;

use super::rule::{LogicalRule, rule_fn};
use crate::semantics::utils::types_of;

/// Wraps `single_distinct_aggregation_to_group_by`, whose sum of partial decimal sums has ten more
/// digits than the planned type.
pub(super) fn group_by_distinct(rule: &LogicalRule) -> LogicalRule {
    let stock = Arc::clone(rule);
    rule_fn(rule.name(), rule.apply_order(), move |plan, config| {
        if !matches!(plan, LogicalPlan::Aggregate(_)) {
            return Ok(Transformed::no(plan));
        }
        let rewritten = stock.rewrite(plan.clone(), config)?;
        let keeps_types = types_of(&rewritten.data) == types_of(&plan);
        Ok(if keeps_types { rewritten } else { Transformed::no(plan) })
    })
}
