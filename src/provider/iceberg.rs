//! An Iceberg table as a [`TableProvider`].

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableSource, TableType};
use tokio::sync::OnceCell;

use super::scan::{budget, check_schema, filter_support, plan_scan};
use crate::dml::DEFAULT;
use crate::engine::exec::Plan;
use crate::error::{bail, in_table};
use crate::iceberg::{AsOf, CatalogTable, MetadataFile, TableFolder};
use crate::storage::Store;
use crate::table::TableSnapshot;

/// A metadata file that is chosen when it is first needed.
pub(super) type MetadataPin = Arc<OnceCell<Arc<MetadataFile>>>;

/// What says which of a table's metadata files is current.
#[derive(Debug, Clone)]
pub(crate) enum Origin {
    Folder(TableFolder),
    Catalog(Arc<CatalogTable>),
}

/// An Iceberg table. Each statement reads the metadata that is current when it runs.
#[derive(Debug, Clone)]
pub(crate) struct IcebergProvider {
    origin: Origin,
    as_of: AsOf,
    /// The metadata with which the table was opened, and the snapshot that it gave.
    pub known: Arc<MetadataFile>,
    pub planned: Arc<TableSnapshot>,
    /// The only metadata to read, if one file was named or this provider belongs to one statement.
    pin: Option<MetadataPin>,
    shows_row_ids: bool,
}

impl IcebergProvider {
    pub(crate) async fn open(
        folder: TableFolder,
        as_of: AsOf,
        session: &dyn Session,
    ) -> Result<Self> {
        let known = folder.load(None, &budget(session)).await;
        let known = known.map_err(|error| in_table(error, folder.store.name()))?;
        let is_fixed = folder.named_file.is_some();
        let table = Self::try_new(Origin::Folder(folder), known, as_of)?;
        Ok(if is_fixed { table.fixed() } else { table })
    }

    /// A catalog's table, as it was last seen.
    pub(crate) fn of_catalog(table: &Arc<CatalogTable>, as_of: AsOf) -> Result<Self> {
        Self::try_new(Origin::Catalog(Arc::clone(table)), table.last_seen(), as_of)
    }

    pub(super) fn try_new(origin: Origin, known: Arc<MetadataFile>, as_of: AsOf) -> Result<Self> {
        let table = if let Origin::Catalog(table) = &origin { Some(table) } else { None };
        let planned =
            known.snapshot(&as_of, table).map_err(|error| in_table(error, known.store().name()))?;
        Ok(Self { origin, as_of, known, planned, pin: None, shows_row_ids: false })
    }

    /// The table behind a plan's source, if it is an Iceberg table.
    pub(crate) fn behind(source: &Arc<dyn TableSource>) -> Option<Self> {
        source_as_provider(source).ok()?.downcast_ref::<Self>().cloned()
    }

    pub(crate) fn store(&self) -> &Arc<Store> {
        self.known.store()
    }

    pub(crate) fn in_catalog(&self) -> Option<&Arc<CatalogTable>> {
        if let Origin::Catalog(table) = &self.origin { Some(table) } else { None }
    }

    /// This table as it was when it was opened.
    pub(crate) fn fixed(self) -> Self {
        Self { pin: Some(Arc::new(OnceCell::from(Arc::clone(&self.known)))), ..self }
    }

    pub(super) fn unpinned(self) -> Self {
        Self { pin: None, ..self }
    }

    /// This table reading the metadata that `pin` comes to hold, unless it has a pin.
    pub(super) fn pinned_to(self, pin: impl FnOnce(&Self) -> MetadataPin) -> Self {
        Self { pin: Some(self.pin.clone().unwrap_or_else(|| pin(&self))), ..self }
    }

    /// This table with its rows' ids and sequence numbers as last columns.
    pub(crate) fn with_row_ids(self) -> Result<Self> {
        if self.planned.definition.tracked().is_none() {
            bail!(
                InvalidInput,
                "'{}' has no row ids, which start with a write in version 3 of Iceberg's format",
                self.store().name()
            );
        }
        Ok(Self { planned: self.planned.with_row_ids()?, shows_row_ids: true, ..self })
    }

    /// The metadata that a statement is to read.
    pub(super) async fn current(&self, session: &dyn Session) -> Result<Arc<MetadataFile>> {
        let load = || async {
            match &self.origin {
                Origin::Folder(folder) => folder.load(Some(&self.known), &budget(session)).await,
                Origin::Catalog(table) => table.latest().await,
            }
        };
        let current = self.pin.clone().unwrap_or_default().get_or_try_init(load).await.cloned();
        current.map_err(|error| in_table(error, self.store().name()))
    }

    /// The snapshot to read in some metadata. It must have the columns that were planned with.
    pub(super) fn snapshot_in(&self, file: &Arc<MetadataFile>) -> Result<Arc<TableSnapshot>> {
        let find = || {
            let snapshot = file.snapshot(&self.as_of, self.in_catalog())?;
            let snapshot = if self.shows_row_ids { snapshot.with_row_ids()? } else { snapshot };
            check_schema(&self.schema(), &snapshot.definition.schema().logical).map(|()| snapshot)
        };
        find().map_err(|error| in_table(error, self.store().name()))
    }
}

#[async_trait]
impl TableProvider for IcebergProvider {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.planned.definition.schema().logical)
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.planned.definition.default(self.schema().index_of(column).ok()?).map(|_| &*DEFAULT)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        filter_support(filters)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Plan> {
        let snapshot = self.snapshot_in(&self.current(session).await?)?;
        plan_scan(snapshot, session, projection, filters, limit).await
    }
}
