//! Manifests and manifest lists, the Avro files that say which files a snapshot has.

mod entries;
mod entry;
mod list;
mod writer;

pub(crate) use self::entries::{Content, Entries, read_entries};
pub(crate) use self::entry::{
    DataFile, Entry, FILE_PATH_ID, FileKind, FileMetrics, POSITION_ID, Status,
};
pub(crate) use self::list::{Manifest, read_manifests};
pub(crate) use self::writer::{ManifestWriter, partition_type};
