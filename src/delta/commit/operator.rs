//! The operator that every change to a table ends in.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_plan::ExecutionPlan;
use futures::TryStreamExt;

use super::execution::CommitExecution;
use super::race::{Race, RaceResult};
use super::work::{Replan, Work};
use super::{auto_checkpoint, backlog};
use crate::delta::conflict::log_changed;
use crate::delta::lease::{Audience, running, vacuum_exclusion};
use crate::delta::log::{LOG_FOLDER, Log, ReadSet, Snapshot};
use crate::delta::transaction::{Actions, Transaction};
use crate::engine::exec::{Batches, Emitter, Operator, Run, produce};
use crate::error::{ConflictReason, Error};
use crate::storage::Uncommitted;
use crate::table::{
    AppVersions, CommitOptions, Committer, FileRows, Footprint, Outcome, PlannedWrite, Report,
    TableSnapshot, Version, VersionGuard, report_schema,
};

const SOURCE_IS_TIED: &str = "its source reads the table in a way that cannot be repeated";

/// Commits the file rows of its inputs as the table's next version, or commits nothing.
///
/// # Algorithm
///
/// 1. If the table has the write's application versions, the inputs are never started.
/// 2. The actions are spooled, and then streamed as JSON into an object that takes the version's
///    name only if no other has it.
/// 3. If another has, the winners are [checked](crate::delta::conflict::ConflictChecker). The
///    commit then tries for the version after them, with the same files, or fails with a conflict,
///    or is planned again from its spooled sources, and asks for
///    [priority](crate::delta::lease::commit_priority). Maintenance commits the part that it did
///    not lose, and leaves the rest to its caller.
///
/// A statement that is known not to have committed deletes the files that it wrote, even if it is
/// dropped. One whose fate is unknown deletes nothing.
///
/// # When memory runs out
///
/// The actions, the paths of the files read and written, and the spooled sources all spill.
pub(crate) struct CommitExec {
    pub transaction: Transaction,
    pub report: Report,
    pub replan: Option<Replan>,
    /// With none, the commit records the session's `lake.app_version`.
    pub options: Option<CommitOptions>,
}

impl Work {
    /// Runs the inputs and commits them from inside another operator, with no replanning.
    pub(crate) async fn run(self, run: &Run) -> Result<Outcome> {
        let commit =
            CommitExec { transaction: self.transaction, report: &[], replan: None, options: None };
        Ok(commit.execute(run.with_inputs(self.inputs)).await?.0)
    }

    /// The plan that does the work and commits it, and returns one row of `report`.
    pub(crate) fn commit(
        self,
        report: Report,
        replan: Option<Replan>,
        options: Option<CommitOptions>,
    ) -> Arc<dyn ExecutionPlan> {
        CommitExec { transaction: self.transaction, report, replan, options }.over(self.inputs)
    }
}

#[async_trait]
impl Committer for Log {
    async fn commit(
        self: Arc<Self>,
        base: &TableSnapshot,
        write: PlannedWrite,
        run: &Run,
    ) -> Result<Outcome> {
        let base = Snapshot::of(base)?;
        base.definition.check_no_manifests()?;
        Work::of(write, &self, Some(&base))?.run(run).await
    }
}

impl CommitExec {
    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        let (outcome, guard) = self.execute(run).await?;
        let row = outcome.to_batch(self.report)?;
        guard.consume();
        output.emit(row).await
    }

    async fn execute(&self, run: Run) -> Result<(Outcome, VersionGuard)> {
        let settings = run.settings();
        let store = &self.transaction.log.store;
        store.check_writes(&settings)?;
        // A write to a TEMP table must not consume the session's application version.
        let takes_versions = self.transaction.takes_app_versions && !store.is_temporary();
        let (app_versions, guard) = match takes_versions {
            true => {
                AppVersions::take(self.options.as_ref().map(|own| &own.app_versions), &settings)?
            }
            false => Default::default(),
        };
        let reviving = match self.transaction.revives {
            true => Some(vacuum_exclusion::begin_reviving(store, &run).await?),
            false => None,
        };
        let mut statement = CommitExecution {
            files: Uncommitted::new(store, &run),
            spooled: Arc::default(),
            races_lost: run.counter("races_lost"),
            replans: 0,
            priority: None,
            running: self.transaction.base.as_ref().map(|base| running::announce(base, &run)),
            attempts: 0,
            app_versions,
            options: self.options.clone().unwrap_or_default(),
            settings,
            run,
        };
        let outcome = statement.complete(self).await;
        statement.release_priority().await;
        if outcome.is_err() {
            statement.files.discard().await;
        }
        for lease in statement.running.take().into_iter().chain(reviving) {
            lease.withdraw().await;
        }
        Ok((outcome?, guard))
    }
}

