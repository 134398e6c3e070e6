//! Caches whose values are evicted as soon as other work needs their memory.
//!
//! A `MemoryPool` cannot reclaim memory, so this module tracks every session's caches on each pool.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Instant;

use datafusion::execution::memory_pool::MemoryPool;
use parking_lot::Mutex;

use super::budget::{Budget, Reservation};

/// A cache of one value, which may be evicted at any time.
pub(crate) struct Cache<T>(Arc<Slot<T>>);

struct Slot<T>(Mutex<Option<CacheEntry<T>>>);

struct CacheEntry<T> {
    value: Arc<T>,
    bytes: usize,
    weight: usize,
    used: Instant,
    caches: Arc<Caches>,
}

impl<T> Drop for CacheEntry<T> {
    fn drop(&mut self) {
        self.caches.bytes.fetch_sub(self.bytes, Ordering::Relaxed);
        self.caches.weight.fetch_sub(self.weight, Ordering::Relaxed);
    }
}

impl<T: Send + Sync + 'static> Cache<T> {
    pub(crate) fn get(&self) -> Option<Arc<T>> {
        let mut entry = self.0.0.lock();
        let entry = entry.as_mut()?;
        entry.used = Instant::now();
        Some(Arc::clone(&entry.value))
    }

    /// Caches a value whose parts are [`Charge`]d with `bytes`. `weight` is what it counts for
    /// against the largest cache allowance; older values are evicted to keep the total within that.
    pub(crate) fn put(&self, value: Arc<T>, bytes: usize, weight: usize, budget: &Budget) {
        self.clear();
        let caches = budget.caches();
        let room = budget.max_cache_allowance().saturating_sub(weight);
        caches.evict_while(|| caches.weight.load(Ordering::Relaxed) > room);
        caches.weight.fetch_add(weight, Ordering::Relaxed);
        caches.bytes.fetch_add(bytes, Ordering::Relaxed);
        let entry =
            CacheEntry { value, bytes, weight, used: Instant::now(), caches: Arc::clone(caches) };
        let _replaced = self.0.0.lock().replace(entry);

        let own: Weak<dyn Evict> = Arc::<Slot<T>>::downgrade(&self.0);
        let mut slots = caches.slots.lock();
        slots.retain(|slot| slot.strong_count() > 0 && !slot.ptr_eq(&own));
        slots.push(own);
    }

    pub(crate) fn clear(&self) {
        self.0.evict();
    }
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(Arc::new(Slot(Mutex::default())))
    }
}

impl<T> fmt::Debug for Cache<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Cache")
    }
}

trait Evict: Send + Sync {
    /// When the slot's value was last used, or `None` if the slot is empty.
    fn used(&self) -> Option<Instant>;

    fn evict(&self);
}

impl<T: Send + Sync> Evict for Slot<T> {
    fn used(&self) -> Option<Instant> {
        self.0.lock().as_ref().map(|entry| entry.used)
    }

    fn evict(&self) {
        let entry = self.0.lock().take();
        drop(entry);
    }
}

/// The caches on one pool.
pub(crate) struct Caches {
    pool: Arc<dyn MemoryPool>,
    slots: Mutex<Vec<Weak<dyn Evict>>>,
    bytes: AtomicUsize,
    weight: AtomicUsize,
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

/// The memory of one part of a cached value. A reader may keep the part, and so the charge, after
/// the value has been evicted.
pub(crate) struct Charge {
    memory: Arc<Reservation>,
    bytes: usize,
}

impl Charge {
    /// Asks for elastic memory.
    pub(crate) fn try_new(memory: &Arc<Reservation>, bytes: usize) -> Option<Self> {
        memory.try_grow(bytes).then(|| Self { memory: Arc::clone(memory), bytes })
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.memory.shrink(self.bytes);
    }
}
