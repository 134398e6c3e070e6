//! Transactions: what a statement read and means to do, its commit, and checkpoints.

mod actions;
mod app_versions;
mod auto_checkpoint;
mod background;
mod backlog;
mod checkpoint;
mod checkpoint_rows;
mod checksum;
mod commit;
mod conflicts;
mod notice;
mod outcome;
mod precedence;
mod publish;
mod race;
mod revival;
mod row_counts;
mod row_ids;
mod running;
mod touches;
mod turn;
mod uncommitted;
mod union;
mod winner;

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use futures::FutureExt;
use futures::future::BoxFuture;

pub(crate) use self::actions::ActionSink;
pub(crate) use self::app_versions::{AppVersions, skip_creation};
pub(crate) use self::background::Background;
pub(crate) use self::checkpoint::CheckpointExec;
pub(crate) use self::outcome::{FileCounts, Outcome, Report, report_schema};
pub(crate) use self::race::contention;
pub(crate) use self::revival::VacuumLease;
pub(crate) use self::row_counts::{RowCounter, RowCounts};
pub(crate) use self::running::Running;
pub(crate) use self::turn::FolderLock;
use crate::error::in_table;
use crate::exec::{Operator, Run};
use crate::log::{Log, Snapshot};
use crate::protocol::definition::Definition;
use crate::protocol::features::Effect;

/// How the history describes a commit. The names are Spark's.
#[derive(Debug, Clone)]
pub(crate) struct Operation {
    pub name: &'static str,
    pub parameters: Vec<(&'static str, String)>,
}

/// How a statement's changes depend on the table's rows, which decides what it can follow.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Footprint {
    /// It only adds rows, and read nothing of the table to make them.
    BlindAppend,
    /// It removes every file, and read nothing of the table to make its new rows.
    BlindOverwrite,
    /// It deletes rows, each on its own merits.
    Deletes,
    /// It would do the same if any row that it leaves alone had not been there.
    RowChanges,
    /// Anything that it does may depend on any row that it read.
    Query,
    /// It moves rows to other files, and changes none.
    Rearrangement,
}

/// One statement's change to one version of a table.
#[derive(Debug, Clone)]
pub(crate) struct Transaction {
    pub log: Arc<Log>,
    /// The version that the statement read, unless it creates the table.
    base: Option<Arc<Snapshot>>,
    /// What the new files conform to. If it is not the base's, it is committed with them.
    pub definition: Arc<Definition>,
    operation: Operation,
    pub footprint: Footprint,
    /// Whether it is a write that an application's version can stand for.
    takes_app_versions: bool,
    /// Whether it adds files that it did not write.
    revives: bool,
    /// Whether it commits even if it changes nothing.
    commits_if_empty: bool,
}

impl Transaction {
    /// Begins a change to an existing table, if Weir can honour all of its features.
    pub(crate) fn begin(
        log: &Arc<Log>,
        base: &Arc<Snapshot>,
        operation: Operation,
        effect: Effect,
    ) -> Result<Self> {
        base.definition.check_write(effect).map_err(|error| in_table(error, log.name()))?;
        Ok(Self {
            base: Some(Arc::clone(base)),
            takes_app_versions: effect != Effect::NONE,
            ..Self::create(log, Arc::clone(&base.definition), operation)
        })
    }

    /// Begins a new table.
    pub(crate) fn create(
        log: &Arc<Log>,
        definition: Arc<Definition>,
        operation: Operation,
    ) -> Self {
        Self {
            log: Arc::clone(log),
            base: None,
            definition,
            operation,
            footprint: Footprint::Query,
            takes_app_versions: true,
            revives: false,
            commits_if_empty: false,
        }
    }

    pub(crate) fn with_definition(self, definition: Arc<Definition>) -> Self {
        Self { definition, ..self }
    }

    pub(crate) fn with_footprint(self, footprint: Footprint) -> Self {
        Self { footprint, ..self }
    }

    pub(crate) fn reviving_files(self) -> Self {
        Self { revives: true, ..self }
    }

    pub(crate) fn even_if_empty(self) -> Self {
        Self { commits_if_empty: true, ..self }
    }

    pub(crate) fn without_app_versions(self) -> Self {
        Self { takes_app_versions: false, ..self }
    }

    /// Whether it can follow a commit that has only given out values of identity columns.
    fn ignores_identities(&self) -> bool {
        matches!(self.footprint, Footprint::Deletes | Footprint::Rearrangement)
    }

    pub(crate) fn creates(&self) -> bool {
        self.base.is_none()
    }

    fn redefines(&self) -> bool {
        self.base.as_ref().is_none_or(|base| {
            !Arc::ptr_eq(&base.definition, &self.definition) && base.definition != self.definition
        })
    }
}

/// A transaction, and the plans whose file rows it is to commit.
pub(crate) struct Work {
    pub transaction: Arc<Transaction>,
    pub inputs: Vec<Arc<dyn ExecutionPlan>>,
}

/// Plans a statement again for a later version.
pub(crate) struct Replan(Box<dyn Fn(Arc<Snapshot>) -> WorkFuture + Send + Sync>);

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
    /// Does the work and commits it, as a part of another operator's. It is not planned again.
    pub(crate) async fn run(self, run: &Run) -> Result<Outcome> {
        let commit =
            commit::CommitExec { transaction: self.transaction, report: &[], replan: None };
        Ok(commit.execute(run.with_inputs(self.inputs)).await?.0)
    }

    /// The plan that does the work and commits it, and returns one row of `report`.
    pub(crate) fn commit(self, report: Report, replan: Option<Replan>) -> Arc<dyn ExecutionPlan> {
        commit::CommitExec { transaction: self.transaction, report, replan }.over(self.inputs)
    }
}
