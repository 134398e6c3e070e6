//! One snapshot of each table for each statement.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use parking_lot::Mutex;

use super::Table;
use super::table::Pin;

/// The tables of one statement. However often it names one, it reads one version of it.
#[derive(Default)]
pub(super) struct Pins(Mutex<HashMap<String, Entry>>);

#[derive(Default)]
struct Entry {
    pin: Pin,
    is_scanned: bool,
}

impl Pins {
    pub(crate) fn table(&self, table: &Table) -> Table {
        table.pinned_to(|| {
            Arc::clone(&self.0.lock().entry(table.log.name().to_owned()).or_default().pin)
        })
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
                self.0.lock().entry(table.log.name().to_owned()).or_default().is_scanned = true;
                scan.source = provider_as_source(Arc::new(table));
                Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
            }
            other => Ok(Transformed::no(other)),
        })
        .data()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    /// Whether any plan given to [`Self::plan`] reads `table`.
    pub(crate) fn is_scanned(&self, table: &Table) -> bool {
        self.0.lock().get(table.log.name()).is_some_and(|entry| entry.is_scanned)
    }
}
