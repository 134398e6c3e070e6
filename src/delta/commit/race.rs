//! Trying for one version after another with the actions of one plan.

use std::sync::Arc;
use std::time::Duration;

use datafusion::error::Result;
use tokio::time::Instant;
use uuid::Uuid;

use super::checksum;
use super::execution::CommitExecution;
use super::publish::{Preamble, Stamp, publish};
use crate::delta::conflict::{ConflictChecker, log_changed};
use crate::delta::lease::{Audience, Lease, running, wait_for_priority};
use crate::delta::log::{ReadSet, Segment, Snapshot, has_log, version_after};
use crate::delta::transaction::{Actions, Transaction};
use crate::engine::exec::back_off;
use crate::error::{Error, bail};
use crate::storage::Staged;
use crate::table::{Footprint, Version, contention};

/// The longest back-off, as doublings of the time that a lost attempt took.
const MAX_DOUBLINGS: u32 = 4;
/// A commit that takes this long to write again for each version would lose to every quick one.
const SLOW_ATTEMPT: Duration = Duration::from_millis(250);

/// How a race ended, if not with an error.
#[derive(Default)]
pub(super) struct RaceResult {
    /// The version committed, or else the newest that was checked for conflicts.
    pub version: Version,
    pub is_committed: bool,
    /// Whether a winner recorded this write's application versions.
    pub is_repeat: bool,
    /// Whether a winner removed or changed files.
    pub is_overtaken: bool,
    /// The version to plan against, if there is work to do again.
    pub next: Option<Segment>,
}

/// The attempts to commit one plan's actions, against concurrent writers.
pub(super) struct Race<'a> {
    statement: &'a mut CommitExecution,
    transaction: &'a Transaction,
    actions: &'a mut Actions,
    /// The `txnId` that tells this commit from any other.
    id: String,
    /// The commit, which is written again only if the actions are amended or its stamp is tied.
    staged: Option<(Staged, Stamp)>,
}

impl<'a> Race<'a> {
    pub(crate) async fn run(
        statement: &'a mut CommitExecution,
        transaction: &'a Transaction,
        reads: &ReadSet,
        actions: &'a mut Actions,
    ) -> Result<RaceResult> {
        let id = Uuid::new_v4().to_string();
        let mut race = Self { statement, transaction, actions, id, staged: None };
        let result = match &transaction.base {
            Some(base) => race.follow(base, reads).await,
            None => race.create().await,
        };
        race.unstage().await;
        result
    }

    async fn create(&mut self) -> Result<RaceResult> {
        // A table that has been undropped meanwhile may have had version 0 cleaned from its log.
        if has_log(&self.transaction.log.store).await? || self.attempt(None).await?.is_some() {
            bail!(
                AlreadyExists,
                "another writer created it first; attach it, or choose another location"
            );
        }
        Ok(RaceResult { version: 0, is_committed: true, ..RaceResult::default() })
    }

