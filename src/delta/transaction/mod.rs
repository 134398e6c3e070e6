//! What a statement means to commit: its transaction, its actions and its counts.

mod actions;
mod app_versions;
mod definition;
mod outcome;
mod row_counts;

pub(crate) use self::actions::{ActionSink, Actions};
pub(crate) use self::app_versions::{AppVersions, Borrowed, skip_creation};
pub(crate) use self::definition::{Footprint, Operation, Transaction};
pub(crate) use self::outcome::{FileCounts, Outcome, Report, report_schema};
pub(crate) use self::row_counts::RowCounter;
