//! Weir as DataFusion sees it: a table provider, an analyzer rule, table functions, and SQL.

mod alter;
mod analyzer;
mod cast_names;
mod catalog;
mod columns;
mod create;
mod deferred;
mod derived;
mod effects;
mod entry;
mod files;
mod functions;
mod ignored;
mod inputs;
mod insert;
mod looks;
mod names;
mod negation;
mod parser;
mod pins;
mod pipes;
mod planner;
mod relation;
mod repairs;
mod roles;
mod row_ids;
mod set_field;
mod shorthand;
mod size;
mod statement_types;
mod statements;
mod stores;
mod suggest;
mod syntax;
mod table;
mod using;
mod values;
mod write;

pub(crate) use analyzer::{TakeOver, names_weir_table};
pub(crate) use catalog::Warehouse;
pub(crate) use derived::DerivedRelations;
#[cfg(any(test, fuzzing))]
pub(crate) use entry::plan_text;
pub(crate) use entry::run;
pub(crate) use functions::{MaintenanceCall, register_functions};
#[cfg(any(test, fuzzing))]
pub(crate) use inputs::Inputs;
pub(crate) use relation::LakeRelations;
pub use table::Table;
pub(crate) use table::TableFactory;
pub(crate) use write::Write;
