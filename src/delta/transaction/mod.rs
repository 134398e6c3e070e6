//! What a statement means to commit: its transaction, its actions and its counts.

mod actions;
mod app_versions;
mod definition;
mod options;
mod outcome;

pub(crate) use self::actions::Actions;
pub(crate) use self::app_versions::{AppVersions, VersionGuard, skip_creation};
pub(crate) use self::definition::Transaction;
pub use self::options::CommitOptions;
