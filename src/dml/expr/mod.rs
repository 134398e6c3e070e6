//! The expressions of a statement that writes: its clauses, and the table's defaults and rules.

mod by_name;
mod clause;
mod columns;
mod defaults;
mod overlay;
mod planner;
mod reassociate;
mod rules;
pub(crate) mod spark;

pub(crate) use self::by_name::by_name;
pub use self::clause::MergeAction;
pub(crate) use self::clause::{BoundClause, Clause, Scopes, When};
pub(crate) use self::columns::{columns_of, is_within, used_in};
pub(crate) use self::defaults::{DEFAULT, check_default, default_function, or_default};
pub(crate) use self::overlay::Overlay;
pub(crate) use self::planner::{Planner, Queries, boolean};
pub(crate) use self::reassociate::reassociate;
pub(crate) use self::rules::{Check, Rules, RulesExec, columns, show};
pub(crate) use self::spark::{JavaMath, ParseText, to_spark_sql};
