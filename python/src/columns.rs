//! Changing the types of columns, and spelling them as Delta does.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion_weir::DeltaSchema;
use pyo3::prelude::*;
use pyo3_arrow::PySchema;

use crate::batches::ArrowSchema;
use crate::error::failure;

/// Applies `change` to the type of each column, and first to the types inside it.
pub(crate) fn map_schema(schema: &Schema, change: fn(&DataType) -> DataType) -> SchemaRef {
    Arc::new(Schema::new(Vec::from_iter(schema.fields().iter().map(|own| map_field(own, change)))))
}

fn map_field(field: &FieldRef, change: fn(&DataType) -> DataType) -> FieldRef {
    let inner = |field| map_field(field, change);
    let kind = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(inner).collect()),
        DataType::List(item) | DataType::ListView(item) => DataType::List(inner(item)),
        DataType::LargeList(item) | DataType::LargeListView(item) => {
            DataType::LargeList(inner(item))
        }
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(inner(item), *size),
        DataType::Map(entries, is_sorted) => DataType::Map(inner(entries), *is_sorted),
        DataType::Dictionary(keys, values) => {
            DataType::Dictionary(keys.clone(), change(values).into())
        }
        other => other.clone(),
    };
    Arc::new(Field::clone(field).with_data_type(change(&kind)))
}

/// Casts columns by position. A value that does not fit is an error.
pub(crate) fn cast_batch(rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let columns = rows.columns().iter().zip(schema.fields());
    let columns = columns.map(|(values, to)| cast_with_options(values, to.data_type(), &strict));
    let count = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    let columns = columns.collect::<Result<_, _>>()?;
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &count)?)
}

/// deltalake stores an unsigned integer in the signed type of its width.
fn signed(kind: &DataType) -> DataType {
    match kind {
        DataType::UInt8 => DataType::Int8,
        DataType::UInt16 => DataType::Int16,
        DataType::UInt32 => DataType::Int32,
        DataType::UInt64 => DataType::Int64,
        other => other.clone(),
    }
}

/// The `schemaString` that deltalake would give a table of these columns.
#[pyfunction]
pub(crate) fn arrow_to_delta(schema: PySchema) -> PyResult<String> {
    Ok(DeltaSchema::from_arrow(&map_schema(schema.as_ref(), signed)).map_err(failure)?.to_string())
}

#[pyfunction]
pub(crate) fn delta_to_arrow(json: &str) -> PyResult<ArrowSchema> {
    let schema = DeltaSchema::from_json(json).and_then(|columns| columns.to_arrow());
    Ok(ArrowSchema(Arc::new(schema.map_err(failure)?)))
}
