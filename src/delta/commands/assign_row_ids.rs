//! Turning row tracking on for a table that has files.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use futures::TryStreamExt;

use crate::delta::log::Snapshot;
use crate::delta::protocol::definition::Definition;
use crate::delta::protocol::stats::with_absent_columns;
use crate::engine::exec::{Batches, Emitter, Operator, Run, produce};
use crate::scan::footer_rows;
use crate::table::{
    ActionPurpose, ActionSink, FileAction, FileFilter, FileRows, ReplayExec, file_rows,
};

/// Produces an `add` for each input file, so that the commit assigns it row ids. It holds one
/// batch, and opens only the files that have no row count in the log.
pub(super) struct NumberRowsExec {
    base: Arc<Snapshot>,
    new: Arc<Definition>,
}

impl NumberRowsExec {
    /// Plans `replay → number`.
    pub(crate) fn plan(base: &Arc<Snapshot>, new: &Arc<Definition>) -> Arc<dyn ExecutionPlan> {
        let files = ReplayExec { filter: Some(Arc::new(WithoutIds)), ..base.replay() };
        Self { base: Arc::clone(base), new: Arc::clone(new) }.over(vec![files.over(vec![])])
    }

    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        // If this statement names the materialised row-tracking columns, no file has them yet.
        let is_new = self.base.definition.stored_id_columns().is_none();
        let absent =
            Vec::from_iter(self.new.stored_id_columns().into_iter().flatten().filter(|_| is_new));
        let (mut input, mut actions) = (run.input(0)?, ActionSink::new(output, &run.budget));
        while let Some(files) = input.try_next().await? {
            for file in FileRows(&files).actions() {
                let rows = match file.stored_rows() {
                    Some(rows) => rows,
                    None => footer_rows(&self.base.store, &file, &run.budget).await?,
                };
                let stats = Some(with_absent_columns(file.stats.as_deref(), rows, &absent));
                let purpose = ActionPurpose::RowIdBackfill;
                actions.push(FileAction { stats, data_change: false, purpose, ..file }).await?;
            }
        }
        actions.flush().await
    }
}

/// Keeps the files that lack row ids. As the replay's filter, it also means that a concurrent
/// commit whose new files have ids is no conflict.
struct WithoutIds;

impl FileFilter for WithoutIds {
    fn keep(&self, files: &RecordBatch) -> Result<BooleanBuffer> {
        let fresh = (0..files.num_rows()).map(|row| FileRows(files).fresh(row));
        Ok(fresh.map(|fresh| fresh.first_id.and(fresh.version).is_none()).collect())
    }
}

impl fmt::Display for WithoutIds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("no row ids")
    }
}

impl Operator for NumberRowsExec {
    const NAME: &'static str = "WeirNumberRowsExec";

    fn schema(&self) -> SchemaRef {
        file_rows::schema()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| self.run(run, output))])
    }

    fn details(&self) -> String {
        format!("table={}", self.base.store.name())
    }
}
