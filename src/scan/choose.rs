//! Pruning files by their partition values and statistics in the log.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::error::Result;
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::physical_expr::{PhysicalExpr, conjunction_opt};
use itertools::Itertools;

use super::prune::{Bounds, Pruner, StatsColumn};
use crate::engine::join::KeyFilter;
use crate::engine::memory::batch;
use crate::table::{
    ColumnStats, FileFilter, FileRows, FileStats, Leaf, TableDefinition, TableSchema,
    partition_batch,
};

/// Whether a filter over the logical schema is true or false for whole files.
pub(crate) fn is_partition_filter(filter: &Arc<dyn PhysicalExpr>, schema: &TableSchema) -> bool {
    collect_columns(filter).iter().all(|column| schema.is_partition_column(column.index()))
}

/// Applies filters on partition columns exactly, and the others to each file's statistics.
pub(crate) struct FileChooser {
    definition: Arc<dyn TableDefinition>,
    /// The filters on partition columns, over the schema of [`partition_batch`].
    exact: Option<Arc<dyn PhysicalExpr>>,
    pub(super) pruner: Option<Arc<Pruner>>,
    /// The pruner's columns that data files store.
    leaves: Vec<Leaf>,
    description: String,
}

impl FileChooser {
    /// `filters` are deterministic, and over the table's logical schema.
    pub(crate) fn try_new(
        definition: &Arc<dyn TableDefinition>,
        filters: &[Arc<dyn PhysicalExpr>],
        keys: &[Arc<KeyFilter>],
    ) -> Result<Self> {
        let schema = &definition.schema();
        let (exact, inexact): (Vec<_>, Vec<_>) =
            filters.iter().cloned().partition(|filter| is_partition_filter(filter, schema));
        let exact =
            conjunction_opt(exact).map(|e| reassign_expr_columns(e, &schema.partition_schema()));
        let keyed =
            keys.iter().map(|k| format!("{} in join keys", schema.logical.field(k.column).name()));
        let pruner = Pruner::try_new(schema, &inexact, keys)?;
        let columns = pruner.iter().flat_map(|pruner| &pruner.columns);
        let stored = columns.filter(|column| column.is_stored(schema));
        Ok(Self {
            leaves: stored.map(StatsColumn::leaf).collect(),
            definition: Arc::clone(definition),
            exact: exact.transpose()?,
            pruner,
            description: filters.iter().map(ToString::to_string).chain(keyed).join(", "),
        })
    }

    /// The chooser as a [`FileFilter`], or `None` if it would keep every file.
    pub(crate) fn into_filter(self) -> Option<Arc<dyn FileFilter>> {
        (self.exact.is_some() || self.pruner.is_some()).then(|| Arc::new(self) as _)
    }

    fn bounds(&self, pruner: &Pruner, files: &RecordBatch, stats: FileStats) -> Result<Bounds> {
        let schema = &self.definition.schema();
        let (num_records, mut stored) = (stats.num_records, stats.columns.into_iter());
        let column_bounds = |wanted: &StatsColumn| {
            if let Some(stats) = wanted.is_stored(schema).then(|| stored.next()).flatten() {
                let Some(tracked) = schema.tracked(wanted.column) else {
                    return Ok(Some(self.definition.enclosing(stats)));
                };
                let fresh = |file, rows| FileRows(files).fresh(file).bounds(tracked, 0..rows);
                return Ok(Some(stats.filled(&num_records, fresh)));
            } else if !schema.is_partition_column(wanted.column) {
                return Ok(None);
            }
            let values = self.definition.partition_values(files, wanted.column)?;
            let nulls = |(file, rows)| if values.is_null(file) { rows } else { Some(0) };
            let null_count: UInt64Array = num_records.iter().enumerate().map(nulls).collect();
            Ok(Some(ColumnStats { min: values.clone(), max: values, null_count }))
        };
        let columns = pruner.columns.iter().map(column_bounds).collect::<Result<_>>()?;
        Ok(Bounds { rows: num_records, columns })
    }
}

impl FileFilter for FileChooser {
    fn leaves(&self) -> Option<&[Leaf]> {
        self.pruner.as_ref().map(|_| &self.leaves[..])
    }

    fn wanted_values(&self) -> Vec<(Leaf, ArrayRef)> {
        let Some(pruner) = &self.pruner else { return vec![] };
        let lookups = pruner.lookups.iter().map(|(at, values)| (&pruner.columns[*at], values));
        let stored = lookups.filter(|(column, _)| column.is_stored(self.definition.schema()));
        stored.map(|(column, values)| (column.leaf(), Arc::clone(values))).collect()
    }

    fn keep(&self, files: &RecordBatch) -> Result<BooleanBuffer> {
        self.keep_by(files, &|| Ok(self.definition.statistics(files, &self.leaves)))
    }

    fn keep_by(
        &self,
        files: &RecordBatch,
        stats: &dyn Fn() -> Result<FileStats>,
    ) -> Result<BooleanBuffer> {
        let mut keep = BooleanBuffer::new_set(files.num_rows());
        if let Some(exact) = &self.exact {
            keep = batch::passing(exact, &partition_batch(files, &*self.definition)?)?;
        }
        if let Some(pruner) = self.pruner.as_ref().filter(|_| keep.count_set_bits() > 0) {
            keep = &keep & &pruner.keep(&self.bounds(pruner, files, stats()?)?)?;
        }
        Ok(keep)
    }
}

impl fmt::Display for FileChooser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}
