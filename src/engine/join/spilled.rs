//! Joining sides that have been split on disk.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt8Array};
use datafusion::arrow::datatypes::UInt8Type;
use datafusion::error::Result;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};

use super::bloom::Bloom;
use super::definition::Side;
use super::probe::{Prober, UNMATCHED};
use super::table::TableBuilder;
use crate::engine::exec::{Batches, for_each};
use crate::engine::memory::{Budget, Partitions, Share, Spool};
use crate::pause::pause;

/// Writes the probe rows that may have a match to their parts, and finishes the rest as unmatched.
pub(super) async fn split_probe(
    prober: Arc<Prober>,
    mut input: Batches,
    bloom: Arc<Bloom>,
    parts: Arc<Partitions>,
) -> Result<()> {
    while let Some(batch) = input.try_next().await? {
        let hashes = prober.join.keys_of(Side::Probe, &batch)?.hashes()?;
        let possible = bloom.contains(&hashes);
        let hashes = Vec::from_iter(possible.set_indices().map(|row| hashes[row]));
        parts.push(prober.finish_unmatched(&batch, possible).await?, &hashes)?;
        pause().await;
    }
    Ok(())
}

/// Joins pairs of `(build, probe)` parts, as many at a time as have room for a useful table.
pub(super) async fn join_parts(
    prober: Arc<Prober>,
    parts: Vec<(Spool, Spool)>,
    budget: &Budget,
) -> Result<()> {
    let largest = parts.iter().map(|(build, _)| TableBuilder::size_for(build)).max().unwrap_or(0);
    let heaviest =
        parts.iter().map(|(build, probe)| build.largest_batch() + probe.largest_batch()).max();
    let workers = budget.workers(budget.share(Share::HashTable), largest.min(32 << 20));
    let workers =
        workers.min(budget.threads_for(heaviest.unwrap_or(0))).min(Partitions::MAX_WORKERS);
    let cap = budget.share(Share::HashTable) / workers;
    let worker = Arc::new(PartWorker { prober, budget: budget.clone(), cap });
    for_each(parts, workers, move |(build, probe)| {
        let worker = Arc::clone(&worker);
        async move { worker.join(build, probe, 1).await }
    })
    .await
}

struct PartWorker {
    prober: Arc<Prober>,
    budget: Budget,
    /// The most bytes that each hash table may take.
    cap: usize,
}

impl PartWorker {
    fn join(&self, build: Spool, probe: Spool, level: usize) -> BoxFuture<'_, Result<()>> {
        async move {
            // Two or three passes over the probe rows cost less than writing both sides again.
            let worth_splitting = 3 * self.cap.max(self.budget.block_bytes());
            if level >= Partitions::MAX_LEVELS || TableBuilder::size_for(&build) <= worth_splitting
            {
                return self.join_in_passes(build, probe).await;
            }
            let rows = build.rows();
            let builds = self.split(Side::Build, build, level).await?;
            let probes = self.split(Side::Probe, probe, level).await?;
            for (build, probe) in builds.into_iter().zip(probes) {
                let is_skewed = build.rows() > rows / 2;
                self.join(build, probe, if is_skewed { Partitions::MAX_LEVELS } else { level + 1 })
                    .await?;
            }
            Ok(())
        }
        .boxed()
    }

    /// Builds a hash table of as much of `build` as fits, probes with all of `probe`, and repeats.
    async fn join_in_passes(&self, build: Spool, probe: Spool) -> Result<()> {
        let mut build = build.into_batches().peekable();
        let mut earlier: Option<Spool> = None;
        loop {
            let mut builder = TableBuilder::new(&self.budget, self.cap);
            while let Some(batch) = build.next()
                && builder.push_has_room(batch?, &self.prober.join)?
            {
                pause().await;
            }
            let table = builder.finish(&self.prober.join, &self.budget).await?;
            let is_last = build.peek().is_none();
            let mut so_far = earlier.take().map(Spool::into_batches);
            let mut later = Spool::new(&self.budget, "Weir join matches", self.cap / 8);
            for batch in probe.batches() {
                let batch = batch?;
                let mut states = match so_far.as_mut().and_then(Iterator::next) {
                    Some(states) => states?.column(0).as_primitive::<UInt8Type>().values().to_vec(),
                    None => vec![UNMATCHED; batch.num_rows()],
                };
                self.prober.probe(&table, &batch, &mut states).await?;
                if is_last {
                    self.prober.finish_probe_rows(&batch, &states).await?;
                } else {
                    let states: ArrayRef = Arc::new(UInt8Array::from(states));
                    later.push(RecordBatch::try_from_iter([("state", states)])?)?;
                }
            }
            self.prober.finish_build_rows(&table).await?;
            if is_last {
                return Ok(());
            }
            earlier = Some(later);
        }
    }

    /// Splits a part of one side by the next bits of the hash.
    async fn split(&self, side: Side, part: Spool, level: usize) -> Result<Vec<Spool>> {
        let parts = Partitions::new(&self.budget, level, 0);
        for batch in part.into_batches() {
            let batch = batch?;
            let hashes = self.prober.join.keys_of(side, &batch)?.hashes()?;
            parts.push(batch, &hashes)?;
            pause().await;
        }
        parts.take()
    }
}
