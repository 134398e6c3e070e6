//! The session, and the loops that feed it statements.

use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use datafusion::error::DataFusionError;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::disk_manager::{DiskManager, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_weir::Options;
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use tokio::runtime::Runtime;

use crate::args::{Args, Format, Script};
use crate::interrupt::Interrupts;
use crate::output;
use crate::script::Splitter;
use crate::types::Microseconds;

/// Enough for the deepest SQL that Weir admits. Only the part that is used takes memory.
const STACK_BYTES: usize = 64 << 20;

/// Time for a cancelled statement's tasks to stop, and start deleting what it wrote.
const UNWINDING: Duration = Duration::from_millis(50);

const CACHE_PERCENT: &str = "lake.cache_percent";

/// Why the shell stopped early.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("{}", Explained(.0))]
    Statement(#[from] DataFusionError),
    #[error("{0}: {1}")]
    Io(String, io::Error),
    #[error("the terminal failed: {0}")]
    Terminal(#[from] ReadlineError),
    #[error(
        "{0}: a line or statement is longer than {1} bytes, the limit on the length of SQL; load \
         rows from a file, or raise --memory-limit"
    )]
    TooLong(String, usize),
    #[error("cancelled; a write that had not reached its commit has changed nothing")]
    Interrupted,
    /// Whatever was reading the results has seen enough.
    #[error("standard output was closed")]
    OutputClosed,
}

/// An error without the wrappers that it gathered on its way out.
struct Explained<'a>(&'a DataFusionError);

impl fmt::Display for Explained<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match datafusion_weir::Error::find(self.0) {
            Some(error) => error.fmt(f),
            None => f.write_str(&self.0.strip_backtrace().replace("\ncaused by\n", ": ")),
        }
    }
}

fn set(context: &SessionContext, name: &str, value: &str) -> Result<(), DataFusionError> {
    context.state_ref().write().config_mut().options_mut().set(name, value)
}

fn get(context: &SessionContext, name: &str) -> Option<String> {
    let entries = context.state_ref().read().config_options().entries();
    entries.into_iter().find(|entry| entry.key == name)?.value
}

pub(crate) struct Shell {
    context: SessionContext,
    format: Format,
    /// The most text that is read in search of a statement's end.
    max_text: usize,
    default_cache_percent: Option<String>,
    interrupts: Interrupts,
    runtime: Runtime,
}

