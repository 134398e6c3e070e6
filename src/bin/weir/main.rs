//! `weir`: a SQL shell for Delta Lake tables that stays inside a memory limit.

mod args;
mod complete;
mod failure;
mod health;
mod interrupt;
mod jobs;
mod logging;
mod output;
mod place;
mod prompt;
mod quote;
mod script;
mod session;
mod shell;
mod status;
mod units;

use std::panic;
use std::process::ExitCode;

use parking_lot::Mutex;

use crate::args::Args;
use crate::failure::Failure;
use crate::shell::Shell;

/// The last panic. Those of decoders on damaged files become errors, and are not to be shown.
static PANIC: Mutex<String> = Mutex::new(String::new());

fn main() -> ExitCode {
    if std::env::var_os("RUST_BACKTRACE").is_none_or(|wanted| wanted == "0") {
        panic::set_hook(Box::new(|panic| *PANIC.lock() = panic.to_string()));
    }
    panic::catch_unwind(run).unwrap_or_else(|cause| {
        let heading = "Error: this is a fault in Weir; please report it";
        status::say(format_args!("{heading}\n{}", PANIC.lock()));
        panic::resume_unwind(cause)
    })
}

fn run() -> ExitCode {
    let args = Args::from_command_line();
    let has_log = args.log.is_some();
    match logging::start(&args).and_then(|()| run_on_large_stack(args)) {
        Ok(()) | Err(Failure::OutputClosed) => ExitCode::SUCCESS,
        Err(failure) => {
            if has_log {
                // The lines after the first repeat the statement.
                tracing::error!("{}", failure.to_string().lines().next().unwrap_or_default());
            }
            status::say(format_args!("Error: {failure}"));
            match failure {
                Failure::Interrupted => interrupt::STATUS.into(),
                _ => ExitCode::FAILURE,
            }
        }
    }
}

fn run_on_large_stack(args: Args) -> Result<(), Failure> {
    let thread = std::thread::Builder::new().stack_size(session::STACK_BYTES);
    let thread = thread.spawn(move || run_shell(&args)).map_err(Failure::io("starting threads"))?;
    thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
}

fn run_shell(args: &Args) -> Result<(), Failure> {
    let shell = Shell::new(args)?;
    let outcome = match &args.job {
        Some(job) => jobs::run(job, &shell),
        None if shell.is_prompt => prompt::run(&shell),
        None => shell.run_scripts(&args.scripts),
    };
    shell.close(matches!(outcome, Err(Failure::Interrupted)));
    outcome
}
