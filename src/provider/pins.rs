//! One snapshot of each table for each statement.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::iceberg::{IcebergProvider, MetadataPin};
use super::table::{Pin, Table};
use crate::delta::log::Snapshot;
use crate::iceberg::MetadataFile;
use crate::storage::Store;

/// Pins each table of a statement to one snapshot, however often the statement names the table.
#[derive(Default)]
pub(crate) struct Pins {
    delta: Mutex<Vec<(Arc<Store>, Pin)>>,
    /// A catalog and a folder's version hint need not agree, so each has pins of its own.
    catalogs: Mutex<Vec<(Arc<Store>, MetadataPin)>>,
    folders: Mutex<Vec<(Arc<Store>, MetadataPin)>>,
}

/// The pin of the table in a folder, which is new unless `pins` has one.
fn pin_of<P: Clone + Default>(pins: &Mutex<Vec<(Arc<Store>, P)>>, folder: &Arc<Store>) -> P {
    let mut pins = pins.lock();
    let known = pins.iter().find(|(store, _)| store.is_same(folder)).map(|(_, pin)| pin.clone());
    known.unwrap_or_else(|| pins.push_mut((Arc::clone(folder), P::default())).1.clone())
}

impl Pins {
    /// Makes the plans that are pinned from now on read this snapshot of its table.
    pub(crate) fn set(&self, snapshot: &Arc<Snapshot>) {
        let pin = Arc::new(OnceCell::from(Arc::clone(snapshot)));
        let mut pins = self.delta.lock();
        pins.retain(|(store, _)| !store.may_be_same(&snapshot.store));
        pins.push((Arc::clone(&snapshot.store), pin));
    }

    /// Like [`Self::set`], for a table of an Iceberg catalog.
    pub(crate) fn set_metadata(&self, file: &Arc<MetadataFile>) {
        let mut pins = self.catalogs.lock();
        pins.retain(|(store, _)| !store.may_be_same(file.store()));
        pins.push((Arc::clone(file.store()), Arc::new(OnceCell::from(Arc::clone(file)))));
    }

    /// Pins every table that a plan or its subqueries scan.
    pub(crate) fn plan(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(|plan| match plan {
            LogicalPlan::TableScan(mut scan) if let Some(table) = Table::behind(&scan.source) => {
                let table = table.pinned_to(pin_of(&self.delta, &table.log.store));
                let present = match &scan.projection {
                    Some(projection) => Arc::new(table.schema().project(projection)?),
                    None => table.schema(),
                };
                table.check_schema(scan.projected_schema.inner(), &present)?;
                scan.source = provider_as_source(Arc::new(table));
                Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
            }
            LogicalPlan::TableScan(mut scan)
                if let Some(table) = IcebergProvider::behind(&scan.source) =>
            {
                let pins =
                    if table.in_catalog().is_some() { &self.catalogs } else { &self.folders };
                let table = table.pinned_to(|table| pin_of(pins, table.store()));
                scan.source = provider_as_source(Arc::new(table));
                Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
            }
            other => Ok(Transformed::no(other)),
        })
        .data()
    }
}
