//! Manifests and manifest lists, the Avro files that say which files a snapshot has.

mod entries;
mod list;

pub(crate) use self::entries::{Content, Entries, FILE_PATH_ID, POSITION_ID, read_entries};
pub(crate) use self::list::{Manifest, read_manifests};
