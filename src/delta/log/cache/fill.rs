//! Filling the file cache from a log replay, which stops once the table is seen not to fit.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::resources_err;
use datafusion::error::Result;
use parking_lot::Mutex;

use super::chunk::Chunk;
use super::{CachedFiles, FileCache, FileEstimate, FileTotals, weight};
use crate::delta::log::checkpoint::StatsRequest;
use crate::delta::log::pass::{ReplayPass, ReplaySink, unseen};
use crate::delta::log::snapshot::Snapshot;
use crate::delta::protocol::definition::Definition;
use crate::engine::memory::{Budget, Reservation, batch};
use crate::pause::pause;
use crate::table::{FileRows, Leaf};

/// The fewest files in a batch from which the weight of the remaining files is extrapolated.
const SAMPLE_FILES: usize = 256;

impl Snapshot {
    /// Caches this version's files with the statistics of `leaves` if they fit, and returns them or
    /// else an estimate. With `is_hurried`, neither waits for another fill nor replays the whole
    /// log. Errors are ignored here: the scan's own replay will report them.
    pub(crate) async fn survey(
        self: &Arc<Self>,
        leaves: &[Leaf],
        is_hurried: bool,
        budget: &Budget,
    ) -> Option<FileEstimate> {
        let FileCache { kept, filling, .. } = &*self.cache;
        let _turn = if is_hurried { filling.try_lock().ok()? } else { filling.lock().await };
        let old = kept.get();
        if old.as_ref().is_some_and(|old| old.version > self.version()) {
            return None;
        }
        let pass =
            || ReplayPass::new(self, CacheFill::new(&self.definition, leaves, budget), budget);
        let too_large = self.cache.too_large(budget);
        let survey = match old.filter(|old| old.has(leaves)) {
            Some(old) if old.version == self.version() => {
                return Some(FileEstimate::Files(CachedFiles::clone(&old)));
            }
            Some(old) if self.segment.commits().contains(&(old.version + 1)) => {
                kept.clear();
                FileEstimate::Files(self.update_cache(&old, &pass()).await.ok()??)
            }
            _ if is_hurried || too_large.is_some() || budget.cache_allowance() == 0 => {
                return too_large.map(FileEstimate::Totals);
            }
            unusable => {
                drop(unusable);
                self.fill_cache(&pass()).await?
            }
        };
        if let FileEstimate::Files(files) = &survey {
            self.cache.put(files, budget);
        }
        Some(survey)
    }

    /// Replaces the cached files by replaying the whole log.
    async fn fill_cache(&self, pass: &Arc<ReplayPass<CacheFill>>) -> Option<FileEstimate> {
        self.cache.clear();
        let is_whole = pass.run_checked().await.is_ok();
        let PackedFiles { chunks, excess, .. } = std::mem::take(&mut *pass.sink.found.lock());
        *self.cache.excess.lock() = excess;
        match is_whole {
            true => Some(FileEstimate::Files(CachedFiles { version: self.version(), chunks })),
            false => excess.map(|(_, totals)| FileEstimate::Totals(totals)),
        }
    }

    /// Brings the cached files of an older version up to date, by replaying only the later commits.
    async fn update_cache(
        &self,
        old: &CachedFiles,
        pass: &ReplayPass<CacheFill>,
    ) -> Result<Option<CachedFiles>> {
        let commits = self.segment.json_files_from(old.version + 1);
        let Some(seen) = pass.run_over(commits).await? else { return Ok(None) };
        let mut chunks = std::mem::take(&mut pass.sink.found.lock().chunks);
        for chunk in &old.chunks {
            let keep = unseen(&chunk.files()?, &seen);
            match keep.count_set_bits() {
                0 => {}
                kept if kept == keep.len() => chunks.push(chunk.clone()),
                _ => chunks.push(chunk.select(&keep, &pass.sink.memory)?),
            }
            pause().await;
        }
        Ok(Some(CachedFiles { version: self.version(), chunks }))
    }
}

/// Packs the live files that a replay finds, and fails the replay once they are seen not to fit.
struct CacheFill {
    /// The leaves whose statistics must be cached. `leaves` has every leaf of the table.
    needed: Vec<Leaf>,
    leaves: Vec<Arc<Leaf>>,
    allowance: usize,
    memory: Arc<Reservation>,
    found: Mutex<PackedFiles>,
}

#[derive(Default)]
struct PackedFiles {
    chunks: Vec<Chunk>,
    /// The sum of [`Chunk::bytes`].
    bytes: [usize; 2],
    totals: FileTotals,
    /// How many files of the checkpoint are yet to come.
    expected: u64,
    /// Set once the table is seen not to fit: its least cache weight, and its estimated totals.
    excess: Option<(usize, FileTotals)>,
}

impl CacheFill {
    fn new(definition: &Definition, needed: &[Leaf], budget: &Budget) -> Self {
        let leaves = Leaf::all(definition.schema.physical.fields());
        Self {
            needed: needed.to_vec(),
            leaves: leaves.into_iter().map(Arc::new).collect(),
            allowance: budget.cache_allowance(),
            memory: Arc::new(budget.reserve("Weir file cache", usize::MAX)),
            found: Mutex::default(),
        }
    }
}

impl ReplaySink for CacheFill {
    fn stats(&self) -> StatsRequest<'_> {
        StatsRequest { json: false, leaves: Some(&self.needed), others: true }
    }

    fn expect(&self, files: u64) {
        self.found.lock().expected += files;
    }

    async fn take(&self, files: RecordBatch) -> Result<()> {
        pause().await;
        let files = batch::select(&files, !FileRows(&files).removed().values())?;
        let count = files.num_rows();
        if count == 0 {
            return Ok(());
        }
        let chunk = Chunk::try_new(&files, &self.leaves, &self.memory).ok();
        let stats = match &chunk {
            Some(chunk) => chunk.stats(&[])?,
            None => FileRows(&files).stats_of(&[]),
        };
        let totals = FileTotals::of(&files, &stats.num_records, 0..count);

        let mut found = self.found.lock();
        found.expected = found.expected.saturating_sub(count as u64);
        found.totals.add(totals, 1.0);
        let to_come = found.expected as f64 / count as f64;
        let bytes = chunk.as_ref().map_or([0; 2], Chunk::bytes);
        found.bytes = [0, 1].map(|at| found.bytes[at] + bytes[at]);
        let foreseen = if count < SAMPLE_FILES { 0.0 } else { to_come };
        let whole = weight(found.bytes) + (weight(bytes) as f64 * foreseen) as usize;
        if let Some(chunk) = chunk.filter(|_| whole <= self.allowance) {
            found.chunks.push(chunk);
            return Ok(());
        }
        let mut all = found.totals;
        all.add(totals, to_come);
        found.excess = Some((whole, all));
        resources_err!("a table's files are too many to cache")
    }
}
