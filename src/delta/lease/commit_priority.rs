//! Giving priority to a statement that has had to be planned again, so that it finishes.
//!
//! A long MERGE beside a frequent compaction would find its rows moved every time. So it leaves a
//! lease in the log's folder, and Weir's other statements hold their commits while that is there.
//! This is advice, and no lock: every commit is checked in the same way whether or not it is
//! heeded.

use datafusion::error::Result;

use super::object::LeaseWait;
use crate::delta::transaction::{Footprint, Transaction};
use crate::engine::memory::Budget;

/// Whom a lease asks to wait. A statement that holds one never does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Audience {
    Maintenance,
    /// All but blind appends.
    Writers,
    /// Those too, on a table whose commits are written again for each version that they try.
    Everyone,
}

impl Audience {
    /// Whom a statement newly asks, when it has been planned again this many times.
    pub(crate) fn after(replans: u32) -> Option<Self> {
        match replans {
            1 => Some(Self::Maintenance),
            3 => Some(Self::Writers),
            _ => None,
        }
    }

    pub(crate) fn prefix(self) -> &'static str {
        match self {
            Self::Maintenance => "maintenance-",
            Self::Writers => "writers-",
            Self::Everyone => "everyone-",
        }
    }

    fn including(
        Transaction { footprint, definition, .. }: &Transaction,
    ) -> Result<&'static [Self]> {
        let ties_commits = definition.assigns_row_ids()? || definition.has_commit_timestamps()?;
        Ok(match footprint {
            Footprint::BlindAppend if !ties_commits => &[],
            Footprint::BlindAppend => &[Self::Everyone],
            Footprint::Rearrangement => &[Self::Maintenance, Self::Writers, Self::Everyone],
            _ => &[Self::Writers, Self::Everyone],
        })
    }
}

/// Waits while any lease asks a statement of this kind to, and goes ahead if that takes too long.
pub(crate) async fn give_way(transaction: &Transaction, budget: &Budget) -> Result<()> {
    let prefixes = Audience::including(transaction)?.iter().map(|audience| audience.prefix());
    LeaseWait::new(&transaction.log.store, &Vec::from_iter(prefixes), budget)
        .outlast()
        .await
        .map(drop)
}
