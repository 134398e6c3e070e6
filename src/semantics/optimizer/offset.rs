//! Keeping the sort that decides which rows an OFFSET skips.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Limit, LogicalPlan, Projection};
use datafusion::optimizer::ApplyOrder;

use super::rule::{LogicalRule, rule_fn};

/// At the end of each pass, moves an OFFSET with no LIMIT below the projections under it.
/// DataFusion's physical rules drop a sort whose keys are gone before the rows are skipped:
/// <https://github.com/apache/datafusion/issues/23534>.
pub(super) fn offset_on_sort() -> LogicalRule {
    rule_fn("weir_offset_on_sort", Some(ApplyOrder::TopDown), |plan, _| match plan {
        LogicalPlan::Limit(Limit { skip, fetch: None, ref input })
            if let LogicalPlan::Projection(projection) = &**input =>
        {
            let input = Arc::clone(&projection.input);
            let skipped = Arc::new(LogicalPlan::Limit(Limit { skip, fetch: None, input }));
            let projection = Projection::try_new(projection.expr.clone(), skipped)?;
            Ok(Transformed::yes(LogicalPlan::Projection(projection)))
        }
        other => Ok(Transformed::no(other)),
    })
}
