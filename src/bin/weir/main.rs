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
        status::say(format_args!(
            "Error: this is a fault in Weir; please report it\n{}",
            PANIC.lock()
        ));
        panic::resume_unwind(cause)
    })
}

fn run() -> ExitCode {
    let args = Args::from_command_line();
    let has_log = args.log.is_some();
    match logging::start(&args).and_then(|()| Shell::run(args)) {
        Ok(()) | Err(Failure::OutputClosed) => ExitCode::SUCCESS,
        Err(failure) => {
            if has_log {
                // The lines after the first repeat the statement.
                tracing::error!("{}", failure.to_string().lines().next().unwrap_or_default());
            }
            status::say(format_args!("Error: {failure}"));
            if matches!(failure, Failure::Interrupted) {
                interrupt::STATUS.into()
            } else {
                ExitCode::FAILURE
            }
        }
    }
}
