//! The state of one execution of a commit, over all of its attempts.

use std::sync::Arc;

use datafusion::physical_plan::metrics::Count;

use crate::delta::lease::{Audience, Lease};
use crate::engine::exec::{Run, SpooledSources};
use crate::settings::Settings;
use crate::storage::{Store, Uncommitted};
use crate::table::{AppVersions, CommitOptions};

/// One execution of a commit.
pub(super) struct CommitExecution {
    pub run: Run,
    pub settings: Settings,
    pub app_versions: AppVersions,
    pub options: CommitOptions,
    pub files: Uncommitted,
    /// How many times it has tried to publish a version, over all replans.
    pub attempts: u32,
    pub races_lost: Count,
    pub replans: u32,
    /// The lease that asks other statements to delay their commits.
    pub priority: Option<(Audience, Lease)>,
    /// The lease that stops vacuum and log clean-up from deleting what the statement needs.
    pub running: Option<Lease>,
    pub spooled: Arc<SpooledSources>,
}

impl CommitExecution {
    /// Posts a priority lease, unless the current one already covers `audience`.
    pub(super) async fn ask_to_wait(&mut self, audience: Audience, store: &Arc<Store>) {
        if self.priority.as_ref().is_none_or(|(asked, _)| *asked < audience) {
            let lease = Lease::post(store, audience.prefix(), &self.run).await;
            self.release_priority().await;
            self.priority = Some((audience, lease));
        }
    }

    pub(super) async fn release_priority(&mut self) {
        if let Some((_, lease)) = self.priority.take() {
            lease.withdraw().await;
        }
    }
}
