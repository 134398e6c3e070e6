//! Giving priority to a statement that has had to be planned again, so that it finishes.
//!
//! A long MERGE beside a frequent compaction would find its rows moved on every attempt. So it
//! posts a lease in the log's folder, and Weir's other statements delay their commits while the
//! lease stands. The lease is advisory: every commit gets the same conflict check whether or not
//! its writer waited.

use datafusion::error::Result;

use super::object::LeaseWait;
use crate::delta::transaction::Transaction;
use crate::engine::memory::Budget;
use crate::table::Footprint;

/// The statements that a lease asks to wait. A statement that holds such a lease never waits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Audience {
    Maintenance,
    /// Every statement except blind appends.
    Writers,
    /// Blind appends too, on a table whose commit files must be rewritten for each version tried,
    /// because it has row tracking or in-commit timestamps.
    Everyone,
}

impl Audience {
    /// The audience for which a statement posts a new lease after this many replans, if any.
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

    /// The audiences that a transaction belongs to.
    fn including(transaction: &Transaction) -> Result<&'static [Self]> {
        let Transaction { footprint, definition, .. } = transaction;
        let ties_commits = definition.assigns_row_ids()? || definition.has_commit_timestamps()?;
        Ok(match footprint {
            Footprint::BlindAppend if !ties_commits => &[],
            Footprint::BlindAppend => &[Self::Everyone],
            Footprint::Rearrangement => &[Self::Maintenance, Self::Writers, Self::Everyone],
            _ => &[Self::Writers, Self::Everyone],
        })
    }
}

/// Waits while any lease asks this kind of transaction to wait. After a timeout, it goes ahead.
pub(crate) async fn wait_for_priority(transaction: &Transaction, budget: &Budget) -> Result<()> {
    let audiences = Audience::including(transaction)?;
    let prefixes: Vec<_> = audiences.iter().map(|audience| audience.prefix()).collect();
    LeaseWait::new(&transaction.log.store, &prefixes, budget).wait_until_clear().await.map(drop)
}
