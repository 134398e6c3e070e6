//! Starting all the partitions of a plan together, so that they can share work and memory.
//!
//! A partition that is executed by itself depends on no other; see [`Operator::SHARES_WORK`]. It is
//! quicker for the partitions of a scan to share one queue of files, and those of a join one hash
//! table. That is right only for a consumer that takes each partition once, so it is the consumer
//! that asks for it. One of Weir's operators starts another directly. Through DataFusion's
//! operators, it passes a [`SharedExecution`] down in the task context.
//!
//! [`Operator::SHARES_WORK`]: super::operator::Operator::SHARES_WORK

use std::sync::Arc;

use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use parking_lot::Mutex;

use super::run::{NodeId, with_config};
use super::tasks::Batches;

/// One execution of all the partitions of a plan. It holds the streams of the operators in that
/// plan that have been started, until DataFusion's operators ask for them.
#[derive(Default)]
pub(super) struct SharedExecution(Mutex<Vec<(NodeId, Arc<Mutex<Unclaimed>>)>>);

/// The stream of each of an operator's partitions, until it is taken. Empty until it has started.
type Unclaimed = Vec<Option<Batches>>;

impl SharedExecution {
    /// A copy of a task context, with a new execution.
    pub(super) fn begin(task: &TaskContext) -> Arc<TaskContext> {
        with_config(task, |config| config.set_extension(Arc::new(Self::default())))
    }

    /// Takes the stream of one partition of an operator. The first call for it runs `start`.
    pub(super) fn claim(
        &self,
        node: &NodeId,
        partition: usize,
        task: &TaskContext,
        start: impl FnOnce(Arc<TaskContext>) -> Result<Vec<Batches>>,
    ) -> Result<Batches> {
        let unclaimed = {
            let mut nodes = self.0.lock();
            // A recursive query makes new nodes for each of its rounds.
            nodes.retain(|(known, _)| known.is_in_use());
            match nodes.iter().find(|(known, _)| known == node) {
                Some((_, unclaimed)) => Arc::clone(unclaimed),
                None => Arc::clone(&nodes.push_mut((node.clone(), Arc::default())).1),
            }
        };
        let mut unclaimed = unclaimed.lock();
        if unclaimed.is_empty() {
            // The streams hold their context, which must not in turn hold them.
            *unclaimed = start(Self::begin(task))?.into_iter().map(Some).collect();
        }
        unclaimed.get_mut(partition).and_then(Option::take).ok_or_else(|| {
            internal_datafusion_err!(
                "partition {partition} of one of Weir's operators was executed twice in one \
                 execution; reset the plan's state first, or SET lake.share_work = false"
            )
        })
    }
}
