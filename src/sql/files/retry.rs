//! Restarting a statement that fails on a value of its files, or adding that value's line to the
//! error.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use futures::future::BoxFuture;

use super::blame::{blame, is_about_values};
use super::destination::Uses;
use crate::engine::exec::{Batches, Operator, Run, produce};
use crate::provider::Deferred;

/// Plans a write again, with types from every value in place of samples.
pub(crate) type Restart = Arc<dyn Fn() -> BoxFuture<'static, Result<LogicalPlan>> + Send + Sync>;

/// Whether a write that was planned from samples must start again after this error. Logs if so.
pub(crate) fn calls_for_restart(error: &DataFusionError) -> bool {
    is_about_values(error)
        .then(|| tracing::info!("starting again, with types from every value of the files"))
        .is_some()
}

/// Wraps `plan` so that a failure on a value calls `restart`, or else names the value's line.
pub(crate) fn with_retry(
    plan: LogicalPlan,
    uses: Arc<Uses>,
    restart: Option<Restart>,
) -> Result<LogicalPlan> {
    Deferred::in_place_of("weir_load", &Arc::clone(plan.schema()), |schema| {
        move |state: SessionState| async move {
            let retry = RetryLoadExec { schema, uses, restart, state };
            match retry.state.create_physical_plan(&plan).await {
                Ok(first) => {
                    Ok(RetryLoadExec { schema: first.schema(), ..retry }.over(vec![first]))
                }
                Err(error) => retry.recover(error).await,
            }
        }
    })
}

/// Forwards its input. If that fails, runs the restarted plan, or adds a line to the error.
struct RetryLoadExec {
    schema: SchemaRef,
    uses: Arc<Uses>,
    restart: Option<Restart>,
    state: SessionState,
}

impl RetryLoadExec {
    async fn recover(&self, error: DataFusionError) -> Result<Arc<dyn ExecutionPlan>> {
        match self.restart.as_ref().filter(|_| calls_for_restart(&error)) {
            Some(restart) => self.state.create_physical_plan(&restart().await?).await,
            None => Err(blame(error, &self.uses, &self.state).await),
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
            let Err(error) = output.forward(run.input(0)?).await else { return Ok(()) };
            output.forward(run.stream(self.recover(error).await?)?).await
        })])
    }

    fn details(&self) -> String {
        format!("sampled={}", self.restart.is_some())
    }
}
