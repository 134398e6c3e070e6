//! Keeping a table's live files and their typed statistics from one query to the next.

mod chunk;
mod fill;

use std::sync::Arc;

use datafusion::arrow::array::{Array, RecordBatch, UInt64Array};
use datafusion::error::Result;
use parking_lot::Mutex;

use self::chunk::Chunk;
use self::fill::CacheFill;
use super::pass::{ReplayPass, unseen};
use super::snapshot::Snapshot;
use crate::engine::memory::{Budget, Cache, Share};
use crate::pause::pause;
use crate::table::{FileRows, Leaf, Version};

/// The file cache that a chain of snapshots shares. Each is known to follow from the one before.
///
/// A query fills the cache during planning, or updates it from the new commits alone. If the first
/// batches show that the table will not fit, the cache keeps only an estimate of its `FileTotals`.
///
/// # When memory runs out
///
/// The cache is evicted. A scan that is using it keeps the file rows and the statistics that it
/// prunes by, which are at most a quarter and an eighth of the memory limit.
#[derive(Debug, Default)]
pub(super) struct FileCache {
    kept: Cache<(Version, CachedFiles)>,
    filling: tokio::sync::Mutex<()>,
    /// The cache weight and the estimated totals of a table that did not fit.
    excess: Mutex<Option<(usize, FileTotals)>>,
}

/// The live files of a version.
#[derive(Clone)]
pub(crate) struct CachedFiles(pub Vec<Chunk>);

/// What planning knows of a version's files: the cached list, or only estimated totals.
pub(crate) enum FileEstimate {
    Files(CachedFiles),
    Estimate(FileTotals),
}

/// The approximate bytes and live rows of a set of data files.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct FileTotals {
    pub bytes: f64,
    /// The live rows of the files that have `numRecords`. `counted_bytes` is those files' size.
    rows: f64,
    counted_bytes: f64,
}

impl FileTotals {
    pub(crate) fn of(
        files: &RecordBatch,
        num_records: &UInt64Array,
        chosen: impl Iterator<Item = usize>,
    ) -> Self {
        let (mut extent, sizes) = (Self::default(), Vec::from_iter(FileRows(files).sizes()));
        for file in chosen {
            extent.bytes += sizes[file] as f64;
            if num_records.is_valid(file) {
                let deleted = FileRows(files).deleted_rows(file);
                extent.rows += num_records.value(file).saturating_sub(deleted) as f64;
                extent.counted_bytes += sizes[file] as f64;
            }
        }
        extent
    }

    pub(crate) fn add(&mut self, other: Self, times: f64) {
        self.bytes += other.bytes * times;
        self.rows += other.rows * times;
        self.counted_bytes += other.counted_bytes * times;
    }

    /// The live rows, extrapolated by size to the files that have no `numRecords`.
    pub(crate) fn rows(&self) -> Option<f64> {
        match self.counted_bytes < self.bytes {
            true => {
                Some(self.rows * self.bytes / self.counted_bytes).filter(|rows| rows.is_finite())
            }
            false => Some(self.rows),
        }
    }
}

/// The cache weight of [`Chunk::bytes`]: what they count as against the cache allowance. File rows
/// count threefold, which limits them to a third of the allowance.
fn weight([files, all]: [usize; 2]) -> usize {
    all.max(3 * files)
}

impl CachedFiles {
    fn bytes(&self) -> [usize; 2] {
        [0, 1].map(|at| self.0.iter().map(|chunk| chunk.bytes()[at]).sum())
    }

    fn has(&self, leaves: &[Leaf]) -> bool {
        self.0.iter().all(|chunk| leaves.iter().all(|leaf| chunk.has(leaf)))
    }
}

impl FileCache {
    pub(super) fn clear(&self) {
        self.kept.clear();
    }

    /// The estimated totals of the table, if it is known not to fit in the cache.
    fn too_large(&self, budget: &Budget) -> Option<FileTotals> {
        let (weight, extent) = (*self.excess.lock())?;
        (weight > budget.cache_allowance()).then_some(extent)
    }

    async fn fill(&self, pass: &Arc<ReplayPass<CacheFill>>) -> Option<FileEstimate> {
        self.clear();
        let is_whole = pass.run().await.is_ok();
        let found = std::mem::take(&mut *pass.sink.found.lock());
        *self.excess.lock() = found.excess;
        match is_whole {
            true => Some(FileEstimate::Files(CachedFiles(found.chunks))),
            false => found.excess.map(|(_, extent)| FileEstimate::Estimate(extent)),
        }
    }

    fn keep(&self, version: Version, files: &CachedFiles, budget: &Budget) {
        let bytes = files.bytes();
        if weight(bytes) <= budget.max_cache_allowance() {
            self.kept.put(Arc::new((version, files.clone())), bytes[1], weight(bytes), budget);
        }
    }
}

impl Snapshot {
    /// This version's cached files, with only the statistics of `leaves`. `None` if they are not
    /// cached, or if those statistics exceed their share of the memory limit.
    pub(super) fn cached_files(&self, leaves: &[Leaf], budget: &Budget) -> Option<CachedFiles> {
        let kept = self.cache.kept.get().filter(|kept| kept.0 == self.version())?;
        let chunks = kept.1.0.iter().map(|chunk| chunk.narrow(leaves)).collect::<Option<_>>()?;
        let cached = CachedFiles(chunks);
        let [files, all] = cached.bytes();
        (all - files <= budget.share(Share::CachedStatistics)).then_some(cached)
    }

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
        if old.as_ref().is_some_and(|old| old.0 > self.version()) {
            return None;
        }
        let pass =
            || ReplayPass::new(self, CacheFill::new(&self.definition, leaves, budget), budget);
        let too_large = self.cache.too_large(budget);
        let survey = match old.filter(|old| old.1.has(leaves)) {
            Some(old) if old.0 == self.version() => {
                return Some(FileEstimate::Files(old.1.clone()));
            }
            Some(old) if self.segment.commits().contains(&(old.0 + 1)) => {
                kept.clear();
                FileEstimate::Files(self.update(&old, &pass()).await.ok()??)
            }
            _ if is_hurried || too_large.is_some() || budget.cache_allowance() == 0 => {
                return too_large.map(FileEstimate::Estimate);
            }
            unusable => {
                drop(unusable);
                self.cache.fill(&pass()).await?
            }
        };
        if let FileEstimate::Files(files) = &survey {
            self.cache.keep(self.version(), files, budget);
        }
        Some(survey)
    }

    /// Brings the cached files of an older version up to date, by replaying only the later commits.
    async fn update(
        &self,
        (version, old): &(Version, CachedFiles),
        pass: &ReplayPass<CacheFill>,
    ) -> Result<Option<CachedFiles>> {
        let commits = self.segment.json_files_from(version + 1);
        let Some(seen) = pass.run_over(commits).await? else { return Ok(None) };
        let mut chunks = std::mem::take(&mut pass.sink.found.lock().chunks);
        for chunk in &old.0 {
            let keep = unseen(&chunk.files()?, &seen);
            match keep.count_set_bits() {
                0 => {}
                kept if kept == keep.len() => chunks.push(chunk.clone()),
                _ => chunks.push(chunk.select(&keep, &pass.sink.memory)?),
            }
            pause().await;
        }
        Ok(Some(CachedFiles(chunks)))
    }
}
