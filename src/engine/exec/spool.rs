//! Spooling a plan's rows, so that they can be read again without executing it twice.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{exec_datafusion_err, internal_err};
use datafusion::error::{DataFusionError, Result};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::Plan;
use super::operator::{Operator, operator_of};
use super::run::Run;
use super::tasks::{Batches, produce};
use crate::engine::memory::{Share, Spool, SpoolGroup};
use crate::error::{Error, bail};
use crate::pause::make_way;

/// Makes a plan that executes `source` once for each [`SpooledSources`], however often it is
/// executed itself.
pub(crate) fn spooled(source: &Plan) -> Plan {
    SpoolExec { schema: source.schema(), is_required: false }.passing_on(source)
}

/// Like [`spooled`], for rows that are known by their positions. Every execution within one attempt
/// of a statement gives the same rows in the same order, or fails.
pub(crate) fn in_fixed_order(rows: &Plan) -> Plan {
    SpoolExec { schema: rows.schema(), is_required: true }.passing_on(rows)
}

/// Whether a plan is one that [`spooled`] made.
pub(crate) fn is_spooled(plan: &Plan) -> bool {
    operator_of::<SpoolExec>(plan).is_some()
}

/// The spooled rows of one statement's sources, which are kept for when it is planned again.
///
/// Spools get this as a [`Weak`] extension: it holds their streams, which hold the extensions.
#[derive(Default)]
pub(crate) struct SpooledSources {
    sources: Mutex<Vec<(Arc<SpoolExec>, StartedPartitions)>>,
    /// Whether some rows could not be spilled, and so none are kept any more.
    spill_failed: Arc<AtomicBool>,
    in_spool: Arc<InSpool>,
}

/// A session extension that tells the operators below a spool that their rows are being spooled.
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
        *self.in_spool.target_version.lock() >= Some(version)
    }

    fn partitions_of(&self, spool: &Arc<SpoolExec>) -> StartedPartitions {
        let mut sources = self.sources.lock();
        match sources.iter().find(|(known, _)| Arc::ptr_eq(known, spool)) {
            Some((_, partitions)) => Arc::clone(partitions),
            None => Arc::clone(&sources.push_mut((Arc::clone(spool), Arc::default())).1),
        }
    }

    /// Frees the spools that [`in_fixed_order`] made, which the next attempt will not read.
    pub(crate) fn end_attempt(&self) {
        self.sources.lock().retain(|(spool, _)| !spool.is_required);
    }

    /// Whether every source can give its rows again.
    pub(crate) fn is_whole(&self) -> bool {
        !self.spill_failed.load(Ordering::Relaxed)
    }
}

/// Passes its input on, and spools it. A later execution reads the spool, and then whatever the
/// first left unread.
///
/// The spool holds at most a sixteenth of the limit, and puts the rest on disk.
struct SpoolExec {
    schema: SchemaRef,
    /// Whether the result depends on the spool. If not, and the disk refuses it too, it is dropped
    /// and the statement goes on.
    is_required: bool,
}

/// A spool's partitions. There are none until it starts its source.
type StartedPartitions = Arc<Mutex<Vec<Arc<SpooledPartition>>>>;

/// One partition of a source.
struct SpooledPartition {
    /// How many batches have been taken from `unread`, and those batches unless they were dropped.
    taken: Mutex<(usize, Option<Spool>)>,
    /// The rest of the source. Its lock is separate, so that waiting here blocks no reader of
    /// batches that are already spooled.
    unread: tokio::sync::Mutex<Batches>,
    /// The flag of the [`SpooledSources`], unless the spool is required.
    spill_failed: Option<Arc<AtomicBool>>,
}

impl SpooledPartition {
    /// The batch at `index`, if it has already been read from the source.
    fn spooled_batch(&self, index: usize) -> Result<Option<RecordBatch>> {
        match &*self.taken.lock() {
            (taken, _) if index >= *taken => Ok(None),
            (_, Some(spool)) => spool.get(index).map(Some),
            _ => bail!(Storage, "cannot keep a source that is read twice; raise --max-spill"),
        }
    }

    async fn batch(&self, index: usize) -> Result<Option<RecordBatch>> {
        if let Some(batch) = self.spooled_batch(index)? {
            return Ok(Some(batch));
        }
        let mut unread = self.unread.lock().await;
        if let Some(batch) = self.spooled_batch(index)? {
            return Ok(Some(batch));
        }
        let batch = match unread.try_next().await {
            Ok(Some(batch)) => batch,
            Ok(None) => {
                *unread = stream::empty().boxed();
                return Ok(None);
            }
            Err(error) => {
                // The source has ended, and no other reader may take that for the end of its rows.
                let copy = Error::find(&error).cloned().map(DataFusionError::from);
                let copy = Arc::new(copy.unwrap_or_else(|| exec_datafusion_err!("{error}")));
                *unread = stream::repeat_with(move || Err(DataFusionError::from(&copy))).boxed();
                return Err(error);
            }
        };
        let (taken, spool) = &mut *self.taken.lock();
        *taken += 1;
        let pushed = spool.as_mut().map_or(Ok(()), |spool| spool.push(batch.clone()));
        let Some(spill_failed) = &self.spill_failed else {
            return pushed.inspect_err(|_| *spool = None).map(|()| Some(batch));
        };
        spill_failed.fetch_or(pushed.is_err(), Ordering::Relaxed);
        spool.take_if(|_| spill_failed.load(Ordering::Relaxed));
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
        let sources = match sources {
            Some(sources) => sources,
            None if self.is_required => return internal_err!("a spool is outside any statement"),
            None => return run.same_partitions(0),
        };
        let partitions = sources.partitions_of(&self);
        let mut partitions = partitions.lock();
        if partitions.is_empty() {
            let spools = SpoolGroup::new(&run.budget, "Weir spool", run.budget.share(Share::Spool));
            let partition = |rows: Batches| {
                let unread = rows.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
                Arc::new(SpooledPartition {
                    taken: Mutex::new((0, Some(spools.spool()))),
                    unread: unread.boxed().into(),
                    spill_failed: (!self.is_required).then(|| Arc::clone(&sources.spill_failed)),
                })
            };
            let mut below = run.clone();
            if !self.is_required {
                below = below.giving(|config| config.set_extension(Arc::clone(&sources.in_spool)));
            }
            *partitions = below.partitions(0)?.into_iter().map(partition).collect();
        }
        let next = |(partition, index): (Arc<SpooledPartition>, usize)| async move {
            let batch = partition.batch(index).await?;
            make_way().await;
            Ok(batch.map(|batch| (batch, (partition, index + 1))))
        };
        let read = |partition| {
            let batches = stream::try_unfold((partition, 0), next).fuse().boxed();
            match self.is_required {
                // A scan may leave a read half done, which would keep other readers from `unread`.
                true => produce(|output| async move { output.forward(batches).await }),
                false => batches,
            }
        };
        Ok(run.wanted(partitions.clone()).map(read).collect())
    }

    fn details(&self) -> String {
        String::from(if self.is_required { "in a fixed order" } else { "kept for a replan" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::{ErrorKind, error};

    #[tokio::test]
    async fn every_reader_gets_the_error_that_ends_a_source() {
        let unread = stream::iter([Err(error!(Storage, "no answer"))]).boxed().into();
        let partition = SpooledPartition { taken: Mutex::default(), unread, spill_failed: None };
        for _ in 0..3 {
            let error = partition.batch(0).await.unwrap_err();
            assert_eq!(ErrorKind::of(&error), Some(ErrorKind::Storage));
        }
    }
}
