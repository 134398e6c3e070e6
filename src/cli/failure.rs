//! Why the shell stops early.

use std::io;

use datafusion::arrow::error::ArrowError;
use datafusion::common::Location;
use datafusion::error::DataFusionError;
use rustyline::error::ReadlineError;

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    /// What is wrong with a statement, and the position in it that the error's diagnostic gives.
    #[error("{0}")]
    Statement(String, Option<Location>),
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
    #[error("standard output was closed, so the script stopped before the {0} on line {1}")]
    Unfinished(String, u64),
    #[error(
        "standard output holds one result in this format, and a second query gave rows; write that one with COPY"
    )]
    SecondResult,
    #[error("{failed} of the {all} tables failed")]
    Tables { failed: usize, all: usize },
}

impl Failure {
    /// For `map_err`, with what was being read, written or done.
    pub(super) fn io(subject: impl ToString) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Io(subject.to_string(), error)
    }
}

/// Leaves out the wrappers that an error gathered on its way out.
impl From<DataFusionError> for Failure {
    fn from(error: DataFusionError) -> Self {
        let message = match (crate::Error::find(&error), error.find_root()) {
            (Some(ours), _) => ours.to_string(),
            (None, DataFusionError::SQL(cause, _)) => {
                cause.to_string().replacen("sql parser error", "SQL error", 1)
            }
            _ => error.strip_backtrace().replace("\ncaused by\n", ": "),
        };
        let span = error.iter().find_map(|cause| cause.diagnostic()?.span);
        Self::Statement(message, span.map(|span| span.start))
    }
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}
