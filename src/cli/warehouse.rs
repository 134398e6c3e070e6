//! Running a subcommand on every table of the warehouse.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::physical_plan::memory::MemoryStream;

use super::failure::Failure;
use super::shell::Shell;
use super::status;

/// Calls `work` with the name of each table, as a table function takes it. A table that fails is
/// reported at once, and fails the whole only after the others have had their turn.
pub(super) fn for_each_table(
    shell: &Shell,
    mut work: impl FnMut(&str) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let tables = shell.work(async { Ok(crate::warehouse_tables(&shell.context).await?) })?;
    let (all, mut failed) = (tables.len(), 0);
    for table in tables {
        let label = table.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
        match table.map_err(Failure::from).and_then(|name| work(&name)) {
            Err(failure @ Failure::Statement(..)) => {
                status::say(format_args!("Error: {label}{failure}"));
                failed += 1;
            }
            other => other?,
        }
    }
    if failed == 0 { Ok(()) } else { Err(Failure::Tables { failed, all }) }
}

/// Runs a query for each table, and prints all of their few rows as one result, with the table's name.
pub(super) fn print_for_each_table(
    shell: &Shell,
    query: impl Fn(&str) -> String,
) -> Result<(), Failure> {
    let mut batches = vec![];
    let outcome = for_each_table(shell, |table| {
        let rows = shell.work(async {
            Ok(crate::sql(&shell.context, &query(table)).await?.collect().await?)
        })?;
        rows.iter().try_for_each(|rows| with_name(rows, table).map(|rows| batches.push(rows)))
    });
    if let Some(schema) = batches.first().map(RecordBatch::schema) {
        let rows = Box::pin(MemoryStream::try_new(batches, schema, None)?);
        shell.work(shell.style.print(rows, true, &shell.context))?;
    }
    outcome
}

fn with_name(rows: &RecordBatch, table: &str) -> Result<RecordBatch, Failure> {
    let (schema, mut columns, count) = rows.clone().into_parts();
    let mut fields = schema.fields().to_vec();
    fields.insert(0, Arc::new(Field::new("table", DataType::Utf8, false)));
    columns.insert(0, Arc::new(StringArray::from(vec![table; count])) as ArrayRef);
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
}
