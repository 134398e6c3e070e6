//! The rows of a running statement.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::batches::{ArrowSchema, Batch};
use crate::call::Statement;
use crate::caller::Caller;
use crate::columns::{cast_batch, map_schema};
use crate::engine::Owned;
use crate::error::{Kind, explain, raise};

/// An iterator of batches. The statement advances only as far as it is read.
#[pyclass(frozen, module = "datafusion_weir._native")]
pub(crate) struct Rows {
    schema: SchemaRef,
    state: Mutex<State>,
    caller: Arc<Caller>,
    statement: Py<Statement>,
}

enum State {
    Open(Owned<SendableRecordBatchStream>),
    Ended,
    /// A thread is waiting for a batch, or was when the statement failed.
    Taken,
}

/// Much of pyarrow has no kernels for views.
fn without_views(kind: &DataType) -> DataType {
    match kind {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        other => other.clone(),
    }
}

impl Rows {
    pub(crate) fn new(
        stream: Owned<SendableRecordBatchStream>,
        caller: Arc<Caller>,
        statement: Py<Statement>,
    ) -> Self {
        let schema = map_schema(&stream.schema(), without_views);
        Self { schema, state: Mutex::new(State::Open(stream)), caller, statement }
    }
}

#[pymethods]
impl Rows {
    #[getter]
    fn schema(&self) -> ArrowSchema {
        ArrowSchema(Arc::clone(&self.schema))
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python) -> PyResult<Option<Batch>> {
        let state = std::mem::replace(&mut *self.state.lock(), State::Taken);
        let mut stream = match state {
            State::Open(stream) => stream,
            State::Ended => {
                *self.state.lock() = State::Ended;
                return Ok(None);
            }
            State::Taken => {
                let cause =
                    "the statement has failed, or another thread is reading it; run it again";
                return Err(raise(Kind::InvalidInput, cause));
            }
        };
        let schema = Arc::clone(&self.schema);
        let next: Result<_> = self.caller.wait(py, async move {
            let Some(rows) = stream.try_next().await? else { return Ok((None, State::Ended)) };
            Ok((Some(Batch(cast_batch(&rows, &schema)?)), State::Open(stream)))
        })?;
        let (batch, state) = next.map_err(|error| explain(error, Some(&self.statement.get().0)))?;
        *self.state.lock() = state;
        Ok(batch)
    }
}
