//! What every table format is to the operators that scan, write, change and maintain its tables.
//!
//! ```text
//! TableSnapshot ─┬─ dyn TableDefinition ─┬─ TableSchema    columns and partitioning
//!                │                       ├─ TableRules     constraints, defaults and identities
//!                │                       └─ FileCodec      what a file row says, and how to say it
//!                └─ dyn FileIndex ──────── file rows, through a ReplayExec
//!
//! PlannedWrite ── dyn Committer ── Outcome
//! ```
//!
//! Conflicts, checkpoints and the files that vacuum must keep are each format's own.

mod app_versions;
mod backlog;
mod codec;
mod commit_options;
mod definition;
mod file;
pub(crate) mod file_rows;
mod outcome;
mod row_counts;
mod row_ids;
mod rules;
mod schema;
mod snapshot;
mod stats;
pub(crate) mod tags;
mod vector;
mod write;

pub(crate) use self::app_versions::{AppVersions, VersionGuard};
pub(crate) use self::backlog::Backlog;
pub(crate) use self::codec::{FileCodec, Partitioner, StatsEncoder, VectorPack};
pub use self::commit_options::CommitOptions;
pub(crate) use self::definition::{
    ChangeType, Effect, ParquetFormat, TableDefinition, partition_batch, takes_bloom_filter,
};
pub(crate) use self::file::{
    ActionPurpose, Descriptor, FileAction, StringMap, millis_ago, now_millis,
};
pub(crate) use self::file_rows::FileRows;
pub(crate) use self::outcome::{FileCounts, Outcome, Report, report_schema};
pub(crate) use self::row_counts::{RowCounter, RowCounts};
pub(crate) use self::row_ids::{RowDefaults, RowTrackingColumn};
pub(crate) use self::rules::{Identity, Rule, Spark, TableRules};
pub(crate) use self::schema::TableSchema;
pub(crate) use self::snapshot::{
    FileFilter, FileIndex, FileSummary, ReplayExec, TableSnapshot, Version,
};
pub(crate) use self::stats::{ColumnStats, FileStats, Leaf, has_usable_bounds, widen_zero};
pub(crate) use self::write::{
    ActionSink, Committer, Footprint, Operation, PlannedWrite, contention,
};
