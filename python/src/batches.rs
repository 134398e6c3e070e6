//! Arrow's schemas, batches and streams, on both sides of its PyCapsule interface.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StructArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, SchemaRef};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyList, PyTuple};
use pyo3_arrow::ffi::{to_array_pycapsules, to_schema_pycapsule};
use pyo3_arrow::{PyArray, PySchema};

use crate::columns::{cast_batch, map_schema};
use crate::error::{Kind, failure, raise};
use crate::import::{ImportedStream, import_batch, unreadable};

#[pyclass(frozen, module = "datafusion_weir._native")]
pub(crate) struct ArrowSchema(pub SchemaRef);

impl ArrowSchema {
    /// The field of a struct with these columns, which is how the interface passes a batch.
    pub(crate) fn as_field(&self) -> FieldRef {
        Arc::new(Field::new_struct("", self.0.fields().clone(), false))
    }
}

#[pymethods]
impl ArrowSchema {
    #[new]
    fn new(schema: PySchema) -> Self {
        Self(schema.into_inner())
    }

    #[getter]
    fn names(&self) -> Vec<&String> {
        self.0.fields().iter().map(|field| field.name()).collect()
    }

    /// The name of each column's extension type, if it has one.
    #[getter]
    fn extensions(&self) -> Vec<Option<&str>> {
        self.0.fields().iter().map(|field| field.extension_type_name()).collect()
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        Ok(to_schema_pycapsule(py, self.0.as_ref())?)
    }

    fn __repr__(&self) -> String {
        let columns =
            self.0.fields().iter().map(|own| format!("{}: {}", own.name(), own.data_type()));
        format!("ArrowSchema({})", Vec::from_iter(columns).join(", "))
    }
}

#[pyclass(frozen, module = "datafusion_weir._native")]
pub(crate) struct Batch(pub RecordBatch);

impl Batch {
    /// The rows of anything that has `__arrow_c_array__`, without a copy.
    pub(crate) fn import(batch: &Bound<PyAny>) -> PyResult<RecordBatch> {
        match batch.cast::<Self>() {
            Ok(own) => Ok(own.get().0.clone()),
            Err(_) => import_batch(batch),
        }
    }
}

/// The type in which pyo3-arrow can turn a value into an object. Python has no interval of months.
fn convertible(kind: &DataType) -> DataType {
    match kind {
        DataType::Interval(_) => DataType::Utf8,
        DataType::Map(entries, is_sorted) if let DataType::Struct(parts) = entries.data_type() => {
            let parts = parts.iter().zip(["key", "value"]);
            let parts =
                Vec::from_iter(parts.map(|(part, name)| Field::clone(part).with_name(name)));
            DataType::Map(Field::new_struct("entries", parts, false).into(), *is_sorted)
        }
        other => other.clone(),
    }
}

#[pymethods]
impl Batch {
    #[new]
    fn new(batch: &Bound<PyAny>) -> PyResult<Self> {
        Self::import(batch).map(Self)
    }

    #[getter]
    fn schema(&self) -> ArrowSchema {
        ArrowSchema(self.0.schema())
    }

    #[getter]
    fn num_rows(&self) -> usize {
        self.0.num_rows()
    }

    #[getter]
    fn nbytes(&self) -> usize {
        self.0.get_array_memory_size()
    }

    /// A list of Python objects for each column.
    fn columns<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyList>>> {
        let rows =
            cast_batch(&self.0, &map_schema(self.0.schema_ref(), convertible)).map_err(failure)?;
        let convert = |(values, field): (&ArrayRef, &FieldRef)| {
            let array = Bound::new(py, PyArray::new(Arc::clone(values), Arc::clone(field)))?;
            let objects = array.call_method0("to_pylist")?.cast_into::<PyList>()?;
            // pyo3-arrow gives None for a time that is out of its range.
            if field.data_type().is_temporal()
                && objects.iter().filter(|own| own.is_none()).count() > values.null_count()
            {
                let cause =
                    format!("'{}' has a time that Python cannot hold; use to_arrow", field.name());
                return Err(raise(Kind::InvalidInput, &cause));
            }
            Ok(objects)
        };
        rows.columns().iter().zip(rows.schema_ref().fields()).map(convert).collect()
    }

    /// The cells of at most `count` rows, as they are shown.
    fn texts(&self, count: usize) -> PyResult<Vec<Vec<String>>> {
        let options = FormatOptions::new().with_null("NULL");
        let columns =
            self.0.columns().iter().map(|values| ArrayFormatter::try_new(values, &options));
        let columns = columns.collect::<Result<Vec<_>, _>>().map_err(failure)?;
        let cells = |row| columns.iter().map(|column| column.value(row).to_string()).collect();
        Ok((0..count.min(self.0.num_rows())).map(cells).collect())
    }

    /// The interface lets a producer pass over the schema that is asked for.
    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_array__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyTuple>> {
        let (_, rows) = (requested_schema, StructArray::from(self.0.clone()));
        Ok(to_array_pycapsules(py, self.schema().as_field(), &rows, None)?)
    }
}

/// An iterator of the batches of anything that has `__arrow_c_stream__`.
#[pyclass(frozen, module = "datafusion_weir._native")]
pub(crate) struct Stream {
    schema: SchemaRef,
    reader: Mutex<ImportedStream>,
}

#[pymethods]
impl Stream {
    #[new]
    fn new(data: &Bound<PyAny>) -> PyResult<Self> {
        let reader = ImportedStream::try_new(data)?;
        Ok(Self { schema: Arc::clone(&reader.schema), reader: Mutex::new(reader) })
    }

    #[getter]
    fn schema(&self) -> ArrowSchema {
        ArrowSchema(Arc::clone(&self.schema))
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python) -> PyResult<Option<Batch>> {
        Ok(py.detach(|| self.reader.lock().try_next()).map_err(unreadable)?.map(Batch))
    }
}
