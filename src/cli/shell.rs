//! Running statements, and scripts of them.

use std::cell::Cell;
use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::Options;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::SessionContext;
use datafusion::scalar::ScalarValue;
use futures::TryStreamExt;
use itertools::Itertools;
use tokio::runtime::Runtime;

use super::args::{Args, Script};
use super::failure::Failure;
use super::input::ScriptInput;
use super::interrupt::Interrupts;
use super::output::Style;
use super::place;
use super::script::Statement;
use super::session::{self, get, set};
use super::status::{self, Status};

/// Time for a cancelled statement's tasks to stop, and start deleting what it wrote.
const UNWINDING: Duration = Duration::from_millis(50);

const CACHE_PERCENT: &str = "lake.cache_percent";

pub(super) struct Shell {
    pub context: SessionContext,
    pub style: Style,
    parameters: HashMap<String, ScalarValue>,
    /// The most text that is read in search of a statement's end.
    max_text: usize,
    default_cache_percent: Option<String>,
    pub is_prompt: bool,
    is_output_closed: Cell<bool>,
    status: Arc<Status>,
    interrupts: Interrupts,
    runtime: Runtime,
}

impl Shell {
    pub(super) fn new(args: &Args) -> Result<Self, Failure> {
        let is_prompt = args.job.is_none() && args.scripts.is_empty() && io::stdin().is_terminal();
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        let shows_progress = io::stderr().is_terminal() && !is_dumb && args.log.is_none();
        let (status, mut options) = (Arc::new(Status::default()), Options::new());
        if shows_progress || is_prompt {
            let status = Arc::clone(&status);
            options = options.with_statement_progress(move |progress| status.report(progress));
        }
        let limit = args.memory_limit.unwrap_or_else(crate::default_memory_limit);
        let runtime =
            session::runtime(session::threads(args)).map_err(Failure::io("starting threads"))?;
        let context = session::context(args, limit, options)?;
        if shows_progress {
            let shown = Arc::clone(&status).show(&context.runtime_env());
            shown.map_err(Failure::io("starting threads"))?;
        }
        let disk = Arc::clone(&context.runtime_env().disk_manager);
        let interrupts = Interrupts::listen(&runtime, disk, is_prompt);
        Ok(Self {
            default_cache_percent: get(&context, CACHE_PERCENT),
            context,
            style: Style::new(args.format, args.max_rows),
            parameters: args
                .parameters
                .iter()
                .map(|(name, value)| (name.clone(), value.as_str().into()))
                .collect(),
            max_text: (limit / 16).max(4 << 20),
            is_prompt,
            is_output_closed: Cell::new(false),
            status,
            interrupts: interrupts.map_err(Failure::io("listening for Ctrl-C"))?,
            runtime,
        })
    }

    /// Waits for background work to end, before the process does.
    pub(super) fn close(&self, was_interrupted: bool) {
        // After a signal, the process ends in a moment whether or not this has.
        let _ = self.work(async {
            if was_interrupted {
                tokio::time::sleep(UNWINDING).await;
            }
            crate::wait_for_checkpoints(&self.context).await;
            Ok(())
        });
    }

    /// Does some work, showing its progress, unless a signal cancels it.
    pub(super) fn work<T>(
        &self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        self.status.begin();
        let outcome = self.runtime.block_on(self.interrupts.allow(work));
        let outcome = outcome.unwrap_or(Err(Failure::Interrupted));
        for folder in self.status.end().iter().filter(|_| self.is_prompt && outcome.is_ok()) {
            status::say(format_args!("Dropped {folder}. UNDROP TABLE brings it back."));
        }
        outcome
    }

