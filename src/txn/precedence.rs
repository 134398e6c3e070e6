//! Letting a statement that keeps being sent back finish.
//!
//! A long MERGE beside a frequent compaction would find its rows moved every time. So it leaves a
//! notice in the log's folder, and Weir's other statements hold their commits while that is there.
//! This is advice, and no lock: every commit is checked in the same way whether or not it is
//! heeded.

use datafusion::error::Result;

use super::{Footprint, notice};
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
    let prefixes = Audience::including(footprint).iter().map(|audience| audience.prefix());
    notice::outlast(store, &Vec::from_iter(prefixes)).await
}
