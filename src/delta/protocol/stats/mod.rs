//! Per-file statistics, which the log holds as JSON text.

mod amend;
mod json;
mod parsed;
mod read;
mod typed;
mod write;

pub(crate) use self::amend::{with_absent_columns, with_wide_bounds};
pub(crate) use self::parsed::{ParsedStats, parsed_to_json};
pub(crate) use self::read::{ColumnStats, FileStats, Leaf, num_records, widen_zero};
pub(crate) use self::write::{StatsWriter, has_usable_bounds};
