//! The part of a join's condition that is not an equality of keys.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use itertools::Itertools;

use crate::engine::memory::batch;

/// Rewrites each column index in an expression through `position`.
pub(crate) fn renumber(
    expr: &Arc<dyn PhysicalExpr>,
    position: impl Fn(usize) -> usize,
) -> Result<Arc<dyn PhysicalExpr>> {
    let renumber = |expr: Arc<dyn PhysicalExpr>| {
        Ok(match expr.downcast_ref::<Column>() {
            Some(old) => {
                Transformed::yes(Arc::new(Column::new(old.name(), position(old.index()))) as _)
            }
            None => Transformed::no(expr),
        })
    };
    Arc::clone(expr).transform_up(renumber).data()
}

/// Evaluates a join's residual filter on pairs of rows, copying only the columns that it reads.
pub(super) struct Residual {
    /// Positions among the probe columns and then the build columns.
    columns: Vec<usize>,
    schema: SchemaRef,
    predicate: Arc<dyn PhysicalExpr>,
}

impl Residual {
    pub(super) fn try_new(filter: &Arc<dyn PhysicalExpr>, pair_schema: &Schema) -> Result<Self> {
        let columns = collect_columns(filter);
        let columns = columns.iter().map(Column::index).sorted().dedup().collect_vec();
        let predicate = renumber(filter, |old| columns.partition_point(|&column| column < old))?;
        Ok(Self { schema: Arc::new(pair_schema.project(&columns)?), columns, predicate })
    }

    /// Keeps the pairs that pass the filter. Each side is a batch, and each pair's row index in it.
    pub(super) fn retain(
        &self,
        probe: (&RecordBatch, &mut UInt32Array),
        build: (&RecordBatch, &mut UInt32Array),
    ) -> Result<()> {
        let column = |&column: &usize| match column.checked_sub(probe.0.num_columns()) {
            None => take(probe.0.column(column), probe.1, None),
            Some(column) => take(build.0.column(column), build.1, None),
        };
        let columns = self.columns.iter().map(column).collect::<Result<_, _>>()?;
        let pairs = batch::assemble(self.schema.clone(), columns, probe.1.len())?;
        let passed = batch::passing(&self.predicate, &pairs)?;
        drop(pairs);
        for rows in [probe.1, build.1] {
            *rows =
                UInt32Array::from_iter_values(passed.set_indices().map(|pair| rows.value(pair)));
        }
        Ok(())
    }
}
