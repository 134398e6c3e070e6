//! Spooling a statement's source, so that the statement can run again without executing it twice.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::operator::Operator;
use super::plan::operator_of;
use super::run::Run;
use super::tasks::Batches;
use crate::engine::memory::{Share, Spool, SpoolGroup};
use crate::error::bail;
use crate::pause::make_way;

/// Makes a plan that executes `source` once for each [`SpooledSources`], however often it is executed itself.
pub(crate) fn spooled(source: &Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
    SpoolExec { schema: source.schema() }.passing_on(source)
}

/// Whether a plan is one that [`spooled`] made.
pub(crate) fn is_spooled(plan: &Arc<dyn ExecutionPlan>) -> bool {
    operator_of::<SpoolExec>(plan).is_some()
}

/// The rows that the sources of one statement have given.
///
/// Spools get this as a [`Weak`] extension, since it holds their streams, and those the extensions.
#[derive(Default)]
pub(crate) struct SpooledSources {
    sources: Mutex<Vec<(Arc<SpoolExec>, StartedPartitions)>>,
    /// Whether some rows could not be spilled, and so none are kept any more.
    has_gap: Arc<AtomicBool>,
    below: Arc<InSpool>,
}

/// What a spool gives the operators below it, as an extension.
#[derive(Default)]
pub(crate) struct InSpool {
    /// The newest version of the table being written that any spooled source has read.
    target_version: Mutex<Option<u64>>,
}

impl InSpool {
    /// Notes that the spooled rows come from one version of the table that is being written.
    pub(crate) fn note_read_of_target(&self, version: u64) {
        let mut newest = self.target_version.lock();
        *newest = newest.max(Some(version));
    }
}

impl SpooledSources {
    /// Whether any source has rows of the table that is being written, at this version or later.
    pub(crate) fn reads_target_since(&self, version: u64) -> bool {
        *self.below.target_version.lock() >= Some(version)
    }

    fn partitions_of(&self, spool: &Arc<SpoolExec>) -> StartedPartitions {
        let mut sources = self.sources.lock();
        match sources.iter().find(|(known, _)| Arc::ptr_eq(known, spool)) {
            Some((_, partitions)) => Arc::clone(partitions),
            None => Arc::clone(&sources.push_mut((Arc::clone(spool), Arc::default())).1),
        }
    }

    /// Whether every source can give its rows again.
    pub(crate) fn is_whole(&self) -> bool {
        !self.has_gap.load(Ordering::Relaxed)
    }
}

/// Passes its input on, and spools it. A later execution reads the spool, and then whatever the
/// first left unread.
///
/// The spool holds at most a sixteenth of the limit, and puts the rest on disk. If the disk refuses
/// too, it is dropped and the statement goes on, since it is seldom needed.
struct SpoolExec {
    schema: SchemaRef,
}

/// A spool's partitions. There are none until it starts its source.
type StartedPartitions = Arc<Mutex<Vec<SharedPartition>>>;
type SharedPartition = Arc<tokio::sync::Mutex<SpooledPartition>>;

/// One partition of a source.
struct SpooledPartition {
    spool: Option<Spool>,
    /// How many batches have been taken from `rest`.
    taken: usize,
    rest: Batches,
    has_gap: Arc<AtomicBool>,
}

impl SpooledPartition {
    async fn batch(&mut self, index: usize) -> Result<Option<RecordBatch>> {
        if index < self.taken {
            let Some(spool) = &self.spool else {
                bail!(Storage, "cannot keep a source that is read twice; raise --max-spill");
            };
            return spool.get(index).map(Some);
        }
        let Some(batch) = self.rest.try_next().await? else {
            self.rest = stream::empty().boxed();
            return Ok(None);
        };
        self.taken += 1;
        if self.spool.as_mut().is_some_and(|spool| spool.push(batch.clone()).is_err()) {
            self.has_gap.store(true, Ordering::Relaxed);
        }
        self.spool.take_if(|_| self.has_gap.load(Ordering::Relaxed));
        Ok(Some(batch))
    }
}

impl Operator for SpoolExec {
    const NAME: &'static str = "WeirSpoolExec";

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let sources = run.extension::<Weak<SpooledSources>>().and_then(|own| own.upgrade());
        let Some(sources) = sources else { return run.same_partitions(0) };
        let partitions = sources.partitions_of(&self);
        let mut partitions = partitions.lock();
        if partitions.is_empty() {
            let spools =
                SpoolGroup::new(&run.budget, "Weir source", run.budget.share(Share::Spool));
            let partition = |rows: Batches| {
                let rest = rows.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
                let (spool, has_gap) = (Some(spools.spool()), Arc::clone(&sources.has_gap));
                Arc::new(SpooledPartition { spool, taken: 0, rest: rest.boxed(), has_gap }.into())
            };
            let below =
                run.clone().giving(|config| config.set_extension(Arc::clone(&sources.below)));
            *partitions = below.partitions(0)?.into_iter().map(partition).collect();
        }
        let next = |(partition, index): (SharedPartition, usize)| async move {
            let batch = partition.lock().await.batch(index).await?;
            make_way().await;
            Ok(batch.map(|batch| (batch, (partition, index + 1))))
        };
        Ok(run
            .wanted(partitions.clone())
            .map(|partition| stream::try_unfold((partition, 0), next).fuse().boxed())
            .collect())
    }
}

impl fmt::Display for SpoolExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("kept for a replan")
    }
}
