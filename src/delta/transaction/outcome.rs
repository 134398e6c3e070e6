//! Counting file actions, and the metrics that the history shows of them.

use crate::delta::protocol::checksum::Totals;
use crate::table::{FileAction, FileCounts, Outcome};

impl FileCounts {
    /// The totals of the `add` actions.
    pub(crate) fn entries_added(&self) -> Totals {
        let (files, bytes) =
            (self.added + self.vectors_added, self.bytes_added + self.readded_bytes);
        Totals { files, bytes, deleted_rows: Some(self.backlog_added.deleted_rows) }
    }

    /// The totals of the `remove` actions.
    pub(crate) fn entries_removed(&self) -> Totals {
        let (files, bytes) = (self.remove_actions, self.remove_action_bytes);
        Totals { files, bytes, deleted_rows: Some(self.backlog_removed) }
    }

    pub(super) fn record(&mut self, action: &FileAction) {
        if action.lacks_row_ids() {
            let rows = self.rows_without_ids.get_or_insert(0);
            *rows = rows.saturating_add(action.stored_rows().unwrap_or(0));
        }
        self.count(action, || action.stored_rows());
    }
}

impl Outcome {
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
