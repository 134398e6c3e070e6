//! The Delta Lake format: its log, and how commits are made to it.

pub(crate) mod change_feed;
pub(crate) mod checkpoint;
pub(crate) mod commands;
pub(crate) mod commit;
mod conflict;
mod files;
pub(crate) mod lease;
pub(crate) mod log;
pub(crate) mod maintenance;
pub(crate) mod protocol;
pub(crate) mod transaction;
