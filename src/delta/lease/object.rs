//! Leases: empty objects that a statement renews while it runs, for other processes to see.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use datafusion::error::Result;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use crate::engine::exec::{Background, Run, back_off};
use crate::engine::memory::Budget;
use crate::error::bail;
use crate::storage::{Listed, Publish, Store, Upload};
use crate::table::now_millis;

/// The leases' folder. Its name sorts before every version, so listings of the log skip it.
pub(super) const FOLDER: &str = "_delta_log/.weir";
/// How often a lease is renewed, by writing its object again.
const RENEWAL: Duration = Duration::from_secs(2);
/// A lease unchanged for this long belongs to a dead process. Only the observer's clock is used.
pub(super) const EXPIRY: Duration = Duration::from_secs(10);
/// A lease from `post_later` is expected to be visible within this time of the call.
pub(super) const GRACE: Duration = Duration::from_secs(3);
const DELAY: Duration = Duration::from_secs(1);
/// The longest that a statement waits for others.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(60 * 60);

/// A posted lease. A background task renews it until this handle is withdrawn or dropped.
pub(crate) struct Lease {
    path: String,
    _standing: oneshot::Sender<()>,
    removed: oneshot::Receiver<()>,
    /// The time until which other processes are sure to have seen the lease as live, with no gap.
    sure_until: Arc<Mutex<i64>>,
}

impl Lease {
    /// Posts a lease whose name starts with `prefix`. If the write fails, each renewal retries it.
    pub(crate) async fn post(store: &Arc<Store>, prefix: &str, run: &Run) -> Self {
        Self::try_post(store, prefix, run.extension(), &run.budget).await.0
    }

    /// Like `post`, but also returns the result of the first write.
    pub(super) async fn try_post(
        store: &Arc<Store>,
        prefix: &str,
        background: Option<Arc<Background>>,
        budget: &Budget,
    ) -> (Self, Result<()>) {
        let (posting, posted) = oneshot::channel();
        let lease = Self::spawn_renewal(store, prefix, Some(posting), background, budget);
        (lease, posted.await.unwrap_or(Ok(())))
    }

    /// Posts a lease only if it is still held after `DELAY`, so a quick statement makes no request.
    pub(super) fn post_later(store: &Arc<Store>, prefix: &str, run: &Run) -> Self {
        Self::spawn_renewal(store, prefix, None, run.extension(), &run.budget)
    }

    fn spawn_renewal(
        store: &Arc<Store>,
        prefix: &str,
        mut posting: Option<oneshot::Sender<Result<()>>>,
        background: Option<Arc<Background>>,
        budget: &Budget,
    ) -> Self {
        let path = format!("{FOLDER}/{prefix}{}.tmp", Uuid::new_v4());
        let (store, budget) = (Arc::clone(store), budget.clone());
        let (_standing, mut withdrawn) = oneshot::channel();
        let (removing, removed) = oneshot::channel();
        let sure_until = Arc::new(Mutex::new(now_millis() + GRACE.as_millis() as i64));
        let lease =
            Self { path: path.clone(), _standing, removed, sure_until: Arc::clone(&sure_until) };
        background.unwrap_or_default().spawn(async move {
            if posting.is_none() && timeout(DELAY, &mut withdrawn).await.is_ok() {
                return;
            }
            loop {
                let began = now_millis();
                let renewed = renew(&store, &path, &budget).await;
                match &renewed {
                    Ok(()) if now_millis() > *sure_until.lock() => {}
                    Ok(()) => *sure_until.lock() = began + (EXPIRY - RENEWAL).as_millis() as i64,
                    Err(error) => tracing::debug!(%error, "could not post a lease"),
                }
                if let Some(posting) = posting.take() {
                    posting.send(renewed).ok();
                }
                if timeout(RENEWAL, &mut withdrawn).await.is_ok() {
                    break;
                }
            }
            remove(&store, path, &budget).await;
            drop(removing);
        });
        lease
    }

    /// Whether another process may ever have missed the lease, or taken it for expired.
    pub(crate) fn has_lapsed(&self) -> bool {
        self.lapse_test()()
    }

