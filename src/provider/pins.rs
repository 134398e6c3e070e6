//! One snapshot of each table for each statement.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::table::{Pin, Table};
use crate::delta::log::Snapshot;
use crate::storage::Store;

/// Pins each table of a statement to one snapshot, however often the statement names the table.
#[derive(Default)]
pub(crate) struct Pins(Mutex<Vec<(Arc<Store>, Pin)>>);

impl Pins {
    /// Makes the plans that are pinned from now on read this snapshot of its table.
    pub(crate) fn set(&self, snapshot: &Arc<Snapshot>) {
        let pin = Arc::new(OnceCell::from(Arc::clone(snapshot)));
        let mut pins = self.0.lock();
        pins.retain(|(store, _)| !store.may_be_same(&snapshot.store));
        pins.push((Arc::clone(&snapshot.store), pin));
    }

    fn table(&self, table: &Table) -> Table {
        let mut pins = self.0.lock();
        let known = pins.iter().find(|(store, _)| store.is_same(&table.log.store));
        let pin = known.map(|(_, pin)| Arc::clone(pin)).unwrap_or_else(|| {
            Arc::clone(&pins.push_mut((Arc::clone(&table.log.store), Pin::default())).1)
        });
        table.pinned_to(pin)
    }

    /// Pins every table that a plan or its subqueries scan.
    pub(crate) fn plan(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(|plan| match plan {
            LogicalPlan::TableScan(mut scan) if let Some(table) = Table::behind(&scan.source) => {
                let table = self.table(&table);
                let present = match &scan.projection {
                    Some(projection) => Arc::new(table.schema().project(projection)?),
                    None => table.schema(),
                };
                table.check_schema(scan.projected_schema.inner(), &present)?;
                scan.source = provider_as_source(Arc::new(table));
                Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
            }
            other => Ok(Transformed::no(other)),
        })
        .data()
    }
}
