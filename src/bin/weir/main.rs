//! `weir`: a SQL shell for Delta Lake tables that stays inside a memory limit.

mod args;
mod interrupt;
mod output;
mod script;
mod shell;
mod types;

use std::process::ExitCode;

use crate::args::Args;
use crate::shell::{Failure, Shell};

fn main() -> ExitCode {
    let warnings =
        tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(std::io::stderr);
    warnings.without_time().with_target(false).with_ansi(false).init();
    match Shell::run(Args::from_command_line()) {
        Ok(()) | Err(Failure::OutputClosed) => ExitCode::SUCCESS,
        Err(failure) => {
            eprintln!("Error: {failure}");
            if matches!(failure, Failure::Interrupted) {
                interrupt::STATUS.into()
            } else {
                ExitCode::FAILURE
            }
        }
    }
}
