//! Conflict detection: whether a statement that lost the race for a version can still commit.

mod checker;
mod file_history;
mod vector_union;
mod winner;

pub(crate) use self::checker::{ConflictChecker, log_changed};
