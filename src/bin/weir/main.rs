//! `weir`: a SQL shell for Delta Lake tables that stays inside a memory limit.

mod args;
mod output;
mod script;
mod shell;

use std::process::ExitCode;

use crate::args::Args;
use crate::shell::{Failure, Shell};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match Shell::run(Args::from_command_line()) {
        Ok(()) | Err(Failure::OutputClosed) => ExitCode::SUCCESS,
        Err(failure) => {
            eprintln!("Error: {failure}");
            ExitCode::FAILURE
        }
    }
}
