//! DataFusion's filter pushdown, restricted to the conditions that it can move safely.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, Filter, LogicalPlan};
use datafusion::optimizer::ApplyOrder;

use super::rule::{LogicalRule, rule_fn};
use super::simplify::Simplifier;
use crate::semantics::utils::filtered;

/// Wraps DataFusion's rule, which
///
/// - moves or copies a volatile condition to where it is evaluated for other rows;
/// - computes a volatile key of a group again, for a condition on that key;
/// - moves a condition that has no column below an aggregate, which has a row even for no rows;
/// - takes `'a' = k` to contradict `k = 'a'`, and `k > 1` to imply `k > NULL`, unless they have
///   been simplified.
pub(super) fn push_down_safe_filters(rule: &LogicalRule) -> LogicalRule {
    let stock = Arc::clone(rule);
    rule_fn(rule.name(), Some(ApplyOrder::TopDown), move |plan, config| {
        let LogicalPlan::Filter(Filter { mut predicate, mut input, .. }) = plan else {
            return if is_volatile_join(&plan) {
                Ok(Transformed::no(plan))
            } else {
                stock.rewrite(plan, config)
            };
        };
        while let LogicalPlan::Filter(inner) = &*input {
            (predicate, input) = (inner.predicate.clone().and(predicate), Arc::clone(&inner.input));
        }
        let predicate =
            Simplifier::for_rule(Arc::clone(input.schema()), config).simplify(predicate)?;
        let is_barrier =
            is_global_aggregate(&input) || has_volatile_key(&input) || is_volatile_join(&input);
        let (pinned, movable): (Vec<_>, Vec<_>) = split_conjunction_owned(predicate)
            .into_iter()
            .partition(|own| is_barrier || own.is_volatile());
        let pushed = match movable.is_empty() {
            true => input,
            false => Arc::new(stock.rewrite(filtered(input, movable)?, config)?.data),
        };
        filtered(pushed, pinned).map(Transformed::yes)
    })
}

/// Whether a node is an aggregate with no GROUP BY, or with grouping sets. It may give a row even
/// for empty input, which a condition pushed below it would fail to remove.
fn is_global_aggregate(plan: &LogicalPlan) -> bool {
    let LogicalPlan::Aggregate(aggregate) = plan else { return false };
    matches!(aggregate.group_expr[..], [] | [Expr::GroupingSet(_)])
}

fn has_volatile_key(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Aggregate(node) if node.group_expr.iter().any(Expr::is_volatile))
}

fn is_volatile_join(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Join(join) if join.filter.as_ref().is_some_and(Expr::is_volatile))
}
