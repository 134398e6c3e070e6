//! The inputs of a fragment, which the coordinator computes.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;

use crate::engine::exec::{Batches, ColumnSource, Operator, Plan, Run, produce};
use crate::engine::memory::Spool;

/// The input that lists a task's files. The build sides of the joins follow, from the lowest.
pub(super) const FILES: usize = 0;

/// An extension with the rows of each input of one task.
pub(super) struct TaskInputs(pub Vec<Arc<Spool>>);

/// Where a fragment takes one of its inputs. In a task it gives that task's rows, as often as it is
/// started. Otherwise it passes on the rows of the plan below, which only the coordinator has.
pub(super) struct FeedExec {
    pub input: usize,
    pub schema: SchemaRef,
}

impl FeedExec {
    pub(super) fn of(input: usize, plan: &Plan) -> Plan {
        Self { input, schema: plan.schema() }.over(vec![Arc::clone(plan)])
    }
}

impl Operator for FeedExec {
    const NAME: &'static str = "WeirFeedExec";

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn source_of(&self, column: usize) -> Option<ColumnSource> {
        // On a worker it has no input.
        Some(ColumnSource::EveryInput { column })
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let Some(inputs) = run.extension::<TaskInputs>() else { return Ok(vec![run.input(0)?]) };
        Ok(vec![produce(move |output| async move {
            output.emit_all(inputs.0[self.input].batches()).await
        })])
    }

    fn details(&self) -> String {
        let part = if self.input == FILES { "a share" } else { "all rows" };
        format!("from the coordinator, {part} to each task")
    }
}
