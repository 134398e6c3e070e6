//! The steps of maintenance.

use datafusion::error::Result;
use tracing::Instrument;

use crate::engine::exec::{Meter, Run};

/// A step of maintenance. Steps run in the order listed here.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Step {
    /// Rewrites files to drop their deleted rows.
    Rewrite,
    /// Compacts small files, and clusters a table that has clustering columns.
    Compact,
    /// Writes a checkpoint of the newest version.
    Checkpoint,
    /// Deletes the part of the log that has expired.
    CleanLog,
    /// Deletes the files that no retained version needs.
    Vacuum,
}

impl Step {
    /// Every step, in order.
    pub const ALL: &[Self] =
        &[Self::Rewrite, Self::Compact, Self::Checkpoint, Self::CleanLog, Self::Vacuum];

    /// The step's name in SQL, and in [`Progress`](crate::Progress).
    pub fn name(self) -> &'static str {
        ["rewrite", "compact", "checkpoint", "clean_log", "vacuum"][self as usize]
    }

    /// Runs `work` in a tracing span, and reports progress at its start and its end.
    pub(super) async fn observe<T, F>(
        self,
        table: &str,
        run: &Run,
        work: impl FnOnce(Meter) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let meter = Meter::of_maintenance(run.task.session_config(), self.name(), table);
        let (mut ending, span) = (Ending(meter.clone(), "cancelled"), meter.span());
        let result = work(meter).instrument(span).await;
        ending.1 = if result.is_ok() { "finished" } else { "failed" };
        result
    }
}

/// Reports the end of a step and its outcome on drop, so that a cancelled step reports too.
struct Ending(Meter, &'static str);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.end(self.1);
    }
}
