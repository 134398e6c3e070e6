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

use super::back_off::back_off;
use crate::delta::protocol::now_millis;
use crate::engine::exec::{Background, Run};
use crate::engine::memory::Budget;
use crate::error::bail;
use crate::storage::{Listed, Publish, Store, Upload};

/// It sorts before every version, so listings of the log pass over it.
pub(super) const FOLDER: &str = "_delta_log/.weir";
/// How often a lease is written again.
const RENEWAL: Duration = Duration::from_secs(2);
/// A lease that has not changed for this long is a dead process's. No two clocks are compared.
pub(super) const EXPIRY: Duration = Duration::from_secs(10);
/// A lease that is put off is there by this long after it was asked for.
pub(super) const GRACE: Duration = Duration::from_secs(3);
const DELAY: Duration = Duration::from_secs(1);
/// The longest that a statement waits for others.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(60 * 60);

/// It stands until this is withdrawn or dropped.
pub(crate) struct Lease {
    path: String,
    _standing: oneshot::Sender<()>,
    removed: oneshot::Receiver<()>,
    /// The time up to which others must have seen it, without a break.
    sure_until: Arc<Mutex<i64>>,
}

impl Lease {
    /// Posts one whose name has this start. If that fails, it goes on trying.
    pub(crate) async fn post(store: &Arc<Store>, prefix: &str, run: &Run) -> Self {
        Self::try_post(store, prefix, run.extension(), &run.budget).await.0
    }

    /// The same, with the outcome of the first try.
    pub(super) async fn try_post(
        store: &Arc<Store>,
        prefix: &str,
        background: Option<Arc<Background>>,
        budget: &Budget,
    ) -> (Self, Result<()>) {
        let (posting, posted) = oneshot::channel();
        let lease = Self::keep_up(store, prefix, Some(posting), background, budget);
        (lease, posted.await.unwrap_or(Ok(())))
    }

    /// Posts one if this is still held in a moment, so that a quick statement makes no request.
    pub(super) fn post_later(store: &Arc<Store>, prefix: &str, run: &Run) -> Self {
        Self::keep_up(store, prefix, None, run.extension(), &run.budget)
    }

    fn keep_up(
        store: &Arc<Store>,
        prefix: &str,
        mut posting: Option<oneshot::Sender<Result<()>>>,
        background: Option<Arc<Background>>,
        budget: &Budget,
    ) -> Self {
        let path = format!("{FOLDER}/{prefix}{}.tmp", Uuid::new_v4());
        let (store, budget) = (Arc::clone(store), budget.clone());
        let ((_standing, mut withdrawn), (removing, removed)) =
            (oneshot::channel(), oneshot::channel());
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

    /// Whether others may at some time have missed it, or taken it for a dead process's.
    pub(crate) fn has_lapsed(&self) -> bool {
        self.lapse_test()()
    }

    /// [`Self::has_lapsed`], for those that cannot borrow the lease.
    pub(super) fn lapse_test(&self) -> impl Fn() -> bool + use<> {
        let sure_until = Arc::clone(&self.sure_until);
        move || now_millis() > *sure_until.lock()
    }

    pub(crate) async fn withdraw(self) {
        let Self { _standing: standing, removed, .. } = self;
        drop(standing);
        removed.await.ok();
    }
}

async fn renew(store: &Store, path: &str, budget: &Budget) -> Result<()> {
    Upload::start(store.object(path)?, Publish::Replace, budget)?.finish().await.map(drop)
}

/// Deletes a lease. If the store will not, it is given a byte, which shows that it is withdrawn.
async fn remove(store: &Store, path: String, budget: &Budget) {
    if store.delete(stream::iter([path.clone()]).boxed()).await.is_err()
        && let Err(error) = store.put(&path, b"-", Publish::Replace, budget).await
    {
        tracing::warn!(%error, "could not withdraw a lease, which will expire by itself");
    }
}

/// Calls `visit` with the name and the path of each lease that stands, until it breaks.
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

/// One statement's wait for the leases whose names have some starts.
pub(super) struct LeaseWait<'a> {
    store: &'a Store,
    prefixes: &'a [&'a str],
    budget: &'a Budget,
    /// Its own leases, and those of dead processes. The store may have refused to remove them.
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

    /// The path of one such lease.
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

    /// Waits until there is none, and fails if that takes too long. `other` is who posts them.
    pub(super) async fn outlast_or_fail(&mut self, other: &str) -> Result<()> {
        if !self.outlast().await? {
            bail!(
                Conflict,
                "a {other} has held it for {} minutes; nothing was changed, so run this when that ends",
                MAX_WAIT.as_secs() / 60
            );
        }
        Ok(())
    }

    /// Waits until there is none, and removes those of dead processes. False means that one still
    /// stands after [`MAX_WAIT`].
    pub(super) async fn outlast(&mut self) -> Result<bool> {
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
