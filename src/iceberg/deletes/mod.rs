//! Turning a snapshot's delete files into one deletion vector for each data file.

mod context;
mod equality;
mod equality_join;
mod listed;
mod positions;

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::error::Result;

use self::context::Context;
use self::equality::EqualityDeletes;
use self::equality_join::EqualityKey;
use self::positions::PositionDeletes;
use super::definition::Definition;
use super::file_row::{FileList, file_row};
use super::manifest::{Content, Entries};
use super::paths::Paths;
use crate::engine::exec::Run;
use crate::engine::memory::{Share, Spool, SpoolGroup};
use crate::error::bail;
use crate::table::{Descriptor, FileAction};

/// Takes all of a scan's delete files, then all of its data files, and returns the data files with
/// their vectors.
///
/// # Algorithm
///
/// The list of data files passes through [`PositionDeletes`], and then through one
/// [`EqualityDeletes`] for each set of key columns. A vector that they make is held in its file's row.
///
/// # When memory runs out
///
/// Every list, sort and join spills. Only one file's vector must be in memory whole.
pub(super) struct Deletes<'a> {
    context: Context<'a>,
    positions: PositionDeletes,
    equality: BTreeMap<EqualityKey, EqualityDeletes>,
    data_files: FileList,
}

impl<'a> Deletes<'a> {
    pub(super) fn new(definition: &'a Arc<Definition>, paths: &'a Paths, run: &'a Run) -> Self {
        let spools =
            SpoolGroup::new(&run.budget, "Weir file lists", run.budget.share(Share::Spool));
        let context = Context { definition, paths, run, spools };
        let (positions, data_files) = (PositionDeletes::new(&context), context.new_list());
        Self { context, positions, equality: BTreeMap::new(), data_files }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.positions.is_empty() && self.equality.is_empty()
    }

    pub(super) fn add_delete_file(&mut self, entries: &Entries, row: usize) -> Result<()> {
        let Context { definition, paths, .. } = self.context;
        let file = file_row(entries, row, &[], paths)?;
        match entries.content(row)? {
            Content::Data => bail!(Damaged, "a delete manifest has the data file '{}'", file.path),
            Content::Vector { target, bytes } => {
                let vector =
                    Descriptor::stored(file.path.clone(), bytes, entries.record_count(row))?;
                self.positions.add_vector(paths.logged(target)?, vector, &file)
            }
            Content::Positions { target } => {
                self.positions.add_file(file, target.and_then(|own| paths.logged(own).ok()))
            }
            Content::Equality(ids) => {
                let is_global = definition.table.spec(entries.spec_id)?.is_unpartitioned();
                let deletes = self.equality.entry(EqualityKey { ids, is_global });
                deletes.or_insert_with(|| EqualityDeletes::new(&self.context)).add_file(file)
            }
        }
    }

    pub(super) fn add_data_file(&mut self, file: FileAction) -> Result<()> {
        self.data_files.push(file)
    }

    pub(super) async fn apply(self) -> Result<Spool> {
        let mut files = self.positions.apply(self.data_files.finish()?, &self.context).await?;
        for (key, deletes) in self.equality {
            files = deletes.apply(&key, files, &self.context).await?;
        }
        Ok(files)
    }
}
