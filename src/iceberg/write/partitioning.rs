//! Hidden partitioning: the partitions of new rows, which transforms compute from their columns.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_null_array};
use datafusion::arrow::compute::{is_null, nullif};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;

use crate::error::error;
use crate::iceberg::definition::Definition;
use crate::iceberg::file_row::{PARTITION, partition_of};
use crate::iceberg::spec::{Datum, Partition, PartitionField, Transform};
use crate::table::{FileCodec, FileRows, Partitioner, StringMap};

/// Spells partitions of the table's default spec, or else that of the old file that it has noted.
pub(crate) struct Partitioning {
    spec_id: i32,
    field_count: usize,
    /// Maintenance keeps rows in their partition, even if that is of an earlier spec.
    rewritten: OnceLock<String>,
}

impl Partitioning {
    pub(in crate::iceberg) fn new(table: &Definition) -> Self {
        let (spec_id, field_count) = (table.table.default_spec_id, table.derived_partition_count());
        Self { spec_id, field_count, rewritten: OnceLock::new() }
    }

    /// Appends a column for each field of the default spec to rows that have the table's columns.
    pub(in crate::iceberg) fn with_values(
        rows: RecordBatch,
        table: &Definition,
    ) -> Result<RecordBatch> {
        let (mut fields, mut columns) = (rows.schema().fields().to_vec(), rows.columns().to_vec());
        for field in &table.table.spec(table.table.default_spec_id)?.fields {
            let values = columns.push_mut(values_of(field, &rows, table)?);
            fields.push(Arc::new(Field::new(&field.name, values.data_type().clone(), true)));
        }
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }
}

fn values_of(field: &PartitionField, rows: &RecordBatch, table: &Definition) -> Result<ArrayRef> {
    if field.transform == Transform::Void {
        return Ok(new_null_array(&DataType::Int32, rows.num_rows()));
    }
    let source = |id| table.columns.positions(id).zip(table.columns.field(id)?.primitive());
    let (path, kind) = field.source_id.and_then(source).ok_or_else(|| {
        error!(Damaged, "it has no column for its partition field '{}'", field.name)
    })?;
    let mut values = Arc::clone(rows.column(path[0]));
    for &at in &path[1..] {
        // The field of a null struct is null, whatever its array holds.
        values = nullif(values.as_struct().column(at), &is_null(&values)?)?;
    }
    field.transform.apply(&values, kind)
}

impl Partitioner for Partitioning {
    fn note_rewritten(&self, files: &RecordBatch) -> Result<()> {
        if let Some(file) = FileRows(files).actions().next() {
            self.rewritten.get_or_init(|| partition_of(&file).to_owned());
        }
        Ok(())
    }

    fn partition_of(&self, rows: &RecordBatch) -> Result<StringMap> {
        let first = |values: &ArrayRef| Datum::all_of(&values.slice(0, 1))?.pop();
        let computed = || {
            let columns =
                rows.columns().get(rows.num_columns().checked_sub(self.field_count)?..)?;
            let values = columns.iter().map(first).collect::<Option<_>>()?;
            serde_json::to_string(&Partition(self.spec_id, values)).ok()
        };
        let json = self.rewritten.get().cloned().or_else(computed);
        let json = json.ok_or_else(|| internal_datafusion_err!("rows have no partition"))?;
        Ok([(PARTITION.to_owned(), Some(json))].into())
    }
}
