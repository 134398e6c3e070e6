//! The plans of INSERT, DELETE, UPDATE and MERGE.

mod apply;
mod change;
mod clause;
mod insert;
mod marks;
mod planner;
mod remove;
mod rows;
mod settle;
mod subquery;

pub(crate) use change::{Change, ChangeKind};
pub use clause::MergeAction;
pub(crate) use clause::{Clause, When};
pub(crate) use insert::{Insert, assign, by_name};
pub(crate) use planner::Planner;
pub(crate) use remove::plan_truncate;

use crate::txn::Report;

/// What DataFusion expects of a statement that changes rows.
pub(crate) const COUNT: Report =
    &[("count", |done| done.rows_inserted + done.rows_updated + done.rows_deleted)];
