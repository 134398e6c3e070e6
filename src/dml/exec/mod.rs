//! The operators that write rows, and that change and remove files.

mod apply;
mod edits;
mod file_changes;
mod matched_files;
mod matching;
mod partial;
mod patch;
mod remove;
mod shuffle;
mod update_strategy;
pub(crate) mod upsert;
mod write;

pub(crate) use self::apply::ApplyExec;
pub(crate) use self::matching::MatchExec;
pub(crate) use self::partial::{PartialUpdate, changed_columns};
pub(crate) use self::remove::{plan_removal, plan_truncate};
pub(crate) use self::upsert::SourceKeysExec;
pub(crate) use self::write::WriteExec;