    /// [`Self::has_lapsed`] as a closure, for callers that cannot borrow the lease.
    pub(super) fn lapse_test(&self) -> impl Fn() -> bool + use<> {
        let sure_until = Arc::clone(&self.sure_until);
        move || now_millis() > *sure_until.lock()
    }

    pub(crate) async fn withdraw(self) {
        drop(self._standing);
        self.removed.await.ok();
    }
}

async fn renew(store: &Store, path: &str, budget: &Budget) -> Result<()> {
    Upload::start(store.object(path)?, Publish::Replace, budget)?.finish().await.map(drop)
}

/// Deletes a lease. If that fails, writes a byte to it: a non-empty lease counts as withdrawn.
async fn remove(store: &Store, path: String, budget: &Budget) {
    if store.delete(stream::iter([path.clone()]).boxed()).await.is_err()
        && let Err(error) = store.put(&path, b"-", Publish::Replace, budget).await
    {
        tracing::warn!(%error, "could not withdraw a lease, which will expire by itself");
    }
}

/// Calls `visit` with the name and path of each lease that is not withdrawn, until `visit` breaks.
pub(super) async fn for_each(
    store: &Store,
    mut visit: impl FnMut(&str, String) -> ControlFlow<()>,
) -> Result<()> {
    let visit =
        |name: &str, listed: Option<Listed>| match listed.is_some_and(|own| own.info.size > 0) {
            true => ControlFlow::Continue(()),
            false => visit(name, format!("{FOLDER}/{name}")),
        };
    store.list(FOLDER, "", visit).await.map(drop)
}

/// One statement's wait for the leases whose names start with any of `prefixes`.
pub(super) struct LeaseWait<'a> {
    store: &'a Store,
    prefixes: &'a [&'a str],
    budget: &'a Budget,
    /// The statement's own leases and expired ones, which the store may have refused to delete.
    ignored: Vec<String>,
    started: Instant,
}

impl<'a> LeaseWait<'a> {
    pub(crate) fn new(store: &'a Store, prefixes: &'a [&'a str], budget: &'a Budget) -> Self {
        Self { store, prefixes, budget, ignored: vec![], started: Instant::now() }
    }

    pub(super) fn ignore(&mut self, own: &Lease) {
        self.ignored.push(own.path.clone());
    }

    /// The path of the first matching lease that is not ignored.
    pub(crate) async fn first(&self) -> Result<Option<String>> {
        let mut first = None;
        let visit = |name: &str, path| {
            if !self.prefixes.iter().any(|own| name.starts_with(own))
                || self.ignored.contains(&path)
            {
                return ControlFlow::Continue(());
            }
            first = Some(path);
            ControlFlow::Break(())
        };
        if !self.prefixes.is_empty() {
            for_each(self.store, visit).await?;
        }
        Ok(first)
    }

    /// Waits until no lease matches, and fails on timeout. `other` names the holder in the error.
    pub(super) async fn wait_or_fail(&mut self, other: &str) -> Result<()> {
        if !self.wait_until_clear().await? {
            bail!(
                Conflict,
                "a {other} has held it for {} minutes; nothing was changed, so run this when that \
                 ends",
                MAX_WAIT.as_secs() / 60
            );
        }
        Ok(())
    }

    /// Waits until no lease matches, and removes expired ones. Returns false if a lease still
    /// stands after [`MAX_WAIT`].
    pub(super) async fn wait_until_clear(&mut self) -> Result<bool> {
        let (mut last_seen, mut since, mut polls) = (None, Instant::now(), 0);
        while let Some(path) = self.first().await? {
            if self.started.elapsed() >= MAX_WAIT {
                return Ok(false);
            } else if polls == 0 {
                tracing::info!("waiting for another statement on '{}'", self.store.name());
            }
            let seen = Some((path.clone(), self.store.object(&path)?.head().await?));
            if seen != last_seen {
                (last_seen, since) = (seen, Instant::now());
            } else if since.elapsed() >= EXPIRY {
                remove(self.store, path.clone(), self.budget).await;
                self.ignored.push(path);
            }
            back_off(Duration::from_millis(5), polls).await;
            polls += 1;
        }
        Ok(true)
    }
}
