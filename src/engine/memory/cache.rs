//! Caches whose values are evicted as soon as other work needs their memory.

use std::fmt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;

use super::budget::{Budget, Reservation};
use super::eviction::{Caches, Evict};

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

impl<T: Send + Sync> Evict for Slot<T> {
    fn used(&self) -> Option<Instant> {
        self.0.lock().as_ref().map(|entry| entry.used)
    }

    fn evict(&self) {
        let entry = self.0.lock().take();
        drop(entry);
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
