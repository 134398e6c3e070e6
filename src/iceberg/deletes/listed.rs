//! Scanning some columns of files that have been listed already.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, new_null_array};
use datafusion::error::Result;

use super::context::Context;
use crate::engine::exec::{Emitter, Operator, Plan, Run};
use crate::engine::memory::Spool;
use crate::iceberg::definition::Definition;
use crate::iceberg::spec::{Field, Schema};
use crate::scan::ScanRequest;
use crate::table::{FileIndex, ReplayExec, TableSnapshot, file_rows};

/// Lists every file of a spool, in order, so that a file's id in a scan is its position there.
struct ListedFiles(Arc<Spool>);

impl fmt::Debug for ListedFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} files", self.0.rows())
    }
}

#[async_trait]
impl FileIndex for ListedFiles {
    async fn list(self: Arc<Self>, _: Arc<ReplayExec>, _: Run, output: Emitter) -> Result<()> {
        for batch in self.0.batches() {
            // A file with no statistics is pruned by its footer.
            let (schema, mut columns, rows) = batch?.into_parts();
            columns[file_rows::STATS] = new_null_array(columns[file_rows::STATS].data_type(), rows);
            output.emit(RecordBatch::try_new(schema, columns)?).await?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ScanOf {
    /// Each live row ends in its file's position in the list, and its own position in that file.
    Data,
    Deletes,
}

impl Context<'_> {
    /// Plans a scan of some columns of `files`.
    pub(super) fn scan(
        &self,
        files: &Arc<Spool>,
        fields: Vec<Field>,
        kind: ScanOf,
    ) -> Result<Plan> {
        let projection = (0..fields.len()).collect();
        // Two keys may be in one struct, and columns that were dropped may share a name.
        let renamed = |(field, number): (Field, usize)| Field {
            name: format!("{} ({number})", field.name),
            ..field
        };
        let columns = Schema::new(fields.into_iter().zip(1..).map(renamed).collect());
        let mut definition = Definition::try_new(&self.definition.table, columns)?;
        definition.needs_all_columns = kind == ScanOf::Deletes;
        let snapshot = Arc::new(TableSnapshot {
            store: Arc::clone(&self.paths.store),
            version: 0,
            definition: Arc::new(definition),
            index: Arc::new(ListedFiles(Arc::clone(files))),
        });
        let files = ReplayExec::of(&snapshot).over(vec![]);
        let scan = ScanRequest {
            snapshot,
            projection,
            filters: vec![],
            limit: None,
            is_target: kind == ScanOf::Data,
            keeps_files_whole: false,
            partitions: self.run.task.session_config().target_partitions(),
        };
        scan.plan_over(files)
    }
}
