//! A cache of the Bloom filters of a table's data files.

use std::sync::Arc;

use datafusion::parquet::bloom_filter::Sbbf;
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::parquet::bloom_filter_bytes;
use crate::engine::memory::{Budget, Cache, Charge, Reservation, Share};

/// The memory that a cached filter takes beyond its bits and its path.
const OVERHEAD: usize = 192;

/// Names a column chunk. The size and time tell a file from one that has since taken its path.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct ChunkId {
    pub path: Arc<str>,
    pub size: u64,
    pub modified: Option<i64>,
    pub group: usize,
    pub leaf: usize,
}

/// Holds at most an eighth of the memory limit, which the pool can take back.
#[derive(Default)]
pub(crate) struct BloomFilterCache(Cache<CachedFilters>);

struct CachedFilters {
    filters: Mutex<HashMap<ChunkId, (Arc<Sbbf>, Charge)>>,
    memory: Arc<Reservation>,
}

impl BloomFilterCache {
    pub(crate) fn get(&self, chunk: &ChunkId) -> Option<Arc<Sbbf>> {
        Some(Arc::clone(&self.0.get()?.filters.lock().get(chunk)?.0))
    }

    /// Caches a filter, if there is room. A full cache drops an arbitrary filter instead, which
    /// makes room for a later one.
    pub(crate) fn insert(&self, chunk: ChunkId, filter: &Arc<Sbbf>, budget: &Budget) {
        let cached = self.0.get().unwrap_or_else(|| {
            let cap = budget.share(Share::CachedBloomFilters).min(budget.cache_allowance());
            let memory = Arc::new(budget.reserve("Weir Bloom filters", cap));
            Arc::new(CachedFilters { filters: Mutex::default(), memory })
        });
        let bytes = bloom_filter_bytes(filter) + chunk.path.len() + OVERHEAD;
        match Charge::try_new(&cached.memory, bytes) {
            Some(charge) => drop(cached.filters.lock().insert(chunk, (Arc::clone(filter), charge))),
            None => drop(cached.filters.lock().extract_if(|_, _| true).next()),
        }
        let bytes = cached.memory.size();
        self.0.put(cached, bytes, bytes, budget);
    }

    pub(super) fn clear(&self) {
        self.0.clear();
    }
}
