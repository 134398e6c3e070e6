//! The statements that attach Iceberg catalogs, and that define their namespaces and tables.

mod alter;
mod columns;
mod command;
mod create;

pub(super) use self::alter::to_alteration;
pub(crate) use self::command::Command;
pub(crate) use self::create::CreateIceberg;
