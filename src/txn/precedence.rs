//! Letting a statement that keeps being sent back finish.
//!
//! A long MERGE beside a frequent compaction would find its rows moved every time. So it leaves a
//! notice in the log's folder, and Weir's other statements hold their commits while that is there.
//! This is advice, and no lock: every commit is checked in the same way whether or not it is
//! heeded.

use std::ops::ControlFlow;
use std::time::Duration;

use datafusion::error::Result;
use tokio::time::Instant;

use super::Footprint;
use super::notice::{self, EXPIRY};
use super::publish::back_off;
use crate::storage::Store;

/// Whom a notice asks to wait. Blind appends never do, nor does a statement that holds one.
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

    pub(super) fn prefix(self) -> &'static str {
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
            notice::remove(store, path).await;
            break;
        }
        back_off(Duration::from_millis(5), polls).await;
        polls += 1;
    }
    Ok(())
}

async fn first_notice(store: &Store, audiences: &[Audience]) -> Result<Option<String>> {
    let mut first = None;
    let visit = |name: &str, path| {
        if !audiences.iter().any(|audience| name.starts_with(audience.prefix())) {
            return ControlFlow::Continue(());
        }
        first = Some(path);
        ControlFlow::Break(())
    };
    if !audiences.is_empty() {
        notice::for_each(store, visit).await?;
    }
    Ok(first)
}