    /// Runs a statement that may have come from a `file`. Returns how many rows it printed, if it
    /// is one that has rows.
    pub(super) fn execute(
        &self,
        statement: &Statement,
        file: Option<&str>,
    ) -> Result<Option<u64>, Failure> {
        // Only the verb is logged, since the text may hold keys or private rows.
        let (verb, line, started) = (statement.verb(), statement.line, Instant::now());
        tracing::info!(file, line, "{verb} started");
        let outcome = self.work(async {
            let frame = self.bound(statement, &self.context).await?;
            let (task, plan) = (Arc::new(frame.task_ctx()), frame.create_physical_plan().await?);
            drop(frame);
            let is_left_out = self.style.is_binary() && is_report(&verb, &*plan);
            let mut rows = execute_stream(plan, task)?;
            if is_left_out {
                while rows.try_next().await?.is_some() {}
                return Ok(None);
            }
            let is_description = ["DESC", "DESCRIBE", "SHOW"].contains(&&*verb);
            self.style.print(rows, is_description, &self.context).await
        });
        let seconds = started.elapsed().as_millis() as f64 / 1e3;
        let ending = if outcome.is_ok() { "finished" } else { "failed" };
        tracing::info!(file, line, seconds, "{verb} {ending}");
        outcome.map_err(|failure| place::in_statement(failure, statement, file))
    }

    fn bound(&self, statement: &Statement, context: &SessionContext) -> crate::Statement {
        crate::Statement::new(context, &statement.text).with_parameters(self.parameters.clone())
    }

    /// Runs the scripts in order, or standard input if there are none, until a statement fails.
    ///
    /// First all of them are parsed, so that a mistake cannot leave half of them done. A pipe is not,
    /// since its writer may be waiting for each result.
    pub(super) fn run_scripts(&self, scripts: &[Script]) -> Result<(), Failure> {
        let mut inputs: Vec<_> = match scripts {
            [] => vec![ScriptInput::standard()],
            _ => scripts.iter().map(ScriptInput::open).try_collect()?,
        };
        let copy = SessionContext::new_with_state(self.context.state());
        for input in inputs.iter_mut().filter(|input| input.can_rewind()) {
            input.for_each_statement(self.max_text, &mut |statement, file, _| {
                let checked =
                    self.work(async { Ok(self.bound(statement, &copy).check_syntax().await?) });
                checked.map_err(|failure| place::in_statement(failure, statement, file))
            })?;
        }
        for (at, input) in inputs.iter_mut().enumerate() {
            input.for_each_statement(
                self.max_text,
                &mut |statement, file, is_last| match is_last && at + 1 >= scripts.len() {
                    true => self.execute_last(statement, file),
                    false => self.execute_next(statement, file),
                },
            )?;
        }
        Ok(())
    }

    /// Runs the process's last statement. No later one would gain by the cache, so that is shrunk
    /// to hold only tables that are quick to cache.
    fn execute_last(&self, statement: &Statement, file: Option<&str>) -> Result<(), Failure> {
        if statement.verb() != "SHOW"
            && get(&self.context, CACHE_PERCENT) == self.default_cache_percent
        {
            set(&self.context, CACHE_PERCENT, "1")?;
        }
        self.execute_next(statement, file)
    }

    /// Runs a script's statement. A closed standard output is an error only if another follows.
    fn execute_next(&self, statement: &Statement, file: Option<&str>) -> Result<(), Failure> {
        if self.is_output_closed.get() {
            return Err(Failure::Unfinished(statement.verb(), statement.line));
        }
        match self.execute(statement, file) {
            Err(Failure::OutputClosed) => self.is_output_closed.set(true),
            outcome => drop(outcome?),
        }
        Ok(())
    }
}

/// Whether a statement's result only reports what it has written.
fn is_report(verb: &str, plan: &dyn ExecutionPlan) -> bool {
    match verb {
        "WITH" | "EXECUTE" => ends_in_write(plan),
        _ => !["DESC", "DESCRIBE", "EXPLAIN", "FROM", "SELECT", "SHOW", "VALUES"].contains(&verb),
    }
}

/// Whether a plan's rows come from a commit or a sink. A query's own columns may look just like those.
fn ends_in_write(plan: &dyn ExecutionPlan) -> bool {
    ["WeirCommitExec", "DataSinkExec"].contains(&plan.name())
        || matches!(plan.children()[..], [only] if ends_in_write(&**only))
}
