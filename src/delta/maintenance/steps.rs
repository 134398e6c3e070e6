//! Running the steps of maintenance on a Delta log.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::error::Result;
use futures::TryStreamExt;

use super::{clean_log, erase, needed, vacuum};
use crate::delta::checkpoint::CheckpointExec;
use crate::delta::log::{Checkpoint, Log, Snapshot};
use crate::engine::exec::Run;
use crate::engine::memory::Budget;
use crate::maintain::{
    DeletionList, EarlierSteps, Housekeeper, Retention, Step, StepContext, StepCounts,
};
use crate::table::TableSnapshot;

#[async_trait]
impl Housekeeper for Log {
    async fn newest(self: Arc<Self>, budget: &Budget) -> Result<Arc<TableSnapshot>> {
        Ok(self.latest(budget).await?.to_table())
    }

    async fn expired_files(&self, retention: Retention, run: &Run) -> Result<DeletionList> {
        vacuum::expired(self, retention, run).await
    }

    fn check_step(&self, step: Step, base: &TableSnapshot, retention: Retention) -> Result<()> {
        let table = &Snapshot::of(base)?.definition;
        match step {
            Step::Vacuum => vacuum::retention_of(retention, table).map(drop),
            Step::CleanLog => table.properties().log_retention().map(drop),
            _ => Ok(()),
        }
    }

    async fn check_history(&self, run: &Run) -> Result<()> {
        needed::newest(self, run).await.map(drop)
    }

    async fn run_step(
        self: Arc<Self>,
        step: Step,
        earlier: &mut EarlierSteps,
        context: &StepContext<'_>,
    ) -> Result<StepCounts> {
        match (step, context.retention.is_erasure) {
            (Step::Vacuum, true) => erase::delete_old_files(&self, context).await,
            (Step::Vacuum, false) => vacuum::run(&self, context).await,
            (Step::CleanLog, true) => {
                erase::delete_log_before(earlier.new_start, &self, context).await
            }
            (Step::CleanLog, false) => clean_log::run(&self, context, *earlier).await,
            (_, true) => {
                let (version, done) = erase::start_log_afresh(&self, context).await?;
                earlier.new_start = version;
                Ok(done)
            }
            (_, false) => {
                let done = checkpoint(&self, context, earlier.would_commit).await?;
                earlier.would_checkpoint = context.is_dry && done.files_written > 0;
                Ok(done)
            }
        }
    }
}

async fn checkpoint(
    log: &Log,
    context: &StepContext<'_>,
    would_commit: bool,
) -> Result<StepCounts> {
    // A checkpoint that a commit left running in the background may be of this same version.
    let _lock = log.checkpointing.lock().await;
    let newest = log.latest(&context.run.budget).await?;
    let is_due = would_commit || !newest.segment.commits().is_empty();
    let mut done = StepCounts { files_written: is_due.into(), ..StepCounts::default() };
    if is_due && !context.is_dry {
        context.meter.plan((0, 0), (1, 0));
        context.run.stream(CheckpointExec::plan(&newest)?)?.try_collect::<Vec<_>>().await?;
        let written = newest.store.object(&Checkpoint::classic(newest.version()).path(1))?;
        done.bytes_written = written.head().await?.map_or(0, |info| info.size);
        context.meter.plan((1, done.bytes_written), (0, 0));
    }
    Ok(done)
}
