//! Finding volatile calls, such as `random()`, in the plans that would be run more than once.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, SubqueryAlias};

use super::subquery_of;
use crate::error::bail;

/// Like [`Expr::is_volatile`], but it looks inside subqueries too.
pub(crate) fn calls_volatile(expr: &Expr) -> Result<bool> {
    expr.exists(|node| match subquery_of(node) {
        Some(subquery) if subquery.subquery.exists(has_volatile_call)? => Ok(true),
        _ => Ok(node.is_volatile_node()),
    })
}

/// Whether one node of a plan calls a volatile function.
pub(super) fn has_volatile_call(node: &LogicalPlan) -> Result<bool> {
    let last = node.apply_expressions(|expr| {
        Ok(if calls_volatile(expr)? {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    })?;
    Ok(last == TreeNodeRecursion::Stop)
}

/// Refuses a volatile query of WITH that a plan uses twice, since DataFusion would run it twice.
/// Its planner gives each use the same allocation of its schema.
pub(super) fn check_shared_queries(plan: &LogicalPlan) -> Result<()> {
    let mut seen = HashSet::new();
    plan.apply_with_subqueries(|node| match node {
        LogicalPlan::SubqueryAlias(named) if !seen.insert(Arc::as_ptr(&named.schema)) => {
            check_repeatable(named).map(|()| TreeNodeRecursion::Jump)
        }
        _ => Ok(TreeNodeRecursion::Continue),
    })
    .map(drop)
}

/// Does the same across the source and the subqueries of a statement that changes rows. They are
/// planned one by one, so only its name shows that a query of WITH is in two of them.
pub(crate) fn check_shared_by_parts<'a>(
    source: Option<&LogicalPlan>,
    exprs: impl IntoIterator<Item = &'a Expr>,
) -> Result<()> {
    let mut earlier: HashSet<TableReference> = HashSet::new();
    let mut check = |part: &LogicalPlan| -> Result<()> {
        let mut names = vec![];
        part.apply_with_subqueries(|node| {
            if let LogicalPlan::SubqueryAlias(named) = node
                && named.input.exists(has_volatile_call)?
            {
                if earlier.contains(&named.alias) {
                    check_repeatable(named)?;
                }
                names.push(named.alias.clone());
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        earlier.extend(names);
        Ok(())
    };
    source.map_or(Ok(()), &mut check)?;
    exprs.into_iter().try_for_each(|expr| {
        let visit = |node: &Expr| {
            subquery_of(node).map_or(Ok(()), |subquery| check(&subquery.subquery))?;
            Ok(TreeNodeRecursion::Continue)
        };
        expr.apply(visit).map(drop)
    })
}

fn check_repeatable(named: &SubqueryAlias) -> Result<()> {
    if named.input.exists(has_volatile_call)? {
        bail!(
            Unsupported,
            "{} calls a volatile function, and is used more than once; store its rows with CREATE \
             TABLE … AS first",
            named.alias
        );
    }
    Ok(())
}
