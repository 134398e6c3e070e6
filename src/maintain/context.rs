//! What a step of maintenance is given.

use tokio::time::Instant;

use std::sync::Arc;
use std::time::Duration;

use crate::engine::exec::{Meter, Run};
use crate::storage::Store;
use crate::table::Version;

/// The retention that a call asks for.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Retention {
    /// Overrides the table's retention.
    pub asked: Option<Duration>,
    /// Whether `asked` may be shorter than the table's retention.
    pub is_forced: bool,
    /// Whether nothing but the newest version may be left, so that a file out of reach is an error.
    pub is_erasure: bool,
    /// Whether to delete only the files that the log says were removed.
    pub is_lite: bool,
}

impl Retention {
    pub(crate) const ERASURE: Self =
        Self { asked: Some(Duration::ZERO), is_forced: true, is_erasure: true, is_lite: false };
}

/// What the earlier steps of one call mean for the later ones.
#[derive(Clone, Copy, Default)]
pub(crate) struct EarlierSteps {
    /// Whether a dry run would have written a commit, and a checkpoint.
    pub would_commit: bool,
    pub would_checkpoint: bool,
    /// The version that erasure starts the history at, once it has been committed.
    pub new_start: Version,
}

/// The store, progress meter and options of a step.
pub(crate) struct StepContext<'a> {
    pub store: &'a Arc<Store>,
    pub run: &'a Run,
    pub meter: Meter,
    pub retention: Retention,
    pub is_dry: bool,
    pub deadline: Option<Instant>,
}

pub(super) fn is_past(time: Option<Instant>) -> bool {
    time.is_some_and(|time| Instant::now() >= time)
}

/// The note of a step that has stopped at its deadline.
pub(super) fn out_of_time(files_left: u64) -> String {
    format!("max_seconds has passed, with {files_left} files left; call it again")
}
