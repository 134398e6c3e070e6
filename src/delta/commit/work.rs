//! A transaction with the plans that do its work, and the means to plan it again.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::delta::log::{Log, Snapshot};
use crate::delta::protocol::definition::Definition;
use crate::delta::transaction::Transaction;
use crate::table::PlannedWrite;

/// A transaction, and the plans whose file rows it is to commit.
pub(crate) struct Work {
    pub transaction: Transaction,
    pub inputs: Vec<Arc<dyn ExecutionPlan>>,
}

/// Plans a statement again for a later version.
pub(crate) struct Replan(pub(super) Box<dyn Fn(Arc<Snapshot>) -> WorkFuture + Send + Sync>);

type WorkFuture = BoxFuture<'static, Result<Work>>;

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

impl Work {
    /// A write that was planned against `base`, or that creates the table.
    pub(crate) fn of(
        write: PlannedWrite,
        log: &Arc<Log>,
        base: Option<&Arc<Snapshot>>,
    ) -> Result<Self> {
        let PlannedWrite { definition, operation, footprint, takes_app_versions, inputs } = write;
        let new = Transaction::create(log, Definition::of(definition)?, operation);
        let transaction = Transaction { base: base.cloned(), footprint, takes_app_versions, ..new };
        Ok(Self { transaction, inputs })
    }
}
