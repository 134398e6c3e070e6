//! Telling from a plan whether it checks every value of its files, or reads only their samples.

use datafusion::common::tree_node::TreeNode;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{FetchType, LogicalPlan, SkipType};

use crate::load::FileTable;
use crate::semantics::has_subquery;

/// Whether a query gives only a plan, or rows that its file's sample has shown.
pub(super) fn is_within_sample(plan: &LogicalPlan, limit: Option<usize>) -> bool {
    match plan {
        LogicalPlan::Explain(_) => true,
        LogicalPlan::Limit(node) => match (node.get_skip_type(), node.get_fetch_type()) {
            (Ok(SkipType::Literal(skip)), Ok(FetchType::Literal(fetch))) => {
                is_within_sample(&node.input, fetch.map(|rows| rows.saturating_add(skip)))
            }
            _ => false,
        },
        LogicalPlan::Projection(node) => {
            !node.expr.iter().any(|expr| has_subquery(expr).unwrap_or(true))
                && is_within_sample(&node.input, limit)
        }
        LogicalPlan::SubqueryAlias(node) => is_within_sample(&node.input, limit),
        // The batch with the limit's last row may have as many again.
        scan => FileTable::scanned_by(scan)
            .and_then(|table| table.survey.sampled_rows)
            .zip(limit)
            .is_some_and(|(sure, wanted)| wanted <= sure / 2),
    }
}

/// Whether a query might leave some of its files unread, and so their samples unchecked.
///
/// A join with an empty side need not read the other. That changes no row, so it matters only if
/// the query `defines_columns` of a table.
pub(super) fn may_stop_early(
    query: &LogicalPlan,
    defines_columns: bool,
    state: &SessionState,
) -> bool {
    let stops = |node: &LogicalPlan| {
        Ok(match node {
            LogicalPlan::EmptyRelation(_) => true,
            LogicalPlan::Join(_) => defines_columns,
            _ => node.fetch()?.is_some(),
        })
    };
    state.optimize(query).and_then(|plan| plan.exists(stops)).unwrap_or(true)
}
