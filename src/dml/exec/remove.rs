//! Deleting whole files, without reading them.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use futures::TryStreamExt;

use crate::engine::exec::{Batches, Emitter, Operator, Run, produce};
use crate::scan::footer_rows;
use crate::table::{
    ActionSink, Effect, FileRows, Footprint, Operation, PlannedWrite, ReplayExec, RowCounter,
    TableSnapshot, file_rows,
};

/// Plans `replay → remove`.
pub(crate) fn plan_truncate(base: &Arc<TableSnapshot>) -> Result<PlannedWrite> {
    base.definition.check_write(Effect::DELETE)?;
    Ok(PlannedWrite {
        definition: Arc::clone(&base.definition),
        operation: Operation { name: "TRUNCATE", parameters: vec![] },
        footprint: Footprint::Deletes,
        takes_app_versions: true,
        inputs: vec![plan_removal(ReplayExec::of(base), true)],
    })
}

/// Plans the removal of the files that a replay gives. With `counts_rows`, the statement reports
/// their rows as deleted.
pub(crate) fn plan_removal(files: ReplayExec, counts_rows: bool) -> Arc<dyn ExecutionPlan> {
    let remove = RemoveExec { base: Arc::clone(&files.snapshot), counts_rows };
    remove.over(vec![ReplayExec { stats: counts_rows, is_target: true, ..files }.over(vec![])])
}

/// Produces a `remove` for each file of its input. It holds one batch.
struct RemoveExec {
    base: Arc<TableSnapshot>,
    counts_rows: bool,
}

impl RemoveExec {
    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        let (mut input, mut actions) =
            (run.input(0)?, ActionSink::new(output.clone(), &run.budget));
        let counter = RowCounter::default();
        while let Some(files) = input.try_next().await? {
            for file in FileRows(&files).actions() {
                if self.counts_rows {
                    let stored = match self.base.definition.stored_rows(&file) {
                        Some(rows) => rows,
                        None => footer_rows(&self.base.store, &file, &run.budget).await?,
                    };
                    counter.counts().deleted += stored.saturating_sub(file.deleted_rows());
                }
                actions.push(file.removal(true)).await?;
            }
        }
        actions.flush().await?;
        counter.emit(&output).await
    }
}

impl Operator for RemoveExec {
    const NAME: &'static str = "WeirRemoveExec";

    fn schema(&self) -> SchemaRef {
        file_rows::schema()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| self.run(run, output))])
    }

    fn details(&self) -> String {
        String::from("whole files")
    }
}
