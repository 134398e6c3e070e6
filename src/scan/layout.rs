//! Where a table's columns are in one data file.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array, new_null_array};
use datafusion::arrow::datatypes::{Field, FieldRef, Fields, SchemaRef};
use datafusion::error::Result;
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::schema::types::SchemaDescriptor;
use datafusion::scalar::ScalarValue;
use itertools::Itertools;

use super::prune::{Bounds, Pruner, StatsColumn};
use crate::engine::memory::batch;
use crate::storage::{ParquetFile, Projection};
use crate::table::{ColumnStats, RowDefaults, TableSchema, has_usable_bounds, widen_zero};
use crate::types::{AbsentFields, Matching, conform, find_leaf, normalize};

/// The values of a file's partition columns, in the order of partitioning.
pub(crate) type PartitionValues = Vec<ScalarValue>;

/// Reads some of a table's columns from files of one Parquet schema.
#[derive(Debug)]
pub(crate) struct Decoder {
    pub projection: Arc<Projection>,
    /// Each table column, and its position among those decoded if the file has it.
    columns: Vec<(usize, Option<usize>)>,
    schema: SchemaRef,
}

impl Decoder {
    pub(crate) fn try_new(
        table: &TableSchema,
        columns: &[usize],
        file: &SchemaDescriptor,
        fields: &Fields,
    ) -> Result<Self> {
        let find = |&column: &usize| {
            let root = table.matching.find(fields, table.physical.field(column), column);
            root.filter(|_| !table.is_partition_column(column))
        };
        let found: Vec<_> = columns.iter().map(find).collect();
        let roots = found.iter().flatten().copied().sorted().dedup().collect_vec();
        let position = |root: usize| roots.binary_search(&root).ok();
        let is_wanted = |&leaf: &usize| position(file.get_column_root_idx(leaf)).is_some();
        let leaves = (0..file.num_columns()).filter(is_wanted).collect();
        let positions = found.into_iter().map(|root| root.and_then(position));
        Ok(Self {
            projection: Projection::try_new(file, fields, leaves)?,
            columns: columns.iter().copied().zip(positions).collect(),
            schema: Arc::new(table.unchecked().project(columns)?),
        })
    }

    /// The position in its batches of a table column.
    pub(crate) fn position(&self, column: usize) -> Option<usize> {
        self.columns.iter().position(|(own, _)| *own == column)
    }

    /// Turns what the Parquet reader gave into the table's columns. Those are all nullable, since
    /// a deleted row may be older than a `NOT NULL`.
    pub(crate) fn adapt(
        &self,
        decoded: &RecordBatch,
        table: &TableSchema,
        partition: &PartitionValues,
        absent: &AbsentFields,
    ) -> Result<RecordBatch> {
        let rows = decoded.num_rows();
        let adapt = |&(column, position): &(usize, Option<usize>)| {
            let (logical, physical) = (table.logical.field(column), table.physical.field(column));
            let stored = match (position, table.partition_columns.iter().position(|&c| c == column))
            {
                (Some(position), _) => {
                    absent.conform(decoded.column(position), physical, table.matching)?
                }
                (None, Some(at)) => return partition[at].to_array_of_size(rows),
                (None, None) if let Some(values) = absent.repeated(physical, rows)? => values,
                (None, None) => return Ok(new_null_array(logical.data_type(), rows)),
            };
            normalize(&conform(&stored, logical, Matching::Position)?)
        };
        let columns = self.columns.iter().map(adapt).collect::<Result<_>>()?;
        batch::assemble(self.schema.clone(), columns, rows)
    }
}

/// Where a pruner's columns are in files of one Parquet schema: each one's leaf index and field.
#[derive(Debug)]
pub(crate) struct StatsLeaves(Vec<Option<(usize, FieldRef)>>);

impl StatsLeaves {
    pub(crate) fn new(pruner: &Pruner, table: &TableSchema, fields: &Fields) -> Self {
        let locate = |column: &StatsColumn| {
            column.is_stored(table).then(|| find_leaf(fields, &column.path, table.matching))?
        };
        Self(pruner.columns.iter().map(locate).collect())
    }

