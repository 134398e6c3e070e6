//! New deletion vectors, on their way to a commit.

use datafusion::error::Result;
use roaring::RoaringTreemap;

use crate::table::{Descriptor, FileAction, VectorPack};

/// Keeps each vector in its file's row, and so never has an object to write. The commit writes the
/// delete files, since their entries need their sizes.
pub(crate) struct InlineVectors;

impl VectorPack for InlineVectors {
    fn push(&mut self, file: FileAction, deleted: &RoaringTreemap, _: u64) -> Result<FileAction> {
        Ok(FileAction { deletion_vector: Some(Descriptor::inline(deleted)?), ..file })
    }

    fn size(&self) -> usize {
        0
    }

    fn take(&mut self) -> (String, Vec<u8>) {
        Default::default()
    }
}
