//! Python data as a table, whose batches are read by the thread that waits for the statement.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayData, ArrayRef, BinaryViewArray, RecordBatch, StringViewArray,
};
use datafusion::arrow::datatypes::{DataType, FieldRef, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use futures::{StreamExt, TryStreamExt, stream};
use pyo3::prelude::*;
use pyo3::types::PyIterator;

use crate::batches::{ArrowSchema, Batch};
use crate::caller::Requests;
use crate::columns::cast_batch;
use crate::copy::copy_batch;
use crate::error::{Kind, failure, raise};
use crate::stream_table::{Batches, StreamTable};

/// The user's batches may have any size, and are passed on in slices of at most about this.
const SLICE_BYTES: usize = 1 << 20;
const SLICE_ROWS: usize = 8192;

#[pyclass(frozen, module = "datafusion_weir._native")]
pub(crate) struct Source(Arc<StreamTable>);

impl Source {
    pub(crate) fn table(&self) -> Arc<dyn TableProvider> {
        Arc::clone(&self.0) as _
    }
}

#[pymethods]
impl Source {
    /// Each scan calls `open` for an iterator of batches. `rows` is their number, if it is known.
    /// If the iterator `may_refill` a batch's buffers for the next, each slice is copied as it is passed on.
    #[new]
    fn new(schema: &ArrowSchema, open: Py<PyAny>, rows: Option<usize>, may_refill: bool) -> Self {
        let (open, columns) = (Arc::new(open), Arc::clone(&schema.0));
        let scan = move |task: &TaskContext| {
            let slices = scan(Arc::clone(&open), Arc::clone(&columns), task)?;
            Ok(if may_refill { slices.map(|rows| copy_batch(&rows?)).boxed() } else { slices })
        };
        Self(Arc::new(StreamTable::new(Arc::clone(&schema.0), rows, scan)))
    }

    #[getter]
    fn schema(&self) -> ArrowSchema {
        ArrowSchema(self.0.schema())
    }
}

fn scan(open: Arc<Py<PyAny>>, schema: SchemaRef, task: &TaskContext) -> Result<Batches> {
    let requests = task.session_config().get_extension::<Requests>();
    let requests =
        requests.ok_or_else(|| exec_datafusion_err!("no Python thread waits for this"))?;
    let next = move |batches: Option<Py<PyIterator>>| {
        let (requests, open, schema) =
            (Arc::clone(&requests), Arc::clone(&open), Arc::clone(&schema));
        let read = move |py: Python| {
            let mut batches = match batches {
                Some(batches) => batches.into_bound(py),
                None => open.bind(py).call0()?.try_iter()?,
            };
            let Some(batch) = batches.next().transpose()? else { return Ok(None) };
            Ok(Some((conform(&Batch::import(&batch)?, &schema)?, Some(batches.unbind()))))
        };
        async move { requests.call(read).await }
    };
    Ok(stream::try_unfold(None, next)
        .map_ok(|rows| stream::iter(slices(rows)))
        .try_flatten()
        .boxed())
}

/// Gives a batch the source's schema. Its columns may be in another order, and may be all null.
fn conform(rows: &RecordBatch, schema: &SchemaRef) -> PyResult<RecordBatch> {
    let position = |(at, field): (usize, &FieldRef)| {
        let own = rows.schema_ref().fields();
        let (at, own) = match own.get(at).filter(|own| own.name() == field.name()) {
            Some(own) => (at, own),
            None => own.find(field.name())?,
        };
        is_same_type(own.data_type(), field.data_type()).then_some(at)
    };
    let positions: Option<Vec<_>> = schema.fields().iter().enumerate().map(position).collect();
    let Some(positions) = positions.filter(|own| own.len() == rows.num_columns()) else {
        let [found, first] = [rows.schema_ref(), schema].map(|own| {
            let columns =
                own.fields().iter().map(|own| format!("{} {}", own.name(), own.data_type()));
            Vec::from_iter(columns).join(", ")
        });
        let cause = format!(
            "a batch has ({found}), but the data began with ({first}); give every batch one schema"
        );
        return Err(raise(Kind::SchemaMismatch, &cause));
    };
    cast_batch(&rows.project(&positions).map_err(failure)?, schema).map_err(failure)
}

/// Whether two types differ in no more than their layout, or `found` holds only nulls.
fn is_same_type(found: &DataType, wanted: &DataType) -> bool {
    use DataType::{LargeList, List, Null, Struct};
    match (found, wanted) {
        (List(found) | LargeList(found), List(wanted) | LargeList(wanted)) => {
            is_same_type(found.data_type(), wanted.data_type())
        }
        (Struct(found), Struct(wanted)) => {
            let is_same = |(one, other): (&FieldRef, &FieldRef)| {
                one.name() == other.name() && is_same_type(one.data_type(), other.data_type())
            };
            found.len() == wanted.len() && found.iter().zip(wanted).all(is_same)
        }
        _ => found == wanted || *found == Null || found.is_string() && wanted.is_string(),
    }
}

fn slices(rows: RecordBatch) -> impl Iterator<Item = Result<RecordBatch>> {
    let bytes = |values: &ArrayRef| {
        let data = values.to_data();
        data.get_slice_memory_size().unwrap_or(0) + viewed_bytes(&data)
    };
    let (count, bytes) = (rows.num_rows(), rows.columns().iter().map(bytes).sum::<usize>());
    let step = count.div_ceil(bytes.div_ceil(SLICE_BYTES).max(1)).clamp(1, SLICE_ROWS);
    (0..count).step_by(step).map(move |start| Ok(rows.slice(start, step.min(count - start))))
}

/// The bytes that views point to, at any depth. Arrow leaves them out of the size of a slice.
fn viewed_bytes(data: &ArrayData) -> usize {
    match data.data_type() {
        DataType::Utf8View => StringViewArray::from(data.clone()).total_buffer_bytes_used(),
        DataType::BinaryView => BinaryViewArray::from(data.clone()).total_buffer_bytes_used(),
        _ => data.child_data().iter().map(viewed_bytes).sum(),
    }
}
