//! The columns and values that DataFusion's sinks would lose or change without a word.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayData, ArrayRef, AsArray, RecordBatch, make_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type, Schema};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::scalar::copy_array_data;
use datafusion::datasource::physical_plan::FileSinkConfig;
use datafusion::error::Result;
use itertools::Itertools;

use crate::error::bail;

/// Refuses two columns of one name, of which a reader would see only one.
pub(super) fn check_names(schema: &Schema) -> Result<()> {
    if let Some(name) = schema.fields().iter().map(|field| field.name()).duplicates().next() {
        bail!(InvalidInput, "COPY has two columns named '{name}'; rename one of them with AS");
    }
    Ok(())
}

/// Refuses a null in a partition column, which would go to the folder of zero or an empty string.
pub(super) fn check_partitions(rows: &RecordBatch, config: &FileSinkConfig) -> Result<()> {
    for (name, _) in &config.table_partition_cols {
        if rows.column_by_name(name).is_some_and(|values| values.logical_null_count() > 0) {
            bail!(
                Unsupported,
                "the partition column '{name}' has a null, for which COPY has no folder; give those \
                 rows a value with coalesce, or use CREATE TABLE … PARTITIONED BY"
            );
        }
    }
    Ok(())
}

/// Refuses the values that Arrow would write to JSON as something else.
pub(super) fn check_json_values(rows: RecordBatch) -> Result<RecordBatch> {
    for (field, values) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        // A copy has only the items of these rows, where a slice has all of its parent's.
        let copy = || make_array(copy_array_data(&values.to_data()));
        let values = if values.data_type().is_nested() { copy() } else { Arc::clone(values) };
        check_json_column(field.name(), &values)?;
    }
    Ok(rows)
}

fn check_json_column(name: &str, values: &ArrayRef) -> Result<()> {
    match values.data_type() {
        // Arrow would write null.
        kind if kind.is_floating() && !are_finite(values)? => bail!(
            InvalidInput,
            "the column '{name}' has a NaN or an infinity, for which JSON has no number; cast it to \
             STRING, or print the rows with --format json"
        ),
        // Arrow would write the text of an error.
        DataType::Date32 | DataType::Date64 | DataType::Timestamp(..)
            if !are_in_calendar(values)? =>
        {
            bail!(
                InvalidInput,
                "the column '{name}' has a date outside the calendar; cast it to BIGINT"
            )
        }
        _ => {}
    }
    let check = |child: &ArrayData| check_json_column(name, &make_array(child.clone()));
    values.to_data().child_data().iter().try_for_each(check)
}

fn are_finite(floats: &ArrayRef) -> Result<bool> {
    let doubles = cast(floats, &DataType::Float64)?;
    Ok(doubles.as_primitive::<Float64Type>().iter().flatten().all(f64::is_finite))
}

fn are_in_calendar(moments: &ArrayRef) -> Result<bool> {
    let counts = cast(moments, &DataType::Int64)?;
    let rows = counts.as_primitive::<Int64Type>().iter().enumerate();
    let rows = rows.filter_map(|(row, count)| Some((count?, row)));
    let Some((first, last)) = rows.minmax().into_option() else { return Ok(true) };
    let texts = ArrayFormatter::try_new(moments, &const { FormatOptions::new() })?;
    Ok([first, last].iter().all(|&(_, row)| texts.value(row).try_to_string().is_ok()))
}
