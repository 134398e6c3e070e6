//! The statements that work on a Delta table's log: ALTER TABLE, RESTORE and `lake_add_files`.

mod adopt;
mod alter;
mod assign_row_ids;
mod clone;
mod generated;
mod restore;

pub(crate) use self::adopt::{ADOPT_REPORT, plan_adoption};
pub(crate) use self::alter::plan_alteration;
pub(crate) use self::clone::{CLONE_REPORT, plan_clone};
pub(crate) use self::generated::cast_generated_columns;
pub(crate) use self::restore::{RESTORE_REPORT, plan_restore};
