//! The part of a `TableProvider` that is the same for every format: planning a query's scan.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown};

use crate::engine::exec::Plan;
use crate::engine::memory::Budget;
use crate::error::bail;
use crate::scan::ScanRequest;
use crate::table::TableSnapshot;

pub(crate) fn budget(session: &dyn Session) -> Budget {
    Budget::of_session(session.config(), session.runtime_env())
}

/// Fails if a table no longer has the columns that a statement was planned with.
pub(super) fn check_schema(planned: &SchemaRef, present: &SchemaRef) -> Result<()> {
    if planned.fields() != present.fields() {
        bail!(
            Conflict,
            "its schema changed after the statement was planned; run it again, and first create \
             again any view of it"
        );
    }
    Ok(())
}

/// A scan applies exactly every filter that depends on one row alone.
pub(super) fn filter_support(filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
    let needs_more_than_a_row = |expr: &Expr| {
        Ok(expr.is_volatile_node()
            || matches!(
                expr,
                Expr::ScalarSubquery(_)
                    | Expr::InSubquery(_)
                    | Expr::Exists(_)
                    | Expr::SetComparison(_)
                    | Expr::OuterReferenceColumn(..)
            ))
    };
    // A condition that has become false stays above the scan, where the optimizer removes both.
    let is_constant = |filter: &Expr| matches!(filter, Expr::Literal(..));
    let support =
        |filter: &&Expr| match is_constant(filter) || filter.exists(needs_more_than_a_row)? {
            true => Ok(TableProviderFilterPushDown::Unsupported),
            false => Ok(TableProviderFilterPushDown::Exact),
        };
    filters.iter().map(support).collect()
}

pub(super) async fn plan_scan(
    snapshot: Arc<TableSnapshot>,
    session: &dyn Session,
    projection: Option<&Vec<usize>>,
    filters: &[Expr],
    limit: Option<usize>,
) -> Result<Plan> {
    let schema = DFSchema::try_from(Arc::clone(&snapshot.definition.schema().logical))?;
    let filter =
        |filter: &Expr| session.create_physical_expr(unnormalize_col(filter.clone()), &schema);
    let request = ScanRequest {
        projection: projection.cloned().unwrap_or_else(|| (0..schema.fields().len()).collect()),
        filters: filters.iter().map(filter).collect::<Result<_>>()?,
        limit,
        is_target: false,
        keeps_files_whole: false,
        partitions: session.config().target_partitions(),
        snapshot,
    };
    request.plan_with_estimates(&budget(session)).await
}
