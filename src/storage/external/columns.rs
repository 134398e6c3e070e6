//! Recognising a DataFusion file scan, and turning the columns read from a file into its output.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, new_null_array};
use datafusion::arrow::compute::CastOptions;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::nested_struct::cast_column;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::reassign_expr_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::displayable;
use itertools::Itertools;

use crate::engine::exec::Plan;
use crate::engine::memory::batch;

/// The configuration of a plan that is a scan of one of these types of file.
pub(super) fn file_scan<'a>(plan: &'a Plan, types: &[&str]) -> Option<&'a FileScanConfig> {
    let source = plan.downcast_ref::<DataSourceExec>()?.data_source();
    let scan = source.downcast_ref::<FileScanConfig>()?;
    types.contains(&scan.file_source.file_type()).then_some(scan)
}

/// What `EXPLAIN` shows for the stand-in of a scan.
pub(super) fn replaced_scan(original: &Plan) -> String {
    format!("in place of {}", displayable(&**original).one_line().to_string().trim_end())
}

/// The columns that a scan reads, and the projection that makes its output from them.
pub(super) struct ScanColumns {
    /// Ascending positions in the scan's table, whose partition columns come last.
    columns: Vec<usize>,
    /// How many of the table's columns are in its files.
    stored: usize,
    pub read_schema: SchemaRef,
    /// The output, over `read_schema`.
    exprs: Vec<Arc<dyn PhysicalExpr>>,
    schema: SchemaRef,
}

impl ScanColumns {
    /// The columns of a scan. `None` if the scan has an expression adapter, virtual columns, file
    /// extensions or a volatile projection, which only DataFusion's own scan handles.
    pub(crate) fn of(scan: &FileScanConfig, schema: SchemaRef) -> Option<Self> {
        let (table, projection) = (scan.file_source.table_schema(), scan.file_source.projection()?);
        let mut files = scan.file_groups.iter().flat_map(|group| group.iter());
        let is_plain = scan.expr_adapter_factory.is_none()
            && table.virtual_columns().is_empty()
            && files.all(|file| file.extensions.is_empty())
            && !projection.iter().any(|column| is_volatile(&column.expr));
        let (columns, stored) = (projection.column_indices(), scan.file_schema().fields().len());
        let read_schema = Arc::new(table.table_schema().project(&columns).ok()?);
        let exprs = projection
            .iter()
            .map(|column| reassign_expr_columns(Arc::clone(&column.expr), &read_schema));
        let exprs = exprs.collect::<Result<_>>().ok()?;
        is_plain.then_some(Self { columns, stored, read_schema, exprs, schema })
    }

    /// The table positions of the columns that are read from files: all but partition columns.
    pub(super) fn stored(&self) -> &[usize] {
        &self.columns[..self.columns.partition_point(|&column| column < self.stored)]
    }

    /// The scan's output for some rows of a file. `find` looks up a decoded column, given its index
    /// in [`Self::stored`] and its name.
    pub(crate) fn project<'a>(
        &self,
        file: &PartitionedFile,
        rows: usize,
        find: impl Fn(usize, &str) -> Option<&'a ArrayRef>,
    ) -> Result<RecordBatch> {
        let strict = CastOptions { safe: false, ..Default::default() };
        let columns = self.read_schema.fields().iter().enumerate().map(|(at, field)| {
            match (self.columns[at].checked_sub(self.stored), find(at, field.name())) {
                (Some(partition), _) => file.partition_values[partition].to_array_of_size(rows),
                (None, Some(values)) if values.data_type() == field.data_type() => {
                    Ok(values.clone())
                }
                (None, Some(values)) => cast_column(values, field.data_type(), &strict),
                (None, None) => Ok(new_null_array(field.data_type(), rows)),
            }
        });
        let read = batch::assemble(self.read_schema.clone(), columns.try_collect()?, rows)?;
        let columns = batch::evaluate_all(&self.exprs, &read)?;
        batch::assemble(Arc::clone(&self.schema), columns, rows)
    }
}
