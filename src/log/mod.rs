//! Reading the log: finding its files, pinning a version, and replaying it as a stream.

mod by_key;
mod cache;
pub(crate) mod checkpoint;
pub(crate) mod checksum;
pub(crate) mod commit;
pub(crate) mod files;
pub(crate) mod history;
pub(crate) mod keyed;
mod listing;
mod pass;
mod reads;
mod replay;
mod seen;
pub(crate) mod segment;
mod snapshot;

pub(crate) use by_key::{ByKey, Ends};
pub(crate) use cache::{CachedFiles, FileEstimate, FileTotals};
pub(crate) use reads::ReadSet;
pub(crate) use replay::{FileFilter, ReplayExec};
pub(crate) use seen::{Insertion, SeenFiles, write_key};
pub(crate) use snapshot::{Log, Snapshot};
