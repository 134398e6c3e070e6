//! Committing a statement's file rows as a snapshot, and changes of a table's definition.

mod alter;
mod changes;
mod conflicts;
mod delete_files;
mod manifests;
mod operator;
mod output;
mod snapshot;
mod touched;
mod transaction;

pub(crate) use self::alter::Alteration;
pub(super) use self::manifests::{Upkeep, count_mergeable};
pub(crate) use self::operator::{CommitExec, Replan};
pub(crate) use self::transaction::app_versions;
