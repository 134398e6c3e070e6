//! Telling the optimizer roughly what a scan will give.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Statistics};
use datafusion::error::Result;
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::Accumulator;
use datafusion::physical_expr::conjunction_opt;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::scalar::ScalarValue;

use super::choose::is_partition_filter;
use super::prune::Subject;
use super::request::ScanRequest;
use crate::delta::log::{CachedFiles, FileEstimate, FileFilter, FileTotals};
use crate::delta::protocol::stats::{ColumnStats, Leaf};
use crate::engine::exec::{Batches, Operator, Run, estimates_of};
use crate::engine::memory::batch;

/// The rows and bounds of the files that `chooser` keeps, as the filters would narrow them.
pub(super) fn estimate(
    request: &ScanRequest,
    survey: &FileEstimate,
    chooser: Option<&dyn FileFilter>,
) -> Result<Statistics> {
    let table = &request.snapshot.definition.schema;
    let mut whole = Statistics::new_unknown(&table.logical);
    let mut filters = request.filters.clone();
    let extent = match survey {
        FileEstimate::Estimate(extent) => *extent,
        FileEstimate::Files(files) => {
            filters.retain(|filter| !is_partition_filter(filter, table));
            let filtered = filters.iter().flat_map(collect_columns).map(|column| column.index());
            let mut columns = Vec::from_iter(request.projection.iter().copied().chain(filtered));
            columns.sort_unstable();
            columns.dedup();
            let subjects = columns.into_iter().map(|column| Subject::of_column(table, column));
            let is_ordered = |subject: &Subject| {
                let kind = subject.field().data_type();
                subject.is_stored(table) && (kind.is_numeric() || kind.is_temporal())
            };
            let subjects = Vec::from_iter(subjects.filter(is_ordered));
            measure(files, chooser, &subjects, &mut whole.column_statistics)?
        }
    };
    whole.num_rows =
        extent.rows().map_or(Precision::Absent, |rows| Precision::Inexact(rows as usize));

    let unfiltered = UnfilteredExec(Arc::clone(&table.logical)).estimated_as(whole.clone(), vec![]);
    let filtered = conjunction_opt(filters).and_then(|filter| {
        estimates_of(
            &(Arc::new(FilterExec::try_new(filter, unfiltered).ok()?) as Arc<dyn ExecutionPlan>),
        )
    });
    let mut estimates = filtered.unwrap_or(whole).project(Some(&request.projection));
    let width = |&column: &usize| batch::typical_bytes(table.logical.field(column).data_type());
    let row_bytes = request.projection.iter().map(width);
    estimates.num_rows = estimates.num_rows.map(|rows| rows.min(request.limit.unwrap_or(rows)));
    estimates.total_byte_size = estimates.num_rows.multiply(&Precision::Inexact(row_bytes.sum()));
    Ok(estimates)
}

/// Notes the bounds of some columns over the chosen files, and returns the extent of those.
fn measure(
    files: &CachedFiles,
    chooser: Option<&dyn FileFilter>,
    subjects: &[Subject],
    columns: &mut [ColumnStatistics],
) -> Result<FileTotals> {
    let mut extent = FileTotals::default();
    let mut spans =
        subjects.iter().map(|subject| Span::try_new(subject.leaf())).collect::<Result<Vec<_>>>()?;
    for chunk in &files.0 {
        let files = chunk.files()?;
        let keep = chunk.keep(&files, chooser)?;
        if keep.count_set_bits() > 0 {
            extent.add(
                FileTotals::of(&files, &chunk.stats(&[])?.num_records, keep.set_indices()),
                1.0,
            );
            for span in spans.iter_mut().filter(|span| chunk.has(&span.leaf)) {
                let stats = chunk.stats(std::slice::from_ref(&span.leaf))?.select(keep.clone())?;
                stats.columns.into_iter().try_for_each(|stats| span.add(stats.widen()))?;
            }
        }
    }
    for (subject, mut span) in subjects.iter().zip(spans) {
        let known = |bound: ScalarValue| {
            if bound.is_null() { Precision::Absent } else { Precision::Inexact(bound) }
        };
        columns[subject.column].min_value = known(span.min.evaluate()?);
        columns[subject.column].max_value = known(span.max.evaluate()?);
    }
    Ok(extent)
}

/// The least and greatest of a leaf's bounds.
struct Span {
    leaf: Leaf,
    min: MinAccumulator,
    max: MaxAccumulator,
}

impl Span {
    fn try_new(leaf: Leaf) -> Result<Self> {
        let (min, max) =
            (MinAccumulator::try_new(&leaf.data_type)?, MaxAccumulator::try_new(&leaf.data_type)?);
        Ok(Self { leaf, min, max })
    }

    fn add(&mut self, ColumnStats { min, max, .. }: ColumnStats) -> Result<()> {
        let bounds: [ArrayRef; 2] = [min, max];
        self.min.update_batch(&bounds[..1])?;
        self.max.update_batch(&bounds[1..])
    }
}

/// Stands for a table under DataFusion's filter, which is asked only for its estimates.
struct UnfilteredExec(SchemaRef);

impl Operator for UnfilteredExec {
    const NAME: &'static str = "WeirUnfilteredExec";

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.0)
    }

    fn start(self: Arc<Self>, _: Run) -> Result<Vec<Batches>> {
        Ok(vec![])
    }
}

impl std::fmt::Display for UnfilteredExec {
    fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Ok(())
    }
}
