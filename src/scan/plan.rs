//! Planning a scan, and estimating its statistics for the optimizer.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::error::Result;
use datafusion::physical_expr::conjunction_opt;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::scalar::ScalarValue;

use super::choose::is_partition_filter;
use super::operator::ScanRequest;
use super::prune::StatsColumn;
use super::selectivity::{Selectivity, possible_values};
use crate::engine::exec::{Operator, Plan, in_fixed_order};
use crate::engine::memory::{Budget, batch};
use crate::semantics::strip_canonical;
use crate::table::FileFilter;

impl ScanRequest {
    /// Plans `replay → prune → scan`.
    pub(crate) fn plan(self) -> Result<Plan> {
        let (scan, replay) = self.prepare(&[])?;
        let files = replay.over(vec![]);
        let files = if scan.request.is_target { in_fixed_order(&files) } else { files };
        Ok(scan.over(vec![files]))
    }

    /// Plans a scan of files that have been listed and pruned elsewhere.
    pub(crate) fn plan_over(self, files: Plan) -> Result<Plan> {
        Ok(self.prepare(&[])?.0.over(vec![files]))
    }

    /// Like [`Self::plan`], for a query. Making the estimates caches the table's files if they fit.
    pub(crate) async fn plan_with_estimates(self, budget: &Budget) -> Result<Plan> {
        let (scan, replay) = self.prepare(&[])?;
        let estimates = estimate(&scan.request, replay.filter.as_deref(), budget).await;
        let replay = vec![replay.over(vec![])];
        Ok(match estimates {
            Some(estimates) => scan.estimated_as(estimates, replay),
            None => scan.over(replay),
        })
    }
}

/// The bounds of the files that `chooser` keeps, and how many of their rows would pass the filters.
async fn estimate(
    request: &ScanRequest,
    chooser: Option<&dyn FileFilter>,
    budget: &Budget,
) -> Option<Statistics> {
    let (table, mut filters) = (request.snapshot.definition.schema(), request.filters.clone());
    let filtered = filters.iter().flat_map(collect_columns).map(|column| column.index());
    let columns = BTreeSet::from_iter(request.projection.iter().copied().chain(filtered));
    let is_ordered = |column: &StatsColumn| {
        let kind = column.field().data_type();
        column.is_stored(table) && (kind.is_numeric() || kind.is_temporal())
    };
    let columns = columns.into_iter().map(|column| StatsColumn::of_column(table, column));
    let columns = Vec::from_iter(columns.filter(is_ordered));
    let leaves = Vec::from_iter(columns.iter().map(StatsColumn::leaf));
    let index = Arc::clone(&request.snapshot.index);
    let summary = index.summarize(chooser, &leaves, request.limit.is_some(), budget).await?;

    let mut whole = Statistics::new_unknown(&table.logical);
    filters.retain(|filter| summary.bounds.is_none() || !is_partition_filter(filter, table));
    for (column, bounds) in columns.iter().zip(summary.bounds.into_iter().flatten()) {
        let known = |bound: ScalarValue| {
            if bound.is_null() { Precision::Absent } else { Precision::Inexact(bound) }
        };
        let stats = &mut whole.column_statistics[column.column];
        [stats.min_value, stats.max_value] = bounds.map(known);
    }
    let filter = conjunction_opt(filters).as_ref().map(strip_canonical).transpose().ok()?;
    let passing = filter.map_or(1.0, |filter| Selectivity(&whole.column_statistics).of(&filter));
    if let Some(rows) = summary.live_rows {
        whole.num_rows = Precision::Inexact((rows * passing).round().max(rows.min(1.0)) as usize);
        // These counts are of the rows before the filters. So beside the number of rows, they show
        // what share of a join's keys is left.
        for column in &mut whole.column_statistics {
            let distinct = possible_values(column).map_or(rows, |values| values.min(rows));
            column.distinct_count = Precision::Inexact(distinct as usize);
        }
    }
    let mut estimates = whole.project(Some(&request.projection));
    let width = |&column: &usize| batch::typical_bytes(table.logical.field(column).data_type());
    let row_bytes = request.projection.iter().map(width);
    estimates.num_rows = estimates.num_rows.map(|rows| rows.min(request.limit.unwrap_or(rows)));
    estimates.total_byte_size = estimates.num_rows.multiply(&Precision::Inexact(row_bytes.sum()));
    Some(estimates)
}
