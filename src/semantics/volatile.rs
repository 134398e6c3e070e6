//! Finding volatile calls, such as `random()`, in the plans that would be run more than once.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, SubqueryAlias};

use super::utils::{any_expression, subquery_of};
use super::view;
use crate::error::bail;

/// Like [`Expr::is_volatile`], but it looks inside subqueries too.
pub(super) fn calls_volatile(expr: &Expr) -> Result<bool> {
    expr.exists(|node| match subquery_of(node) {
        Some(subquery) if subquery.subquery.exists(has_volatile_call)? => Ok(true),
        _ => Ok(node.is_volatile_node()),
    })
}

/// Whether one node of a plan calls a volatile function.
pub(super) fn has_volatile_call(node: &LogicalPlan) -> Result<bool> {
    any_expression(node, calls_volatile)
}

/// Refuses a volatile CTE that is used twice, since DataFusion would run it twice. The planner
/// leaves a copy of the CTE, aliased by its name, at each use.
pub(super) fn check_shared_queries<'a>(
    plans: impl IntoIterator<Item = &'a LogicalPlan>,
) -> Result<()> {
    let mut seen: Vec<SubqueryAlias> = vec![];
    let mut check = |node: &LogicalPlan| {
        let LogicalPlan::SubqueryAlias(named) = node else {
            return Ok(TreeNodeRecursion::Continue);
        };
        // Each use of a view is a query of its own.
        if matches!(&*named.input, LogicalPlan::SubqueryAlias(inner) if view::is_boundary(inner)) {
            return Ok(TreeNodeRecursion::Jump);
        }
        if named.input.exists(has_volatile_call)? {
            if seen.contains(named) {
                bail!(
                    Unsupported,
                    "{} calls a volatile function, and is used more than once; store its rows with \
                     CREATE TABLE … AS first, or write each use under a name of its own",
                    named.alias
                );
            }
            seen.push(named.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plans.into_iter().try_for_each(|plan| plan.apply_with_subqueries(&mut check).map(drop))
}

/// Runs `check_shared_queries` across the source and the expressions of a DML statement.
pub(crate) fn check_shared_by_parts<'a>(
    source: Option<&'a LogicalPlan>,
    exprs: impl IntoIterator<Item = &'a Expr>,
) -> Result<()> {
    let mut plans = Vec::from_iter(source);
    for expr in exprs {
        expr.apply(|node| {
            plans.extend(subquery_of(node).map(|own| &*own.subquery));
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    check_shared_queries(plans)
}
