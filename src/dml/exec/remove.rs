//! Deleting whole files, without reading them.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use futures::TryStreamExt;

use crate::delta::commit::Work;
use crate::delta::log::{Log, ReplayExec, Snapshot};
use crate::delta::protocol::features::Effect;
use crate::delta::protocol::file_rows;
use crate::delta::protocol::file_rows::FileRows;
use crate::delta::transaction::{ActionSink, Footprint, Operation, RowCounter, Transaction};
use crate::engine::exec::{Batches, Emitter, Operator, Run, produce};
use crate::scan::footer_rows;
use crate::storage::Store;

/// Plans `replay → remove`.
pub(crate) fn plan_truncate(log: &Arc<Log>, base: &Arc<Snapshot>) -> Result<Work> {
    let operation = Operation { name: "TRUNCATE", parameters: vec![] };
    let transaction = Transaction::begin(log, base, operation, Effect::DELETE)?;
    let transaction = Arc::new(transaction.with_footprint(Footprint::Deletes));
    Ok(Work { inputs: vec![plan_removal(ReplayExec::of(base), true)], transaction })
}

/// If it `counts_rows`, the statement reports those of the files as deleted.
pub(crate) fn plan_removal(files: ReplayExec, counts_rows: bool) -> Arc<dyn ExecutionPlan> {
    let remove = RemoveExec { store: Arc::clone(&files.snapshot.store), counts_rows };
    remove.over(vec![ReplayExec { stats: counts_rows, is_target: true, ..files }.over(vec![])])
}

/// Produces a `remove` for each file of its input. It holds one batch.
struct RemoveExec {
    store: Arc<Store>,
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
                    let stored = match file.stored_rows() {
                        Some(rows) => rows,
                        None => footer_rows(&self.store, &file, &run.budget).await?,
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
}

impl fmt::Display for RemoveExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("whole files")
    }
}
