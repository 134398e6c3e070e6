//! The plans of the statements that change a table.

mod adopt;
mod alter;
mod apply;
mod by_name;
mod change;
mod clause;
mod defaults;
mod edits;
mod gather;
mod insert;
mod marks;
mod number;
mod overlay;
mod partial;
mod patch;
mod planner;
mod reassociate;
mod remove;
mod replace;
mod restore;
mod rows;
mod rules;
mod settle;
mod spark;
mod subquery;
mod upsert;
mod way;

pub(crate) use adopt::{ADOPT_REPORT, plan_adoption};
pub(crate) use alter::plan_alteration;
pub(crate) use by_name::by_name;
pub(crate) use change::{Change, ChangeKind};
pub use clause::MergeAction;
pub(crate) use clause::{Clause, When};
pub(crate) use defaults::{DEFAULT, default_function, or_default};
pub(crate) use insert::Insert;
pub(crate) use planner::{Planner, Queries};
pub(crate) use reassociate::reassociate;
pub(crate) use remove::plan_truncate;
pub(crate) use restore::{RESTORE_REPORT, plan_restore};
pub(crate) use rules::Rules;
pub(crate) use spark::{cast_generated_columns, to_spark_sql};

use crate::txn::Report;

/// What DataFusion expects of a statement that changes rows.
pub(crate) const COUNT: Report =
    &[("count", |done| done.rows.inserted + done.rows.updated + done.rows.deleted)];

/// The same, of one that replaces rows with new ones.
pub(crate) const INSERTED: Report = &[("count", |done| done.rows.inserted)];
