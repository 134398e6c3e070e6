//! A folder whose folders are the tables of the session's default schema.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::common::{TableReference, plan_datafusion_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, TableType};
use futures::{StreamExt, TryStreamExt, future, stream};
use parking_lot::Mutex;

use super::Table;
use super::table::budget;
use crate::error::{bail, error, in_table};
use crate::exec::Meter;
use crate::log::Log;
use crate::memory::Budget;
use crate::protocol::types::is_same_name;
use crate::settings::Settings;
use crate::storage::{LOG_FOLDER, Store, StoreOptions, file_name, is_hidden, is_in_log};
use crate::write::is_new_path;

const CHECKED_AT_ONCE: usize = 16;

/// Adds the tables in a folder to a schema, whose own tables come first.
///
/// DataFusion asks for names without waiting, so they are those that have been looked for. Each
/// statement looks for those that it may need.
pub(crate) struct Warehouse {
    folder: Store,
    attached: Arc<dyn SchemaProvider>,
    known: Mutex<BTreeMap<String, Arc<Log>>>,
    budget: Budget,
}

impl Warehouse {
    /// Takes the place of the default schema, or of an earlier warehouse there.
    pub(crate) fn install(location: &str, state: &SessionState) -> Result<()> {
        let folder = Store::try_new(location, &StoreOptions::default(), state.runtime_env())?;
        folder.share();
        let (names, schema) = (&state.config_options().catalog, state.schema_for_ref("")?);
        let attached = schema.downcast_ref::<Self>().map_or(&schema, |earlier| &earlier.attached);
        let attached = Arc::clone(attached);
        let this = Self { folder, attached, known: Mutex::default(), budget: budget(state) };
        let catalog = state.catalog_list().catalog(&names.default_catalog);
        let catalog = catalog.ok_or_else(|| plan_datafusion_err!("there is no default catalog"))?;
        catalog.register_schema(&names.default_schema, Arc::new(this)).map(drop)
    }

    /// The warehouse that a table of this name would be in, unless one is attached by that name.
    pub(super) fn of(state: &SessionState, name: &TableReference) -> Option<Arc<Self>> {
        let schema: Arc<dyn Any + Send + Sync> = state.schema_for_ref(name.clone()).ok()?;
        schema.downcast::<Self>().ok().filter(|this| !this.attached.table_exist(name.table()))
    }

    /// Finds the tables of these names, in any letter case, unless it knows them all.
    pub(super) async fn look_for(&self, names: &[&str]) -> Result<()> {
        let known = self.table_names();
        match names.iter().all(|name| known.iter().any(|own| is_same_name(own, name))) {
            true => Ok(()),
            false => self.refresh(|own| names.iter().any(|name| is_same_name(own, name))).await,
        }
    }

    /// Forgets the tables that are gone, and checks each folder whose name `is_wanted`.
    pub(super) async fn refresh(&self, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
        let mut folders = self.folder.folders().await?;
        folders.sort();
        self.known.lock().retain(|name, _| folders.binary_search(name).is_ok());
        folders.retain(|name| is_wanted(name));
        let checks = stream::iter(folders).map(|name| async move { self.check(&name).await });
        checks.buffer_unordered(CHECKED_AT_ONCE).try_for_each(|_| future::ok(())).await
    }

    /// The log of the table that is now in a folder.
    async fn check(&self, name: &str) -> Result<Option<Arc<Log>>> {
        let Ok(store) = self.store(name) else { return Ok(None) };
        let has_log = store.has_log().await?;
        let mut known = self.known.lock();
        if !has_log {
            known.remove(name);
            return Ok(None);
        }
        Ok(Some(Arc::clone(known.entry(name.to_owned()).or_insert_with(|| Log::new(store)))))
    }

    pub(super) fn store(&self, name: &str) -> Result<Store> {
        if name.is_empty()
            || is_hidden(name)
            || name.contains(|c: char| "/\\".contains(c) || c.is_control())
        {
            bail!(
                InvalidInput,
                "'{name}' cannot name a table's folder, which has no slash and starts with no dot \
                 or underscore; choose another name, or give a LOCATION"
            );
        }
        self.folder.child(name)
    }

    /// Whether a table of this name, at this place, would be this warehouse's.
    pub(super) fn owns(&self, name: &str, store: &Store) -> bool {
        self.store(name).is_ok_and(|own| own.is_same(store))
    }

    /// The log of a table to create in a warehouse. Its folder must hold nothing that would be
    /// missed once the table is dropped.
    pub(super) async fn new_log(store: Store) -> Result<Arc<Log>> {
        let is_foreign = |(path, _): &(String, _)| {
            let is_temporary = is_hidden(file_name(path)) && path.ends_with(".tmp");
            future::ready(
                !(path.ends_with('/') || is_in_log(path) || is_temporary || is_new_path(path)),
            )
        };
        if let Some((path, _)) =
            store.everything("", |_| true)?.try_filter(is_foreign).try_next().await?
            && !store.has_log().await?
        {
            let cause = error!(
                AlreadyExists,
                "its folder holds other files, such as '{path}', which DROP TABLE would delete; \
                 choose another name, or move them"
            );
            return Err(in_table(cause, store.name()));
        }
        Ok(Log::new(store))
    }

