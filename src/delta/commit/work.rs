//! A transaction with the plans that do its work, and the means to plan it again.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::delta::log::Snapshot;
use crate::delta::transaction::Transaction;

/// A transaction, and the plans whose file rows it is to commit.
pub(crate) struct Work {
    pub transaction: Arc<Transaction>,
    pub inputs: Vec<Arc<dyn ExecutionPlan>>,
}

/// Plans a statement again for a later version.
pub(crate) struct Replan(pub(super) Box<dyn Fn(Arc<Snapshot>) -> WorkFuture + Send + Sync>);

pub(super) type WorkFuture = BoxFuture<'static, Result<Work>>;

impl Replan {
    /// `plan` is cloned for each use.
    pub(crate) fn new<F>(
        plan: impl FnOnce(Arc<Snapshot>) -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Work>> + Send + 'static,
    {
        Self(Box::new(move |base| plan.clone()(base).boxed()))
    }
}
