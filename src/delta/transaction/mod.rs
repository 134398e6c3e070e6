//! What a statement means to commit: its transaction, its actions and its counts.

mod actions;
mod app_versions;
mod definition;
mod outcome;

pub(crate) use self::actions::Actions;
pub(crate) use self::app_versions::skip_creation;
pub(crate) use self::definition::Transaction;
