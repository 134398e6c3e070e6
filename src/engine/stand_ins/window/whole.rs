//! Windows whose functions need a whole partition at once.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{concat, concat_batches};
use datafusion::error::Result;
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, WindowExpr};
use datafusion::scalar::ScalarValue;
use futures::TryStreamExt;
use itertools::Itertools;

use super::result_size::{Steps, collected_bytes, repeated_bytes};
use super::spilled::Method;
use super::{KeyStarts, WindowExec};
use crate::engine::exec::{Batches, Emitter};
use crate::engine::memory::{Budget, InputLimit, Reservation, Share, Spool, batch};
use crate::pause::pause;

/// The rows of a partition that has begun and not ended.
enum UnfinishedPartition {
    /// `repeated` is the most that [`repeated_bytes`] has been for any of the pieces.
    Held {
        pieces: Vec<RecordBatch>,
        repeated: usize,
        memory: Reservation,
    },
    Spilled(Spool),
}

impl UnfinishedPartition {
    fn new(budget: &Budget) -> Self {
        let cap = budget.share(Share::Partitions) / budget.threads();
        Self::Held { pieces: vec![], repeated: 0, memory: budget.reserve("Weir window", cap) }
    }
}

impl WindowExec {
    pub(super) async fn run_partitions(
        &self,
        mut input: Batches,
        budget: Budget,
        output: Emitter,
    ) -> Result<()> {
        let (mut starts, mut open) =
            (KeyStarts::of_partitions(self)?, UnfinishedPartition::new(&budget));
        while let Some(rows) = input.try_next().await? {
            let mut steps = Steps::try_new(&self.functions, rows, 0, &budget)?;
            while let Some(rows) = steps.next(0) {
                let starts = starts.within(&rows)?;
                let [first, last] = [starts.first(), starts.last()].map(|at| *at.unwrap_or(&0));
                if !starts.is_empty() {
                    self.add(&mut open, rows.slice(0, first), &budget)?;
                    let ended = std::mem::replace(&mut open, UnfinishedPartition::new(&budget));
                    self.emit_partition(ended, &budget, &output).await?;
                    let ends = starts.iter().map(|start| start - first).collect::<Vec<_>>();
                    output
                        .emit_some(self.evaluate(&rows.slice(first, last - first), &ends)?)
                        .await?;
                }
                self.add(&mut open, rows.slice(last, rows.num_rows() - last), &budget)?;
                pause().await;
            }
        }
        self.emit_partition(open, &budget, &output).await
    }

    /// The way to evaluate each function over a spilled partition, if all of them have one.
    fn methods(&self) -> Option<Vec<Method>> {
        self.functions.iter().map(Method::of).collect()
    }

    fn add(
        &self,
        partition: &mut UnfinishedPartition,
        rows: RecordBatch,
        budget: &Budget,
    ) -> Result<()> {
        let (held, repeated, memory) = match partition {
            _ if rows.num_rows() == 0 => return Ok(()),
            UnfinishedPartition::Held { pieces, repeated, memory } => (pieces, repeated, memory),
            UnfinishedPartition::Spilled(spool) => return spool.push(rows),
        };
        let rows = batch::compact(rows)?;
        let bytes = 2 * batch::held_bytes(&rows) + self.result_bytes() * rows.num_rows();
        // Each earlier row collects these rows' values, and each of these collects as much.
        let earlier: usize = held.iter().map(RecordBatch::num_rows).sum();
        let collected = collected_bytes(&self.functions, &rows)?;
        let bytes = bytes + 2 * collected * (2 * earlier + rows.num_rows());
        // A value that is wider than any before it may be the result of the earlier rows too.
        let widest = repeated_bytes(&self.functions, &rows)?.max(*repeated);
        let bytes = bytes + 2 * (widest * rows.num_rows() + (widest - *repeated) * earlier);
        *repeated = widest;
        held.push(rows);
        if memory.try_grow(bytes) {
            return Ok(());
        } else if self.methods().is_none() {
            memory.grow(bytes);
            return budget.admit(InputLimit::Group, memory.size(), "a frame of a window");
        }
        let mut spool = Spool::new(budget, "Weir window", memory.cap());
        held.drain(..).try_for_each(|rows| spool.push(rows))?;
        *partition = UnfinishedPartition::Spilled(spool);
        Ok(())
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
        partition: UnfinishedPartition,
        budget: &Budget,
        output: &Emitter,
    ) -> Result<()> {
        let (pieces, _memory) = match partition {
            UnfinishedPartition::Held { pieces, memory, .. } => (pieces, memory),
            UnfinishedPartition::Spilled(rows) => {
                let methods = self.methods().unwrap_or_default();
                return self.emit_spilled(rows, &methods, budget, output).await;
            }
        };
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
