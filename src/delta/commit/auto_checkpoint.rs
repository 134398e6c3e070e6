//! The checkpoint that follows a commit, when the table's interval calls for one.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion::error::{DataFusionError, Result};
use datafusion::physical_plan::collect;

use crate::delta::checkpoint::CheckpointExec;
use crate::delta::log::Naming;
use crate::delta::transaction::Transaction;
use crate::engine::exec::{Background, Run};
use crate::table::Version;

/// A checkpoint is quick to write if the one before is this small, and this few commits follow it.
const QUICK_BYTES: u64 = 64 << 10;
const QUICK_COMMITS: u64 = 1000;

impl Transaction {
    /// Writes the checkpoint that is due at the version just committed, if one is.
    ///
    /// A writer's first commit waits for it, since the process may be about to end. A writer that
    /// keeps committing waits only for a quick one, and leaves any other to a task of its own.
    pub(super) async fn checkpoint_if_due(&self, version: Version, run: &Run) -> Result<()> {
        let is_streaming = self.log.has_committed.swap(true, Ordering::Relaxed);
        if version == 0
            || !version.is_multiple_of(self.definition.properties().checkpoint_interval()?)
        {
            return Ok(());
        }
        // This checkpoint is skipped if an earlier one is still being written.
        let Ok(lock) = Arc::clone(&self.log.checkpointing).try_lock_owned() else { return Ok(()) };
        let (log, task, budget) =
            (Arc::clone(&self.log), Arc::clone(&run.task), run.budget.clone());
        let write = async move {
            let snapshot = log.at(version, &budget).await?;
            collect(CheckpointExec::plan(&snapshot)?, task).await?;
            drop(lock);
            Ok(())
        };
        match run.task.session_config().get_extension::<Background>() {
            Some(background) if is_streaming && !self.is_checkpoint_quick().await? => {
                background.spawn(async move { write.await.unwrap_or_else(warn) });
                Ok(())
            }
            _ => write.await,
        }
    }

    async fn is_checkpoint_quick(&self) -> Result<bool> {
        let Some(segment) = self.base.as_ref().map(|base| &base.segment) else { return Ok(true) };
        let bytes = match segment.checkpoint {
            None => 0,
            Some(last) if last.naming != Naming::Classic => return Ok(false),
            Some(last) => {
                self.log.store.object(&last.path(1))?.head().await?.map_or(0, |info| info.size)
            }
        };
        Ok(bytes <= QUICK_BYTES
            && segment.version.saturating_sub(*segment.commits().start()) < QUICK_COMMITS)
    }
}

pub(super) fn warn(error: DataFusionError) {
    tracing::warn!(%error, "the commit succeeded, but its checkpoint was not written");
}
