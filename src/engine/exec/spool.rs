//! Spooling a plan's rows, so that they can be read again without executing it twice.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::internal_err;
use datafusion::error::Result;
use parking_lot::Mutex;

use super::Plan;
use super::operator::{Operator, operator_of};
use super::run::Run;
use super::spooled_stream::SpooledStream;
use super::tasks::{Batches, produce};
use crate::engine::memory::{Share, SpoolGroup};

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
type StartedPartitions = Arc<Mutex<Vec<Arc<SpooledStream>>>>;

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
            let spill_failed = (!self.is_required).then_some(&sources.spill_failed);
            let partition = |rows| SpooledStream::new(rows, spools.spool(), spill_failed.cloned());
            let mut below = run.clone();
            if !self.is_required {
                below = below.giving(|config| config.set_extension(Arc::clone(&sources.in_spool)));
            }
            *partitions = below.partitions(0)?.into_iter().map(partition).collect();
        }
        let read = |partition: Arc<SpooledStream>| {
            let batches = partition.read();
            match self.is_required {
                // A scan may leave a read half done, which would make the other readers wait.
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
