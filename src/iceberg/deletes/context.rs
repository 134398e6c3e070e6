//! What the steps that apply deletes share.

use std::sync::Arc;

use datafusion::error::Result;
use roaring::RoaringTreemap;

use crate::engine::exec::Run;
use crate::engine::memory::{InputLimit, SpoolGroup};
use crate::iceberg::definition::Definition;
use crate::iceberg::file_row::FileList;
use crate::iceberg::paths::Paths;
use crate::table::{Descriptor, FileAction};

pub(super) struct Context<'a> {
    pub definition: &'a Arc<Definition>,
    pub paths: &'a Paths,
    pub run: &'a Run,
    pub spools: SpoolGroup,
}

impl Context<'_> {
    pub(super) fn new_list(&self) -> FileList {
        FileList::new(self.spools.spool(), &self.run.budget)
    }

    /// Refuses a data file's deleted rows if they are too many to hold.
    pub(super) fn admit(&self, file: &FileAction, deleted: &mut RoaringTreemap) -> Result<()> {
        if deleted.serialized_size() > self.run.budget.allowance(InputLimit::DeletionVector) {
            deleted.optimize();
        }
        let subject = format_args!("the deletion vector of '{}'", file.path);
        self.run.budget.admit(InputLimit::DeletionVector, deleted.serialized_size(), subject)
    }
}

/// A data file with this vector in place of any that it had.
pub(super) fn with_vector(file: FileAction, mut deleted: RoaringTreemap) -> Result<FileAction> {
    deleted.optimize();
    let vector = (!deleted.is_empty()).then(|| Descriptor::inline(&deleted)).transpose()?;
    Ok(FileAction { deletion_vector: vector, ..file })
}
