//! The operator of every function that maintains a table.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::compact::{Policy, RewriteJob};
use super::context::{EarlierSteps, Retention, StepContext, is_past};
use super::housekeeper::Housekeeper;
use super::report::{ReportLayout, ReportLine, StepCounts};
use super::step::Step;
use crate::engine::exec::{Batches, Emitter, InMaintenance, Meter, Operator, Run, produce};
use crate::table::{Effect, ReplayExec, TableSnapshot};

/// Runs maintenance steps in order, and returns a row for each.
///
/// The input is the table's live files, from which one [`RewriteJob`] selects for both the
/// `rewrite` and `compact` steps. If both run, `rewrite` takes the files that are rewritten alone,
/// and `compact` the rest. Each step documents its own use of memory.
pub(crate) struct MaintainExec {
    pub keeper: Arc<dyn Housekeeper>,
    pub base: Arc<TableSnapshot>,
    /// The steps to run, in order and without repeats.
    pub steps: Vec<Step>,
    pub policy: Policy,
    pub retention: Retention,
    pub max_time: Option<Duration>,
    pub is_dry: bool,
    /// Whether `EXPLAIN` is to say that its rewrites go to workers.
    pub has_workers: bool,
    pub layout: ReportLayout,
}

/// What the steps of one execution share.
struct MaintainState<'a> {
    job: RewriteJob<'a>,
    deadline: Option<Instant>,
    earlier: EarlierSteps,
}

impl MaintainExec {
    /// Validates the table and the options before any work starts, and builds the plan.
    pub(crate) fn plan(mut self) -> Result<Arc<dyn ExecutionPlan>> {
        self.base.definition.check_write(Effect::NONE)?;
        for &step in &self.steps {
            self.keeper.check_step(step, &self.base, self.retention)?;
        }
        if !self.has(Step::Compact) {
            (self.policy.min_files, self.policy.order) = (None, None);
            if !self.has(Step::Rewrite) {
                (self.policy.threshold, self.policy.max_pending) = (None, None);
            }
        }
        let files = self.layout.has_backlog().then(|| ReplayExec::of(&self.base).over(vec![]));
        Ok(self.over(Vec::from_iter(files)))
    }

    fn has(&self, step: Step) -> bool {
        self.steps.contains(&step)
    }

    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        if !self.is_dry {
            self.base.store.check_writes(&run.settings())?;
        }
        let run = run.giving(|config| config.set_extension(Arc::new(InMaintenance)));
        let deadline = self.max_time.and_then(|time| Instant::now().checked_add(time));
        let (mut state, mut lines) = (None, vec![]);
        for &step in &self.steps {
            let (started, slot, run, this) = (Instant::now(), &mut state, &run, &*self);
            let work = |meter| async move {
                let state = match slot {
                    Some(state) => state,
                    None => slot.insert(this.begin(deadline, run).await?),
                };
                let done = this.step(step, state, run, meter).await?;
                match &done.note {
                    Some(note) if !this.layout.has_note() && is_past(state.deadline) => {
                        tracing::warn!("{note}")
                    }
                    Some(note) => tracing::info!("{note}"),
                    None => {}
                }
                Ok((done, state.job.backlog, state.job.backlog_elsewhere))
            };
            let (done, backlog, backlog_elsewhere) =
                step.observe(self.base.store.name(), run, work).await?;
            lines.push(ReportLine {
                step,
                done,
                time: started.elapsed(),
                backlog,
                backlog_elsewhere,
                is_dry: self.is_dry,
            });
        }
        drop(state);
        output.emit(self.layout.to_batch(&lines)?).await
    }

    async fn begin<'a>(
        &'a self,
        deadline: Option<Instant>,
        run: &'a Run,
    ) -> Result<MaintainState<'a>> {
        let files = if run.input_count() > 0 { run.input(0)? } else { stream::empty().boxed() };
        let committer = Arc::clone(&self.keeper) as _;
        let job =
            RewriteJob::begin(committer, &self.base, files, &self.policy, deadline, run).await?;
        // Fail early on a log that later steps would refuse: new commits make it harder to repair.
        if run.input_count() > 0 && (self.has(Step::CleanLog) || self.has(Step::Vacuum)) {
            self.keeper.check_history(run).await?;
        }
        Ok(MaintainState { job, deadline, earlier: EarlierSteps::default() })
    }

    async fn step(
        &self,
        step: Step,
        state: &mut MaintainState<'_>,
        run: &Run,
        meter: Meter,
    ) -> Result<StepCounts> {
        let context = StepContext {
            store: &self.base.store,
            retention: self.retention,
            run,
            meter,
            is_dry: self.is_dry,
            deadline: state.deadline,
        };
        match step {
            Step::Rewrite | Step::Compact => {
                let only_alone = step == Step::Rewrite && self.has(Step::Compact);
                let done = state.job.work(only_alone, self.is_dry, context.meter).await?;
                state.earlier.would_commit |= self.is_dry && done.files > 0;
                Ok(done)
            }
            _ if step != self.steps[0] && is_past(state.deadline) => Ok(StepCounts {
                note: Some("max_seconds has passed; call it again".to_owned()),
                ..StepCounts::default()
            }),
            _ => Arc::clone(&self.keeper).run_step(step, &mut state.earlier, &context).await,
        }
    }
}

impl Operator for MaintainExec {
    const NAME: &'static str = "WeirMaintainExec";

    fn schema(&self) -> SchemaRef {
        self.layout.schema()
    }

    fn table(&self) -> Option<&str> {
        Some(self.base.store.name())
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| self.run(run, output))])
    }

    fn details(&self) -> String {
        let steps: Vec<_> = self.steps.iter().map(|step| step.name()).collect();
        let mut details = format!("table={}, steps=[{}]", self.base.store.name(), steps.join(", "));
        if self.has(Step::Rewrite) || self.has(Step::Compact) {
            details += &format!(", {}", self.policy);
            details += if self.has_workers { ", rewrites=WeirDistributedExec" } else { "" };
        }
        details + if self.is_dry { ", dry_run" } else { "" }
    }
}
