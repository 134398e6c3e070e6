//! Caches of what helps to find keys in a table's column chunks, such as their Bloom filters.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::engine::memory::{Budget, Cache, Charge, Reservation, Share};

/// The memory that an entry takes beyond its value and its path.
const OVERHEAD: usize = 192;
/// How often a full cache drops the entries that have not been used since it last did.
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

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
///
/// A full cache keeps the entries that are in use, and refuses new ones. Evicting the oldest would
/// give no hits at all to statements that each go through more chunks than fit.
pub(crate) struct ChunkCache<T> {
    entries: Cache<CachedChunks<T>>,
    /// Held while `entries` is put again, during which it is empty and must not be made anew.
    growing: Mutex<()>,
}

struct CachedChunks<T> {
    /// The entries, and when they were last swept.
    map: Mutex<(HashMap<ChunkId, CachedChunk<T>>, Instant)>,
    memory: Arc<Reservation>,
}

struct CachedChunk<T> {
    value: Arc<T>,
    is_used: bool,
    _charge: Charge,
}

/// Memory for one new entry of a [`ChunkCache`].
pub(crate) struct Vacancy<T> {
    entries: Weak<CachedChunks<T>>,
    chunk: ChunkId,
    charge: Charge,
}

impl<T: Send + Sync + 'static> ChunkCache<T> {
    pub(crate) fn get(&self, chunk: &ChunkId) -> Option<Arc<T>> {
        let entries = self.entries.get()?;
        let (map, _) = &mut *entries.map.lock();
        let entry = map.get_mut(chunk)?;
        entry.is_used = true;
        Some(Arc::clone(&entry.value))
    }

    /// Reserves the memory for a value of `bytes`, if there is room.
    pub(crate) fn vacancy(
        &self,
        chunk: ChunkId,
        bytes: usize,
        budget: &Budget,
    ) -> Option<Vacancy<T>> {
        let _growing = self.growing.lock();
        let entries = self.entries.get().unwrap_or_else(|| {
            let cap = budget.share(Share::ChunkCache).min(budget.cache_allowance());
            let memory = Arc::new(budget.reserve("Weir key cache", cap));
            Arc::new(CachedChunks { map: Mutex::new((HashMap::new(), Instant::now())), memory })
        });
        let charge = || Charge::try_new(&entries.memory, bytes + chunk.path.len() + OVERHEAD);
        let charge = charge().or_else(|| self.sweep(&entries, budget).then(charge)?)?;
        self.account(&entries, budget);
        Some(Vacancy { entries: Arc::downgrade(&entries), chunk, charge })
    }

    /// Drops the idle entries if that is due, and says whether it was.
    fn sweep(&self, entries: &Arc<CachedChunks<T>>, budget: &Budget) -> bool {
        {
            let (map, swept) = &mut *entries.map.lock();
            if swept.elapsed() < SWEEP_INTERVAL {
                return false;
            }
            map.retain(|_, entry| std::mem::take(&mut entry.is_used));
            *swept = Instant::now();
        }
        self.account(entries, budget);
        true
    }

    /// Tells the pool how much it can take back.
    fn account(&self, entries: &Arc<CachedChunks<T>>, budget: &Budget) {
        let bytes = entries.memory.size();
        self.entries.put(Arc::clone(entries), bytes, bytes, budget);
    }

    pub(super) fn clear(&self) {
        self.entries.clear();
    }
}

impl<T> Vacancy<T> {
    pub(crate) fn fill(self, value: Arc<T>) {
        if let Some(entries) = self.entries.upgrade() {
            let entry = CachedChunk { value, is_used: true, _charge: self.charge };
            entries.map.lock().0.insert(self.chunk, entry);
        }
    }
}

impl<T> Default for ChunkCache<T> {
    fn default() -> Self {
        Self { entries: Cache::default(), growing: Mutex::default() }
    }
}
