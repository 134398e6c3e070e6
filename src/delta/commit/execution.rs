//! The state of one execution of a commit, over all of its attempts.

use std::sync::Arc;

use datafusion::physical_plan::metrics::Count;

use super::uncommitted::Uncommitted;
use crate::delta::lease::{Audience, Lease};
use crate::delta::transaction::AppVersions;
use crate::engine::exec::{Run, SpooledSources};
use crate::settings::Settings;
use crate::storage::Store;

/// One execution of a commit.
pub(super) struct CommitExecution {
    pub run: Run,
    pub settings: Settings,
    pub app_versions: AppVersions,
    pub files: Uncommitted,
    /// Its tries for a version, over all of its plans.
    pub attempts: u32,
    pub races_lost: Count,
    pub replans: u32,
    /// Its request that others wait.
    pub lease: Option<(Audience, Lease)>,
    /// What tells vacuum of it.
    pub running: Option<Lease>,
    pub spooled: Arc<SpooledSources>,
}

impl CommitExecution {
    /// Posts a lease, unless it has one that asks as many.
    pub(super) async fn ask_to_wait(&mut self, audience: Audience, store: &Arc<Store>) {
        if self.lease.as_ref().is_none_or(|(asked, _)| *asked < audience) {
            let lease = Lease::post(store, audience.prefix(), &self.run).await;
            self.release_priority().await;
            self.lease = Some((audience, lease));
        }
    }

    pub(super) async fn release_priority(&mut self) {
        if let Some((_, lease)) = self.lease.take() {
            lease.withdraw().await;
        }
    }
}
