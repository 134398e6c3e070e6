//! How much memory an operator may hold, and its reservations from the session's pool.

use std::sync::{Arc, LazyLock};

use datafusion::execution::TaskContext;
use datafusion::execution::config::SessionConfig;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use parking_lot::Mutex;

use super::allocator::HeapWatch;
use super::batch;
use super::eviction::Caches;
use super::share::Share;
use crate::settings::Settings;

/// Each thread that works on a statement needs this much of the limit.
const THREAD_BYTES: usize = 16 << 20;
/// Caches leave at least the rest of the limit free.
const MAX_CACHE_PERCENT: usize = 75;

/// A session extension: the limit that Weir keeps to when the session's pool has none.
#[derive(Debug)]
pub(crate) struct FallbackLimit(pub usize);

/// Half of the memory that the machine, or this process's cgroup, allows.
///
/// This is the budget of Weir's operators under an unbounded pool, unless
/// [`Options::with_memory_budget`](crate::Options::with_memory_budget) gives another.
pub fn default_memory_limit() -> usize {
    static LIMIT: LazyLock<usize> = LazyLock::new(|| {
        let mut system = sysinfo::System::new();
        system.refresh_memory_specifics(sysinfo::MemoryRefreshKind::nothing().with_ram());
        let allowed = match system.total_memory() {
            0 => 2 << 30,
            total => system.cgroup_limits().map_or(total, |cgroup| cgroup.total_memory.min(total)),
        };
        usize::try_from(allowed / 2).unwrap_or(usize::MAX)
    });
    *LIMIT
}

/// An operator's access to the pool and the disk.
///
/// Memory is of two kinds. *Working* memory, such as a page being decoded, is needed to make any
/// progress. It is sized from the limit and taken with [`Reservation::grow`], which cannot fail,
/// so that others spill sooner. *Elastic* memory, such as a hash table, only saves time. It is
/// asked for with [`Reservation::try_grow`], and a refusal means spilling, never an error.
#[derive(Debug, Clone)]
pub(crate) struct Budget {
    runtime: Arc<RuntimeEnv>,
    limit: usize,
    threads: usize,
    spills: SpillMetrics,
    caches: Arc<Caches>,
    cache_percent: usize,
    heap: Arc<HeapWatch>,
}

impl Budget {
    /// The budget of an operator that reports its spills in `metrics`.
    pub(crate) fn new(task: &TaskContext, metrics: &ExecutionPlanMetricsSet) -> Self {
        let spills = SpillMetrics::new(metrics, 0);
        Self { spills, ..Self::of_session(task.session_config(), &task.runtime_env()) }
    }

    /// The budget of work that is not part of a plan.
    pub(crate) fn of_session(config: &SessionConfig, runtime: &Arc<RuntimeEnv>) -> Self {
        let limit = match runtime.memory_pool.memory_limit() {
            MemoryLimit::Finite(limit) => limit,
            MemoryLimit::Infinite | MemoryLimit::Unknown => {
                config.get_extension::<FallbackLimit>().map_or_else(default_memory_limit, |l| l.0)
            }
        };
        let spills = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
        let threads = config.target_partitions().clamp(1, (limit / THREAD_BYTES).max(2));
        let caches = Caches::on(&runtime.memory_pool);
        let cache_percent = Settings::of(config.options()).cache_percent.min(MAX_CACHE_PERCENT);
        let heap = config.get_extension().unwrap_or_default();
        Self { runtime: Arc::clone(runtime), limit, threads, spills, caches, cache_percent, heap }
    }

    /// The most bytes that this session may fill a cache to.
    pub(crate) fn cache_allowance(&self) -> usize {
        self.limit / 100 * self.cache_percent
    }

    /// The most bytes that the pool's caches may hold, whatever any session's settings.
    pub(crate) fn max_cache_allowance(&self) -> usize {
        self.limit / 100 * MAX_CACHE_PERCENT
    }

