//! Keeping the sort that decides which rows an OFFSET skips.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::{Limit, LogicalPlan, Projection};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// At the end of each pass, moves an OFFSET with no LIMIT below the projections under it.
/// DataFusion's physical rules drop a sort whose keys are gone before the rows are skipped:
/// <https://github.com/apache/datafusion/issues/23534>.
#[derive(Debug)]
pub(super) struct OffsetOnSort;

impl OptimizerRule for OffsetOnSort {
    fn name(&self) -> &str {
        "weir_offset_on_sort"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        match plan {
            LogicalPlan::Limit(Limit { skip, fetch: None, ref input })
                if let LogicalPlan::Projection(projection) = &**input =>
            {
                let input = Arc::clone(&projection.input);
                let skipped = Arc::new(LogicalPlan::Limit(Limit { skip, fetch: None, input }));
                let projection = Projection::try_new(projection.expr.clone(), skipped)?;
                Ok(Transformed::yes(LogicalPlan::Projection(projection)))
            }
            other => Ok(Transformed::no(other)),
        }
    }
}
