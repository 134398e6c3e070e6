//! The columns and values that DataFusion's sinks would lose or change without a word.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, make_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, Schema};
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

/// Refuses a NaN or an infinity, which Arrow writes to JSON as null.
pub(super) fn check_json_numbers(rows: RecordBatch) -> Result<RecordBatch> {
    for (field, values) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        // A copy has only the items of these rows, where a slice has all of its parent's.
        let copy = || make_array(copy_array_data(&values.to_data()));
        if !are_finite(&if values.data_type().is_nested() { copy() } else { Arc::clone(values) })? {
            bail!(
                InvalidInput,
                "the column '{}' has a NaN or an infinity, for which JSON has no number; cast it to \
                 STRING, or print the rows with --format json",
                field.name()
            );
        }
    }
    Ok(rows)
}

fn are_finite(values: &ArrayRef) -> Result<bool> {
    if values.data_type().is_floating() {
        let doubles = cast(values, &DataType::Float64)?;
        return Ok(doubles.as_primitive::<Float64Type>().iter().flatten().all(f64::is_finite));
    }
    let data = values.to_data();
    data.child_data()
        .iter()
        .try_fold(true, |all, own| Ok(all && are_finite(&make_array(own.clone()))?))
}
