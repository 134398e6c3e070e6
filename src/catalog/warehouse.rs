//! A session's warehouse, and finding its schemas.

use super::recent::RecentTables;
use std::sync::{Arc, Weak};

use datafusion::catalog::{CatalogProvider, MemorySchemaProvider};
use datafusion::common::{TableReference, plan_datafusion_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use futures::{StreamExt, stream};
use parking_lot::RwLock;

use super::names::{CHECKED_AT_ONCE, SCHEMA_MARKER};
use super::schema::{SchemaFolder, Stored};
use crate::delta::log::has_log;
use crate::engine::memory::Budget;
use crate::provider::budget;
use crate::storage::{Store, StoreOptions, is_hidden};
use crate::types::is_same_name;

/// A session's warehouse, stored as a session extension.
///
/// DataFusion lists schemas and tables synchronously, so it sees only the names that have already
/// been read from storage. Each statement first looks up the names that it may need.
pub(crate) struct Warehouse {
    pub folder: Store,
    pub catalog: Arc<dyn CatalogProvider>,
    /// The name of the schema that is the warehouse's own folder.
    pub root: String,
    /// The session in which stored views are planned.
    session: Weak<RwLock<SessionState>>,
    pub budget: Budget,
    recent: Arc<RecentTables>,
}

impl Warehouse {
    /// Backs the default schema with a folder, replacing any earlier warehouse.
    pub(crate) fn install(
        location: &str,
        state: &mut SessionState,
        session: Weak<RwLock<SessionState>>,
    ) -> Result<()> {
        let folder = Store::try_new(location, &StoreOptions::default(), state)?;
        folder.share();
        let names = &state.config_options().catalog;
        let catalog = state.catalog_list().catalog(&names.default_catalog);
        let catalog = catalog.ok_or_else(|| plan_datafusion_err!("there is no default catalog"))?;
        for (name, earlier) in folders_of(&*catalog) {
            catalog.register_schema(&name, earlier.attached())?;
        }
        let root = names.default_schema.clone();
        let budget = budget(state);
        let recent = Arc::new(RecentTables::new(&budget));
        let this = Self { folder, catalog, root, session, budget, recent };
        this.add_schema(&this.root, this.folder.same())?;
        state.config_mut().set_extension(Arc::new(this));
        Ok(())
    }

    pub(crate) fn of(state: &SessionState) -> Option<Arc<Self>> {
        state.config().get_extension()
    }

    /// Registers a folder as a schema, keeping the tables attached to any schema of that name.
    pub(crate) fn add_schema(&self, name: &str, folder: Store) -> Result<()> {
        let attached = self.catalog.schema(name);
        if !attached.as_ref().is_some_and(|known| known.is::<SchemaFolder>()) {
            let attached = attached.unwrap_or_else(|| Arc::new(MemorySchemaProvider::new()));
            let (session, budget) = (Weak::clone(&self.session), self.budget.clone());
            let schema = SchemaFolder::new(
                folder,
                attached,
                name == self.root,
                Arc::clone(&self.recent),
                session,
                budget,
            );
            self.catalog.register_schema(name, Arc::new(schema))?;
        }
        Ok(())
    }

    /// Registers the schemas whose names pass `is_wanted`. A folder of tables that another engine
    /// made has no marker, and counts as a schema only if the statement names it (`is_named`).
    async fn find_schemas(&self, is_wanted: impl Fn(&str) -> bool, is_named: bool) -> Result<()> {
        let mut names = self.folder.folders().await?;
        names.retain(|name| !is_hidden(name) && !is_same_name(name, &self.root) && is_wanted(name));
        let check = |name: String| async move {
            let folder = self.folder.child(&name)?;
            let is_schema = folder.object(SCHEMA_MARKER)?.head().await?.is_some()
                || is_named
                    && !has_log(&folder).await?
                    && folder.folders().await?.iter().any(|inner| !is_hidden(inner));
            if is_schema { self.add_schema(&name, folder) } else { Ok(()) }
        };
        let mut checks = stream::iter(names).map(check).buffer_unordered(CHECKED_AT_ONCE).boxed();
        while let Some(checked) = checks.next().await {
            // A listing ignores an unreadable folder here, since listing the tables warns of it.
            checked.or_else(|error| if is_named { Err(error) } else { Ok(()) })?;
        }
        Ok(())
    }

    /// Finds a schema, ignoring letter case. Also returns its stored spelling.
    pub(crate) async fn schema(&self, name: &str) -> Result<Option<(String, Arc<SchemaFolder>)>> {
        let known =
            || folders_of(&*self.catalog).into_iter().find(|own| is_same_name(&own.0, name));
        if known().is_none() && !is_same_name(name, "information_schema") {
            self.find_schemas(|own| is_same_name(own, name), true).await?;
        }
        Ok(known())
    }

    /// Finds every schema, table and view. Returns the error of each folder that cannot be read.
    pub(crate) async fn list_all(&self) -> Result<Vec<DataFusionError>> {
        self.find_schemas(|_| true, false).await?;
        let mut failures = vec![];
        for (_, schema) in folders_of(&*self.catalog) {
            failures.extend(schema.list().await?);
        }
        Ok(failures)
    }

    /// The tables that have been found, in order. Those of the root have no schema in their names.
    pub(crate) fn tables(&self) -> Vec<TableReference> {
        let mut tables = vec![];
        for (name, schema) in folders_of(&*self.catalog) {
            let is_table = |own: &String| matches!(schema.stored(own), Some((_, Stored::Table(_))));
            tables.extend(schema.stored_names().into_iter().filter(is_table).map(
                |table| match name == self.root {
                    true => TableReference::bare(table),
                    false => TableReference::partial(&*name, table),
                },
            ));
        }
        tables.sort();
        tables
    }
}

/// The schemas of a catalog that are backed by warehouse folders.
fn folders_of(catalog: &dyn CatalogProvider) -> Vec<(String, Arc<SchemaFolder>)> {
    let folder = |name: String| SchemaFolder::behind(catalog.schema(&name)?).map(|own| (name, own));
    catalog.schema_names().into_iter().filter_map(folder).collect()
}