    /// Tries for the version after `base`, and then after any winners that are no conflict.
    async fn follow(&mut self, base: &Snapshot, reads: &ReadSet) -> Result<RaceResult> {
        let transaction = self.transaction;
        let CommitExecution { app_versions, files, run, settings, .. } = &*self.statement;
        let (ids, files, budget) =
            (app_versions.clone(), Arc::clone(&files.files), run.budget.clone());
        let max_attempts = settings.max_commit_attempts.0;
        let mut checker = ConflictChecker::new(transaction, base, &ids, reads, &files, &budget);
        checker.copies_rows = self.actions.rows.copied > 0;
        let mut waits_for_priority = self.statement.priority.is_none();
        loop {
            let newest = checker.newest.clone();
            let result = RaceResult {
                version: newest.version,
                is_committed: false,
                is_repeat: checker.is_repeat(),
                is_overtaken: checker.is_overtaken,
                next: checker.is_stale.then(|| newest.clone()),
            };
            let must_replan = checker.is_stale && transaction.footprint != Footprint::Rearrangement;
            let is_idle = self.actions.is_empty() && !transaction.redefines() && ids.0.is_empty();
            let commits_if_empty =
                transaction.commits_if_empty || self.statement.options.commits_if_empty;
            if result.is_repeat || must_replan || is_idle && !commits_if_empty {
                return Ok(result);
            }
            let is_tied = self.staged.as_ref().is_some_and(|(_, stamp)| stamp.is_tied());
            if std::mem::take(&mut checker.is_amended) || is_tied {
                self.unstage().await;
            }
            if std::mem::take(&mut waits_for_priority) {
                wait_for_priority(transaction, &budget).await?;
            }
            if self.staged.is_none() && !base.is_intact().await? {
                return Err(log_changed(base.version()));
            }
            let version = newest.version + 1;
            let started = Instant::now();
            let Some(time_lost) = self.attempt(Some(&newest)).await? else {
                let next = result.next.map(|segment| segment.up_to(version));
                return Ok(RaceResult { version, is_committed: true, next, ..result });
            };

            self.statement.races_lost.add(1);
            let attempts = self.statement.attempts;
            if is_tied && started.elapsed() >= SLOW_ATTEMPT {
                self.statement.ask_to_wait(Audience::Everyone, &base.store).await;
            }
            if attempts < max_attempts {
                back_off(time_lost, (attempts - 1).min(MAX_DOUBLINGS)).await;
            }
            checker.catch_up(self.actions).await?;
            if attempts >= max_attempts && !checker.is_repeat() {
                return Err(contention(version, attempts, self.statement.replans));
            }
        }
    }

    /// Tries for the next version. If another writer has it, returns how long that took to learn.
    async fn attempt(&mut self, newest: Option<&Segment>) -> Result<Option<Duration>> {
        let staged = match self.staged.take() {
            Some(staged) => staged,
            None => self.stage(newest).await?,
        };
        let (staged, stamp) = self.staged.insert(staged);
        let version = version_after(newest);
        if self.statement.running.as_ref().is_some_and(Lease::has_lapsed) {
            running::check_files(&self.transaction.log.store, self.actions).await?;
        }
        let started = Instant::now();
        self.statement.attempts += 1;
        self.statement.files.may_be_committed = true;
        let is_won = publish(&self.transaction.log.store, staged, version, &self.id).await;
        self.statement.files.may_be_committed = match &is_won {
            Ok(is_won) => *is_won,
            Err(error) => Error::find(error).is_some_and(Error::may_have_committed),
        };
        if !is_won? {
            return Ok(Some(started.elapsed()));
        }
        let budget = &self.statement.run.budget;
        checksum::write_next(self.transaction, version, stamp, &self.actions.counts, budget).await;
        Ok(None)
    }

    /// Makes the statement's files durable, and writes its commit.
    async fn stage(&self, newest: Option<&Segment>) -> Result<(Staged, Stamp)> {
        let CommitExecution { app_versions, files, run, settings, .. } = &*self.statement;
        let outcome = &self.actions.outcome();
        let stamp =
            Stamp::try_new(self.transaction, outcome, &self.id, newest, &run.budget).await?;
        let preamble = Preamble {
            options: &self.statement.options,
            transaction: self.transaction,
            outcome,
            app_versions,
            message: &settings.commit_message,
            stamp: &stamp,
        };
        let staged = preamble.stage(version_after(newest), self.actions, &run.budget).await?;
        files.files.sync().await?;
        if newest.is_none() {
            self.transaction.log.store.sync_root().await?;
        } else if let Some(base) = &self.transaction.base
            && base.store.is_local()
            && !base.is_intact().await?
        {
            // Staging makes the log's folder again, if a drop has just moved it.
            staged.close().await;
            return Err(log_changed(base.version()));
        }
        Ok((staged, stamp))
    }

    async fn unstage(&mut self) {
        if let Some((staged, _)) = self.staged.take() {
            staged.close().await;
        }
    }
}
