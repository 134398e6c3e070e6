//! Working through a rewrite plan, a commit at a time.

use std::sync::Arc;
use std::time::Duration;

use datafusion::error::Result;
use tokio::time::Instant;

use super::policy::{Policy, Purge};
use super::rewrite::{RewriteExec, RewriteObserver};
use super::rewrite_plan::{RewritePlan, RewritePlanExec};
use super::select::Select;
use crate::engine::exec::{Batches, Distributor, Meter, Operator, Run, distributed};
use crate::maintain::context::{is_past, out_of_time};
use crate::maintain::report::StepCounts;
use crate::table::{
    Committer, Footprint, Operation, Outcome, PlannedWrite, ReplayExec, TableSnapshot, Version,
    contention, now_millis,
};

/// How long to rewrite before the first commit. The time doubles after each commit, and halves
/// after one that lost work to a conflict.
const FIRST_COMMIT_INTERVAL: Duration = Duration::from_secs(2);

/// For workers, a partition's small files are split into bins of this many times the target size.
const FILES_IN_SPLIT_BIN: u64 = 4;

/// The file rewriting of one maintenance call, spread over one or more commits.
///
/// The rewrite plan stays valid while other writers only append. If a writer removes or changes a
/// file, the files are selected again, from those older than the call. So no file is rewritten
/// twice, and the call ends however much others write.
///
/// With workers, large bins are split so that several can share a partition. Each part may end in a
/// small file, and those are joined in a further pass.
pub(crate) struct RewriteJob<'a> {
    committer: Arc<dyn Committer>,
    run: &'a Run,
    policy: Policy,
    base: Arc<TableSnapshot>,
    /// The newest version known. `base` is advanced to it only if there is more work.
    version: Version,
    rewrite_plan: Arc<RewritePlan>,
    /// How many of the rewrite plan's entries are done.
    position: usize,
    began: i64,
    deadline: Option<Instant>,
    commit_interval: Duration,
    has_committed: bool,
    /// The table's deleted rows, and those of them in partitions that the filter leaves out.
    pub backlog: u64,
    pub backlog_elsewhere: u64,
    /// Whether `max_files` has kept some due files off the rewrite plan.
    is_rationed: bool,
    has_workers: bool,
}

impl<'a> RewriteJob<'a> {
    /// Selects the files to rewrite from `files`, the live files of `base`.
    pub(crate) async fn begin(
        committer: Arc<dyn Committer>,
        base: &Arc<TableSnapshot>,
        files: Batches,
        policy: &Policy,
        deadline: Option<Instant>,
        run: &'a Run,
    ) -> Result<Self> {
        let began = now_millis();
        let select = Select { has_deadline: deadline.is_some(), ..Select::new(policy, base, run) };
        let (totals, rewrite_plan) = select.run(files).await?;
        let has_workers = Distributor::of(run.task.session_config()).is_some();
        Ok(Self {
            committer,
            run,
            policy: policy.clone(),
            base: Arc::clone(base),
            version: base.version,
            rewrite_plan: Arc::new(rewrite_plan),
            position: 0,
            began,
            deadline,
            // Workers wait for each other before each commit.
            commit_interval: if has_workers { Duration::MAX } else { FIRST_COMMIT_INTERVAL },
            has_committed: false,
            backlog: totals.backlog.deleted_rows,
            backlog_elsewhere: totals.deleted_elsewhere,
            is_rationed: totals.is_rationed,
            has_workers,
        })
    }

