//! Weir's SQL: parsing a statement, finding what it names, and planning it.

mod entry;
mod files;
mod functions;
mod parse;
mod plan;
mod repair;
mod resolve;

#[cfg(any(test, fuzzing))]
pub(crate) use self::entry::plan_text;
pub(crate) use self::entry::{plan_stored_query, run};
pub(crate) use self::functions::{MaintenanceCall, register_functions};
pub(crate) use self::plan::{TakeOver, names_weir_table};
pub(crate) use self::repair::DerivedRelations;
pub(crate) use self::resolve::LakeRelations;
