//! Giving another library a stream, whose batches come from a Python iterator.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, StructArray};
use datafusion::arrow::error::ArrowError;
use parking_lot::RwLock;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyIterator};
use pyo3_arrow::ffi::{ArrayIterator, to_stream_pycapsule};

use crate::batches::{ArrowSchema, Batch};

/// Whether the interpreter is about to end. A thread that then asked for the GIL would never return.
static IS_EXITING: AtomicBool = AtomicBool::new(false);
/// Shared by the callbacks that are under way.
static CALLBACKS: RwLock<()> = RwLock::new(());

/// Makes every exported stream fail from now on, so that threads that read ahead can end.
#[pyfunction]
pub(crate) fn end_streams(py: Python) {
    IS_EXITING.store(true, Ordering::SeqCst);
    py.detach(|| drop(CALLBACKS.try_write_for(Duration::from_secs(1))));
}

/// The capsule of a stream that takes its batches from an iterator, as they are asked for.
#[pyfunction]
pub(crate) fn export_stream<'py>(
    py: Python<'py>,
    schema: &ArrowSchema,
    batches: Py<PyIterator>,
) -> PyResult<Bound<'py, PyCapsule>> {
    let arrays = ArrayIterator::new(Exported(Some(batches)), schema.as_field());
    Ok(to_stream_pycapsule(py, Box::new(arrays), None)?)
}

/// An iterator of batches that another library calls and drops, on any thread.
struct Exported(Option<Py<PyIterator>>);

impl Iterator for Exported {
    type Item = Result<ArrayRef, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        // The interface passes an error as a C string.
        let failed = |cause: String| ArrowError::CDataInterface(cause.replace('\0', " "));
        let next = with_gil(|py| {
            let rows =
                self.0.as_ref()?.bind(py).clone().next()?.and_then(|own| Batch::import(&own));
            let rows = rows.map_err(|cause| failed(cause.to_string()));
            Some(rows.map(|rows| Arc::new(StructArray::from(rows)) as ArrayRef))
        });
        next.unwrap_or_else(|| Some(Err(failed("Python is exiting".to_owned()))))
    }
}

impl Drop for Exported {
    fn drop(&mut self) {
        with_gil(|_| self.0 = None);
        std::mem::forget(self.0.take());
    }
}

/// Takes the GIL in a callback from another library. `Python::attach` alone would not, if a call of
/// Weir's is further up this thread's stack, although that library may have released the GIL since.
/// Returns `None`, without the work, once the interpreter is exiting.
#[expect(unsafe_code)]
fn with_gil<T>(work: impl FnOnce(Python) -> T) -> Option<T> {
    let _under_way = CALLBACKS.read_recursive();
    if IS_EXITING.load(Ordering::SeqCst) {
        return None;
    }
    // SAFETY: the interpreter loaded this module, so it is initialized. The calls may nest, and they are
    // paired on one thread; a panic between them aborts, since the caller is `extern "C"`.
    unsafe {
        let state = pyo3::ffi::PyGILState_Ensure();
        let result = Python::attach_unchecked(work);
        pyo3::ffi::PyGILState_Release(state);
        Some(result)
    }
}
