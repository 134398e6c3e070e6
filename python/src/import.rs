//! Taking batches from Arrow's C interface, without a copy.
//!
//! arrow-rs 59 has readers for this, but they apply a struct's offset twice to a struct inside it, and
//! panic. pyarrow exports such offsets for every slice. So this moves them down before it makes arrays.
#![expect(unsafe_code)]

use std::ffi::CStr;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayData, RecordBatch, RecordBatchOptions, make_array};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::arrow::error::{ArrowError, Result};
use datafusion::arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type};
use datafusion::arrow::ffi_stream::FFI_ArrowArrayStream;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::error::{Kind, raise};

pub(crate) fn unreadable(cause: ArrowError) -> PyErr {
    raise(Kind::InvalidInput, &format!("the Arrow data cannot be read as rows: {cause}"))
}

/// The rows of anything that has `__arrow_c_array__`.
pub(crate) fn import_batch(data: &Bound<PyAny>) -> PyResult<RecordBatch> {
    let (schema, array): (Bound<PyCapsule>, Bound<PyCapsule>) =
        data.call_method0("__arrow_c_array__")?.extract()?;
    let schema = schema.pointer_checked(Some(c"arrow_schema"))?.cast::<FFI_ArrowSchema>();
    let array = array.pointer_checked(Some(c"arrow_array"))?.cast::<FFI_ArrowArray>();
    // SAFETY: capsules of these names hold these types, and live to the end of this function.
    let (schema, array) = unsafe { (schema.as_ref(), FFI_ArrowArray::from_raw(array.as_ptr())) };
    Schema::try_from(schema)
        .and_then(|schema| to_batch(array, &Arc::new(schema)))
        .map_err(unreadable)
}

/// The batches of anything that has `__arrow_c_stream__`.
pub(crate) struct ImportedStream {
    stream: FFI_ArrowArrayStream,
    pub schema: SchemaRef,
}

impl ImportedStream {
    pub(crate) fn try_new(data: &Bound<PyAny>) -> PyResult<Self> {
        let capsule = data.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
        let stream = capsule.pointer_checked(Some(c"arrow_array_stream"))?;
        // SAFETY: a capsule of this name holds this type, which is moved out of it.
        let stream = unsafe { FFI_ArrowArrayStream::from_raw(stream.cast().as_ptr()) };
        let mut this = Self { stream, schema: Arc::new(Schema::empty()) };
        let mut schema = FFI_ArrowSchema::empty();
        this.call(this.stream.get_schema, &mut schema).map_err(unreadable)?;
        this.schema = Arc::new(Schema::try_from(&schema).map_err(unreadable)?);
        Ok(this)
    }

    pub(crate) fn try_next(&mut self) -> Result<Option<RecordBatch>> {
        let mut array = FFI_ArrowArray::empty();
        self.call(self.stream.get_next, &mut array)?;
        (!array.is_released()).then(|| to_batch(array, &self.schema)).transpose()
    }

    fn call<T>(
        &mut self,
        callback: Option<unsafe extern "C" fn(*mut FFI_ArrowArrayStream, *mut T) -> i32>,
        output: &mut T,
    ) -> Result<()> {
        let failed = |cause: &str| Err(ArrowError::CDataInterface(cause.to_owned()));
        let Some(callback) = callback.filter(|_| self.stream.release.is_some()) else {
            return failed("the stream has been used up");
        };
        // SAFETY: the stream has not been released. Its error is null, or is valid until its next call.
        unsafe {
            if callback(&mut self.stream, output) == 0 {
                return Ok(());
            }
            match self.stream.get_last_error.map(|last| last(&mut self.stream)) {
                Some(text) if !text.is_null() => failed(&CStr::from_ptr(text).to_string_lossy()),
                _ => failed("the stream failed"),
            }
        }
    }
}

fn to_batch(array: FFI_ArrowArray, schema: &SchemaRef) -> Result<RecordBatch> {
    // SAFETY: the interface has the producer vouch that its arrays agree with its schema.
    let rows = unsafe { from_ffi_and_data_type(array, DataType::Struct(schema.fields().clone())) }?;
    if rows.null_count() > 0 {
        return Err(ArrowError::CDataInterface("a whole row is null".to_owned()));
    }
    let count = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    let columns =
        slice(&rows, 0, rows.len())?.child_data().iter().cloned().map(make_array).collect();
    RecordBatch::try_new_with_options(Arc::clone(schema), columns, &count)
}

/// A slice in which no struct or list of a fixed size has an offset, at any depth.
fn slice(data: &ArrayData, start: usize, length: usize) -> Result<ArrayData> {
    let children = data.child_data().iter();
    let items_per_row = match data.data_type() {
        DataType::Struct(_) => 1,
        DataType::FixedSizeList(_, size) => *size as usize,
        _ if data.child_data().is_empty() => return Ok(data.slice(start, length)),
        _ => {
            let children =
                children.map(|child| slice(child, 0, child.len())).collect::<Result<_>>()?;
            return data.slice(start, length).into_builder().child_data(children).build();
        }
    };
    let (first, items) = ((data.offset() + start) * items_per_row, length * items_per_row);
    ArrayData::builder(data.data_type().clone())
        .len(length)
        .nulls(data.nulls().map(|nulls| nulls.slice(start, length)))
        .child_data(children.map(|child| slice(child, first, items)).collect::<Result<_>>()?)
        .build()
}
