//! The operator of every function that maintains a table.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::compact::{Policy, Purge, RewriteJob};
use super::context::{DryRun, StepContext, is_past};
use super::report::{ReportLayout, ReportLine, StepCounts};
use super::step::Step;
use super::vacuum::{Retention, clean_log, data_files, erase, needed};
use crate::delta::log::{Log, ReplayExec, Snapshot};
use crate::delta::protocol::Version;
use crate::delta::protocol::features::Effect;
use crate::engine::exec::{Batches, Emitter, InMaintenance, Meter, Operator, Run, produce};

/// Runs maintenance steps in order, and returns a row for each.
///
/// The input is the table's live files, from which one [`RewriteJob`] selects for both the
/// `rewrite` and `compact` steps. If both run, `rewrite` takes the files that are rewritten alone,
/// and `compact` the rest. Each step documents its own use of memory.
pub(crate) struct MaintainExec {
    pub log: Arc<Log>,
    pub base: Arc<Snapshot>,
    /// The steps to run, in order and without repeats.
    pub steps: Vec<Step>,
    pub policy: Policy,
    pub retention: Retention,
    pub max_time: Option<Duration>,
    pub is_dry: bool,
    pub layout: ReportLayout,
}

/// What the steps of one execution share.
struct MaintainState<'a> {
    job: RewriteJob<'a>,
    deadline: Option<Instant>,
    dry_run: DryRun,
    /// The version that erasure starts the log at, once it has been committed.
    new_start: Version,
}

impl MaintainExec {
    /// Validates the table and the options before any work starts, and builds the plan.
    pub(crate) fn plan(mut self) -> Result<Arc<dyn ExecutionPlan>> {
        let table = &self.base.definition;
        table.check_write(Effect::NONE)?;
        if self.has(Step::Vacuum) {
            self.retention.of(table)?;
        }
        if self.has(Step::CleanLog) {
            table.properties().log_retention()?;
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
            self.log.store.check_writes(&run.settings())?;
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
                step.observe(self.log.name(), run, work).await?;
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
        let job =
            RewriteJob::begin(&self.log, &self.base, files, &self.policy, deadline, run).await?;
        // Fail early on a log that later steps would refuse: new commits make it harder to repair.
        if run.input_count() > 0 && (self.has(Step::CleanLog) || self.has(Step::Vacuum)) {
            needed::newest(&self.log, run).await?;
        }
        Ok(MaintainState { job, deadline, dry_run: DryRun::default(), new_start: 0 })
    }

    async fn step(
        &self,
        step: Step,
        state: &mut MaintainState<'_>,
        run: &Run,
        meter: Meter,
    ) -> Result<StepCounts> {
        let context = StepContext {
            log: &self.log,
            run,
            meter,
            is_dry: self.is_dry,
            deadline: state.deadline,
        };
        let erases = self.policy.purge == Purge::Everything;
        match step {
            Step::Rewrite | Step::Compact => {
                let only_alone = step == Step::Rewrite && self.has(Step::Compact);
                let done = state.job.work(only_alone, self.is_dry, context.meter).await?;
                state.dry_run.commit |= self.is_dry && done.files > 0;
                Ok(done)
            }
            _ if step != self.steps[0] && is_past(state.deadline) => Ok(StepCounts {
                note: Some("max_seconds has passed; call it again".to_owned()),
                ..StepCounts::default()
            }),
            Step::Vacuum if erases => erase::delete_old_files(&context).await,
            Step::Checkpoint if erases => {
                let (version, done) = erase::start_log_afresh(&context).await?;
                state.new_start = version;
                Ok(done)
            }
            Step::CleanLog if erases => erase::delete_log_before(state.new_start, &context).await,
            Step::Checkpoint => {
                let done = context.checkpoint(state.dry_run.commit).await?;
                state.dry_run.checkpoint = self.is_dry && done.files_written > 0;
                Ok(done)
            }
            Step::CleanLog => clean_log::run(&context, state.dry_run).await,
            Step::Vacuum => data_files::run(&context, self.retention).await,
        }
    }
}

impl Operator for MaintainExec {
    const NAME: &'static str = "WeirMaintainExec";

    fn schema(&self) -> SchemaRef {
        self.layout.schema()
    }

    fn table(&self) -> Option<&str> {
        Some(self.log.name())
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| self.run(run, output))])
    }
}

impl fmt::Display for MaintainExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps: Vec<_> = self.steps.iter().map(|step| step.name()).collect();
        write!(f, "table={}, steps=[{}]", self.log.name(), steps.join(", "))?;
        if self.has(Step::Rewrite) || self.has(Step::Compact) {
            write!(f, ", {}", self.policy)?;
        }
        if self.is_dry { f.write_str(", dry_run") } else { Ok(()) }
    }
}
