//! Planning a statement from samples of its files, and starting again if they misled.
//!
//! A write that fails has changed nothing, so it can be planned again from every value. A query
//! cannot take back its rows or their types, so it keeps a sample only if it reads nothing else.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::internal_err;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{FetchType, LogicalPlan, SkipType};
use datafusion::physical_plan::ExecutionPlan;

use super::blame::blame;
use crate::catalog::in_statement;
use crate::engine::exec::{Batches, Operator, Run, produce};
use crate::error::{Error, ErrorKind};
use crate::load::FileTable;
use crate::provider::Deferred;
use crate::semantics::has_subquery;
use crate::sql::entry::{Planned, plan_statement};
use crate::sql::plan::SqlPlanner;

/// Whether a query gives only columns, or rows that its file's sample has shown.
pub(super) fn is_within_sample(plan: &LogicalPlan, limit: Option<usize>) -> bool {
    match plan {
        LogicalPlan::DescribeTable(_) => true,
        LogicalPlan::Limit(own) => match (own.get_skip_type(), own.get_fetch_type()) {
            (Ok(SkipType::Literal(skip)), Ok(FetchType::Literal(fetch))) => {
                is_within_sample(&own.input, fetch.map(|rows| rows.saturating_add(skip)))
            }
            _ => false,
        },
        LogicalPlan::Projection(own) => {
            !own.expr.iter().any(|own| has_subquery(own).unwrap_or(true))
                && is_within_sample(&own.input, limit)
        }
        LogicalPlan::SubqueryAlias(own) => is_within_sample(&own.input, limit),
        // The batch with the limit's last row may have as many again.
        scan => FileTable::scanned_by(scan)
            .and_then(|own| own.survey.sampled_rows)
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

/// Plans a write again after it failed, if it `was_sampled` and that may be why. Otherwise returns
/// the error, with the place in the files of the row at fault.
pub(in crate::sql) async fn plan_again(
    planner: &SqlPlanner,
    was_sampled: bool,
    error: DataFusionError,
) -> Result<Planned> {
    if ErrorKind::of(&error) != Some(ErrorKind::InvalidInput)
        || Error::find(&error).is_some_and(Error::may_have_committed)
    {
        return Err(error);
    } else if !was_sampled {
        return Err(blame(error, &planner.files.tables(), &planner.state).await);
    }
    tracing::info!("starting again, with types from every value of the files");
    planner.files.survey_all(planner).await?;
    Ok(in_statement(plan_statement(planner)).await?.0)
}

/// Has a write that reads files [planned again](plan_again) if it fails.
pub(in crate::sql) fn with_retry(write: LogicalPlan, planner: SqlPlanner) -> Result<LogicalPlan> {
    let (schema, names) = (Arc::clone(write.schema().inner()), write.schema().columns());
    let (own, is_sampled, planner) =
        (Arc::clone(&schema), planner.files.is_sampled(), Arc::new(planner));
    let plan = move |state: SessionState| async move {
        let mut retry = RetryLoadExec { schema: own, is_sampled, planner, state };
        let first = match retry.state.create_physical_plan(&write).await {
            Ok(plan) => plan,
            Err(error) => {
                retry.is_sampled = false;
                retry.next(is_sampled, error).await?
            }
        };
        Ok(retry.over(vec![first]))
    };
    Deferred::new(schema, plan).into_plan("weir_load", names)
}

/// Runs a write, or in the end another plan of it, and gives its one row.
struct RetryLoadExec {
    schema: SchemaRef,
    is_sampled: bool,
    planner: Arc<SqlPlanner>,
    state: SessionState,
}

impl RetryLoadExec {
    async fn next(
        &self,
        was_sampled: bool,
        error: DataFusionError,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match plan_again(&self.planner, was_sampled, error).await? {
            Planned::Logical(write) => self.state.create_physical_plan(&write).await,
            _ => internal_err!("a write was planned again as another statement"),
        }
    }
}

impl Operator for RetryLoadExec {
    const NAME: &'static str = "WeirRetryLoadExec";

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| async move {
            let (mut rows, mut is_sampled) = (run.input(0)?, self.is_sampled);
            while let Err(error) = output.forward(rows).await {
                rows = run.stream(self.next(std::mem::take(&mut is_sampled), error).await?)?;
            }
            Ok(())
        })])
    }
}

impl fmt::Display for RetryLoadExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sampled={}", self.is_sampled)
    }
}
