//! Raising the exceptions of `datafusion_weir.exceptions`.

use datafusion::error::DataFusionError;
use datafusion_weir::{Error, ErrorKind, cli};
use pyo3::prelude::*;

/// The failures that the binding itself finds.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Kind {
    InvalidInput,
    SchemaMismatch,
    Other,
}

pub(crate) fn raise(kind: Kind, message: &str) -> PyErr {
    let class = match kind {
        Kind::InvalidInput => "InputError",
        Kind::SchemaMismatch => "SchemaMismatchError",
        Kind::Other => "WeirError",
    };
    new_exception(class, message, None, false)
}

/// The exception for a failure of Weir's, which may point at a place in a `statement`.
pub(crate) fn explain(error: DataFusionError, statement: Option<&cli::Statement>) -> PyErr {
    let class = match ErrorKind::of(&error) {
        Some(ErrorKind::NotFound) => "NotFoundError",
        Some(ErrorKind::AlreadyExists) => "AlreadyExistsError",
        Some(ErrorKind::InvalidInput | ErrorKind::ReadOnly) => "InputError",
        Some(ErrorKind::Unsupported) => "UnsupportedError",
        Some(ErrorKind::TooLarge) => "TooLargeError",
        Some(ErrorKind::Conflict) => "ConflictError",
        Some(ErrorKind::Storage) => "StorageError",
        Some(ErrorKind::Damaged) => "DamagedError",
        _ => "WeirError",
    };
    let ours = Error::find(&error);
    let table = ours.and_then(Error::table).map(str::to_owned);
    let may_have_committed = ours.is_some_and(Error::may_have_committed);
    new_exception(class, &cli::explain(error, statement), table, may_have_committed)
}

/// Like [`explain`], for a failure that is about no SQL of the user's.
pub(crate) fn failure(error: impl Into<DataFusionError>) -> PyErr {
    explain(error.into(), None)
}

pub(crate) fn only_for_delta(table: &str) -> PyErr {
    let message = format!(
        "Table '{table}': it is an Iceberg table, and this is only for Delta tables; use its \
         connection's SQL"
    );
    new_exception("UnsupportedError", &message, Some(table.to_owned()), false)
}

fn new_exception(
    class: &str,
    message: &str,
    table: Option<String>,
    may_have_committed: bool,
) -> PyErr {
    Python::attach(|py| {
        let errors = py.import("datafusion_weir.exceptions");
        let made =
            errors.and_then(|own| own.call_method1(class, (message, table, may_have_committed)));
        made.map_or_else(|error| error, PyErr::from_value)
    })
}
