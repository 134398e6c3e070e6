//! Deleting the files that a table no longer needs.

mod anti_join;
pub(crate) mod clean_log;
pub(crate) mod data_files;
mod delete_table;
pub(crate) mod erase;
pub(crate) mod needed;

pub(crate) use self::data_files::{ListExpiredExec, Retention};
pub(crate) use self::delete_table::DeleteTableExec;
pub(crate) use self::erase::ERASE_STEPS;
