//! Manifests and manifest lists, the Avro files that say which files a snapshot has.

mod entries;
mod list;

use datafusion::error::Result;

pub(crate) use self::entries::{Content, Entries, FILE_PATH_ID, POSITION_ID, read_entries};
pub(crate) use self::list::{Manifest, read_manifests};
use crate::error::error;

/// The value of a field that the specification requires.
fn required<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| {
        error!(Damaged, "a manifest, or the list of them, has no {name}; restore it from a backup")
    })
}
