//! Windows whose functions need a whole partition at once.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{concat, concat_batches};
use datafusion::error::Result;
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, WindowExpr};
use datafusion::scalar::ScalarValue;
use futures::TryStreamExt;
use itertools::Itertools;

use super::{PartitionStarts, WindowExec};
use crate::engine::exec::{Batches, Emitter};
use crate::engine::memory::{Budget, InputLimit, batch};
use crate::pause::pause;

impl WindowExec {
    pub(super) async fn run_partitions(
        &self,
        mut input: Batches,
        budget: Budget,
        output: Emitter,
    ) -> Result<()> {
        let (mut starts, memory) = (PartitionStarts::try_new(self)?, budget.hold("Weir window", 0));
        // The rows of the partition that has begun and not ended.
        let mut open = vec![];
        while let Some(rows) = input.try_next().await? {
            let starts = starts.within(&rows)?;
            let (first, last) =
                (starts.first().copied().unwrap_or(0), starts.last().copied().unwrap_or(0));
            if !starts.is_empty() {
                open.push(rows.slice(0, first));
                self.emit_partition(std::mem::take(&mut open), &budget, &output).await?;
                memory.resize(0);
                let ends = starts.iter().map(|start| start - first).collect::<Vec<_>>();
                output.emit_some(self.evaluate(&rows.slice(first, last - first), &ends)?).await?;
            }
            let rest = batch::compact(rows.slice(last, rows.num_rows() - last))?;
            memory.grow(2 * batch::held_bytes(&rest) + self.result_bytes() * rest.num_rows());
            budget.admit(InputLimit::Group, memory.size(), "a partition of a window")?;
            open.push(rest);
            pause().await;
        }
        self.emit_partition(open, &budget, &output).await
    }

    /// What the results take for each row while they are computed.
    fn result_bytes(&self) -> usize {
        let bytes = |function: &Arc<dyn WindowExpr>| {
            let frame = function.get_window_frame();
            let is_constant = function.as_any().is::<PlainAggregateWindowExpr>()
                && frame.end_bound.is_unbounded();
            if is_constant { 16 } else { 2 * size_of::<ScalarValue>() }
        };
        self.functions.iter().map(bytes).sum()
    }

    /// Emits one whole partition.
    async fn emit_partition(
        &self,
        pieces: Vec<RecordBatch>,
        budget: &Budget,
        output: &Emitter,
    ) -> Result<()> {
        let Some(first) = pieces.first() else { return Ok(()) };
        let rows = concat_batches(first.schema_ref(), &pieces)?;
        drop(pieces);
        let results = self.evaluate(&rows, &[0, rows.num_rows()])?;
        for rows in results.into_iter().flat_map(|rows| batch::split(rows, budget.batch_bytes())) {
            output.emit(batch::compact(rows)?).await?;
        }
        Ok(())
    }

    /// Adds the results to rows that are whole partitions, each from one of `ends` to the next.
    fn evaluate(&self, rows: &RecordBatch, ends: &[usize]) -> Result<Option<RecordBatch>> {
        if rows.num_rows() == 0 {
            return Ok(None);
        }
        let mut columns = rows.columns().to_vec();
        for function in &self.functions {
            let partitions = ends.windows(2).map(|ends| rows.slice(ends[0], ends[1] - ends[0]));
            let results: Vec<_> = partitions.map(|rows| function.evaluate(&rows)).try_collect()?;
            columns.push(concat(&results.iter().map(AsRef::as_ref).collect::<Vec<_>>())?);
        }
        batch::assemble(self.schema.clone(), columns, rows.num_rows()).map(Some)
    }
}
