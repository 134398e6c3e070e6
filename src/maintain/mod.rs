//! Maintenance: rewriting files without changing the table's rows.

mod rewrite;
mod select;

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;

use self::rewrite::Rewrite;
use self::select::Select;
use crate::error::bail;
use crate::exec::Operator;
use crate::log::{Log, Replay, Snapshot};
use crate::protocol::features::Effect;
use crate::scan::{FileChooser, is_partition_filter};
use crate::txn::{Footprint, Operation, Outcome, Replan, Report, Transaction, Work};

/// The share of a file's rows that must be deleted for it to be worth rewriting.
pub(crate) const DEFAULT_THRESHOLD: f64 = 0.1;

pub(crate) const COMPACT_REPORT: Report = &[
    ("files_in", |done| done.files.removed()),
    ("files_out", |done| done.files.added),
    ("bytes_in", |done| done.files.bytes_removed()),
    ("bytes_out", |done| done.files.bytes_added),
];

pub(crate) const REWRITE_REPORT: Report = &[
    ("files_rewritten", |done| done.files.removed()),
    ("deleted_rows_before", |done| done.backlog),
    ("deleted_rows_after", |done| done.backlog - done.files.backlog_removed),
];

/// Which files to rewrite.
#[derive(Clone)]
pub(crate) struct Maintenance {
    /// Whether to merge small files, as well as to apply deletes.
    pub compacts: bool,
    /// The size of the new files, if not the table's own target.
    pub target_size: Option<u64>,
    /// Files with at least this share of their rows deleted are rewritten, whatever their size.
    pub threshold: f64,
    /// Chooses partitions. It is over the table's logical schema.
    pub filter: Option<Arc<dyn PhysicalExpr>>,
    pub max_files: Option<u64>,
}

impl Maintenance {
    /// Plans `replay → select → rewrite → commit`.
    pub(crate) fn plan(
        self,
        log: &Arc<Log>,
        base: &Arc<Snapshot>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let report = if self.compacts { COMPACT_REPORT } else { REWRITE_REPORT };
        let (work, log) = (self.clone().work(log, base)?, Arc::clone(log));
        // What it has committed is no longer worth rewriting, so the same choice finds the rest.
        let replan = Replan::new(move |base, done: Outcome| async move {
            let max_files = self.max_files.map(|files| files.saturating_sub(done.files.removed()));
            Self { max_files, ..self }.work(&log, &base)
        });
        Ok(work.commit(report, Some(replan)))
    }

    fn work(self, log: &Arc<Log>, base: &Arc<Snapshot>) -> Result<Work> {
        let Self { compacts, target_size, threshold, filter, max_files } = self;
        let definition = &base.definition;
        let filters = Vec::from_iter(filter);
        if !filters.iter().all(|filter| is_partition_filter(filter, &definition.schema)) {
            let columns = definition.metadata.partition_columns.join(", ");
            bail!(InvalidInput, "the filter may use only partition columns, which are [{columns}]");
        }
        let name = if compacts { "OPTIMIZE" } else { "REORG" };
        let predicate =
            serde_json::json!(filters.iter().map(ToString::to_string).collect::<Vec<_>>());
        let operation = Operation { name, parameters: vec![("predicate", predicate.to_string())] };
        let transaction = Transaction::begin(log, base, operation, Effect::NONE)?;
        let transaction = Arc::new(transaction.with_footprint(Footprint::Rearrangement));
        let target_size =
            target_size.map_or_else(|| definition.properties().target_file_size(), Ok)?;

        let filter = FileChooser::try_new(definition, &filters, &[])?.into_filter();
        let files = Replay { filter, ..Replay::of(base) }.over(vec![]);
        let small_below = if compacts { target_size - target_size / 4 } else { 0 };
        let select =
            Select { transaction: Arc::clone(&transaction), small_below, threshold, max_files };
        let rewrite = Rewrite { base: Arc::clone(base), target_size };
        Ok(Work { transaction, inputs: vec![rewrite.over(vec![select.over(vec![files])])] })
    }
}
