//! Copying rows out of memory that their producer may write to again.

use arrow_select::dictionary::garbage_collect_any_dictionary;
use datafusion::arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, make_array,
};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::scalar::copy_array_data;
use datafusion::error::Result;

/// The same rows, in buffers of their own.
pub(crate) fn copy_batch(rows: &RecordBatch) -> Result<RecordBatch> {
    let columns = rows.columns().iter().map(copy_array).collect::<Result<_>>()?;
    let count = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    Ok(RecordBatch::try_new_with_options(rows.schema(), columns, &count)?)
}

fn copy_array(values: &ArrayRef) -> Result<ArrayRef> {
    copy_shared(copy_array_data(&values.to_data())).map(make_array)
}

/// Copies what `copy_array_data` leaves shared: the bytes of views, and the values of dictionaries.
fn copy_shared(data: ArrayData) -> Result<ArrayData> {
    Ok(match data.data_type() {
        DataType::Utf8View => make_array(data).as_string_view().gc().into_data(),
        DataType::BinaryView => make_array(data).as_binary_view().gc().into_data(),
        DataType::Dictionary(..) => {
            let used = garbage_collect_any_dictionary(make_array(data).as_any_dictionary())?;
            let used = used.as_any_dictionary();
            used.with_values(copy_array(used.values())?).into_data()
        }
        _ if data.child_data().is_empty() => data,
        _ => {
            let children = data.child_data().iter().cloned().map(copy_shared);
            let children = children.collect::<Result<_>>()?;
            data.into_builder().child_data(children).build()?
        }
    })
}
