//! The operator that every change to a table ends in.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_plan::metrics::Count;
use futures::TryStreamExt;

use super::actions::Actions;
use super::app_versions::Borrowed;
use super::conflicts::log_changed;
use super::notice::Lease;
use super::precedence::Audience;
use super::race::{Finish, Race};
use super::uncommitted::Uncommitted;
use super::{
    AppVersions, Footprint, Outcome, Replan, Report, Transaction, auto_checkpoint, backlog,
    report_schema, revival, running,
};
use crate::error::{ConflictReason, Error};
use crate::exec::{Batches, Emitter, Operator, Run, SpooledSources, produce};
use crate::log::ReadSet;
use crate::log::files::FOLDER;
use crate::protocol::Version;
use crate::protocol::file_rows::FileRows;
use crate::settings::Settings;
use crate::storage::Store;

/// Commits the file rows of its inputs as the table's next version, or commits nothing.
///
/// # Algorithm
///
/// 1. If the table has the write's application versions, the inputs are never started.
/// 2. The actions are spooled, and then streamed as JSON into an object that takes the version's
///    name only if no other has it.
/// 3. If another has, the winners are [checked](super::conflicts::Checker). The commit then tries
///    for the version after them, with the same files, or fails with a conflict, or is planned
///    again from its kept sources, and [asks](super::precedence) not to be overtaken again.
///    Maintenance commits the part that it did not lose, and leaves the rest to its caller.
///
/// A statement that is known not to have committed deletes the files that it wrote, even if it is
/// dropped. One whose fate is unknown deletes nothing.
///
/// # When memory runs out
///
/// The actions, the paths of the files read and written, and the kept sources all spill.
pub(crate) struct CommitExec {
    pub transaction: Arc<Transaction>,
    pub report: Report,
    pub replan: Option<Replan>,
}

impl CommitExec {
    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        let (outcome, borrowed) = self.execute(run).await?;
        let row = outcome.to_batch(self.report)?;
        borrowed.use_up();
        output.emit(row).await
    }

    pub(super) async fn execute(&self, run: Run) -> Result<(Outcome, Borrowed)> {
        let settings = run.settings();
        let store = &self.transaction.log.store;
        store.check_writes(&settings)?;
        // The session's version is meant for a write that lasts.
        let (app_versions, borrowed) =
            match self.transaction.takes_app_versions && !store.is_temporary() {
                true => AppVersions::take(run.extension(), &settings)?,
                false => (AppVersions::default(), Borrowed::NOTHING),
            };
        let reviving = match self.transaction.revives {
            true => Some(revival::begin(store, &run).await?),
            false => None,
        };
        let mut statement = CommitExecution {
            files: Uncommitted::new(&self.transaction, &run),
            kept: Arc::default(),
            races_lost: run.counter("races_lost"),
            replans: 0,
            notice: None,
            running: self.transaction.base.as_ref().map(|base| running::announce(base, &run)),
            attempts: 0,
            app_versions,
            settings,
            run,
        };
        let outcome = statement.complete(self).await;
        statement.withdraw_notice().await;
        if outcome.is_err() {
            statement.files.discard().await;
        }
        for notice in statement.running.take().into_iter().chain(reviving) {
            notice.withdraw().await;
        }
        Ok((outcome?, borrowed))
    }
}

/// One execution of a commit.
pub(super) struct CommitExecution {
    pub run: Run,
    pub settings: Settings,
    pub app_versions: AppVersions,
    pub files: Uncommitted,
    /// Its tries for a version, over all of its plans.
    pub attempts: u32,
    pub races_lost: Count,
    pub replans: u32,
    /// Its request that others wait.
    pub notice: Option<(Audience, Lease)>,
    /// What tells vacuum of it.
    pub running: Option<Lease>,
    kept: Arc<SpooledSources>,
}

