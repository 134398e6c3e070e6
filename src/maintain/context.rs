//! The context of the checkpoint, log clean-up and vacuum steps.

use std::sync::Arc;

use datafusion::error::Result;
use futures::TryStreamExt;
use tokio::time::Instant;

use super::report::StepCounts;
use crate::delta::checkpoint::CheckpointExec;
use crate::delta::log::{Checkpoint, Log};
use crate::engine::exec::{Meter, Run};

/// What the earlier steps of a dry run would have written.
#[derive(Clone, Copy, Default)]
pub(super) struct DryRun {
    pub commit: bool,
    pub checkpoint: bool,
}

/// The log, progress meter and options for a step that rewrites no data file.
pub(super) struct StepContext<'a> {
    pub log: &'a Arc<Log>,
    pub run: &'a Run,
    pub meter: Meter,
    pub is_dry: bool,
    pub deadline: Option<Instant>,
}

impl StepContext<'_> {
    pub(crate) async fn checkpoint(&self, would_commit: bool) -> Result<StepCounts> {
        // A checkpoint that a commit left running in the background may be of this same version.
        let _turn = self.log.checkpointing.lock().await;
        let newest = self.log.latest(&self.run.budget).await?;
        let is_due = would_commit || !newest.segment.commits().is_empty();
        let mut done = StepCounts { files_written: is_due.into(), ..StepCounts::default() };
        if is_due && !self.is_dry {
            self.meter.plan((0, 0), (1, 0));
            self.run.stream(CheckpointExec::plan(&newest)?)?.try_collect::<Vec<_>>().await?;
            let written = newest.store.object(&Checkpoint::classic(newest.version()).path(1))?;
            done.bytes_written = written.head().await?.map_or(0, |info| info.size);
            self.meter.plan((1, done.bytes_written), (0, 0));
        }
        Ok(done)
    }
}

pub(super) fn is_past(time: Option<Instant>) -> bool {
    time.is_some_and(|time| Instant::now() >= time)
}
