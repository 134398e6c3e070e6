//! What a statement did, for its result and for the history.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::error::Result;

use super::row_counts::RowCounts;
use crate::delta::protocol::Version;
use crate::delta::protocol::action::{ActionPurpose, FileAction};
use crate::delta::protocol::backlog::Backlog;
use crate::delta::protocol::checksum::Totals;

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

/// What some file actions come to.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct FileCounts {
    /// New data files. A file that is added again with a new deletion vector is not one.
    pub added: u64,
    pub bytes_added: u64,
    /// Those of them that are patches of others.
    patched: u64,
    vectors_added: u64,
    remove_actions: u64,
    remove_action_bytes: u64,
    readded_bytes: u64,
    change_files: u64,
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
    /// Data files that have left the table.
    pub(crate) fn removed(&self) -> u64 {
        self.remove_actions.saturating_sub(self.vectors_added)
    }

    pub(crate) fn bytes_removed(&self) -> u64 {
        self.remove_action_bytes.saturating_sub(self.readded_bytes)
    }

    /// What the `add` actions come to.
    pub(crate) fn entries_added(&self) -> Totals {
        let (files, bytes) =
            (self.added + self.vectors_added, self.bytes_added + self.readded_bytes);
        Totals { files, bytes, deleted_rows: Some(self.backlog_added.deleted_rows) }
    }

    /// What the `remove` actions come to.
    pub(crate) fn entries_removed(&self) -> Totals {
        let (files, bytes) = (self.remove_actions, self.remove_action_bytes);
        Totals { files, bytes, deleted_rows: Some(self.backlog_removed) }
    }

    pub(super) fn record(&mut self, action: &FileAction) {
        if action.lacks_row_ids() {
            let rows = self.rows_without_ids.get_or_insert(0);
            *rows = rows.saturating_add(action.stored_rows().unwrap_or(0));
        }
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
            self.backlog_added.add(Backlog::of(action));
        } else {
            self.added += 1;
            self.bytes_added += action.bytes();
            self.backlog_added.add(Backlog::of(action));
        }
    }
}

impl Outcome {
    pub(crate) fn to_batch(&self, report: Report) -> Result<RecordBatch> {
        let column = |value: u64| Arc::new(UInt64Array::from(vec![value])) as ArrayRef;
        let columns = report.iter().map(|(_, value)| column(value(self))).collect();
        Ok(RecordBatch::try_new(report_schema(report), columns)?)
    }

    /// The `operationMetrics` of an operation, under the names that Spark gives them.
    pub(crate) fn metrics(&self, operation: &str) -> Vec<(&'static str, u64)> {
        let files = [
            ("numAddedFiles", self.files.added),
            ("numRemovedFiles", self.files.removed()),
            ("numAddedBytes", self.files.bytes_added),
            ("numRemovedBytes", self.files.bytes_removed()),
            ("numDeletionVectorsAdded", self.files.vectors_added),
        ];
        let changes = ("numAddedChangeFiles", self.files.change_files);
        let (added, removed) = (self.files.entries_added(), self.files.entries_removed());
        match operation {
            "MERGE" => vec![
                ("numTargetRowsInserted", self.rows.inserted),
                ("numTargetRowsUpdated", self.rows.updated),
                ("numTargetRowsDeleted", self.rows.deleted),
                ("numTargetRowsCopied", self.rows.copied),
                ("numTargetFilesPatched", self.files.patched),
                ("numTargetFilesRewritten", self.rows.files_rewritten),
                ("numTargetFilesAdded", self.files.added),
                ("numTargetFilesRemoved", self.files.removed()),
                ("numTargetDeletionVectorsAdded", self.files.vectors_added),
                ("numTargetBytesAdded", self.files.bytes_added),
                ("numTargetBytesRemoved", self.files.bytes_removed()),
                ("numTargetChangeFilesAdded", self.files.change_files),
            ],
            "DELETE" | "TRUNCATE" => {
                [&[("numDeletedRows", self.rows.deleted), changes], &files[..]].concat()
            }
            "UPDATE" => {
                let own = [
                    ("numUpdatedRows", self.rows.updated),
                    ("numCopiedRows", self.rows.copied),
                    ("numPatchedFiles", self.files.patched),
                    ("numRewrittenFiles", self.rows.files_rewritten),
                    changes,
                ];
                [&own, &files[..]].concat()
            }
            "OPTIMIZE" | "REORG" => files.to_vec(),
            "RESTORE" => vec![
                ("numRestoredFiles", added.files),
                ("restoredFilesSize", added.bytes),
                ("numRemovedFiles", removed.files),
                ("removedFilesSize", removed.bytes),
            ],
            "CONVERT" => vec![("numConvertedFiles", added.files)],
            _ if operation != "WRITE" && !operation.starts_with("CREATE") => vec![],
            _ => vec![
                ("numFiles", self.files.added),
                ("numOutputRows", self.rows.inserted),
                ("numOutputBytes", self.files.bytes_added),
                ("numRemovedFiles", self.files.removed()),
            ],
        }
    }
}