    /// Takes note of a table that has been created. Says whether it is this warehouse's.
    pub(super) fn keep(&self, name: &str, log: &Arc<Log>) -> bool {
        let is_own = self.owns(name, &log.store);
        if is_own {
            self.known.lock().insert(name.to_owned(), Arc::clone(log));
        }
        is_own
    }

    /// Runs a statement of DataFusion's that means more in a warehouse, and says whether it did.
    /// Refuses one that would seem to have made or attached a table, and has not.
    pub(super) async fn take_over(statement: &DdlStatement, state: &SessionState) -> Result<bool> {
        use DdlStatement::{CreateExternalTable, CreateMemoryTable, CreateView, DropTable};
        let name = match statement {
            CreateExternalTable(table) => &table.name,
            CreateMemoryTable(table) => &table.name,
            CreateView(view) => &view.name,
            DropTable(table) => &table.name,
            _ => return Ok(false),
        };
        let Some(this) = Self::of(state, name) else { return Ok(false) };
        let is_own = |location: &String| {
            let store = Store::try_new(location, &StoreOptions::default(), state.runtime_env());
            store.is_ok_and(|store| this.owns(name.table(), &store))
        };
        match statement {
            DropTable(_) => this.drop_table(name.table(), state).await,
            CreateMemoryTable(_) => {
                bail!(
                    Unsupported,
                    "{name} would be kept only in memory; use CREATE TABLE … AS SELECT"
                )
            }
            _ if !this.table_exist(name.table()) => Ok(false),
            CreateExternalTable(table)
                if table.file_type == "DELTA" && table.locations.iter().all(is_own) =>
            {
                Ok(true)
            }
            _ => Err(Self::taken(name)),
        }
    }

    pub(super) fn taken(name: &TableReference) -> DataFusionError {
        error!(AlreadyExists, "{name} is a table of the warehouse; use another name")
    }

    pub(super) fn location(&self) -> &str {
        self.folder.name()
    }

    /// Deletes a table's folder, without reading the table. Says whether there was one.
    async fn drop_table(&self, name: &str, state: &SessionState) -> Result<bool> {
        let Some(log) = self.check(name).await? else { return Ok(false) };
        let delete = async {
            Settings::of(state.config_options()).check_writes()?;
            let is_other_log = |(path, _): &(String, _)| {
                future::ready(!is_in_log(path) && path.split('/').any(|own| own == LOG_FOLDER))
            };
            let mut logs = log.store.everything("", |_| true)?.try_filter(is_other_log);
            if let Some((path, _)) = logs.try_next().await? {
                bail!(
                    InvalidInput,
                    "its folder holds another table, with '{path}'; move that first"
                );
            }
            let _turn = log.checkpointing.lock().await;
            log.store.delete_all(&Meter::start(state.config(), "drop", log.name())).await
        };
        delete.await.map_err(|error| in_table(error, log.name()))?;
        self.known.lock().remove(name);
        Ok(true)
    }
}

#[async_trait]
impl SchemaProvider for Warehouse {
    fn table_names(&self) -> Vec<String> {
        let mut names = self.attached.table_names();
        names.extend(self.known.lock().keys().cloned());
        names.sort();
        names.dedup();
        names
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        if let Some(attached) = self.attached.table(name).await? {
            return Ok(Some(attached));
        }
        let known = self.known.lock().get(name).cloned();
        let log = if known.is_some() { known } else { self.check(name).await? };
        let Some(log) = log else { return Ok(None) };
        Ok(Some(Arc::new(match log.last_seen() {
            Some(snapshot) => Table::new(log, snapshot),
            None => Table::of_log(log, &self.budget).await?,
        })))
    }

    async fn table_type(&self, name: &str) -> Result<Option<TableType>> {
        let attached = self.attached.table_type(name).await?;
        Ok(attached.or(self.table_exist(name).then_some(TableType::Base)))
    }

    fn register_table(
        &self,
        name: String,
        table: Arc<dyn TableProvider>,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        self.attached.register_table(name, table)
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        if !self.attached.table_exist(name) && self.table_exist(name) {
            bail!(
                InvalidInput,
                "{name} is in the warehouse; to delete it, use DROP TABLE in Weir's SQL"
            );
        }
        self.attached.deregister_table(name)
    }

    fn table_exist(&self, name: &str) -> bool {
        self.attached.table_exist(name) || self.known.lock().contains_key(name)
    }
}

impl fmt::Debug for Warehouse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Warehouse").field(&self.folder).finish()
    }
}
