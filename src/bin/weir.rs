//! `weir`: a SQL shell for Delta Lake tables that stays inside a memory limit.

use std::process::ExitCode;

fn main() -> ExitCode {
    datafusion_weir::cli::run(std::env::args_os()).into()
}
