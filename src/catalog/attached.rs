//! An Iceberg catalog as one of a session's catalogs.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, SchemaProvider, TableProvider};
use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::TableType;
use parking_lot::Mutex;

use crate::error::in_table;
use crate::iceberg::{AsOf, Catalog, CatalogTable, TableName};
use crate::provider::{IcebergProvider, StatementSnapshots};

/// A catalog that `ATTACH` has given a name. Its namespaces are its schemas.
///
/// DataFusion lists schemas and tables synchronously, so it sees those of the last [`Self::list`].
/// A table that is asked for by its name needs no listing.
#[derive(Debug, Clone)]
pub(crate) struct AttachedCatalog {
    pub catalog: Arc<dyn Catalog>,
    /// The tables that statements are using. One statement asks for a table many times.
    in_use: Arc<Mutex<BTreeMap<TableName, Weak<CatalogTable>>>>,
    listed: Arc<Mutex<BTreeMap<String, Vec<String>>>>,
}

impl AttachedCatalog {
    pub(crate) fn new(catalog: Arc<dyn Catalog>) -> Self {
        Self { catalog, in_use: Arc::default(), listed: Arc::default() }
    }

    /// The names of a session's attached catalogs.
    pub(crate) fn names(state: &SessionState) -> Vec<String> {
        let mut names = state.catalog_list().catalog_names();
        names.retain(|own| Self::named(own, state).is_some());
        names
    }

    /// The attached catalog of this name, in any letter case.
    pub(crate) fn named(name: &str, state: &SessionState) -> Option<Self> {
        let list = state.catalog_list();
        list.catalog(name).or_else(|| list.catalog(&name.to_lowercase()))?.downcast_ref().cloned()
    }

    /// The attached catalog that a table's name is in, and that name there.
    pub(crate) fn of(table: &TableReference, state: &SessionState) -> Option<(Self, TableName)> {
        let defaults = &state.config_options().catalog;
        let name = table.clone().resolve(&defaults.default_catalog, &defaults.default_schema);
        let inside = TableName { namespace: name.schema.to_string(), name: name.table.to_string() };
        Some((Self::named(&name.catalog, state)?, inside))
    }

    /// Finds the namespaces and tables of all of a session's attached catalogs.
    pub(crate) async fn list(state: &SessionState) -> Result<()> {
        for this in
            state.catalog_list().catalog_names().iter().filter_map(|own| Self::named(own, state))
        {
            let mut listed = BTreeMap::new();
            for namespace in this.catalog.namespaces().await? {
                let tables = this.catalog.tables(&namespace).await?;
                listed.insert(namespace, tables);
            }
            *this.listed.lock() = listed;
        }
        Ok(())
    }

    /// A table with its current metadata. The catalog is asked once in a statement.
    pub(crate) async fn open(
        &self,
        name: &TableName,
        state: &SessionState,
    ) -> Result<Option<Arc<CatalogTable>>> {
        let statement = state.config().get_extension::<StatementSnapshots>().unwrap_or_default();
        if let Some(table) = self.in_use(name).filter(|own| statement.has_opened(own)) {
            return Ok(Some(table));
        }
        let table = self.refresh(name).await?;
        table.iter().for_each(|table| statement.keep_open(table));
        Ok(table)
    }

    /// A table with its current metadata.
    pub(crate) async fn refresh(&self, name: &TableName) -> Result<Option<Arc<CatalogTable>>> {
        let table = match self.in_use(name) {
            Some(table) => table.try_latest().await?.map(|_| table),
            None => {
                let file = self
                    .catalog
                    .load(name, None)
                    .await
                    .map_err(|error| in_table(error, &name.to_string()))?;
                file.map(|file| CatalogTable::new(&self.catalog, name.clone(), file))
            }
        };
        let mut in_use = self.in_use.lock();
        in_use.retain(|own, table| own != name && table.strong_count() > 0);
        in_use.extend(table.as_ref().map(|table| (name.clone(), Arc::downgrade(table))));
        Ok(table)
    }

    fn in_use(&self, name: &TableName) -> Option<Arc<CatalogTable>> {
        self.in_use.lock().get(name)?.upgrade()
    }
}

impl CatalogProvider for AttachedCatalog {
    fn schema_names(&self) -> Vec<String> {
        self.listed.lock().keys().cloned().collect()
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        Some(Arc::new(Namespace { catalog: self.clone(), name: name.to_owned() }))
    }
}

#[derive(Debug)]
struct Namespace {
    catalog: AttachedCatalog,
    name: String,
}

impl Namespace {
    fn table_name(&self, name: &str) -> TableName {
        TableName { namespace: self.name.clone(), name: name.to_owned() }
    }
}

#[async_trait]
impl SchemaProvider for Namespace {
    fn table_names(&self) -> Vec<String> {
        self.catalog.listed.lock().get(&self.name).cloned().unwrap_or_default()
    }

    fn table_exist(&self, name: &str) -> bool {
        self.catalog.in_use(&self.table_name(name)).is_some()
    }

    async fn table_type(&self, _: &str) -> Result<Option<TableType>> {
        Ok(Some(TableType::Base))
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let name = self.table_name(name);
        let table = match self.catalog.in_use(&name) {
            None => self.catalog.refresh(&name).await?,
            known => known,
        };
        table
            .map(|table| Ok(Arc::new(IcebergProvider::of_catalog(&table, AsOf::Current)?) as _))
            .transpose()
    }
}
