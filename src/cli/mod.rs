//! The `weir` shell, for a program that offers it as its own command, or runs scripts as it does.
//!
//! It uses only what the crate exports.

mod args;
mod complete;
mod failure;
mod health;
mod input;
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
mod warehouse;
#[cfg(feature = "distributed")]
mod workers;

use std::ffi::OsString;
use std::panic;

use datafusion::error::DataFusionError;
use parking_lot::Mutex;

use self::args::Args;
use self::failure::Failure;
pub use self::script::Statement;
pub use self::session::runtime;
use self::shell::Shell;

/// The last panic. Those of decoders on damaged files become errors, and are not to be shown.
static PANIC: Mutex<String> = Mutex::new(String::new());

/// Runs the command line, whose first argument is the program's name, and returns the exit status.
///
/// The shell takes the process over: it handles signals, logging and panics, and may exit.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let args = Args::from_command_line(arguments);
    if std::env::var_os("RUST_BACKTRACE").is_none_or(|wanted| wanted == "0") {
        panic::set_hook(Box::new(|panic| *PANIC.lock() = panic.to_string()));
    }
    panic::catch_unwind(|| report(args)).unwrap_or_else(|cause| {
        let heading = "Error: this is a fault in Weir; please report it";
        status::say(format_args!("{heading}\n{}", PANIC.lock()));
        panic::resume_unwind(cause)
    })
}

/// Runs the shell, and says why if it fails.
fn report(args: Args) -> u8 {
    let has_log = args.log.is_some();
    match logging::start(&args).and_then(|()| run_on_large_stack(args)) {
        Ok(()) | Err(Failure::OutputClosed) => 0,
        Err(failure) => {
            if has_log {
                // The lines after the first repeat the statement.
                tracing::error!("{}", failure.to_string().lines().next().unwrap_or_default());
            }
            status::say(format_args!("Error: {failure}"));
            match failure {
                Failure::Interrupted => interrupt::STATUS,
                _ => 1,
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
        Some(job) => jobs::run(job, args, &shell),
        None if shell.is_prompt => prompt::run(&shell),
        None => shell.run_scripts(&args.scripts),
    };
    let outcome = outcome.and_then(|()| shell.work(shell.style.finish(&shell.context)));
    shell.close(matches!(outcome, Err(Failure::Interrupted)));
    outcome
}

/// What the shell says of an error: its cause, and the place in a `statement` that it is about.
pub fn explain(error: DataFusionError, statement: Option<&Statement>) -> String {
    match (Failure::from(error), statement) {
        (Failure::Statement(message, position), Some(statement)) => {
            place::annotate(&message, position, statement, None)
        }
        (failure, _) => failure.to_string(),
    }
}
