//! Per-file statistics, which the log holds as JSON text.

mod json;
mod read;
mod write;

pub(crate) use read::{ColumnStats, FileStats, Leaf, num_records, widen_zero};
pub(crate) use write::{StatsWriter, with_wide_bounds};
