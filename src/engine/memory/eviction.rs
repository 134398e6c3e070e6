//! Evicting cached values when other work needs their memory.
//!
//! A `MemoryPool` cannot reclaim memory, so this module tracks every session's caches on each pool.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Instant;

use datafusion::execution::memory_pool::MemoryPool;
use parking_lot::Mutex;

/// The slot of a cache, whatever the type of its value.
pub(super) trait Evict: Send + Sync {
    /// When the slot's value was last used, or `None` if the slot is empty.
    fn used(&self) -> Option<Instant>;

    fn evict(&self);
}

/// The caches on one pool.
pub(crate) struct Caches {
    pool: Arc<dyn MemoryPool>,
    pub(super) slots: Mutex<Vec<Weak<dyn Evict>>>,
    pub(super) bytes: AtomicUsize,
    pub(super) weight: AtomicUsize,
}

impl Caches {
    pub(crate) fn on(pool: &Arc<dyn MemoryPool>) -> Arc<Self> {
        static ALL: Mutex<Vec<Weak<Caches>>> = Mutex::new(vec![]);
        let mut all = ALL.lock();
        all.retain(|caches| caches.strong_count() > 0);
        let known = all.iter().filter_map(Weak::upgrade).find(|all| Arc::ptr_eq(&all.pool, pool));
        known.unwrap_or_else(|| {
            let (slots, bytes, weight) = Default::default();
            let caches = Arc::new(Self { pool: Arc::clone(pool), slots, bytes, weight });
            all.push(Arc::downgrade(&caches));
            caches
        })
    }

    /// The bytes of all cached values.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(Ordering::Relaxed)
    }

    /// Evicts values, least recently used first, while `is_needed` holds and any are left.
    pub(crate) fn evict_while(&self, is_needed: impl Fn() -> bool) {
        while self.bytes() > 0 && is_needed() {
            let slots = Vec::from_iter(self.slots.lock().iter().filter_map(Weak::upgrade));
            let full = slots.iter().filter_map(|slot| Some((slot.used()?, slot)));
            let Some((_, oldest)) = full.min_by_key(|(used, _)| *used) else { return };
            oldest.evict();
        }
    }
}

impl fmt::Debug for Caches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Caches").field("bytes", &self.bytes()).finish()
    }
}
