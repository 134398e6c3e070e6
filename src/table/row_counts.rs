//! What a statement's operators have counted, which travels to the commit among their actions.

use std::collections::BTreeMap;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::file::{ActionPurpose, FileAction};
use crate::engine::exec::Emitter;
use crate::table::file_rows;

/// What a statement did to the table's rows, which its file actions do not show.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct RowCounts {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
    /// The rows that it moved to other files as they were.
    pub copied: u64,
    /// The files whose remaining rows it encoded again, or that it left none of.
    pub files_rewritten: u64,
    /// The last value that it gave each identity column, by position. Only one operator of a
    /// statement gives out such values.
    pub high_water_marks: BTreeMap<usize, i64>,
}

impl RowCounts {
    /// Adds the counts of an action whose purpose is [`ActionPurpose::Counts`].
    pub(crate) fn add(&mut self, action: &FileAction) -> Result<()> {
        let json = action.stats.as_deref().unwrap_or_default();
        let other: Self = serde_json::from_str(json).map_err(std::io::Error::from)?;
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.deleted += other.deleted;
        self.copied += other.copied;
        self.files_rewritten += other.files_rewritten;
        self.high_water_marks.extend(other.high_water_marks);
        Ok(())
    }

    fn to_file_rows(&self) -> Result<RecordBatch> {
        let stats = Some(serde_json::to_string(self).map_err(std::io::Error::from)?);
        file_rows::encode(&[FileAction {
            stats,
            purpose: ActionPurpose::Counts,
            ..Default::default()
        }])
    }
}

/// The counts of one execution of an operator, which its tasks share.
#[derive(Debug, Default)]
pub(crate) struct RowCounter(Mutex<RowCounts>);

impl RowCounter {
    pub(crate) fn counts(&self) -> MutexGuard<'_, RowCounts> {
        self.0.lock()
    }

    /// Sends the counts to the commit, once the operator's work is done.
    pub(crate) async fn emit(&self, actions: &Emitter) -> Result<()> {
        let row = self.counts().to_file_rows()?;
        actions.emit(row).await
    }
}
