//! `datafusion_weir._native`: what the Python package cannot do in Python.
//!
//! The work runs on a Tokio runtime that the session owns. The Python thread that asked for it waits
//! without the GIL, and meanwhile does all that needs Python: it reads the user's batches, handles
//! signals, and reports progress and warnings. So no other thread ever runs the user's code.
//!
//! `_native.pyi` gives the Python signatures.

mod batches;
mod call;
mod caller;
mod columns;
mod copy;
mod engine;
mod error;
mod export;
mod import;
mod logs;
mod provider;
mod rows;
mod session;
mod source;
mod stream_table;
mod table;
mod values;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the `weir` command, and returns its exit status.
#[pyfunction]
fn run_shell(py: Python, arguments: Vec<OsString>) -> u8 {
    py.detach(|| datafusion_weir::cli::run(arguments))
}

/// The bytes of a size such as `256MiB`.
#[pyfunction]
fn parse_size(text: &str) -> Option<u64> {
    datafusion_weir::parse_size(text)
}

#[pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use super::{
        batches::{ArrowSchema, Batch, Stream},
        call::{Call, Commit, Statement, split},
        columns::{arrow_to_delta, delta_to_arrow},
        export::{end_streams, export_stream},
        parse_size,
        rows::Rows,
        run_shell,
        session::Session,
        source::Source,
        table::Table,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