    pub(super) fn caches(&self) -> &Arc<Caches> {
        &self.caches
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    /// The bytes that one holder may take.
    pub(crate) fn share(&self, holder: Share) -> usize {
        self.limit / holder.parts()
    }

    /// How many tasks that each hold `each` bytes may run within `total` bytes. At least one.
    pub(crate) fn workers(&self, total: usize, each: usize) -> usize {
        (total / each.max(1)).clamp(1, self.threads)
    }

    /// How many partitions may be at work at once: all of them, unless the limit is small.
    pub(crate) fn threads(&self) -> usize {
        self.threads
    }

    /// How many threads may work on batches of this size.
    pub(crate) fn threads_for(&self, batch_bytes: usize) -> usize {
        self.workers(self.limit / 4, batch::BATCHES_IN_FLIGHT * batch_bytes)
    }

    /// Whether the pool has `bytes` free, counting memory that caches hold as free.
    pub(crate) fn has_room(&self, bytes: usize) -> bool {
        bytes <= self.free()
    }

    /// Whether the disk manager allows spill files, and `bytes` is within its size limit.
    pub(crate) fn may_spill(&self, bytes: usize) -> bool {
        let disk = &self.runtime.disk_manager;
        disk.tmp_files_enabled() && bytes as u64 <= disk.max_temp_directory_size()
    }

    fn free(&self) -> usize {
        let reserved = self.runtime.memory_pool.reserved();
        self.limit.saturating_sub(reserved.saturating_sub(self.caches.bytes()))
    }

    /// The size to aim for in a batch that passes between operators.
    ///
    /// Such batches are not reserved, and each thread has several in flight. So they shrink with
    /// the pool's free memory, whether this statement or another has taken the rest.
    pub(crate) fn batch_bytes(&self) -> usize {
        let free = self.free().max(self.limit / 8);
        (free / (64 * self.threads.max(2))).clamp(64 << 10, 8 << 20)
    }

    /// The size to aim for in a batch that is spilled, since many are read back at once.
    pub(crate) fn block_bytes(&self) -> usize {
        self.batch_bytes() / 4
    }

    /// Returns the allocator's free pages to the system if they take the process past the limit.
    pub(crate) fn trim_heap(&self) {
        self.heap.trim_if_past(self.limit);
    }

    /// An empty reservation whose elastic growth stops at `cap` bytes.
    pub(crate) fn reserve(&self, name: &'static str, cap: usize) -> Reservation {
        // Not marked as able to spill: a fair pool divides its memory among such consumers even
        // while they are idle, and ours, which are many, already keep to shares of their own.
        let inner = MemoryConsumer::new(name).register(&self.runtime.memory_pool);
        let runtime = Arc::clone(&self.runtime);
        let (caches, heap) = (Arc::clone(&self.caches), Arc::clone(&self.heap));
        Reservation { inner, size: Mutex::new(0), runtime, limit: self.limit, cap, caches, heap }
    }

    /// A reservation of working memory.
    pub(crate) fn hold(&self, name: &'static str, bytes: usize) -> Reservation {
        let reservation = self.reserve(name, 0);
        reservation.grow(bytes);
        reservation
    }

    pub(super) fn runtime(&self) -> &RuntimeEnv {
        &self.runtime
    }

    pub(super) fn spills(&self) -> &SpillMetrics {
        &self.spills
    }
}

/// Memory that is charged to the pool until this is dropped.
#[derive(Debug)]
pub(crate) struct Reservation {
    inner: MemoryReservation,
    /// The bytes in use. `inner` may be smaller, if the pool had no room for all of them.
    size: Mutex<usize>,
    runtime: Arc<RuntimeEnv>,
    limit: usize,
    cap: usize,
    caches: Arc<Caches>,
    heap: Arc<HeapWatch>,
}

impl Reservation {
    /// Asks for elastic memory.
    #[must_use]
    pub(crate) fn try_grow(&self, bytes: usize) -> bool {
        if self.size() + bytes <= self.cap {
            self.make_room(bytes);
        }
        let mut size = self.size.lock();
        let wanted = *size + bytes;
        // The total is checked here because an unbounded or a fair pool would not. The last fifth
        // is left for working memory, DataFusion's own operators, and what the allocator wastes.
        let has_room = || self.room_below(5) >= bytes && self.inner.try_grow(bytes).is_ok();
        // A small floor is granted even from a full pool, so that spills are never tiny.
        let is_granted = wanted <= self.cap && (wanted <= self.limit / 64 || has_room());
        if is_granted {
            self.charge(&mut size, wanted);
        }
        is_granted
    }

    /// Takes working memory.
    pub(crate) fn grow(&self, bytes: usize) {
        self.make_room(bytes);
        let mut size = self.size.lock();
        let wanted = *size + bytes;
        self.charge(&mut size, wanted);
    }

    pub(crate) fn shrink(&self, bytes: usize) {
        let mut size = self.size.lock();
        let wanted = *size - bytes;
        self.charge(&mut size, wanted);
    }

    /// Charges the pool for `wanted` bytes, but never for its last sixteenth. DataFusion's own
    /// operators would fail on a full pool, and Weir's have stopped growing long before it.
    fn charge(&self, size: &mut usize, wanted: usize) {
        self.heap.trim_if_past(self.limit);
        *size = wanted;
        match wanted.checked_sub(self.inner.size()) {
            None => self.inner.resize(wanted),
            Some(0) => {}
            // Any bytes that the pool refuses are requested again at the next resize.
            Some(owed) => drop(self.inner.try_grow(owed.min(self.room_below(16)))),
        }
    }

    /// Evicts cached values to make room. Call it with no lock held: caches have reservations too.
    fn make_room(&self, bytes: usize) {
        self.caches.evict_while(|| self.room_below(5) < bytes);
    }

    /// The pool's free bytes, if the last `1 / parts` of the limit is kept back.
    fn room_below(&self, parts: usize) -> usize {
        (self.limit - self.limit / parts).saturating_sub(self.runtime.memory_pool.reserved())
    }

    /// Resizes to `bytes`, growing as elastic memory. Returns false if the growth is refused.
    #[must_use]
    pub(crate) fn try_resize(&self, bytes: usize) -> bool {
        match bytes.checked_sub(self.size()) {
            Some(more @ 1..) => self.try_grow(more),
            _ => {
                self.resize(bytes);
                true
            }
        }
    }

    /// Gives memory back, or takes it as working memory, so as to hold exactly `bytes`.
    pub(crate) fn resize(&self, bytes: usize) {
        self.make_room(bytes.saturating_sub(self.size()));
        self.charge(&mut self.size.lock(), bytes);
    }

    pub(crate) fn size(&self) -> usize {
        *self.size.lock()
    }

    pub(crate) fn cap(&self) -> usize {
        self.cap
    }
}

#[cfg(test)]
impl Budget {
    /// A budget with a pool of its own.
    pub(crate) fn of(limit: usize) -> Self {
        use datafusion::execution::runtime_env::RuntimeEnvBuilder;
        let runtime = RuntimeEnvBuilder::new().with_memory_limit(limit, 1.0).build_arc().unwrap();
        Self::of_session(&SessionConfig::new(), &runtime)
    }
}
