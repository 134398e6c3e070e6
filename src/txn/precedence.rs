//! Letting a statement that keeps being sent back finish.
//!
//! A long MERGE beside a frequent compaction would find its rows moved every time. So it leaves a
//! notice in the log's folder, and Weir's other statements hold their commits while that is there.
//! This is advice, and no lock: every commit is checked in the same way whether or not it is
//! heeded.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use datafusion::error::Result;
use futures::{StreamExt, stream};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::publish::back_off;
use super::{Background, Footprint};
use crate::exec::Run;
use crate::memory::Budget;
use crate::storage::{Publish, Store, Upload};

/// It sorts before every version, so listings of the log pass over it.
const FOLDER: &str = "_delta_log/.weir";
/// How often a notice is written again.
const RENEWAL: Duration = Duration::from_secs(2);
/// A notice that has not changed for this long is a dead process's. No two clocks are compared.
const EXPIRY: Duration = Duration::from_secs(10);

/// Whom a notice asks to wait. Blind appends never do.
#[derive(Debug, Clone, Copy)]
pub(super) enum Audience {
    Maintenance,
    Writers,
}

impl Audience {
    /// Whom a statement newly asks, when it has been sent back this many times.
    pub(super) fn after(replans: u32) -> Option<Self> {
        match replans {
            1 => Some(Self::Maintenance),
            3 => Some(Self::Writers),
            _ => None,
        }
    }

    fn prefix(self) -> &'static str {
        match self {
            Self::Maintenance => "maintenance-",
            Self::Writers => "writers-",
        }
    }

    fn including(footprint: Footprint) -> &'static [Self] {
        match footprint {
            Footprint::BlindAppend => &[],
            Footprint::Rearrangement => &[Self::Maintenance, Self::Writers],
            _ => &[Self::Writers],
        }
    }
}

/// A request that others wait, which stands until this is withdrawn or dropped. Its holder must
/// wait for no other.
pub(super) struct Notice {
    _standing: oneshot::Sender<()>,
    removed: oneshot::Receiver<()>,
}

impl Notice {
    pub(super) async fn post(store: &Arc<Store>, audience: Audience, run: &Run) -> Self {
        let path = format!("{FOLDER}/{}{}.tmp", audience.prefix(), Uuid::new_v4());
        let (store, budget) = (Arc::clone(store), run.budget.clone());
        let (_standing, mut withdrawn) = oneshot::channel();
        let ((posting, posted), (removing, removed)) =
            (oneshot::channel::<()>(), oneshot::channel());
        run.extension::<Background>().unwrap_or_default().spawn(async move {
            renew(&store, &path, &budget).await;
            drop(posting);
            while timeout(RENEWAL, &mut withdrawn).await.is_err() {
                renew(&store, &path, &budget).await;
            }
            remove(&store, path).await;
            drop(removing);
        });
        posted.await.ok();
        Self { _standing, removed }
    }

    pub(super) async fn withdraw(self) {
        let Self { _standing: standing, removed } = self;
        drop(standing);
        removed.await.ok();
    }
}

async fn renew(store: &Store, path: &str, budget: &Budget) {
    let write =
        async { Upload::start(store.object(path)?, Publish::Replace, budget)?.finish().await };
    if let Err(error) = write.await {
        tracing::debug!(%error, "could not ask other writers to wait");
    }
}

async fn remove(store: &Store, path: String) {
    store.delete_new(stream::iter([path]).boxed()).await;
}

/// Waits while any notice asks a statement of this kind to.
pub(super) async fn give_way(store: &Store, footprint: Footprint) -> Result<()> {
    let (mut last_seen, mut since, mut polls) = (None, Instant::now(), 0);
    while let Some(path) = first_notice(store, Audience::including(footprint)).await? {
        if polls == 0 {
            tracing::info!("waiting for a statement on '{}' that has lost races", store.name());
        }
        let seen = Some((path.clone(), store.object(&path)?.head().await?));
        if seen != last_seen {
            (last_seen, since) = (seen, Instant::now());
        } else if since.elapsed() >= EXPIRY {
            remove(store, path).await;
            break;
        }
        back_off(Duration::from_millis(5), polls).await;
        polls += 1;
    }
    Ok(())
}

async fn first_notice(store: &Store, audiences: &[Audience]) -> Result<Option<String>> {
    let mut first = None;
    let visit = |name: &str| {
        if !audiences.iter().any(|audience| name.starts_with(audience.prefix())) {
            return ControlFlow::Continue(());
        }
        first = Some(format!("{FOLDER}/{name}"));
        ControlFlow::Break(())
    };
    if !audiences.is_empty() {
        let _ = store.list(FOLDER, "", visit).await?;
    }
    Ok(first)
}
