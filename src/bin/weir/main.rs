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
mod types;
mod units;

use std::process::ExitCode;

use crate::args::Args;
use crate::failure::Failure;
use crate::shell::Shell;

fn main() -> ExitCode {
    let args = Args::from_command_line();
    let has_log = args.log.is_some();
    match logging::start(&args).and_then(|()| Shell::run(args)) {
        Ok(()) | Err(Failure::OutputClosed) => ExitCode::SUCCESS,
        Err(failure) => {
            if has_log {
                tracing::error!("{failure}");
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
