//! The stand-ins for `RepartitionExec`, which fills the pool whenever a consumer falls behind, and
//! coalesces each output to a row count, however wide the rows.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::config::ConfigOptions;
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::Partitioning;
use datafusion::physical_plan::metrics::Time;
use datafusion::physical_plan::repartition::{BatchPartitioner, RepartitionExec};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;

use crate::engine::exec::{Batches, ColumnSource, Operator, Plan, Run, produce, run_all, share};
use crate::engine::memory::{Coalescer, Share, Spool, SpoolGroup, batch};
use crate::pause::pause;

pub(super) fn stand_in(plan: &Plan, _: &ConfigOptions) -> Result<Option<Plan>> {
    // Each output's share of one ordered input is in order. Of several it would not be.
    let repartition = plan.downcast_ref::<RepartitionExec>().filter(|plan| !plan.preserve_order());
    let schema = plan.schema();
    Ok(match repartition.map(|plan| plan.partitioning().clone()) {
        Some(Partitioning::RoundRobinBatch(partitions)) => {
            Some(RoundRobinExec { schema, partitions }.in_place_of(plan))
        }
        Some(Partitioning::Hash(keys, partitions)) => {
            Some(ShuffleExec { keys, schema, partitions }.in_place_of(plan))
        }
        _ => None,
    })
}

/// Gives each batch to whichever partition is ready for one. It holds a few batches for each
/// thread that the budget allows.
pub(crate) struct RoundRobinExec {
    schema: SchemaRef,
    partitions: usize,
}

impl Operator for RoundRobinExec {
    const NAME: &'static str = "WeirRoundRobinExec";
    const SHARES_WORK: bool = true;

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn source_of(&self, column: usize) -> Option<ColumnSource> {
        Some(ColumnSource::Input { input: 0, column })
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let in_own_task = |batches| produce(|output| async move { output.forward(batches).await });
        // A partition that runs by itself has every batch, and must keep their order.
        let consumers = if run.only_partition.is_some() { 1 } else { self.partitions };
        Ok(share(run.input(0)?, consumers, &run.budget).into_iter().map(in_own_task).collect())
    }

    fn details(&self) -> String {
        format!("partitions={}", self.partitions)
    }
}

/// Reads all of its input into a spool for each partition, by DataFusion's hash of its keys. The
/// spools hold at most an eighth of the limit, and spill the rest.
///
/// A second execution of the input might give other rows. So when partitions run by themselves, the
/// first has every row, which still keeps equal keys together.
struct ShuffleExec {
    keys: Vec<Arc<dyn PhysicalExpr>>,
    schema: SchemaRef,
    partitions: usize,
}

/// A partition's rows, until it takes them.
type ShufflePartition = Mutex<Option<(Coalescer, Spool)>>;

impl ShuffleExec {
    async fn fill(self: Arc<Self>, run: Run) -> Result<Arc<[ShufflePartition]>> {
        let budget = &run.budget;
        let spools = SpoolGroup::new(budget, "Weir shuffle", budget.share(Share::Partitions));
        let block_bytes = budget.share(Share::ShuffleBlocks) / self.partitions;
        let block_bytes = block_bytes.min(budget.block_bytes());
        let _memory = budget.hold("Weir shuffle", block_bytes * self.partitions);
        let part = |_| Mutex::new(Some((Coalescer::new(block_bytes), spools.spool())));
        let parts: Arc<[ShufflePartition]> = (0..self.partitions).map(part).collect();
        let lane = |input| Arc::clone(&self).partition_input(input, Arc::clone(&parts));
        run_all(run.lanes(0)?.into_iter().map(lane).collect::<Vec<_>>()).await?;
        for part in &*parts {
            if let Some((pending, spool)) = &mut *part.lock() {
                pending.flush()?.into_iter().try_for_each(|block| spool.push(block))?;
            }
        }
        Ok(parts)
    }

    async fn partition_input(
        self: Arc<Self>,
        mut input: Batches,
        parts: Arc<[ShufflePartition]>,
    ) -> Result<()> {
        let (keys, count) = (self.keys.clone(), self.partitions);
        let mut partitioner = BatchPartitioner::new_hash_partitioner(keys, count, Time::new())?;
        while let Some(rows) = input.try_next().await? {
            partitioner.partition(rows, |part, rows| {
                let Some((pending, spool)) = &mut *parts[part].lock() else { return Ok(()) };
                let block = pending.push(batch::compact(rows)?)?;
                block.into_iter().try_for_each(|block| spool.push(block))
            })?;
            pause().await;
        }
        Ok(())
    }
}

impl Operator for ShuffleExec {
    const NAME: &'static str = "WeirShuffleExec";
    const SHARES_WORK: bool = true;

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn source_of(&self, column: usize) -> Option<ColumnSource> {
        Some(ColumnSource::Input { input: 0, column })
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        if run.only_partition.is_some() {
            return Ok(vec![run.input(0)?]);
        }
        let filled = Arc::clone(&self).fill(run).map_err(Arc::new).boxed().shared();
        let partition = |at: usize| {
            let batches = move |parts: Arc<[ShufflePartition]>| {
                let spool = parts[at].lock().take().map(|(_, spool)| spool);
                stream::iter(spool.into_iter().flat_map(Spool::into_batches))
            };
            let parts = filled.clone().map_err(DataFusionError::Shared);
            parts.map_ok(batches).try_flatten_stream().boxed()
        };
        Ok((0..self.partitions).map(partition).collect())
    }

    fn details(&self) -> String {
        format!("keys=[{}], partitions={}", self.keys.iter().join(", "), self.partitions)
    }
}
