//! The maintenance that follows a write, if the table's properties ask for it.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use futures::TryStreamExt;

use super::compact::{DEFAULT_THRESHOLD, Policy};
use super::context::Retention;
use super::housekeeper::Housekeeper;
use super::operator::MaintainExec;
use super::report::ReportLayout;
use super::step::Step;
use crate::engine::exec::{Batches, Emitter, Operator, Run, produce};
use crate::table::TableDefinition;

/// Wraps a write's plan so that maintenance follows it, if the table's properties ask for that.
pub(crate) fn with_upkeep(
    write: Arc<dyn ExecutionPlan>,
    keeper: Arc<dyn Housekeeper>,
    table: &dyn TableDefinition,
    name: &str,
) -> Arc<dyn ExecutionPlan> {
    if !table.has_upkeep() {
        return write;
    }
    UpkeepExec { keeper, table: name.to_owned(), schema: write.schema() }.over(vec![write])
}

/// Runs a write, then a [`MaintainExec`] with commits of its own, and returns the write's result.
/// The write is already committed, so a failure of the maintenance is only a warning.
struct UpkeepExec {
    keeper: Arc<dyn Housekeeper>,
    table: String,
    schema: SchemaRef,
}

impl UpkeepExec {
    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        let result: Vec<_> = run.input(0)?.try_collect().await?;
        if let Err(error) = self.maintain(&run).await {
            tracing::warn!(%error, "the write succeeded, but the maintenance after it did not");
        }
        for batch in result {
            output.emit(batch).await?;
        }
        Ok(())
    }

    async fn maintain(&self, run: &Run) -> Result<()> {
        let base = Arc::clone(&self.keeper).newest(&run.budget).await?;
        let min_files = base.definition.auto_compaction()?;
        // Clustering can mean sorting the whole table, which a write should not wait for.
        let policy = Policy {
            min_files,
            threshold: min_files.map(|_| DEFAULT_THRESHOLD),
            joins_in_tiers: true,
            order: None,
            ..Policy::of(&*base.definition)?
        };
        let maintenance = MaintainExec {
            keeper: Arc::clone(&self.keeper),
            steps: vec![if policy.compacts() { Step::Compact } else { Step::Rewrite }],
            base,
            policy,
            retention: Retention::default(),
            max_time: None,
            is_dry: false,
            has_workers: false,
            layout: ReportLayout::COMPACT,
        };
        run.stream(maintenance.plan()?)?.try_collect::<Vec<_>>().await.map(drop)
    }
}

impl Operator for UpkeepExec {
    const NAME: &'static str = "WeirUpkeepExec";

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| self.run(run, output))])
    }

    fn details(&self) -> String {
        format!("table={}", self.table)
    }
}
