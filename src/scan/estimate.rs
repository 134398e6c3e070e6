//! Telling the optimizer roughly what a scan will give.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::error::Result;
use datafusion::physical_expr::conjunction_opt;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::scalar::ScalarValue;

use super::choose::is_partition_filter;
use super::prune::Subject;
use super::request::ScanRequest;
use crate::engine::exec::{Batches, Operator, Run, estimates_of};
use crate::engine::memory::{Budget, batch};
use crate::table::FileFilter;

/// The rows and bounds of the files that `chooser` keeps, as the filters would narrow them.
pub(super) async fn estimate(
    request: &ScanRequest,
    chooser: Option<&dyn FileFilter>,
    budget: &Budget,
) -> Option<Statistics> {
    let (table, mut filters) = (request.snapshot.definition.schema(), request.filters.clone());
    let filtered = filters.iter().flat_map(collect_columns).map(|column| column.index());
    let columns = BTreeSet::from_iter(request.projection.iter().copied().chain(filtered));
    let is_ordered = |subject: &Subject| {
        let kind = subject.field().data_type();
        subject.is_stored(table) && (kind.is_numeric() || kind.is_temporal())
    };
    let subjects = Vec::from_iter(
        columns.into_iter().map(|own| Subject::of_column(table, own)).filter(is_ordered),
    );
    let (index, leaves) =
        (Arc::clone(&request.snapshot.index), Vec::from_iter(subjects.iter().map(Subject::leaf)));
    let summary = index.summarize(chooser, &leaves, request.limit.is_some(), budget).await?;

    let mut whole = Statistics::new_unknown(&table.logical);
    whole.num_rows =
        summary.live_rows.map_or(Precision::Absent, |rows| Precision::Inexact(rows as usize));
    filters.retain(|filter| summary.bounds.is_none() || !is_partition_filter(filter, table));
    for (subject, bounds) in subjects.iter().zip(summary.bounds.into_iter().flatten()) {
        let known = |own: ScalarValue| {
            if own.is_null() { Precision::Absent } else { Precision::Inexact(own) }
        };
        let column = &mut whole.column_statistics[subject.column];
        [column.min_value, column.max_value] = bounds.map(known);
    }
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
    Some(estimates)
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

    fn details(&self) -> String {
        String::new()
    }
}
