//! How much memory an operator may hold, and its reservations from the session's pool.

use std::sync::{Arc, LazyLock};

use datafusion::execution::TaskContext;
use datafusion::execution::config::SessionConfig;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};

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
        Self { runtime: Arc::clone(runtime), limit, threads: config.target_partitions(), spills }
    }

    /// One part in `parts` of the limit.
    pub(crate) fn share(&self, parts: usize) -> usize {
        self.limit / parts
    }

    /// How many tasks that each hold `each` bytes may run within `total` bytes. At least one.
    pub(crate) fn workers(&self, total: usize, each: usize) -> usize {
        (total / each.max(1)).clamp(1, self.threads.max(1))
    }

    /// The size to aim for in a batch that passes between operators.
    pub(crate) fn batch_bytes(&self) -> usize {
        self.share(128).clamp(64 << 10, 8 << 20)
    }

    /// The size to aim for in a batch that is spilled, since many are read back at once.
    pub(crate) fn block_bytes(&self) -> usize {
        self.batch_bytes() / 4
    }

    /// An empty reservation whose elastic growth stops at `cap` bytes.
    pub(crate) fn reserve(&self, name: &'static str, cap: usize) -> Reservation {
        // Not marked as able to spill: a fair pool divides its memory among such consumers even
        // while they are idle, and ours, which are many, already keep to shares of their own.
        let inner = MemoryConsumer::new(name).register(&self.runtime.memory_pool);
        Reservation { inner, runtime: Arc::clone(&self.runtime), limit: self.limit, cap }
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
    runtime: Arc<RuntimeEnv>,
    limit: usize,
    cap: usize,
}

impl Reservation {
    /// Asks for elastic memory.
    #[must_use]
    pub(crate) fn try_grow(&self, bytes: usize) -> bool {
        let wanted = self.inner.size() + bytes;
        if wanted > self.cap {
            return false;
        }
        // A small floor is granted even from a full pool, so that spills are never tiny.
        if wanted <= self.limit / 64 {
            self.inner.grow(bytes);
            return true;
        }
        // The total is checked here because an unbounded or a fair pool would not.
        self.runtime.memory_pool.reserved() + bytes <= self.limit
            && self.inner.try_grow(bytes).is_ok()
    }

    /// Takes working memory.
    pub(crate) fn grow(&self, bytes: usize) {
        self.inner.grow(bytes);
    }

    /// Gives memory back, or takes it as working memory, so as to hold exactly `bytes`.
    pub(crate) fn resize(&self, bytes: usize) {
        self.inner.resize(bytes);
    }

    pub(crate) fn size(&self) -> usize {
        self.inner.size()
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
