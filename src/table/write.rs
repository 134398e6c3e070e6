//! A statement's change to one version of a table, on its way to a commit.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_plan::ExecutionPlan;

use super::definition::TableDefinition;
use super::file::FileAction;
use super::file_rows;
use super::outcome::Outcome;
use super::snapshot::{TableSnapshot, Version};
use crate::engine::exec::{Emitter, Run};
use crate::engine::memory::Budget;
use crate::error::{ConflictReason, Error};

/// A change to a table, and the plans whose file rows it is to commit.
pub(crate) struct PlannedWrite {
    /// What the new files conform to. If it is not the table's, it is committed with them.
    pub definition: Arc<dyn TableDefinition>,
    pub operation: Operation,
    pub footprint: Footprint,
    /// Whether it is a write that an application's version can stand for.
    pub takes_app_versions: bool,
    pub inputs: Vec<Arc<dyn ExecutionPlan>>,
}

/// Publishes a table's commits.
#[async_trait]
pub(crate) trait Committer: Send + Sync {
    /// Runs a write that was planned against `base`, and commits its file rows, whole or not at all.
    /// It follows other writers' commits where its [`Footprint`] allows.
    async fn commit(
        self: Arc<Self>,
        base: &TableSnapshot,
        write: PlannedWrite,
        run: &Run,
    ) -> Result<Outcome>;
}

/// How the history describes a commit. The names are Spark's.
#[derive(Debug, Clone)]
pub(crate) struct Operation {
    pub name: &'static str,
    pub parameters: Vec<(&'static str, String)>,
}

/// How a statement's changes depend on the table's rows, which decides what it can follow.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Footprint {
    /// An INSERT that read nothing of the table. No change of rows conflicts with it.
    BlindAppend,
    /// An overwrite that read nothing of the table, so its new files are good for any version.
    BlindOverwrite,
    /// A DELETE whose condition depends only on the row in hand. A concurrent delete is no conflict,
    /// even of the same rows.
    Deletes,
    /// An UPDATE or MERGE whose result depends only on the rows that it changes. A concurrent delete
    /// of other rows is no conflict: the deletion vectors are merged.
    RowChanges,
    /// A statement whose result may depend on any row that it read, as with a subquery of the table.
    Query,
    /// Maintenance, which moves rows to other files and changes none.
    Rearrangement,
}

/// Gathers actions into batches of file rows.
pub(crate) struct ActionSink {
    pending: Vec<FileAction>,
    bytes: usize,
    batch_bytes: usize,
    output: Emitter,
}

impl ActionSink {
    pub(crate) fn new(output: Emitter, budget: &Budget) -> Self {
        Self { pending: vec![], bytes: 0, batch_bytes: budget.batch_bytes(), output }
    }

    pub(crate) async fn push(&mut self, action: FileAction) -> Result<()> {
        self.bytes += action.memory_size();
        self.pending.push(action);
        if self.bytes < self.batch_bytes { Ok(()) } else { self.flush().await }
    }

    pub(crate) async fn flush(&mut self) -> Result<()> {
        self.bytes = 0;
        self.output.emit(file_rows::encode(&std::mem::take(&mut self.pending))?).await
    }
}

pub(crate) fn contention(version: Version, attempts: u32, replans: u32) -> DataFusionError {
    let runs = if replans > 0 { format!(" over {} runs", replans + 1) } else { String::new() };
    let message = format!(
        "other writers got there first in {attempts} attempts{runs}, last with version {version}; \
         no row was changed, so run the statement again, or raise lake.max_commit_attempts"
    );
    Error::lost_to(version, ConflictReason::Contention, message).into()
}
