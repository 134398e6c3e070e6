//! Planning each kind of statement.

mod alter;
mod analyzer;
mod catalog;
pub(crate) mod changes;
mod columns;
mod create;
mod effects;
pub(crate) mod insert;
pub(crate) mod pipes;
mod planner;
mod set_field;
pub(crate) mod stores;

pub(crate) use self::analyzer::{TakeOver, names_weir_table};
pub(crate) use self::catalog::{CatalogStatement, take_over};
pub(crate) use self::columns::to_type;
pub(crate) use self::create::Create;
pub(crate) use self::planner::{SqlPlanner, prepare_for_sql};
