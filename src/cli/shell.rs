//! Running statements, and scripts of them.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::Options;
use datafusion::prelude::SessionContext;
use tokio::runtime::Runtime;

use super::args::{Args, Script};
use super::failure::Failure;
use super::interrupt::Interrupts;
use super::output::Style;
use super::place;
use super::script::{Splitter, Statement};
use super::session::{self, get, set};
use super::status::{self, Status};

/// Time for a cancelled statement's tasks to stop, and start deleting what it wrote.
const UNWINDING: Duration = Duration::from_millis(50);

const CACHE_PERCENT: &str = "lake.cache_percent";

pub(super) struct Shell {
    pub context: SessionContext,
    pub style: Style,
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
            style: Style { format: args.format, max_rows: Cell::new(args.max_rows) },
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
            let frame = crate::sql(&self.context, &statement.text).await?;
            let is_description = ["DESC", "DESCRIBE", "SHOW"].contains(&&*verb);
            self.style.print(frame.execute_stream().await?, is_description).await
        });
        let seconds = started.elapsed().as_millis() as f64 / 1e3;
        let ending = if outcome.is_ok() { "finished" } else { "failed" };
        tracing::info!(file, line, seconds, "{verb} {ending}");
        outcome.map_err(|failure| match failure {
            Failure::Statement(message, position) => {
                Failure::Statement(place::annotate(&message, position, statement, file), None)
            }
            other => other,
        })
    }

    /// Runs the scripts in order, or standard input if there are none.
    pub(super) fn run_scripts(&self, scripts: &[Script]) -> Result<(), Failure> {
        if scripts.is_empty() {
            return self.script("standard input", None, io::stdin().lock(), false);
        }
        let mut scripts = (1..).zip(scripts).map(|(n, script)| (script, n == scripts.len()));
        scripts.try_for_each(|(script, is_last)| match script {
            Script::Text(text) => self.script("the command", None, text.as_bytes(), is_last),
            Script::File(path) => {
                let name = path.display().to_string();
                let file = File::open(path).map_err(Failure::io(&name))?;
                let is_regular = file.metadata().is_ok_and(|found| found.is_file());
                self.script(&name, Some(&name), BufReader::new(file), is_last && is_regular)
            }
        })
    }

    /// Runs statements as they are read, until one fails. `is_last` means that the process ends
    /// with this input, and that looking ahead in it cannot block.
    fn script(
        &self,
        name: &str,
        file: Option<&str>,
        mut input: impl BufRead,
        is_last: bool,
    ) -> Result<(), Failure> {
        let mut splitter = Splitter::default();
        let mut read_line = |pending: usize| {
            let (mut line, room) = (vec![], self.max_text.saturating_sub(pending));
            let failed = |error| Failure::Io(name.to_owned(), error);
            input.by_ref().take(room as u64 + 1).read_until(b'\n', &mut line).map_err(failed)?;
            if line.len() > room {
                return Err(Failure::TooLong(name.to_owned(), self.max_text));
            }
            let is_end = is_last && input.fill_buf().map_err(failed)?.trim_ascii().is_empty();
            Ok((String::from_utf8(line).map_err(io::Error::other).map_err(failed)?, is_end))
        };
        let (line, mut is_end) = read_line(0)?;
        let mut line = line.trim_start_matches('\u{feff}').to_owned();
        if !line.contains('\n') && line.ends_with('\r') {
            // Its lines end in bare carriage returns, so its first comment would never end.
            line = line.replace('\r', "\n");
        }
        while !line.is_empty() {
            let mut statements = splitter.push(&line);
            let last = statements.pop_if(|_| is_end && !splitter.is_in_statement());
            statements.iter().try_for_each(|statement| self.execute_next(statement, file))?;
            last.map_or(Ok(()), |statement| self.execute_last(&statement, file))?;
            (line, is_end) = read_line(splitter.len())?;
        }
        match splitter.finish() {
            Some(statement) if is_last => self.execute_last(&statement, file),
            rest => rest.map_or(Ok(()), |statement| self.execute_next(&statement, file)),
        }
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
