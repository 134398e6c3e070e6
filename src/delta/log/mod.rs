//! Reading the log: finding its files, pinning a version, and replaying it as a stream.

mod by_key;
mod cache;
pub(crate) mod checkpoint;
pub(crate) mod checksum;
mod commit;
mod file_index;
pub(crate) mod files;
pub(crate) mod history;
pub(crate) mod keyed;
mod listing;
mod pass;
mod reads;
mod replay;
mod seen;
mod segment;
pub(crate) mod snapshot;

pub(crate) use self::by_key::{FileActionSorter, FirstAndLast};
pub(crate) use self::checkpoint::{ADD, REMOVE};
pub(crate) use self::commit::CommitReader;
pub(crate) use self::files::{
    Checkpoint, DROP_MARKER, LAST_CHECKPOINT, LOG_FOLDER, LogFileName, Naming, SIDECARS,
    commit_path, has_log, is_in_log, starts_with_version,
};
pub(crate) use self::history::{CommitInfo, find_version_at, first_later_file, version_at};
pub(crate) use self::keyed::{DomainLine, Keyed, TxnLine, newest};
pub(crate) use self::listing::{checkpoint_before, oldest_version, read_hint, retained_commits};
pub(crate) use self::reads::ReadSet;
pub(crate) use self::seen::{Insertion, SeenFiles, write_key};
pub(crate) use self::segment::{Segment, version_after};
pub(crate) use self::snapshot::{Log, Snapshot};