impl CommitExecution {
    async fn complete(&mut self, commit: &CommitExec) -> Result<Outcome> {
        let (mut transaction, mut run) = (Arc::clone(&commit.transaction), self.run.clone());
        if let Some(base) = &transaction.base {
            if let Err(error) = base.check_against_checksum(&run.budget).await {
                let is_changed = base.is_intact().await.is_ok_and(|is_intact| !is_intact);
                return Err(if is_changed { log_changed(base.version()) } else { error });
            }
            if self.app_versions.are_in(base, &run.budget).await? {
                return self.skip(&transaction, base.version()).await;
            }
        }
        transaction.log.store.check_writable(FOLDER).await?;
        let mut actions = Actions::new(&run.budget);
        let replans = run.counter("replans");
        loop {
            let reads = self.execute(&transaction, run, &mut actions).await?;
            // The planner cannot see a read of the table through a host's own provider.
            let is_unforeseen = reads.has_query() && transaction.footprint != Footprint::Query;
            if is_unforeseen {
                transaction =
                    Arc::new(Transaction::clone(&transaction).with_footprint(Footprint::Query));
            }
            let meter = self.run.meter("commit", transaction.log.name());
            let Finish { version, is_committed, is_repeat, is_overtaken, next } =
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
                self.withdraw_notice().await;
                self.files.discard().await;
                drop(actions);
                self.kept = Arc::default();
                self.checkpoint(&transaction, version, is_committed).await;
                backlog::warn_if_large(&transaction, backlog, &outcome.files);
                return Ok(outcome);
            };

            let has_stale_source = is_unforeseen || self.kept.reads_target();
            let can_replan = self.kept.is_whole() && !has_stale_source;
            let Some(replan) = commit.replan.as_ref().filter(|_| can_replan) else {
                let cause = match has_stale_source {
                    true => "its source reads the table in a way that cannot be repeated",
                    false => "there was no room on disk to keep its source",
                };
                let message = format!(
                    "other writers moved rows that this statement needs, up to version {version}, \
                     and {cause}; nothing was changed, so run it again"
                );
                return Err(Error::lost_to(version, ConflictReason::RowsChanged, message).into());
            };
            replans.add(1);
            self.replans += 1;
            if let Some(audience) = Audience::after(self.replans) {
                self.ask_to_wait(audience, &transaction.log.store).await;
            }
            // An overwrite's new files stand, since they owe nothing to the old ones.
            if transaction.footprint == Footprint::BlindOverwrite {
                let adds = |files: &RecordBatch| Ok(!FileRows(files).removed().values());
                actions.retain(&self.run.budget, adds).await?;
            } else {
                self.files.discard().await;
                self.files = Uncommitted::new(&transaction, &self.run);
                actions = Actions::new(&self.run.budget);
            }
            let work = replan.0(base.advanced_to(next).await?).await?;
            (transaction, run) = (work.transaction, self.run.with_inputs(work.inputs));
        }
    }

    /// Runs the inputs, and returns what they read of the table.
    async fn execute(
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
            config.set_extension(Arc::new(Arc::downgrade(&self.kept)));
        });
        for input in 0..run.input_count() {
            let mut input = run.input(input)?;
            while let Some(files) = input.try_next().await? {
                meter.add_files(files.num_rows());
                actions.push(files)?;
            }
        }
        actions.flush()?;
        meter.end("ended");
        Ok(reads)
    }

    /// Posts a notice, unless it has one that asks as many.
    pub(super) async fn ask_to_wait(&mut self, audience: Audience, store: &Arc<Store>) {
        if self.notice.as_ref().is_none_or(|(asked, _)| *asked < audience) {
            let notice = Lease::post(store, audience.prefix(), &self.run).await;
            self.withdraw_notice().await;
            self.notice = Some((audience, notice));
        }
    }

    async fn withdraw_notice(&mut self) {
        if let Some((_, notice)) = self.notice.take() {
            notice.withdraw().await;
        }
    }

    /// Ends a write that the table has already.
    async fn skip(&mut self, transaction: &Transaction, version: Version) -> Result<Outcome> {
        self.files.discard().await;
        self.app_versions.skip(&transaction.log.store, version).await?;
        Ok(Outcome { version, is_skipped: true, ..Outcome::default() })
    }

    async fn checkpoint(&self, transaction: &Transaction, version: Version, is_committed: bool) {
        if is_committed && self.settings.auto_checkpoint {
            let written = transaction.checkpoint_if_due(version, &self.run).await;
            written.unwrap_or_else(auto_checkpoint::warn);
        }
    }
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
}

impl fmt::Display for CommitExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Transaction { log, operation, .. } = &*self.transaction;
        write!(f, "table={}, operation={}", log.name(), operation.name)
    }
}
