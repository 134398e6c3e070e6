//! Keeping a statement's source, so that the statement can run again without it.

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
use crate::engine::memory::{Share, Shelf, Spool};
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
/// It reaches them as a [`Weak`] extension, since it holds their streams, and those the extensions.
#[derive(Default)]
pub(crate) struct SpooledSources {
    sources: Mutex<Vec<(Arc<SpoolExec>, Vec<SharedPartition>)>>,
    /// Whether some rows could not be spilled, and so none are kept any more.
    has_gap: Arc<AtomicBool>,
    below: Arc<InSpool>,
}

/// What a spool gives the operators below it, as an extension.
#[derive(Default)]
pub(crate) struct InSpool {
    reads_target: AtomicBool,
}

impl InSpool {
    /// Notes that the spooled rows come from the table that is being written, and so hold for only
    /// one version of it.
    pub(crate) fn note_read_of_target(&self) {
        self.reads_target.store(true, Ordering::Relaxed);
    }
}

impl SpooledSources {
    /// Whether any source has rows of the table that is being written.
    pub(crate) fn reads_target(&self) -> bool {
        self.below.reads_target.load(Ordering::Relaxed)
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
        let Some(kept) = run.extension::<Weak<SpooledSources>>().and_then(|kept| kept.upgrade())
        else {
            return run.same_partitions(0);
        };
        let known =
            |(spooled, lanes): &(_, Vec<_>)| Arc::ptr_eq(spooled, &self).then(|| lanes.clone());
        let known = kept.sources.lock().iter().find_map(known);
        let lanes = match known {
            Some(lanes) => lanes,
            None => {
                let shelf = Shelf::new(&run.budget, "Weir source", run.budget.share(Share::Spool));
                let lane = |rows: Batches| {
                    let rest = rows.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
                    let (spool, has_gap) = (Some(shelf.spool()), Arc::clone(&kept.has_gap));
                    Arc::new(
                        SpooledPartition { spool, taken: 0, rest: rest.boxed(), has_gap }.into(),
                    )
                };
                let below =
                    run.clone().giving(|config| config.set_extension(Arc::clone(&kept.below)));
                let lanes: Vec<SharedPartition> =
                    below.partitions(0)?.into_iter().map(lane).collect();
                kept.sources.lock().push((self, lanes.clone()));
                lanes
            }
        };
        let next = |(lane, index): (SharedPartition, usize)| async move {
            let batch = lane.lock().await.batch(index).await?;
            make_way().await;
            Ok(batch.map(|batch| (batch, (lane, index + 1))))
        };
        Ok(run
            .wanted(lanes)
            .map(|lane| stream::try_unfold((lane, 0), next).fuse().boxed())
            .collect())
    }
}

impl fmt::Display for SpoolExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("kept for a replan")
    }
}
