//! The stand-in for `UnionExec`, all of whose inputs run at once.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_plan::union::UnionExec;
use futures::TryStreamExt;

use crate::engine::exec::{
    Batches, ColumnSource, Emitter, Operator, Plan, Run, produce_for, spawn,
};
use crate::engine::memory::batch;

/// The input that is being read, and the one that is getting ready.
const INPUTS_AT_ONCE: usize = 2;

pub(super) fn stand_in(plan: &Plan, config: &ConfigOptions) -> Result<Option<Plan>> {
    let Some(union) = plan.downcast_ref::<UnionExec>() else { return Ok(None) };
    let concat =
        ConcatExec { schema: plan.schema(), partitions: config.execution.target_partitions };
    Ok(Some(concat.equal_to(plan, union.inputs().clone())))
}

/// Gives the rows of one input after another. Each input runs on every core.
struct ConcatExec {
    schema: SchemaRef,
    partitions: usize,
}

impl ConcatExec {
    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        let (mut waiting, mut running) = (0..run.input_count(), VecDeque::new());
        loop {
            for input in waiting.by_ref().take(INPUTS_AT_ONCE - running.len()) {
                let rows = run.input(input)?;
                running.push_back(spawn(1, |ahead| async move { ahead.forward(rows).await }));
            }
            let Some(mut input) = running.pop_front() else { return Ok(()) };
            while let Some(rows) = input.try_next().await? {
                let (_, columns, count) = rows.into_parts();
                output.emit(batch::assemble(self.schema(), columns, count)?).await?;
            }
        }
    }
}

impl Operator for ConcatExec {
    const NAME: &'static str = "WeirUnionExec";
    const SHARES_WORK: bool = true;

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn partitions(&self) -> usize {
        self.partitions
    }

    fn source_of(&self, column: usize) -> Option<ColumnSource> {
        Some(ColumnSource::EveryInput { column })
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(produce_for(self.partitions, &run.budget.clone(), |output| self.run(run, output)))
    }

    fn details(&self) -> String {
        format!("at_once={INPUTS_AT_ONCE}")
    }
}