    /// The leaf index and the field of one of the pruner's columns, if the files have it.
    pub(crate) fn get(&self, at: usize) -> Option<&(usize, FieldRef)> {
        self.0[at].as_ref()
    }

    /// Reads a column's bounds, if the file's are in the order that SQL compares by.
    fn converter<'a>(
        &'a self,
        at: usize,
        file: &'a ParquetFile,
    ) -> Option<StatisticsConverter<'a>> {
        let (leaf, field) = self.0[at].as_ref()?;
        let is_ordered = has_usable_bounds(file.metadata(), *leaf, field);
        let converter = StatisticsConverter::from_column_index(*leaf, field, file.schema()).ok()?;
        is_ordered.then(|| converter.with_missing_null_counts_as_zero(false))
    }

    /// The bounds of a file's row groups, which start at `first_rows`.
    pub(crate) fn row_groups(
        &self,
        pruner: &Pruner,
        file: &ParquetFile,
        table: &TableSchema,
        defaults: RowDefaults,
        first_rows: &[u64],
    ) -> Bounds {
        let groups = file.metadata().row_groups();
        let rows: UInt64Array =
            (0..groups.len()).map(|group| Some(file.group_rows(group) as u64)).collect();
        let stored = |at: usize, column: &StatsColumn| {
            let converter = self.converter(at, file)?;
            let (min, max) =
                (converter.row_group_mins(groups).ok()?, converter.row_group_maxes(groups).ok()?);
            convert_bounds(column.field(), min, max, converter.row_group_null_counts(groups).ok()?)
        };
        let stats = |(at, column): (usize, &StatsColumn)| {
            let Some(tracked) = table.tracked(column.column) else { return stored(at, column) };
            let nothing = new_null_array(column.field().data_type(), rows.len());
            let absent =
                ColumnStats { min: nothing.clone(), max: nothing, null_count: rows.clone() };
            let fresh = |group: usize, rows| {
                defaults.bounds(tracked, first_rows[group]..first_rows[group] + rows)
            };
            let stats = if self.0[at].is_some() { stored(at, column)? } else { absent };
            Some(stats.filled(&rows, fresh))
        };
        Bounds { columns: pruner.columns.iter().enumerate().map(stats).collect(), rows }
    }

    /// The rows and the bounds of one column's pages in a row group, if the file has them.
    pub(crate) fn pages(
        &self,
        pruner: &Pruner,
        at: usize,
        file: &ParquetFile,
        group: usize,
    ) -> Option<(Vec<Range<usize>>, Bounds)> {
        let converter = self.converter(at, file)?;
        let (values, offsets) = (file.metadata().column_index()?, file.metadata().offset_index()?);
        let pages = offsets.get(group)?.get(converter.parquet_column_index()?)?.page_locations();
        let starts = || pages.iter().map(|page| page.first_row_index as usize);
        let ends = starts().skip(1).chain([file.group_rows(group)]);
        let rows: Vec<_> = starts().zip(ends).map(|(start, end)| start..end).collect();
        let stats = convert_bounds(
            pruner.columns[at].field(),
            converter.data_page_mins(values, offsets, [&group]).ok()?,
            converter.data_page_maxes(values, offsets, [&group]).ok()?,
            converter.data_page_null_counts(values, offsets, [&group]).ok()?,
        )?;
        let is_sound = stats.min.len() == rows.len()
            && stats.null_count.len() == rows.len()
            && rows.iter().all(|page| page.start <= page.end);
        let mut columns: Vec<_> = pruner.columns.iter().map(|_| None).collect();
        columns[at] = Some(stats);
        let counts = rows.iter().map(|page| Some(page.len() as u64)).collect();
        is_sound.then_some((rows, Bounds { rows: counts, columns }))
    }
}

/// Converts a file's bounds to the table's type, as its values are converted.
fn convert_bounds(
    field: &Field,
    min: ArrayRef,
    max: ArrayRef,
    null_count: UInt64Array,
) -> Option<ColumnStats> {
    let convert =
        |bounds, zero| Some(widen_zero(conform(&bounds, field, Matching::Name).ok()?, zero));
    Some(ColumnStats { min: convert(min, -0.0)?, max: convert(max, 0.0)?, null_count })
}
