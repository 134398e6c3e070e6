//! Merging a statement's deletion vector with those that concurrent commits gave the same file.

use std::sync::Arc;

use datafusion::error::Result;
use roaring::RoaringTreemap;

use super::file_history::WinnerStep;
use crate::engine::memory::Budget;
use crate::scan::footer_rows;
use crate::table::{FileAction, TableSnapshot, Version};
use crate::write::{VectorWriter, stored_rows};

/// The result of merging the deletion vectors of one file.
pub(super) enum Union {
    Actions {
        /// A `remove` of the winners' entry, and an `add` with both sets of rows deleted. There is
        /// no `add` if no row is left, and no action if the winners already deleted all our rows.
        actions: Vec<FileAction>,
        /// How many of the statement's rows the winners had deleted already.
        shared_rows: u64,
    },
    /// The winner at this version deleted a row that the statement changes, or restored a row.
    Clash(Version),
}

pub(super) struct VectorUnion<'a> {
    pub table: Arc<TableSnapshot>,
    pub vectors: VectorWriter,
    /// Whether a winner may delete the same rows as the statement without a conflict.
    pub may_share_rows: bool,
    pub budget: &'a Budget,
}

impl VectorUnion<'_> {
    /// Merges the statement's `remove` and `add` of a file with the winners' `steps`, each of which
    /// replaced or removed the file's entry. Three of the file's vectors are in memory at once.
    pub(super) async fn unite(
        &mut self,
        remove: &FileAction,
        add: Option<&FileAction>,
        steps: &[WinnerStep],
    ) -> Result<Union> {
        let mut theirs = self.table.deleted_rows(remove, self.budget).await?;
        let ours = self.deleted(remove, add).await? - &theirs;
        for step in steps {
            let next = self.deleted(remove, step.added.as_ref()).await?;
            if !theirs.is_subset(&next) || !(self.may_share_rows || ours.is_disjoint(&next)) {
                return Ok(Union::Clash(step.version));
            }
            theirs = next;
        }
        let (mut actions, shared_rows) = (vec![], ours.intersection_len(&theirs));
        if let Some(live) = steps.last().and_then(|step| step.added.clone())
            && shared_rows < ours.len()
        {
            let both = ours | theirs;
            let stored = stored_rows(&self.table, &live, &both, self.budget).await?;
            actions.push(live.removal(true));
            actions.extend(self.vectors.hide(live, both, stored).await?);
        }
        Ok(Union::Actions { actions, shared_rows })
    }

    /// The rows of `file` that `entry` deletes, or all rows if the file no longer has an entry.
    async fn deleted(
        &self,
        file: &FileAction,
        entry: Option<&FileAction>,
    ) -> Result<RoaringTreemap> {
        if let Some(entry) = entry {
            return self.table.deleted_rows(entry, self.budget).await;
        }
        let mut all = RoaringTreemap::new();
        all.insert_range(0..footer_rows(&self.table.store, file, self.budget).await?);
        Ok(all)
    }
}
