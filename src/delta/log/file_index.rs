//! A Delta snapshot as the operators of every format see it.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::Accumulator;

use super::cache::{CachedFiles, FileEstimate, FileTotals};
use super::replay;
use super::snapshot::Snapshot;
use crate::delta::protocol::definition::Definition;
use crate::engine::exec::{Emitter, Run};
use crate::engine::memory::Budget;
use crate::table::{
    ColumnStats, FileFilter, FileIndex, FileSummary, Leaf, ReplayExec, TableDefinition,
    TableSnapshot, Version,
};

impl Snapshot {
    pub(crate) fn to_table(self: &Arc<Self>) -> Arc<TableSnapshot> {
        Arc::new(TableSnapshot {
            store: Arc::clone(&self.store),
            version: self.version(),
            definition: Arc::clone(&self.definition) as _,
            index: Arc::clone(self) as _,
        })
    }

    /// Undoes [`Self::to_table`].
    pub(crate) fn of(table: &TableSnapshot) -> Result<Arc<Self>> {
        let index: Arc<dyn Any + Send + Sync> = Arc::clone(&table.index) as _;
        index.downcast().map_err(|_| internal_datafusion_err!("a snapshot is not Delta's"))
    }

    /// The live files, with their statistics.
    pub(crate) fn replay(self: &Arc<Self>) -> ReplayExec {
        ReplayExec::of(&self.to_table())
    }
}

#[async_trait]
impl FileIndex for Snapshot {
    async fn list(
        self: Arc<Self>,
        request: Arc<ReplayExec>,
        run: Run,
        output: Emitter,
    ) -> Result<()> {
        replay::run(&self, request, run, output).await
    }

    async fn summarize(
        self: Arc<Self>,
        filter: Option<&dyn FileFilter>,
        leaves: &[Leaf],
        is_hurried: bool,
        budget: &Budget,
    ) -> Option<FileSummary> {
        let pruned_by = filter.and_then(|filter| filter.leaves()).unwrap_or_default();
        match self.survey(pruned_by, is_hurried, budget).await? {
            FileEstimate::Totals(totals) => {
                Some(FileSummary { live_rows: totals.rows(), bounds: None })
            }
            FileEstimate::Files(files) => measure(&files, filter, leaves).ok(),
        }
    }

    fn under(&self, definition: Arc<dyn TableDefinition>) -> Result<Arc<TableSnapshot>> {
        Ok(self.with_definition(Definition::of(definition)?).to_table())
    }

    async fn later(&self, version: Version) -> Result<Arc<TableSnapshot>> {
        Ok(self.advanced_to(self.segment.up_to(version)).await?.to_table())
    }

    async fn checkpoint_need(&self, _: &Budget) -> Result<(u64, Option<String>)> {
        let commits =
            self.segment.commits().end().saturating_add(1) - self.segment.commits().start();
        let is_due = commits > self.definition.properties().checkpoint_interval()?;
        Ok((commits, is_due.then(|| format!("{commits} commits have no checkpoint"))))
    }

    #[cfg(feature = "distributed")]
    fn landmark(&self) -> Option<String> {
        Some(super::files::commit_path(self.version()))
    }
}

/// The rows of the cached files that `filter` keeps, and the bounds of `leaves` over them.
fn measure(
    files: &CachedFiles,
    filter: Option<&dyn FileFilter>,
    leaves: &[Leaf],
) -> Result<FileSummary> {
    let start = |Leaf { data_type, .. }: &Leaf| {
        Ok((MinAccumulator::try_new(data_type)?, MaxAccumulator::try_new(data_type)?))
    };
    let mut spans = leaves.iter().map(start).collect::<Result<Vec<_>>>()?;
    let mut totals = FileTotals::default();
    for chunk in &files.chunks {
        let files = chunk.files()?;
        let keep = chunk.keep(&files, filter)?;
        if keep.count_set_bits() == 0 {
            continue;
        }
        totals.add(FileTotals::of(&files, &chunk.stats(&[])?.num_records, keep.set_indices()), 1.0);
        let cached = leaves.iter().zip(&mut spans).filter(|(leaf, _)| chunk.has(leaf));
        for (leaf, (least, greatest)) in cached {
            for stats in chunk.stats(std::slice::from_ref(leaf))?.select(keep.clone())?.columns {
                let ColumnStats { min, max, .. } = stats.widen();
                least.update_batch(&[min])?;
                greatest.update_batch(&[max])?;
            }
        }
    }
    let bounds =
        spans.iter_mut().map(|(least, greatest)| Ok([least.evaluate()?, greatest.evaluate()?]));
    Ok(FileSummary { live_rows: totals.rows(), bounds: Some(bounds.collect::<Result<_>>()?) })
}
