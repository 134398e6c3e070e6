//! Deciding whether a statement that lost a race for a version can follow the winners.

mod checker;
mod file_history;
mod vector_union;
mod winner;

pub(crate) use self::checker::{ConflictChecker, log_changed};