impl Shell {
    pub(crate) fn run(args: Args) -> Result<(), Failure> {
        let thread = std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn(move || Self::run_here(&args));
        let thread = thread.map_err(|error| Failure::Io("starting threads".to_owned(), error))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn run_here(args: &Args) -> Result<(), Failure> {
        let is_prompt = args.scripts.is_empty() && io::stdin().is_terminal();
        let shell = Self::new(args, is_prompt)?;
        let outcome = if is_prompt { shell.prompt() } else { shell.scripts(&args.scripts) };
        // After a signal, the process ends in a moment whether or not this has.
        shell.runtime.block_on(shell.interrupts.allow(async {
            if matches!(outcome, Err(Failure::Interrupted)) {
                tokio::time::sleep(UNWINDING).await;
            }
            datafusion_weir::wait_for_checkpoints(&shell.context).await;
        }));
        outcome
    }

    fn scripts(&self, scripts: &[Script]) -> Result<(), Failure> {
        if scripts.is_empty() {
            return self.script("standard input", io::stdin().lock(), false);
        }
        (1..).zip(scripts).try_for_each(|(number, script)| match script {
            Script::Text(text) => {
                self.script("the command", text.as_bytes(), number == scripts.len())
            }
            Script::File(path) => {
                let name = path.display().to_string();
                let file = File::open(path).map_err(|error| Failure::Io(name.clone(), error))?;
                let is_whole = file.metadata().is_ok_and(|found| found.is_file());
                self.script(&name, BufReader::new(file), is_whole && number == scripts.len())
            }
        })
    }

    fn new(args: &Args, is_prompt: bool) -> Result<Self, Failure> {
        let threads = args
            .threads
            .or_else(|| std::thread::available_parallelism().ok())
            .map_or(1, NonZeroUsize::get);
        // glibc gives an arena's free memory back to the system once there is twice the largest
        // block that it has freed. Until one is large, every page of a scan faults in anew.
        drop(std::hint::black_box(Vec::<u8>::with_capacity((32 << 20) / threads.max(2))));
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime =
            runtime.worker_threads(threads).thread_stack_size(STACK_BYTES).enable_all().build();
        let runtime = runtime.map_err(|error| Failure::Io("starting threads".to_owned(), error))?;

        let mut disk = DiskManager::builder()
            .with_max_temp_directory_size(args.max_spill.map_or(u64::MAX, |b| b as u64));
        if let Some(folder) = &args.spill_dir {
            std::fs::create_dir_all(folder)
                .map_err(|error| Failure::Io(folder.display().to_string(), error))?;
            disk.set_mode(DiskManagerMode::Directories(vec![folder.clone()]));
        }
        let limit = args.memory_limit.unwrap_or_else(datafusion_weir::default_memory_limit);
        let environment =
            RuntimeEnvBuilder::new().with_memory_limit(limit, 1.0).with_disk_manager_builder(disk);

        let mut config =
            SessionConfig::new().with_target_partitions(threads).with_information_schema(true);
        // Names keep their letter case, as Delta's do. Weir's SQL finds them in any case.
        config.options_mut().sql_parser.enable_ident_normalization = false;
        // DataFusion loads each byte range of a split Arrow file whole, but streams an unsplit one.
        config.options_mut().optimizer.repartition_file_scans = false;
        // Dealing one stream out keeps several of its batches alive for each thread, whatever their
        // size. Tables are read and written on every core without it.
        config.options_mut().optimizer.enable_round_robin_repartition = false;
        let state = SessionStateBuilder::new_with_default_features()
            .with_config(config)
            .with_runtime_env(environment.build_arc()?)
            .with_type_planner(Arc::new(Microseconds));
        let context = SessionContext::new_with_state(state.build());
        datafusion_weir::register_with(&context, Options::new().with_read_only(args.read_only))?;
        // The limit covers queries of other files too.
        set(&context, "lake.bound_all_queries", "true")?;

        let interrupts = Interrupts::listen(
            &runtime,
            Arc::clone(&context.runtime_env().disk_manager),
            is_prompt,
        );
        let interrupts =
            interrupts.map_err(|error| Failure::Io("listening for Ctrl-C".to_owned(), error))?;
        Ok(Self {
            default_cache_percent: get(&context, CACHE_PERCENT),
            context,
            format: args.format,
            max_text: (limit / 16).max(4 << 20),
            interrupts,
            runtime,
        })
    }

    fn execute(&self, statement: &str) -> Result<(), Failure> {
        let work = async {
            let rows =
                datafusion_weir::sql(&self.context, statement).await?.execute_stream().await?;
            output::print(rows, self.format).await
        };
        self.runtime.block_on(self.interrupts.allow(work)).unwrap_or(Err(Failure::Interrupted))
    }

    /// Runs statements as they are read, until one fails. If it `is_last`, the process ends with
    /// the input, and that can be looked into without waiting.
    fn script(&self, name: &str, mut input: impl BufRead, is_last: bool) -> Result<(), Failure> {
        let mut splitter = Splitter::default();
        let mut read_line = |pending: usize| {
            let (mut line, room) = (vec![], self.max_text.saturating_sub(pending));
            let failed = |error| Failure::Io(name.to_owned(), error);
            if input.by_ref().take(room as u64 + 1).read_until(b'\n', &mut line).map_err(failed)?
                > room
            {
                return Err(Failure::TooLong(name.to_owned(), self.max_text));
            }
            let is_end = is_last && input.fill_buf().map_err(failed)?.trim_ascii().is_empty();
            let line = String::from_utf8(line);
            Ok((
                line.map_err(|cause| failed(io::Error::new(io::ErrorKind::InvalidData, cause)))?,
                is_end,
            ))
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
            statements.iter().try_for_each(|statement| self.execute(statement))?;
            last.map_or(Ok(()), |statement| self.execute_last(&statement))?;
            (line, is_end) = read_line(splitter.len())?;
        }
        match splitter.finish() {
            Some(statement) if is_last => self.execute_last(&statement),
            rest => rest.map_or(Ok(()), |statement| self.execute(&statement)),
        }
    }

    /// No later statement would gain by the cache, so it takes only tables that are quick to cache.
    fn execute_last(&self, statement: &str) -> Result<(), Failure> {
        let is_shown = statement.trim_start().to_ascii_lowercase().starts_with("show");
        if !is_shown && get(&self.context, CACHE_PERCENT) == self.default_cache_percent {
            set(&self.context, CACHE_PERCENT, "1")?;
        }
        self.execute(statement)
    }

    fn prompt(&self) -> Result<(), Failure> {
        let (mut editor, mut splitter) = (DefaultEditor::new()?, Splitter::default());
        loop {
            let line =
                match editor.readline(if splitter.is_in_statement() { "   -> " } else { "weir> " })
                {
                    Err(ReadlineError::Eof) => return Ok(()),
                    Err(ReadlineError::Interrupted) => {
                        splitter.finish();
                        continue;
                    }
                    line => line?,
                };
            for statement in splitter.push(&(line + "\n")) {
                editor.add_history_entry(format!("{statement};"))?;
                if let Err(failure) = self.execute(&statement) {
                    eprintln!("Error: {failure}");
                }
            }
        }
    }
}
