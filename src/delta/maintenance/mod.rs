//! The maintenance that is Delta's own: checkpoints, cleaning the log, vacuum and erasure.

mod clean_log;
mod delete_table;
mod erase;
mod needed;
mod steps;
mod vacuum;

pub(crate) use self::delete_table::DeleteTableExec;
pub(crate) use self::erase::ERASE_STEPS;
