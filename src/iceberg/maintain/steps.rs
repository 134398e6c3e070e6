//! A catalog's table as a [`Housekeeper`].

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::error::Result;

use super::{expire, orphans, tidy};
use crate::engine::exec::Run;
use crate::engine::memory::Budget;
use crate::error::bail;
use crate::iceberg::catalog::CatalogTable;
use crate::iceberg::index::ManifestIndex;
use crate::iceberg::spec::AsOf;
use crate::maintain::{
    DeletionList, EarlierSteps, Housekeeper, Retention, Step, StepContext, StepCounts,
};
use crate::table::TableSnapshot;

#[async_trait]
impl Housekeeper for CatalogTable {
    async fn newest(self: Arc<Self>, _: &Budget) -> Result<Arc<TableSnapshot>> {
        self.latest().await?.snapshot(&AsOf::Current, Some(&self))
    }

    fn check_step(&self, step: Step, base: &TableSnapshot, retention: Retention) -> Result<()> {
        if retention.is_erasure || retention.is_lite {
            bail!(
                Unsupported,
                "Weir does not implement lake_erase, or a lite vacuum, for Iceberg tables"
            );
        }
        let table = &ManifestIndex::of(base)?.file.table;
        match step {
            Step::CleanLog => expire::check(table, retention),
            Step::Vacuum => orphans::retention_of(retention, table).map(drop),
            _ => Ok(()),
        }
    }

    /// The catalog says which metadata is current, and vacuum checks its files.
    async fn check_history(&self, _: &Run) -> Result<()> {
        Ok(())
    }

    async fn run_step(
        self: Arc<Self>,
        step: Step,
        _: &mut EarlierSteps,
        context: &StepContext<'_>,
    ) -> Result<StepCounts> {
        match step {
            Step::Checkpoint => tidy::run(self, context).await,
            Step::CleanLog => expire::run(&self, context).await,
            _ => orphans::find(&self, context.retention, context.run).await?.delete(context).await,
        }
    }

    async fn expired_files(&self, retention: Retention, run: &Run) -> Result<DeletionList> {
        orphans::find(self, retention, run).await
    }
}