impl CommitExecution {
    /// Runs the inputs and races to commit them, planning the statement again while it is stale.
    async fn complete(&mut self, commit: &CommitExec) -> Result<Outcome> {
        let (mut transaction, mut run) = (commit.transaction.clone(), self.run.clone());
        if let Some(base) = &transaction.base {
            if let Err(error) = base.check_against_checksum(&run.budget).await {
                let is_changed = base.is_intact().await.is_ok_and(|is_intact| !is_intact);
                return Err(if is_changed { log_changed(base.version()) } else { error });
            }
            if !self.options.allows_repeats && self.app_versions.are_in(base, &run.budget).await? {
                return self.skip(&transaction, base.version()).await;
            }
        }
        transaction.log.store.check_writable(LOG_FOLDER).await?;
        let mut actions = Actions::new(&run.budget);
        let replans = run.counter("replans");
        let first_version = transaction.base.as_ref().map_or(0, |base| base.version());
        loop {
            let reads = self.run_inputs(&transaction, run, &mut actions).await?;
            // The planner cannot see a read of the table through a host's own provider.
            let is_unforeseen = reads.has_query() && transaction.footprint != Footprint::Query;
            // Such a read is not replanned with the statement, so it is valid for only one version.
            let is_source_tied = is_unforeseen || self.spooled.reads_target_since(first_version);
            if is_source_tied
                && self.replans > 0
                && let Some(base) = &transaction.base
            {
                return Err(cannot_replan(base.version(), SOURCE_IS_TIED));
            }
            if is_unforeseen {
                transaction.footprint = Footprint::Query;
            }
            let meter = self.run.meter("commit", transaction.log.name());
            let RaceResult { version, is_committed, is_repeat, is_overtaken, next } =
                Race::run(self, &transaction, &reads, &mut actions).await?;
            drop(meter);
            let backlog = reads.backlog();
            drop(reads);
            if is_repeat {
                return self.skip(&transaction, version).await;
            }
            let is_cut_short = next.is_some();
            let outcome = Outcome { version, is_overtaken, is_cut_short, ..actions.outcome() };
            let next = next.filter(|_| transaction.footprint != Footprint::Rearrangement);
            let (Some(next), Some(base)) = (next, &transaction.base) else {
                self.release_priority().await;
                self.files.discard().await;
                drop(actions);
                self.spooled = Arc::default();
                if is_committed && self.settings.auto_checkpoint {
                    let written = transaction.checkpoint_if_due(version, &self.run).await;
                    written.unwrap_or_else(auto_checkpoint::warn);
                }
                backlog::warn_if_large(&transaction, backlog, &outcome.files);
                return Ok(outcome);
            };

            if is_source_tied {
                return Err(cannot_replan(version, SOURCE_IS_TIED));
            }
            let Some(replan) = commit.replan.as_ref().filter(|_| self.spooled.is_whole()) else {
                return Err(cannot_replan(version, "there was no room on disk to keep its source"));
            };
            replans.add(1);
            self.replans += 1;
            if let Some(audience) = Audience::after(self.replans) {
                self.ask_to_wait(audience, &transaction.log.store).await;
            }
            // A blind overwrite keeps its new files, since they do not depend on the old ones.
            if transaction.footprint == Footprint::BlindOverwrite {
                let adds = |files: &RecordBatch| Ok(!FileRows(files).removed().values());
                actions.retain(&self.run.budget, adds).await?;
            } else {
                self.files.discard().await;
                self.files = Uncommitted::new(&transaction.log.store, &self.run);
                actions = Actions::new(&self.run.budget);
            }
            let work = replan.0(base.advanced_to(next).await?).await?;
            (transaction, run) = (work.transaction, self.run.with_inputs(work.inputs));
        }
    }

    /// Runs the inputs, and returns what they read of the table.
    async fn run_inputs(
        &self,
        transaction: &Transaction,
        run: Run,
        actions: &mut Actions,
    ) -> Result<Arc<ReadSet>> {
        let can_go_stale = transaction.footprint != Footprint::Rearrangement;
        let base = transaction.base.clone().filter(|_| can_go_stale);
        let reads = Arc::new(ReadSet::new(base, &run.budget));
        let meter = run.meter("write", transaction.log.name());
        let run = run.giving(|config| {
            config.set_extension(Arc::new(meter.clone()));
            config.set_extension(Arc::clone(&reads));
            config.set_extension(Arc::clone(&self.files.files));
            config.set_extension(Arc::new(Arc::downgrade(&self.spooled)));
        });
        for input in 0..run.input_count() {
            let mut input = run.input(input)?;
            while let Some(files) = input.try_next().await? {
                meter.add_files(actions.push(files)?);
            }
        }
        self.spooled.end_attempt();
        actions.flush()?;
        meter.end("ended");
        Ok(reads)
    }

    /// Ends a write whose application versions the table already has.
    async fn skip(&mut self, transaction: &Transaction, version: Version) -> Result<Outcome> {
        self.files.discard().await;
        self.app_versions.skip(&transaction.log.store, version).await?;
        Ok(Outcome { version, is_skipped: true, ..Outcome::default() })
    }
}

fn cannot_replan(version: Version, cause: &str) -> DataFusionError {
    let message = format!(
        "other writers moved rows that this statement needs, up to version {version}, and {cause}; \
         nothing was changed, so run it again"
    );
    Error::lost_to(version, ConflictReason::RowsChanged, message).into()
}

impl Operator for CommitExec {
    const NAME: &'static str = "WeirCommitExec";

    fn schema(&self) -> SchemaRef {
        report_schema(self.report)
    }

    fn table(&self) -> Option<&str> {
        Some(self.transaction.log.name())
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(move |output| run.serial(self.run(run.clone(), output)))])
    }

    fn details(&self) -> String {
        let Transaction { log, operation, .. } = &self.transaction;
        format!("table={}, operation={}", log.name(), operation.name)
    }
}
