//! Planning each kind of statement.

mod alter;
mod analyzer;
mod catalog;
mod changes;
mod columns;
mod create;
mod effects;
mod iceberg;
mod insert;
mod inspect;
pub(crate) mod pipes;
mod planner;
mod set_field;
mod show_create;
mod statement;
mod stores;

pub(crate) use self::analyzer::TakeOver;
pub(crate) use self::catalog::intercept_ddl;
pub(crate) use self::planner::SqlPlanner;
pub(crate) use self::set_field::SetField;
pub(crate) use self::statement::Planned;
