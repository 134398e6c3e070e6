//! Per-file statistics, which the log holds as JSON text.

mod amend;
mod backlog;
mod json;
mod parsed;
mod read;
mod typed;
mod write;

pub(crate) use self::amend::{with_absent_columns, with_wide_bounds};
pub(crate) use self::parsed::{ParsedStats, parsed_to_json};
pub(crate) use self::read::num_records;
pub(crate) use self::typed::PARSED_STATS;
pub(crate) use self::write::StatsWriter;
