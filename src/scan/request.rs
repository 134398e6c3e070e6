//! Planning a scan.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_expr::{PhysicalExpr, conjunction_opt};
use datafusion::physical_plan::ExecutionPlan;

use super::choose::{FileChooser, is_partition_filter};
use super::estimate::estimate;
use super::file::FileReader;
use super::operator::ScanExec;
use crate::engine::exec::{Operator, in_fixed_order};
use crate::engine::join::KeyFilter;
use crate::engine::memory::Budget;
use crate::table::{ReplayExec, TableSnapshot};

/// What to read from a snapshot.
#[derive(Clone)]
pub(crate) struct ScanRequest {
    pub snapshot: Arc<TableSnapshot>,
    pub projection: Vec<usize>,
    /// Deterministic predicates over the table's logical schema. They are applied exactly.
    pub filters: Vec<Arc<dyn PhysicalExpr>>,
    /// Each partition may stop after this many rows.
    pub limit: Option<usize>,
    /// Whether it reads the rows that a statement is to change. Those end in
    /// [`FileReader::position_fields`]. A file's id is its position in the scan's input, which is
    /// spooled so that another operator can read it too.
    pub is_target: bool,
    /// Whether all of a file's rows must come from one partition, together and in order.
    pub keeps_files_whole: bool,
    pub partitions: usize,
}

impl ScanRequest {
    /// Plans `replay → prune → scan`.
    pub(crate) fn plan(self) -> Result<Arc<dyn ExecutionPlan>> {
        let (scan, replay) = self.prepare(&[])?;
        let files = replay.over(vec![]);
        let files = if scan.request.is_target { in_fixed_order(&files) } else { files };
        Ok(scan.over(vec![files]))
    }

    /// The same for a query, with the table's files cached if they fit.
    pub(crate) async fn plan_with_estimates(
        self,
        budget: &Budget,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (scan, replay) = self.prepare(&[])?;
        let estimates = estimate(&scan.request, replay.filter.as_deref(), budget).await;
        let replay = vec![replay.over(vec![])];
        Ok(match estimates {
            Some(estimates) => scan.estimated_as(estimates, replay),
            None => scan.over(replay),
        })
    }

    /// The scan and its replay. They may leave out rows that cannot match `keys`.
    pub(super) fn prepare(self, keys: &[Arc<KeyFilter>]) -> Result<(ScanExec, ReplayExec)> {
        let Self { snapshot, projection, limit, is_target, .. } = &self;
        let (definition, table) = (&snapshot.definition, &snapshot.definition.schema());
        let chooser = FileChooser::try_new(definition, &self.filters, keys)?;
        let filters = self.filters.iter().filter(|filter| !is_partition_filter(filter, table));
        let filter = conjunction_opt(filters.cloned());
        let log_suffices = filter.is_none()
            && !is_target
            && projection.iter().all(|&column| table.is_partition_column(column));

        let mut reader = FileReader::try_new(snapshot, projection.clone())?;
        (reader.pruner, reader.keys) = (chooser.pruner.clone(), keys.to_vec());
        reader.max_rows = limit.unwrap_or(usize::MAX).min(reader.max_rows);
        if let Some(filter) = filter {
            reader = reader.with_filter(filter)?;
        }
        if *is_target {
            reader = reader.with_positions();
        }
        let moving = Vec::from_iter(keys.iter().filter(|key| key.is_top_k()).cloned());
        let recheck = FileChooser::try_new(definition, &[], &moving)?.into_filter();
        let leaves = recheck.as_ref().and_then(|filter| filter.leaves()).unwrap_or_default();
        let replay = ReplayExec {
            stats: *is_target,
            is_target: *is_target,
            summary: (log_suffices || chooser.pruner.is_some()).then(|| leaves.to_vec()),
            filter: chooser.into_filter(),
            ..ReplayExec::of(snapshot)
        };
        Ok((ScanExec { request: self, reader, log_suffices, recheck }, replay))
    }
}
