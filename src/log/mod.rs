//! Reading the log: finding its files, pinning a version, and replaying it as a stream.

pub(crate) mod checkpoint;
pub(crate) mod commit;
pub(crate) mod history;
mod reads;
mod replay;
mod seen;
pub(crate) mod segment;
mod snapshot;
pub(crate) mod transactions;

pub(crate) use reads::ReadSet;
pub(crate) use replay::{FileFilter, Replay};
pub(crate) use seen::{Insert, Seen, write_key};
pub(crate) use snapshot::{Log, Snapshot};
