//! Keeping a table's live files and their typed statistics from one query to the next.

mod chunk;
mod fill;

use std::sync::Arc;

use datafusion::arrow::array::{Array, RecordBatch, UInt64Array};
use parking_lot::Mutex;

use self::chunk::Chunk;
use crate::engine::memory::{Budget, Cache, Share};
use crate::table::{FileRows, Leaf, Version};

/// The file cache that a table's snapshots share, as long as each continues the one before.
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
    kept: Cache<CachedFiles>,
    /// Held while the cache is filled or updated.
    filling: tokio::sync::Mutex<()>,
    /// The cache weight and the estimated totals of a table that did not fit.
    excess: Mutex<Option<(usize, FileTotals)>>,
}

/// The live files of a version.
#[derive(Clone)]
pub(crate) struct CachedFiles {
    version: Version,
    pub chunks: Vec<Chunk>,
}

/// What planning knows of a version's files: the cached list, or only estimated totals.
pub(crate) enum FileEstimate {
    Files(CachedFiles),
    Totals(FileTotals),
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
        let (mut totals, sizes) = (Self::default(), Vec::from_iter(FileRows(files).sizes()));
        for file in chosen {
            totals.bytes += sizes[file] as f64;
            if num_records.is_valid(file) {
                let deleted = FileRows(files).deleted_rows(file);
                totals.rows += num_records.value(file).saturating_sub(deleted) as f64;
                totals.counted_bytes += sizes[file] as f64;
            }
        }
        totals
    }

    pub(crate) fn add(&mut self, other: Self, times: f64) {
        self.bytes += other.bytes * times;
        self.rows += other.rows * times;
        self.counted_bytes += other.counted_bytes * times;
    }

    /// The live rows, extrapolated by size to the files that have no `numRecords`.
    pub(crate) fn rows(&self) -> Option<f64> {
        let extrapolated = self.rows * self.bytes / self.counted_bytes;
        match self.counted_bytes < self.bytes {
            true => extrapolated.is_finite().then_some(extrapolated),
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
        [0, 1].map(|at| self.chunks.iter().map(|chunk| chunk.bytes()[at]).sum())
    }

    fn has(&self, leaves: &[Leaf]) -> bool {
        self.chunks.iter().all(|chunk| leaves.iter().all(|leaf| chunk.has(leaf)))
    }
}

impl FileCache {
    pub(super) fn clear(&self) {
        self.kept.clear();
    }

    /// The estimated totals of the table, if it is known not to fit in the cache.
    fn too_large(&self, budget: &Budget) -> Option<FileTotals> {
        let (weight, totals) = (*self.excess.lock())?;
        (weight > budget.cache_allowance()).then_some(totals)
    }

    /// The cached files of `version`, with only the statistics of `leaves`. `None` if they are not
    /// cached, or if those statistics exceed their share of the memory limit.
    pub(super) fn get(
        &self,
        version: Version,
        leaves: &[Leaf],
        budget: &Budget,
    ) -> Option<CachedFiles> {
        let kept = self.kept.get().filter(|kept| kept.version == version)?;
        let chunks = kept.chunks.iter().map(|chunk| chunk.narrow(leaves)).collect::<Option<_>>()?;
        let cached = CachedFiles { version, chunks };
        let [files, all] = cached.bytes();
        (all - files <= budget.share(Share::CachedStatistics)).then_some(cached)
    }

    fn put(&self, files: &CachedFiles, budget: &Budget) {
        let bytes = files.bytes();
        if weight(bytes) <= budget.max_cache_allowance() {
            self.kept.put(Arc::new(files.clone()), bytes[1], weight(bytes), budget);
        }
    }
}
