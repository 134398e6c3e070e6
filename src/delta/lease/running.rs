//! Stopping vacuum and log clean-up from deleting what a running statement needs.
//!
//! Retention is enough, unless the statement runs for longer than it. So a slow statement posts a
//! [`Lease`] whose name holds its start time and the version at which its log replay starts.

use std::ops::ControlFlow;
use std::time::Duration;

use datafusion::error::Result;
use tokio::time::{Instant, sleep};

use super::object::{self, EXPIRY, GRACE, Lease};
use crate::delta::log::Snapshot;
use crate::delta::transaction::Actions;
use crate::engine::exec::Run;
use crate::error::bail;
use crate::pause::pause;
use crate::storage::Store;
use crate::table::{ActionPurpose, FileAction, FileRows, Version, millis_ago, now_millis};

const PREFIX: &str = "running-";
/// How far an object store's clock may be from a client's. S3 refuses requests beyond this.
const CLOCK_SKEW: Duration = Duration::from_secs(15 * 60);
const POLL: Duration = Duration::from_millis(200);

/// Posts the lease of a statement that reads `base`, unless the statement ends quickly.
pub(crate) fn announce(base: &Snapshot, run: &Run) -> Lease {
    let start = base.segment.checkpoint.map_or(0, |checkpoint| checkpoint.version);
    Lease::post_later(&base.store, &format!("{PREFIX}{}-{start}-", now_millis()), run)
}

/// Fails if a file that a statement wrote is gone, as it may be if its lease has lapsed.
pub(crate) async fn check_files(store: &Store, actions: &Actions) -> Result<()> {
    let mut last = None;
    for files in actions.batches() {
        let files = files?;
        let is_written =
            |file: &FileAction| !file.removed && file.purpose != ActionPurpose::RowIdBackfill;
        for file in FileRows(&files).actions().filter(is_written) {
            let is_new = file.deletion_vector.is_none() || file.purpose == ActionPurpose::Patch;
            let vector = file.vector_path()?;
            let new_vector = vector.clone().filter(|_| vector != last);
            for path in is_new.then_some(file.path).into_iter().chain(new_vector) {
                if store.resolve(&path)?.head().await?.is_none() {
                    bail!(
                        Conflict,
                        "'{path}' was vacuumed while this statement was held up; nothing was \
                         changed, so run it again"
                    );
                }
            }
            last = vector;
            pause().await;
        }
    }
    Ok(())
}

/// The files and log versions that running statements need.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Running {
    /// Files written or removed from this time on are needed.
    pub since: i64,
    /// The log is needed from this version on.
    pub version: Version,
}

impl Running {
    pub(crate) const NOTHING: Self = Self { since: i64::MAX, version: Version::MAX };

    /// Waits until any statement that was running at `time` has ended or posted its lease.
    pub(crate) async fn wait_for_leases(store: &Store, time: i64) {
        let lacking = time.saturating_sub(millis_ago(GRACE + skew(store)));
        if let Ok(lacking) = u64::try_from(lacking) {
            sleep(GRACE.min(Duration::from_millis(lacking))).await;
        }
    }

    /// Combines the needs of the leases that pass `matters`. Each is watched for a renewal, to tell
    /// whether its process is alive.
    pub(crate) async fn find(store: &Store, matters: impl Fn(Self) -> bool) -> Result<Self> {
        let mut leases = vec![];
        let visit = |name: &str, path| {
            let needs = Self::parse(name, store).filter(|&needs| matters(needs));
            leases.extend(needs.map(|needs| (needs, path, None)));
            ControlFlow::Continue(())
        };
        object::for_each(store, visit).await?;

        let (mut all, started) = (Self::NOTHING, Instant::now());
        let long_dead = millis_ago(EXPIRY + CLOCK_SKEW);
        while !leases.is_empty() && started.elapsed() <= EXPIRY {
            for (needs, path, before) in std::mem::take(&mut leases) {
                match store.object(&path)?.head().await? {
                    Some(now) if now.modified.timestamp_millis() < long_dead => {}
                    Some(now) if before.is_none_or(|before| before == now) => {
                        leases.push((needs, path, Some(now)))
                    }
                    _ => {
                        all.since = all.since.min(needs.since);
                        all.version = all.version.min(needs.version);
                    }
                }
            }
            if !leases.is_empty() {
                sleep(POLL).await;
            }
        }
        Ok(all)
    }

    fn parse(name: &str, store: &Store) -> Option<Self> {
        let mut parts = name.strip_prefix(PREFIX)?.split('-');
        let (began, version) = (parts.next()?.parse::<i64>().ok()?, parts.next()?.parse().ok()?);
        Some(Self { since: began - (GRACE + skew(store)).as_millis() as i64, version })
    }
}

fn skew(store: &Store) -> Duration {
    if store.is_local() { Duration::ZERO } else { CLOCK_SKEW }
}
