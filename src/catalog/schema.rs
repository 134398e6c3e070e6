//! A `SchemaProvider` over a warehouse folder, with a table in each subfolder.

use super::recent::RecentTables;
use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::common::TableReference;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::TableType;
use futures::{StreamExt, future, stream};
use itertools::Itertools;
use parking_lot::{Mutex, RwLock};

use super::names::{CHECKED_AT_ONCE, SCHEMA_MARKER, check_name};
use super::views::{self, Views};
use crate::delta::log::{DROP_MARKER, Log, has_log};
use crate::engine::memory::Budget;
use crate::error::{bail, error, nearest};
use crate::provider::Table;
use crate::storage::{Publish, Store, is_hidden};
use crate::types::is_same_name;

/// The tables and views stored in a folder. A session's own table of the same name hides them.
pub(crate) struct SchemaFolder {
    pub(crate) folder: Store,
    is_root: bool,
    /// The names that last only for the session: attached tables, and all that is `TEMP`.
    attached: Arc<dyn SchemaProvider>,
    known: Mutex<BTreeMap<String, Stored>>,
    recent: Arc<RecentTables>,
    session: Weak<RwLock<SessionState>>,
    budget: Budget,
}

/// What a name stands for in the folder.
#[derive(Clone)]
pub(crate) enum Stored {
    Table(Arc<Log>),
    View,
}

impl SchemaFolder {
    pub(crate) fn new(
        folder: Store,
        attached: Arc<dyn SchemaProvider>,
        is_root: bool,
        recent: Arc<RecentTables>,
        session: Weak<RwLock<SessionState>>,
        budget: Budget,
    ) -> Self {
        Self { folder, is_root, attached, known: Mutex::default(), recent, session, budget }
    }

    pub(crate) fn behind(schema: Arc<dyn SchemaProvider>) -> Option<Arc<Self>> {
        (schema as Arc<dyn Any + Send + Sync>).downcast().ok()
    }

    /// The stored schema that `name` resolves to, unless an attached or `TEMP` table has the name.
    pub(crate) fn of(state: &SessionState, name: &TableReference) -> Option<Arc<Self>> {
        let this = Self::behind(state.schema_for_ref(name.clone()).ok()?);
        this.filter(|this| !this.attached.table_exist(name.table()))
    }

    pub(crate) fn attached(&self) -> Arc<dyn SchemaProvider> {
        Arc::clone(&self.attached)
    }

    pub(crate) fn location(&self) -> &str {
        self.folder.name()
    }

