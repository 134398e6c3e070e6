//! Transactions: what a statement read and means to do, its commit, and checkpoints.

mod actions;
mod auto_checkpoint;
mod checkpoint;
mod commit;
mod outcome;

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;

pub(crate) use self::actions::ActionSink;
pub(crate) use self::auto_checkpoint::Background;
pub(crate) use self::checkpoint::WriteCheckpoint;
pub(crate) use self::outcome::{Outcome, Report, report_schema};
use crate::error::in_table;
use crate::exec::Operator;
use crate::log::{Log, Snapshot};
use crate::protocol::definition::Definition;
use crate::protocol::features::Effect;

/// How the history describes a commit. The names are Spark's.
#[derive(Debug, Clone)]
pub(crate) struct Operation {
    pub name: &'static str,
    pub parameters: Vec<(&'static str, String)>,
}

/// One statement's change to one table.
#[derive(Debug)]
pub(crate) struct Transaction {
    pub log: Arc<Log>,
    /// The version that the statement read, unless it creates the table.
    base: Option<Arc<Snapshot>>,
    /// What the new files conform to. If it is not the base's, it is committed with them.
    pub definition: Arc<Definition>,
    operation: Operation,
    /// Whether it only adds rows, and read nothing of the table to make them.
    is_blind_append: bool,
    /// What the operators below the commit have counted.
    outcome: Mutex<Outcome>,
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
            ..Self::create(log, Arc::clone(&base.definition), operation)
        })
    }

    /// Begins a new table.
    pub(crate) fn create(
        log: &Arc<Log>,
        definition: Arc<Definition>,
        operation: Operation,
    ) -> Self {
        let (log, outcome) = (Arc::clone(log), Mutex::default());
        Self { log, base: None, definition, operation, is_blind_append: false, outcome }
    }

    pub(crate) fn with_definition(self, definition: Arc<Definition>) -> Self {
        Self { definition, ..self }
    }

    pub(crate) fn with_blind_append(self, is_blind_append: bool) -> Self {
        Self { is_blind_append, ..self }
    }

    /// Adds to what the statement will report.
    pub(crate) fn count(&self, count: impl FnOnce(&mut Outcome)) {
        count(&mut self.outcome.lock());
    }

    /// The plan that commits the file rows of `actions`, and returns one row of `report`.
    pub(crate) fn commit(
        self: Arc<Self>,
        actions: Vec<Arc<dyn ExecutionPlan>>,
        report: Report,
    ) -> Arc<dyn ExecutionPlan> {
        commit::Commit { transaction: self, report }.over(actions)
    }

    fn redefines(&self) -> bool {
        self.base.as_ref().is_none_or(|base| !Arc::ptr_eq(&base.definition, &self.definition))
    }
}
