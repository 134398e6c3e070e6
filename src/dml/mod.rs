//! The plans of INSERT, DELETE, UPDATE and MERGE.

mod apply;
mod assign;
mod change;
mod clause;
mod insert;
mod marks;
mod null_logic;
mod planner;
mod remove;
mod rows;
mod settle;
mod subquery;

pub(crate) use assign::{assign, by_name, convert_to};
pub(crate) use change::{Change, ChangeKind};
pub use clause::MergeAction;
pub(crate) use clause::{Clause, When};
pub(crate) use insert::Insert;
pub(crate) use null_logic::keep_null_logic;
pub(crate) use planner::{Planner, Queries};
pub(crate) use remove::plan_truncate;
pub(crate) use subquery::has_subquery;

use crate::txn::Report;

/// What DataFusion expects of a statement that changes rows.
pub(crate) const COUNT: Report =
    &[("count", |done| done.rows_inserted + done.rows_updated + done.rows_deleted)];