    pub(crate) fn views(&self) -> Views<'_> {
        Views { folder: &self.folder, budget: &self.budget }
    }

    /// Finds a cached table or view, ignoring letter case. Also returns its stored spelling.
    pub(crate) fn stored(&self, name: &str) -> Option<(String, Stored)> {
        let known = self.known.lock();
        let any_case = || known.iter().find(|(own, _)| is_same_name(own, name));
        known.get_key_value(name).or_else(any_case).map(|(own, kind)| (own.clone(), kind.clone()))
    }

    /// The stored spelling of a name, or the name itself if it is not cached.
    fn spelling(&self, name: &str) -> String {
        self.stored(name).map_or_else(|| name.to_owned(), |(own, _)| own)
    }

    pub(crate) fn stored_names(&self) -> Vec<String> {
        self.known.lock().keys().cloned().collect()
    }

    /// Caches what a name now stands for. `None` forgets the name.
    pub(crate) fn note(&self, name: &str, stored: Option<Stored>) {
        match stored {
            Some(stored) => self.known.lock().insert(name.to_owned(), stored),
            None => self.known.lock().remove(name),
        };
    }

    /// Refreshes these names from storage, unless all of them are already known.
    pub(crate) async fn look_for(&self, names: &[&str]) -> Result<()> {
        let known = self.table_names();
        match names.iter().all(|name| known.iter().any(|own| is_same_name(own, name))) {
            true => Ok(()),
            false => self.refresh(names).await,
        }
    }

    /// Reads from storage what these names now stand for.
    pub(crate) async fn refresh(&self, names: &[&str]) -> Result<()> {
        let is_wanted = |own: &str| names.iter().any(|name| is_same_name(own, name));
        self.check_each(is_wanted).await?.into_iter().next().map_or(Ok(()), Err)
    }

    /// Finds every table and view. Returns the error of each folder that cannot be read, and is left out.
    pub(crate) async fn list(&self) -> Result<Vec<DataFusionError>> {
        match self.check_each(|_| true).await {
            Err(error) if !self.is_root => Ok(vec![error]),
            checked => checked,
        }
    }

    /// Lists the folder, forgets the names that are gone, and checks each subfolder whose name
    /// `is_wanted` for a table. Returns the errors of those checks.
    pub(crate) async fn check_each(
        &self,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<DataFusionError>> {
        let mut folders = self.folder.folders().await?;
        folders.sort();
        let has_views = folders.iter().any(|name| name == views::FOLDER);
        let views = if has_views { self.views().names().await? } else { vec![] };
        {
            let mut known = self.known.lock();
            known.retain(|name, kind| {
                matches!(kind, Stored::Table(_)) && folders.binary_search(name).is_ok()
            });
            views.into_iter().for_each(|name| _ = known.entry(name).or_insert(Stored::View));
        }
        folders.retain(|name| is_wanted(name));
        let checks = stream::iter(folders).map(|name| async move { self.check(&name).await.err() });
        let failures = checks.buffer_unordered(CHECKED_AT_ONCE).filter_map(future::ready).boxed();
        Ok(failures.collect().await)
    }

    /// Checks storage for a table in the subfolder `name`, updates the cache and returns its log.
    async fn check(&self, name: &str) -> Result<Option<Arc<Log>>> {
        let Ok(store) = check_name(name).and_then(|()| self.folder.child(name)) else {
            return Ok(None);
        };
        let is_table = has_log(&store).await? && store.object(DROP_MARKER)?.head().await?.is_none();
        let mut known = self.known.lock();
        let log = match known.get(name) {
            Some(Stored::Table(log)) if is_table => return Ok(Some(Arc::clone(log))),
            Some(Stored::View) if !is_table => return Ok(None),
            _ => is_table.then(|| Log::new(store)),
        };
        match &log {
            Some(log) => known.insert(name.to_owned(), Stored::Table(Arc::clone(log))),
            None => known.remove(name),
        };
        Ok(log)
    }

    /// The folder for a table of this name, in its stored spelling if the name is known.
    pub(crate) fn store(&self, name: &str) -> Result<Store> {
        check_name(name)?;
        self.folder.child(&self.spelling(name))
    }

    /// Whether `store` is the folder in which this schema keeps a table of this name.
    pub(crate) fn owns(&self, name: &str, store: &Store) -> bool {
        self.store(name).is_ok_and(|own| own.is_same(store))
    }

    /// Whether the schema still exists. Another session may have dropped it.
    pub(crate) async fn is_there(&self) -> Result<bool> {
        Ok(self.is_root
            || self.folder.object(SCHEMA_MARKER)?.head().await?.is_some()
            || self.folder.folders().await?.iter().any(|inner| !is_hidden(inner)))
    }

    /// Writes the schema's marker if it is missing, so that every session lists the schema.
    pub(crate) async fn mark(&self) -> Result<()> {
        if !self.is_root && self.folder.object(SCHEMA_MARKER)?.head().await?.is_none() {
            self.folder.put(SCHEMA_MARKER, b"{}", Publish::Replace, &self.budget).await?;
        }
        Ok(())
    }

    /// Caches a table that has just been created in this schema.
    pub(crate) fn keep(&self, name: &str, log: &Arc<Log>) {
        self.note(&self.spelling(name), Some(Stored::Table(Arc::clone(log))));
        self.recent.note_use(log);
    }

    pub(crate) fn taken(name: &TableReference) -> DataFusionError {
        error!(AlreadyExists, "{name} is a table or view of the warehouse; use another name")
    }
}

#[async_trait]
impl SchemaProvider for SchemaFolder {
    fn table_names(&self) -> Vec<String> {
        let names = [self.attached.table_names(), self.stored_names()];
        names.into_iter().flatten().sorted().dedup().collect()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        if let Some(attached) = self.attached.table(name).await? {
            return Ok(Some(attached));
        }
        let (name, log) = match self.stored(name) {
            Some((own, Stored::Table(log))) => (own, Some(log)),
            Some((own, Stored::View)) => (own, None),
            None => (name.to_owned(), self.check(name).await?),
        };
        let Some(log) = log else {
            let Some(session) = self.session.upgrade() else { return Ok(None) };
            return self.views().open(&name, || session.read().clone()).await;
        };
        let table = match log.last_seen() {
            Some(snapshot) => Table::new(log, snapshot),
            None => Table::of_log(log, &self.budget).await?,
        };
        self.recent.note_use(&table.log);
        Ok(Some(Arc::new(table)))
    }

    async fn table_type(&self, name: &str) -> Result<Option<TableType>> {
        let stored = self.stored(name).map(|(_, stored)| match stored {
            Stored::Table(_) => TableType::Base,
            Stored::View => TableType::View,
        });
        Ok(self.attached.table_type(name).await?.or(stored))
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
            bail!(InvalidInput, "{name} is in the warehouse; drop it with datafusion_weir::sql");
        }
        self.attached.deregister_table(name)
    }

    fn table_exist(&self, name: &str) -> bool {
        self.attached.table_exist(name) || self.stored(name).is_some()
    }
}

impl fmt::Debug for SchemaFolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SchemaFolder").field(&self.folder).finish()
    }
}

/// The names of the tables in the default schema.
pub(crate) fn table_names(state: &SessionState) -> Vec<String> {
    state.schema_for_ref("").map(|schema| schema.table_names()).unwrap_or_default()
}

/// The suggestion that ends an unknown-table error, if the name looks like a typo for a known one.
pub(crate) async fn nearest_table(name: &str, state: &SessionState) -> String {
    if let Some(schema) = SchemaFolder::of(state, &"".into()) {
        // A hint is not worth another error.
        let _ = schema.check_each(|own| !nearest(name, [own]).is_empty()).await;
    }
    nearest(name, table_names(state))
}
