//! The plans of the statements that change a table.

mod exec;
mod expr;
mod plan;

pub(crate) use self::exec::{ApplyExec, MatchExec, PartialUpdate, WriteExec, plan_truncate};
pub use self::expr::MergeAction;
pub(crate) use self::expr::{
    BoundClause, Check, Clause, DEFAULT, JavaMath, Overlay, ParseText, Planner, Queries, Rules,
    RulesExec, When, by_name, check_default, columns, default_function, or_default, reassociate,
    spark, to_spark_sql,
};
pub(crate) use self::plan::{Change, ChangeKind, Insert};
use crate::table::Report;

/// The result that DataFusion expects of a statement that changes rows.
pub(crate) const COUNT: Report =
    &[("count", |done| done.rows.inserted + done.rows.updated + done.rows.deleted)];

/// The result of a statement that replaces rows with new ones.
pub(crate) const INSERTED: Report = &[("count", |done| done.rows.inserted)];