    /// Rewrites the plan's files. With `only_alone`, stops before those to compact together.
    pub(crate) async fn work(
        &mut self,
        only_alone: bool,
        is_dry: bool,
        meter: Meter,
    ) -> Result<StepCounts> {
        let (mut done, mut losses) = (StepCounts::default(), 0);
        let (settings, replans) = (self.run.settings(), self.run.counter("replans"));
        let observer = Arc::new(RewriteObserver { meter: meter.clone(), parent: self.run.clone() });
        let run = self.run.clone().giving(|config| config.set_extension(observer));
        let max_bin_bytes = match &self.policy.order {
            _ if !self.has_workers => u64::MAX,
            Some(_) => settings.max_sort_bytes,
            None => self.policy.target_size.saturating_mul(FILES_IN_SPLIT_BIN),
        };
        // The bytes that were read before this pass, and in the one before it.
        let (mut before_pass, mut last_pass) = (0, u64::MAX);
        loop {
            let end = if only_alone { self.rewrite_plan.alone() } else { usize::MAX };
            let left = self.rewrite_plan.load(self.position..end).await?;
            meter.plan((done.files, done.bytes), (left.files, left.bytes));
            if left.files == 0 {
                let pass = done.bytes - before_pass;
                let joins_small_files = self.policy.compacts() && self.policy.order.is_none();
                // Other writers could keep the passes from shrinking, and the call from ending.
                let may_have_split = pass > max_bin_bytes && pass < last_pass / 2;
                if is_dry || only_alone || !joins_small_files || !may_have_split {
                    break;
                }
                (before_pass, last_pass, self.began) = (done.bytes, pass, now_millis());
                // The new files have the times of the workers' clocks, which may be ahead.
                self.choose_again(i64::MAX).await?;
                continue;
            } else if is_dry {
                (done.files, done.bytes, done.cleared) =
                    (left.files, left.bytes, left.deleted_rows);
                (self.position, self.backlog) =
                    (self.position + left.files as usize, self.backlog - left.deleted_rows);
                break;
            } else if self.has_committed && is_past(self.deadline) {
                done.note = Some(out_of_time(left.files));
                break;
            }

            self.commit_interval =
                self.commit_interval.min(Duration::from_secs(settings.maintenance_commit_seconds));
            self.catch_up().await?;
            let rewrite = RewriteExec {
                base: self.base.with_row_ids()?,
                target_size: self.policy.target_size,
                order: self.policy.order.clone(),
                commit_after: self.commit_interval,
                time_left: self.deadline.map(|end| end.saturating_duration_since(Instant::now())),
                max_sort_bytes: settings.max_sort_bytes,
                has_split_bins: self.has_workers,
            };
            let files = RewritePlanExec {
                plan: Arc::clone(&self.rewrite_plan),
                range: self.position..end,
                max_bin_bytes,
            };
            let rewrite = rewrite.over(vec![files.over(vec![])]);
            let write = PlannedWrite {
                definition: Arc::clone(&self.base.definition),
                operation: self.operation(only_alone),
                footprint: Footprint::Rearrangement,
                takes_app_versions: false,
                inputs: vec![distributed(rewrite, self.run.task.session_config())?],
            };
            let Outcome { version, files, is_overtaken, is_cut_short, .. } =
                Arc::clone(&self.committer).commit(&self.base, write, &run).await?;
            done.add(&files);
            self.version = version;
            self.position += files.removed() as usize;
            self.backlog = self.backlog.saturating_sub(files.backlog_removed);
            self.has_committed |= files.removed() > 0;
            self.commit_interval = if is_cut_short {
                self.commit_interval / 2
            } else {
                self.commit_interval.saturating_mul(2)
            };
            losses = if files.removed() > 0 { 0 } else { losses + 1 };
            if losses >= settings.max_commit_attempts.0 {
                return Err(contention(version, losses, losses - 1));
            }
            if is_overtaken {
                replans.add(is_cut_short.into());
                self.choose_again(self.began).await?;
            }
        }
        if !only_alone && done.note.is_none() {
            done.note = self.shortfall();
        }
        Ok(done)
    }

    async fn catch_up(&mut self) -> Result<()> {
        if self.base.version < self.version {
            self.base = self.base.index.later(self.version).await?;
        }
        Ok(())
    }

    /// Selects again, from the files that were written up to a time.
    async fn choose_again(&mut self, up_to: i64) -> Result<()> {
        self.catch_up().await?;
        self.policy.max_files =
            self.policy.max_files.map(|files| files.saturating_sub(self.position as u64));
        let select = Select {
            // Erasure takes new files too, since a patched copy keeps the old file's deleted rows.
            up_to: if self.policy.purge == Purge::Everything { i64::MAX } else { up_to },
            has_deadline: self.deadline.is_some(),
            ..Select::new(&self.policy, &self.base, self.run)
        };
        let (totals, rewrite_plan) =
            select.run(self.run.stream(ReplayExec::of(&self.base).over(vec![]))?).await?;
        (self.rewrite_plan, self.position, self.is_rationed) =
            (Arc::new(rewrite_plan), 0, totals.is_rationed);
        (self.backlog, self.backlog_elsewhere) =
            (totals.backlog.deleted_rows, totals.deleted_elsewhere);
        Ok(())
    }

    /// A note for the report if work is left, as when `max_files` or the filter excluded it.
    fn shortfall(&self) -> Option<String> {
        let Some(cap) = self.policy.max_pending.filter(|&cap| self.backlog > cap) else {
            let note = match self.position > 0 || self.has_committed {
                true => "max_files has left some files; call it again",
                false => "files are joined two or more at a time; raise max_files",
            };
            return (self.is_rationed || self.rewrite_plan.is_capped()).then(|| note.to_owned());
        };
        let cause = if self.backlog_elsewhere > cap {
            format!("{} of them are in partitions that filter leaves out", self.backlog_elsewhere)
        } else if self.policy.max_files.is_some_and(|files| self.position as u64 >= files) {
            "max_files stopped it, so call it again".to_owned()
        } else {
            "other writers have deleted more meanwhile, so call it again".to_owned()
        };
        Some(format!(
            "{} deleted rows are left, over the {cap} of max_pending; {cause}",
            self.backlog
        ))
    }

    fn operation(&self, only_alone: bool) -> Operation {
        let Policy { filter, order, .. } = &self.policy;
        let predicate = serde_json::json!(Vec::from_iter(filter.iter().map(ToString::to_string)));
        let mut operation =
            Operation { name: "REORG", parameters: vec![("predicate", predicate.to_string())] };
        if self.policy.compacts() && !only_alone {
            operation.name = "OPTIMIZE";
            operation
                .parameters
                .extend(order.iter().map(|order| order.parameter(&*self.base.definition)));
        }
        operation
    }
}
