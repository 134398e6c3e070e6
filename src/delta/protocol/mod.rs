//! Delta Lake as pure data: no I/O and no plans. Delta's `PROTOCOL.md` is the authority.

pub(crate) mod action;
pub(crate) mod alter;
pub(crate) mod backlog;
pub(crate) mod checksum;
pub(crate) mod definition;
pub(crate) mod deletion_vector;
pub(crate) mod draft;
mod evolve;
pub(crate) mod features;
pub(crate) mod file_rows;
pub(crate) mod parquet_format;
pub(crate) mod partition;
pub(crate) mod properties;
pub(crate) mod row_tracking;
pub(crate) mod rules;
pub(crate) mod schema;
pub(crate) mod stats;
pub(crate) mod tags;
pub(crate) mod types;
mod user_defined;
pub(crate) mod widening;

/// The number of a commit.
pub(crate) type Version = u64;

/// The time as the log records it, in milliseconds since the epoch.
pub(crate) fn now_millis() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

/// The time `age` ago, in milliseconds since the epoch.
pub(crate) fn millis_ago(age: std::time::Duration) -> i64 {
    now_millis().saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX))
}
