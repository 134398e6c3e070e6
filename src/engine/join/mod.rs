//! A hash join that spills, for MERGE, subqueries and users' joins.

mod bloom;
mod definition;
mod filter;
mod index;
mod integer_set;
mod key_set;
mod operator;
mod probe;
mod ranges;
mod residual;
mod spilled;
mod table;

pub(crate) use self::bloom::Bloom;
pub(crate) use self::definition::{JoinExec, JoinKey, JoinKind, OutputColumns, pair_schema};
pub(crate) use self::filter::{DynamicFilters, KeyFilter};
pub(crate) use self::residual::renumber;
