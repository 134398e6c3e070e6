//! The options that decide which files a maintenance call rewrites.

use std::fmt;
use std::sync::Arc;

use datafusion::error::Result;

use super::order::Order;
use crate::table::{FileFilter, TableDefinition, tags};

/// The share of a file's rows that must be deleted for it to be worth rewriting.
pub(crate) const DEFAULT_THRESHOLD: f64 = 0.1;

/// How thoroughly a call removes values that queries no longer see.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Purge {
    /// Only as `threshold` and `max_pending` require.
    #[default]
    No,
    /// Rewrites every file that has a deletion vector or a dropped column.
    Files,
    /// Also erases the old files and the log.
    Everything,
}

#[derive(Clone)]
pub(crate) struct Policy {
    pub target_size: u64,
    /// Files with at least this share of their rows deleted are rewritten, whatever their size.
    pub threshold: Option<f64>,
    /// A cap on the table's deleted rows, met by also rewriting the cheapest set of other files.
    pub max_pending: Option<u64>,
    pub purge: Purge,
    /// A partition's small files are compacted if there are this many. `None` turns compaction off.
    pub min_files: Option<u64>,
    /// Whether compaction skips a file that is larger than all the smaller ones together. Frequent
    /// calls would otherwise copy that file again for every few small files that they add to it.
    pub joins_in_tiers: bool,
    /// The order that compaction puts rows in.
    pub order: Option<Arc<Order>>,
    /// Limits the work to some partitions.
    pub filter: Option<Arc<dyn FileFilter>>,
    pub max_files: Option<u64>,
}

impl Policy {
    /// The default policy, from the table's properties and clustering columns.
    pub(crate) fn of(table: &dyn TableDefinition) -> Result<Self> {
        Ok(Self {
            target_size: table.target_file_size()?,
            threshold: Some(DEFAULT_THRESHOLD),
            max_pending: table.max_pending()?,
            purge: Purge::No,
            min_files: Some(2),
            joins_in_tiers: false,
            order: Order::of_clustering(table),
            filter: None,
            max_files: None,
        })
    }

    pub(crate) fn compacts(&self) -> bool {
        self.min_files.is_some()
    }

    pub(super) fn small_below(&self) -> u64 {
        tags::small_below(self.target_size)
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "target_size={}", self.target_size)?;
        self.threshold.iter().try_for_each(|share| write!(f, ", threshold={share}"))?;
        self.max_pending.iter().try_for_each(|rows| write!(f, ", max_pending={rows}"))?;
        self.order.iter().try_for_each(|order| write!(f, ", order={order}"))?;
        self.filter.iter().try_for_each(|filter| write!(f, ", filter=[{filter}]"))?;
        self.max_files.iter().try_for_each(|files| write!(f, ", max_files={files}"))
    }
}
