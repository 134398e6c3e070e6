//! What a statement did, for its result.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::error::Result;

use super::backlog::Backlog;
use super::file::{ActionPurpose, FileAction};
use super::row_counts::RowCounts;
use super::snapshot::Version;

/// The counts of one statement.
#[derive(Debug, Clone, Default)]
pub(crate) struct Outcome {
    /// The table's version afterwards.
    pub version: Version,
    pub rows: RowCounts,
    pub files: FileCounts,
    /// Whether it followed a commit that removed or changed files.
    pub is_overtaken: bool,
    /// Whether it is maintenance that gave up some of its work to such a commit.
    pub is_cut_short: bool,
    /// Whether the table already had its application versions, so that it did nothing.
    pub is_skipped: bool,
}

/// Totals over some file actions.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct FileCounts {
    /// New data files. A file that is added again with a new deletion vector is not one.
    pub added: u64,
    pub bytes_added: u64,
    /// The new data files that are patched copies of others.
    pub patched: u64,
    pub vectors_added: u64,
    pub remove_actions: u64,
    pub remove_action_bytes: u64,
    pub readded_bytes: u64,
    pub change_files: u64,
    pub backlog_added: Backlog,
    /// The deleted rows of the entries that were removed.
    pub backlog_removed: u64,
    /// The rows of the files that have no row ids, if there are such files.
    pub rows_without_ids: Option<u64>,
}

/// The columns of a statement's one-row result.
pub(crate) type Report = &'static [(&'static str, fn(&Outcome) -> u64)];

pub(crate) fn report_schema(report: Report) -> SchemaRef {
    let fields = report.iter().map(|(name, _)| Field::new(*name, DataType::UInt64, false));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

impl FileCounts {
    /// Adds an action. `stored_rows` is asked only about a file that has deleted rows.
    pub(crate) fn count(&mut self, action: &FileAction, stored_rows: impl FnOnce() -> Option<u64>) {
        let backlog = || Backlog::new(action.bytes(), action.deleted_rows(), stored_rows);
        if action.purpose == ActionPurpose::RowIdBackfill {
            return;
        }
        self.patched += u64::from(action.purpose == ActionPurpose::Patch);
        if action.purpose == ActionPurpose::Feed {
            self.change_files += 1;
        } else if action.removed {
            self.remove_actions += 1;
            self.remove_action_bytes += action.bytes();
            self.backlog_removed += action.deleted_rows();
        } else if action.deletion_vector.is_some() && action.purpose == ActionPurpose::Plain {
            self.vectors_added += 1;
            self.readded_bytes += action.bytes();
            self.backlog_added.add(backlog());
        } else {
            self.added += 1;
            self.bytes_added += action.bytes();
            self.backlog_added.add(backlog());
        }
    }

    /// Data files that have left the table.
    pub(crate) fn removed(&self) -> u64 {
        self.remove_actions.saturating_sub(self.vectors_added)
    }

    pub(crate) fn bytes_removed(&self) -> u64 {
        self.remove_action_bytes.saturating_sub(self.readded_bytes)
    }
}

impl Outcome {
    pub(crate) fn to_batch(&self, report: Report) -> Result<RecordBatch> {
        let column = |value: u64| Arc::new(UInt64Array::from(vec![value])) as ArrayRef;
        let columns = report.iter().map(|(_, value)| column(value(self))).collect();
        Ok(RecordBatch::try_new(report_schema(report), columns)?)
    }
}
