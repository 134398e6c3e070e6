//! Starting the inputs of an operator.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlanProperties;
use futures::{StreamExt, TryStreamExt, stream};

use super::Plan;
use super::operator::OperatorExec;
use super::run::Run;
use super::sharing::SharedExecution;
use super::tasks::{Batches, chain_surplus, merge, share};
use crate::engine::memory::{Budget, InputLimit, Widths, batch};
use crate::settings::Settings;

impl Run {
    /// Starts every partition of an input.
    pub(crate) fn partitions(&self, input: usize) -> Result<Vec<Batches>> {
        self.partitions_of(&self.inputs[input])
    }

    pub(crate) fn partitions_of(&self, plan: &Plan) -> Result<Vec<Batches>> {
        Ok(execute_all(plan, &self.task)?.into_iter().map(|rows| self.split(rows)).collect())
    }

    /// Starts the partitions of an input that correspond to the ones being executed.
    pub(crate) fn same_partitions(&self, input: usize) -> Result<Vec<Batches>> {
        let Some(partition) = self.only_partition else { return self.partitions(input) };
        Ok(vec![self.split(self.inputs[input].execute(partition, Arc::clone(&self.task))?.boxed())])
    }

    /// Bounds batches in bytes, which DataFusion's operators do only in rows.
    fn split(&self, batches: Batches) -> Batches {
        let budget = self.budget.clone();
        let split = move |rows| {
            budget.trim_heap();
            stream::iter(batch::split(rows, 4 * budget.batch_bytes()).map(Ok))
        };
        let batches = batches.map_ok(split).try_flatten().boxed();
        match &self.oversized_bytes {
            Some(total) => refuse_oversized_rows(batches, Arc::clone(total), self.budget.clone()),
            None => batches,
        }
    }

    /// Starts an input, as at most one stream for each thread that the budget allows.
    pub(crate) fn lanes(&self, input: usize) -> Result<Vec<Batches>> {
        Ok(chain_surplus(self.partitions(input)?, self.budget.threads()))
    }

    /// Like [`Self::lanes`], for a consumer that needs no order. A lone stream is shared by all threads.
    pub(crate) fn shared_lanes(&self, input: usize) -> Result<Vec<Batches>> {
        Ok(match <[Batches; 1]>::try_from(self.lanes(input)?) {
            Ok([only]) => share(only, self.budget.threads(), &self.budget),
            Err(several) => several,
        })
    }

    /// Starts an input, as one stream. It keeps its order if it has one partition.
    pub(crate) fn input(&self, input: usize) -> Result<Batches> {
        Ok(merge(self.lanes(input)?))
    }

    /// This run as a node below it would have it, with that node's identity and inputs.
    pub(crate) fn at(&self, plan: &Plan) -> Self {
        let mut run = self.with_inputs(plan.children().into_iter().cloned().collect());
        run.node =
            plan.downcast_ref::<OperatorExec>().map(|own| own.id.clone()).unwrap_or_default();
        run
    }

    /// Starts a plan that is not among the inputs, as one stream.
    pub(crate) fn stream(&self, plan: Plan) -> Result<Batches> {
        self.with_inputs(vec![plan]).input(0)
    }
}

/// Fails on a row past [`InputLimit::HeldRow`]. A few may pass, such as one large result of
/// `array_agg`, so long as their `total` is small.
fn refuse_oversized_rows(batches: Batches, total: Arc<AtomicUsize>, budget: Budget) -> Batches {
    let limit = budget.allowance(InputLimit::HeldRow);
    let admit = move |rows: Result<RecordBatch>| {
        let rows = rows?;
        let may_have_one = batch::heavy_bytes(&rows).is_some_and(|bytes| bytes > limit);
        let widths = may_have_one.then(|| Widths::of(&rows));
        let widths =
            widths.iter().flat_map(|widths| (0..rows.num_rows()).map(|row| widths.get(row)));
        for bytes in widths.filter(|&bytes| bytes > limit) {
            if total.fetch_add(bytes, Ordering::Relaxed) + bytes
                > budget.allowance(InputLimit::Result)
            {
                budget.admit(
                    InputLimit::HeldRow,
                    bytes,
                    "a row to be sorted, joined or grouped",
                )?;
            }
        }
        Ok(rows)
    };
    batches.map(admit).boxed()
}

/// Starts every partition of a plan: [together](super::sharing), if `lake.share_work` allows.
pub(super) fn execute_all(plan: &Plan, task: &Arc<TaskContext>) -> Result<Vec<Batches>> {
    let each = |task: &Arc<TaskContext>| -> Result<Vec<Batches>> {
        let partitions = 0..plan.output_partitioning().partition_count();
        partitions.map(|at| Ok(plan.execute(at, Arc::clone(task))?.boxed())).collect()
    };
    if !Settings::of(task.session_config().options()).share_work {
        return each(task);
    } else if let Some(own) = plan.downcast_ref::<OperatorExec>() {
        return own.start(None, Arc::clone(task));
    }
    each(&SharedExecution::begin(task))
}
