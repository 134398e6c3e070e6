//! Keeping DataFusion from taking a window function for a common subexpression.
//!
//! Two functions that are spelled differently may be equal once they are simplified. DataFusion would
//! then compute one in a projection, where no window function can be.

use std::sync::Arc;

use datafusion::common::cse::NormalizeEq;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;

use super::rule::{LogicalRule, rule_fn};

/// DataFusion's rule for common subexpressions, which is skipped for a plan that has such a pair.
pub(super) fn share_unless_windows_repeat(rule: &LogicalRule) -> LogicalRule {
    let inner = Arc::clone(rule);
    rule_fn(rule.name(), None, move |plan, config| {
        let search = plan.apply_with_subqueries(|node| match repeats_a_function(node) {
            true => Ok(TreeNodeRecursion::Stop),
            false => Ok(TreeNodeRecursion::Continue),
        })?;
        match search {
            TreeNodeRecursion::Stop => Ok(Transformed::no(plan)),
            _ => inner.rewrite(plan, config),
        }
    })
}

/// Whether two functions are equal, among the consecutive windows at the top of a plan.
fn repeats_a_function(mut plan: &LogicalPlan) -> bool {
    let mut functions = vec![];
    while let LogicalPlan::Window(window) = plan {
        functions.extend(window.window_expr.iter().map(|own| own.clone().unalias_nested().data));
        plan = &window.input;
    }
    functions.iter().tuple_combinations().any(|(one, other)| one.normalize_eq(other))
}
