//! The operators that spool the rows of a repeated aggregate, for one execution of a query.

use std::sync::{Arc, Weak};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use crate::engine::exec::{Batches, NodeId, Operator, Run, SpooledStream, produce_for};
use crate::engine::memory::{Share, SpoolGroup};

/// The repeated aggregates that have been started.
///
/// Operators get this as a [`Weak`] extension: it holds their streams, which hold the extensions.
struct ReusedRows {
    spools: SpoolGroup,
    streams: Mutex<Vec<(NodeId, Arc<SpooledStream>)>>,
}

impl ReusedRows {
    /// The rows of the aggregate `id`. If they are the first to be wanted, `run` executes it.
    fn read(&self, id: &NodeId, run: Run) -> Batches {
        let mut streams = self.streams.lock();
        if let Some((_, rows)) = streams.iter().find(|(known, _)| known == id) {
            return Arc::clone(rows).read();
        }
        // The input is started by its first poll, when the lock is free for the repeats inside it.
        let source = stream::once(async move { run.input(0) }).try_flatten().boxed();
        let rows = SpooledStream::new(source, self.spools.spool(), None);
        Arc::clone(&streams.push_mut((id.clone(), rows)).1).read()
    }
}

/// Gives the rows of its input, which only one of the operators with its `id` executes.
pub(super) struct ReuseExec {
    pub id: NodeId,
    pub schema: SchemaRef,
    pub partitions: usize,
}

impl Operator for ReuseExec {
    const NAME: &'static str = "WeirReuseExec";
    const SHARES_WORK: bool = true;

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn partitions(&self) -> usize {
        self.partitions
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(produce_for(self.partitions, &run.budget.clone(), |output| async move {
            let reused = run.extension::<Weak<ReusedRows>>().and_then(|rows| rows.upgrade());
            // With little or no disk to spill to, computing the rows again is safer.
            let rows = match reused.filter(|_| run.budget.may_spill(run.budget.limit())) {
                Some(reused) => reused.read(&self.id, run),
                None => run.input(0)?,
            };
            output.forward(rows).await
        }))
    }

    fn details(&self) -> String {
        String::from("computed once")
    }
}

/// Passes its input on, and keeps the spools of the [`ReuseExec`]s in it until that has ended.
///
/// The spools together hold at most a sixteenth of the limit, and put the rest on disk. An
/// aggregate that no reader has finished, as under a `LIMIT`, keeps its own memory too.
pub(super) struct ReuseScopeExec(pub SchemaRef);

impl Operator for ReuseScopeExec {
    const NAME: &'static str = "WeirReuseScopeExec";

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.0)
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let spools = SpoolGroup::new(&run.budget, "Weir spool", run.budget.share(Share::Spool));
        let reused = Arc::new(ReusedRows { spools, streams: Mutex::default() });
        let run = run.giving(|config| config.set_extension(Arc::new(Arc::downgrade(&reused))));
        let holding = |rows: Batches| {
            let state = (rows, Arc::clone(&reused));
            let next =
                async |(mut rows, reused): (Batches, _)| Some((rows.next().await?, (rows, reused)));
            stream::unfold(state, next).fuse().boxed()
        };
        Ok(run.same_partitions(0)?.into_iter().map(holding).collect())
    }

    fn details(&self) -> String {
        String::new()
    }
}
