//! Empty objects by which a statement makes itself known to other processes.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use datafusion::error::Result;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::Background;
use super::publish::back_off;
use crate::exec::Run;
use crate::memory::Budget;
use crate::protocol::now_millis;
use crate::storage::{Publish, Store, Upload};

/// It sorts before every version, so listings of the log pass over it.
const FOLDER: &str = "_delta_log/.weir";
/// How often a notice is written again.
const RENEWAL: Duration = Duration::from_secs(2);
/// A notice that has not changed for this long is a dead process's. No two clocks are compared.
pub(super) const EXPIRY: Duration = Duration::from_secs(10);
/// A notice that is put off is there by this long after it was asked for.
pub(super) const GRACE: Duration = Duration::from_secs(3);
const DELAY: Duration = Duration::from_secs(1);

/// It stands until this is withdrawn or dropped.
pub(super) struct Notice {
    _standing: oneshot::Sender<()>,
    removed: oneshot::Receiver<()>,
    /// The time up to which others must have seen it, without a break.
    sure_until: Arc<Mutex<i64>>,
}

impl Notice {
    /// Posts one whose name has this start.
    pub(super) async fn post(store: &Arc<Store>, prefix: &str, run: &Run) -> Self {
        let (posting, posted) = oneshot::channel();
        let notice = Self::keep_up(store, prefix, Some(posting), run);
        posted.await.ok();
        notice
    }

    /// Posts one if this is still held in a moment, so that a quick statement makes no request.
    pub(super) fn post_later(store: &Arc<Store>, prefix: &str, run: &Run) -> Self {
        Self::keep_up(store, prefix, None, run)
    }

    fn keep_up(
        store: &Arc<Store>,
        prefix: &str,
        mut posting: Option<oneshot::Sender<()>>,
        run: &Run,
    ) -> Self {
        let path = format!("{FOLDER}/{prefix}{}.tmp", Uuid::new_v4());
        let (store, budget) = (Arc::clone(store), run.budget.clone());
        let ((_standing, mut withdrawn), (removing, removed)) =
            (oneshot::channel(), oneshot::channel());
        let sure_until = Arc::new(Mutex::new(now_millis() + GRACE.as_millis() as i64));
        let notice = Self { _standing, removed, sure_until: Arc::clone(&sure_until) };
        run.extension::<Background>().unwrap_or_default().spawn(async move {
            if posting.is_none() && timeout(DELAY, &mut withdrawn).await.is_ok() {
                return;
            }
            loop {
                let began = now_millis();
                match renew(&store, &path, &budget).await {
                    Ok(()) if now_millis() > *sure_until.lock() => {}
                    Ok(()) => *sure_until.lock() = began + (EXPIRY - RENEWAL).as_millis() as i64,
                    Err(error) => tracing::debug!(%error, "could not post a notice"),
                }
                drop(posting.take());
                if timeout(RENEWAL, &mut withdrawn).await.is_ok() {
                    break;
                }
            }
            remove(&store, path).await;
            drop(removing);
        });
        notice
    }

    /// Whether others may at some time have missed it, or taken it for a dead process's.
    pub(super) fn has_lapsed(&self) -> bool {
        now_millis() > *self.sure_until.lock()
    }

    pub(super) async fn withdraw(self) {
        let Self { _standing: standing, removed, .. } = self;
        drop(standing);
        removed.await.ok();
    }
}

async fn renew(store: &Store, path: &str, budget: &Budget) -> Result<()> {
    Upload::start(store.object(path)?, Publish::Replace, budget)?.finish().await.map(drop)
}

async fn remove(store: &Store, path: String) {
    store.delete_new(stream::iter([path]).boxed()).await;
}

/// Calls `visit` with the name and the path of each notice, until it breaks.
pub(super) async fn for_each(
    store: &Store,
    mut visit: impl FnMut(&str, String) -> ControlFlow<()>,
) -> Result<()> {
    store.list(FOLDER, "", |name, _| visit(name, format!("{FOLDER}/{name}"))).await.map(drop)
}

/// The path of a notice whose name has one of these starts.
pub(super) async fn first_of(store: &Store, prefixes: &[&str]) -> Result<Option<String>> {
    let mut first = None;
    let visit = |name: &str, path| {
        if !prefixes.iter().any(|prefix| name.starts_with(prefix)) {
            return ControlFlow::Continue(());
        }
        first = Some(path);
        ControlFlow::Break(())
    };
    if !prefixes.is_empty() {
        for_each(store, visit).await?;
    }
    Ok(first)
}

/// Waits until there is no such notice. It removes those of dead processes.
pub(super) async fn outlast(store: &Store, prefixes: &[&str]) -> Result<()> {
    let (mut last_seen, mut since, mut polls) = (None, Instant::now(), 0);
    let mut dead = vec![];
    while let Some(path) = first_of(store, prefixes).await?.filter(|path| !dead.contains(path)) {
        if polls == 0 {
            tracing::info!("waiting for another statement on '{}'", store.name());
        }
        let seen = Some((path.clone(), store.object(&path)?.head().await?));
        if seen != last_seen {
            (last_seen, since) = (seen, Instant::now());
        } else if since.elapsed() >= EXPIRY {
            remove(store, path.clone()).await;
            dead.push(path);
        }
        back_off(Duration::from_millis(5), polls).await;
        polls += 1;
    }
    Ok(())
}
