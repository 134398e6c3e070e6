//! The SQL catalog in a SQLite file, with the tables that PyIceberg's `SqlCatalog` and Java's
//! `JdbcCatalog` use. A commit writes a metadata file, and swaps its location in one row.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use futures::{StreamExt, TryStreamExt, stream};
use rusqlite::{Connection, ErrorCode, OpenFlags, params_from_iter};
use uuid::Uuid;

use super::interface::{Attempt, Catalog, TableName};
use super::stores::{Stores, in_store};
use crate::engine::exec::joined;
use crate::error::{bail, error};
use crate::iceberg::metadata_file::{MetadataFile, MetadataText};
use crate::iceberg::spec::{NewTable, Update, updated};
use crate::settings::Settings;
use crate::storage::{Publish, StoreOptions, check_store_options, file_name, is_url};

/// How long to wait for another process's write to the database.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

const MAX_LOGGED: (&str, usize) = ("write.metadata.previous-versions-max", 100);
const DELETES_UNLOGGED: &str = "write.metadata.delete-after-commit.enabled";

const CREATE_TABLES: [&str; 2] = [
    "CREATE TABLE IF NOT EXISTS iceberg_tables (
       catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL,
       table_name VARCHAR(255) NOT NULL, metadata_location VARCHAR(1000),
       previous_metadata_location VARCHAR(1000), iceberg_type VARCHAR(5),
       PRIMARY KEY (catalog_name, table_namespace, table_name))",
    "CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
       catalog_name VARCHAR(255) NOT NULL, namespace VARCHAR(255) NOT NULL,
       property_key VARCHAR(255) NOT NULL, property_value VARCHAR(1000),
       PRIMARY KEY (catalog_name, namespace, property_key))",
];

/// In every statement, `?1` is the catalog's name, and any `?2` and `?3` a namespace and a table.
const IS_NAMED: &str = "catalog_name = ?1 AND table_namespace = ?2 AND table_name = ?3";

pub(super) struct SqliteCatalog {
    path: PathBuf,
    /// One database can hold several catalogs.
    name: String,
    warehouse: Option<String>,
    /// Whether the database has the column that tells views from tables. Older ones have no views.
    has_types: bool,
    stores: Stores,
}

impl SqliteCatalog {
    /// As in PyIceberg, the path follows three slashes, so an absolute one makes four.
    pub(super) async fn open(
        url: &str,
        mut options: BTreeMap<String, String>,
        session: &SessionState,
    ) -> Result<Self> {
        let Some(path) =
            url.strip_prefix("sqlite:///").filter(|own| !["", ":memory:"].contains(own))
        else {
            bail!(
                InvalidInput,
                "write sqlite:///catalog.db, or with four slashes sqlite:////absolute/catalog.db"
            );
        };
        let name = options.remove("name").unwrap_or_else(|| "default".to_owned());
        let warehouse = options.remove("warehouse").as_deref().map(absolute).transpose()?;
        let options = StoreOptions(options.into_iter().collect());
        check_store_options(&options, "NAME, WAREHOUSE")?;
        let (path, stores) = (std::path::absolute(path)?, Stores::new(session, options));
        let mut this = Self { path, name, warehouse, has_types: false, stores };
        let may_create = Settings::of(session.config_options()).check_writes().is_ok();
        this.has_types = this
            .with_database(may_create, move |database| {
                let has = |column| database.column_exists(None::<&str>, "iceberg_tables", column);
                if may_create && !database.table_exists(None::<&str>, "iceberg_tables")? {
                    database.execute_batch(&CREATE_TABLES.join(";"))?;
                }
                has("iceberg_type")
            })
            .await?
            .map_err(|cause| this.failure(&cause))?;
        Ok(this)
    }

    /// Each use has a connection of its own, which holds no lock afterwards and survives a `fork`.
    async fn with_database<T: Send + 'static>(
        &self,
        may_create: bool,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<rusqlite::Result<T>> {
        let (path, mut flags) = (self.path.clone(), OpenFlags::SQLITE_OPEN_READ_WRITE);
        flags.set(OpenFlags::SQLITE_OPEN_CREATE, may_create);
        let work = move || {
            let database = Connection::open_with_flags(path, flags)?;
            database.busy_timeout(BUSY_TIMEOUT).and_then(|()| work(&database))
        };
        joined(SpawnedTask::spawn_blocking(move || Ok(work())).await)
    }

    fn failure(&self, cause: &rusqlite::Error) -> DataFusionError {
        error!(
            Storage,
            "cannot use the catalog '{}': {cause}; check its path and permissions",
            self.path.display()
        )
    }

    fn parameters(&self, values: &[&str]) -> Vec<String> {
        [&*self.name].iter().chain(values).map(|own| (*own).to_owned()).collect()
    }

    /// The first column of a query's rows, without its nulls.
    async fn query(&self, sql: String, values: &[&str]) -> Result<Vec<String>> {
        let parameters = params_from_iter(self.parameters(values));
        let rows = self.with_database(false, move |database| {
            let mut statement = database.prepare(&sql)?;
            let rows = statement.query_map(parameters, |row| row.get::<_, Option<String>>(0))?;
            rows.filter_map(Result::transpose).collect()
        });
        rows.await?.map_err(|cause| self.failure(&cause))
    }

    /// Says whether a statement changed any row.
    async fn try_change(&self, sql: String, values: &[&str]) -> Result<rusqlite::Result<bool>> {
        let parameters = params_from_iter(self.parameters(values));
        self.with_database(false, move |database| Ok(database.execute(&sql, parameters)? > 0)).await
    }

    async fn change(&self, sql: String, values: &[&str]) -> Result<bool> {
        self.try_change(sql, values).await?.map_err(|cause| self.failure(&cause))
    }

    fn is_table(&self) -> &'static str {
        if self.has_types { "coalesce(iceberg_type, 'TABLE') = 'TABLE'" } else { "true" }
    }

    async fn check_namespace(&self, namespace: &str) -> Result<()> {
        if !self.namespaces().await?.iter().any(|own| own == namespace) {
            bail!(NotFound, "its catalog has no namespace {namespace}; make it with CREATE SCHEMA");
        }
        Ok(())
    }

    /// A folder that no other table has, under the namespace's location or the warehouse.
    async fn new_location(&self, table: &TableName) -> Result<String> {
        let sql = "SELECT property_value FROM iceberg_namespace_properties
                   WHERE catalog_name = ?1 AND namespace = ?2 AND property_key = 'location'";
        let in_warehouse = |own: &String| format!("{own}/{}", folder_name(&table.namespace));
        let parent = self.query(sql.to_owned(), &[&table.namespace]).await?.pop();
        let Some(parent) = parent.or(self.warehouse.as_ref().map(in_warehouse)) else {
            bail!(
                InvalidInput,
                "it has nowhere to keep its rows; give it a LOCATION, or ATTACH its catalog with a WAREHOUSE"
            );
        };
        let usual = format!("{}/{}", parent.trim_end_matches('/'), folder_name(&table.name));
        // A table that was dropped or renamed leaves its files.
        let is_taken = self.is_taken(&usual).await?;
        Ok(if is_taken { format!("{usual}-{}", Uuid::new_v4().simple()) } else { usual })
    }

    /// Whether there is a file under a location.
    async fn is_taken(&self, location: &str) -> Result<bool> {
        let entries = self.stores.open(location)?.everything("", |_| true)?;
        let mut files = entries.try_filter(|(path, _)| std::future::ready(!path.ends_with('/')));
        Ok(files.try_next().await?.is_some())
    }

    /// Writes the metadata file that follows `base`.
    async fn write_next(
        &self,
        base: &MetadataFile,
        updates: &[Update],
    ) -> Result<Arc<MetadataFile>> {
        let max_logged = base.table.property(MAX_LOGGED.0, MAX_LOGGED.1)?.max(1);
        let json =
            updated((&base.json, &base.table), base.identity.as_deref(), max_logged, updates)?;
        let number = |path: &str| file_name(path).split('-').next()?.parse::<u64>().ok();
        let number = base.identity.as_deref().and_then(number).map_or(0, |last| last + 1);
        let path = format!("metadata/{number:05}-{}.metadata.json", Uuid::new_v4());
        let (store, budget) = (base.store(), &self.stores.budget);
        let text = MetadataText::parse(json, &path, budget)?;
        let write = async {
            store.put(&path, text.json(), Publish::Unique, budget).await?;
            store.object(&path)?.sync_name().await?;
            if base.identity.is_none() { store.sync_root().await } else { Ok(()) }
        };
        let (written, location) = (write.await, base.recorded_path(&path));
        if written.is_err() {
            delete_metadata(base, [&*location].into_iter()).await;
        }
        written?;
        Ok(in_store(text, Arc::clone(store), Some(location)))
    }
}

/// A location as metadata records it.
fn absolute(location: &str) -> Result<String> {
    let location = location.trim_end_matches('/');
    if is_url(location) {
        return Ok(location.to_owned());
    }
    let path = std::path::absolute(location)?.display().to_string();
    // PyIceberg ends a URL at either of these, and decodes no escape.
    Ok(if path.contains(['#', '?']) { path } else { format!("file://{path}") })
}

/// A name as one part of a path, which every engine reads alike.
fn folder_name(name: &str) -> String {
    name.replace(|own: char| !own.is_ascii_alphanumeric() && own != '-', "_")
}

/// Deletes metadata files of a table, as far as that is possible.
async fn delete_metadata<'a>(table: &MetadataFile, files: impl Iterator<Item = &'a str>) {
    let inside = |file| table.store().path_inside(&table.paths.logged(file).ok()?);
    let paths = Vec::from_iter(files.filter_map(inside));
    table.store().delete_new(stream::iter(paths).boxed()).await;
}

#[async_trait]
impl Catalog for SqliteCatalog {
    async fn namespaces(&self) -> Result<Vec<String>> {
        let sql = "SELECT table_namespace FROM iceberg_tables WHERE catalog_name = ?1
                   UNION SELECT namespace FROM iceberg_namespace_properties WHERE catalog_name = ?1";
        self.query(sql.to_owned(), &[]).await
    }

    async fn create_namespace(&self, namespace: &str) -> Result<bool> {
        let sql = "INSERT OR IGNORE INTO iceberg_namespace_properties
                   (catalog_name, namespace, property_key, property_value) VALUES (?1, ?2, 'exists', 'true')";
        let is_new = !self.namespaces().await?.iter().any(|own| own == namespace);
        Ok(is_new && self.change(sql.to_owned(), &[namespace]).await?)
    }

    async fn drop_namespace(&self, namespace: &str) -> Result<bool> {
        let tables = "SELECT table_name FROM iceberg_tables WHERE catalog_name = ?1 AND table_namespace = ?2";
        if let Some(table) = self.query(format!("{tables} LIMIT 1"), &[namespace]).await?.pop() {
            bail!(InvalidInput, "the namespace {namespace} still has {table}; DROP that first");
        }
        let sql =
            "DELETE FROM iceberg_namespace_properties WHERE catalog_name = ?1 AND namespace = ?2";
        self.change(sql.to_owned(), &[namespace]).await
    }

    async fn tables(&self, namespace: &str) -> Result<Vec<String>> {
        let sql = "SELECT table_name FROM iceberg_tables WHERE catalog_name = ?1 AND table_namespace = ?2";
        self.query(format!("{sql} AND {}", self.is_table()), &[namespace]).await
    }

    async fn load(
        &self,
        name: &TableName,
        known: Option<&Arc<MetadataFile>>,
    ) -> Result<Option<Arc<MetadataFile>>> {
        let sql = format!(
            "SELECT metadata_location FROM iceberg_tables WHERE {IS_NAMED} AND {}",
            self.is_table()
        );
        let Some(location) = self.query(sql, &[&name.namespace, &name.name]).await?.pop() else {
            return Ok(None);
        };
        if let Some(known) = known.filter(|own| own.identity.as_ref() == Some(&location)) {
            return Ok(Some(Arc::clone(known)));
        }
        // The usual folder of a metadata file is inside the table's, whose store is then at hand.
        let split = location.rfind("/metadata/").or_else(|| location.rfind('/')).unwrap_or(0);
        let (folder, file) = location.split_at(split);
        let object = self.stores.open(folder)?.object(file.trim_start_matches('/'))?;
        let text = MetadataText::read(object, &self.stores.budget).await?;
        let store = self.stores.open(&text.table.location)?;
        Ok(Some(in_store(text, store, Some(location))))
    }

    async fn stage(
        &self,
        name: &TableName,
        table: &NewTable,
        _: bool,
    ) -> Result<Arc<MetadataFile>> {
        self.check_namespace(&name.namespace).await?;
        let location = match &table.location {
            Some(location) if self.is_taken(&absolute(location)?).await? => bail!(
                InvalidInput,
                "its LOCATION holds other files, which VACUUM might delete; choose an empty folder"
            ),
            Some(location) => absolute(location)?,
            None => self.new_location(name).await?,
        };
        let json = table.to_json(&location).to_string().into_bytes();
        let text = MetadataText::parse(json, &name.to_string(), &self.stores.budget)?;
        Ok(in_store(text, self.stores.open(&location)?, None))
    }

    async fn commit(
        &self,
        name: &TableName,
        base: &Arc<MetadataFile>,
        updates: &[Update],
    ) -> Result<Attempt> {
        let deletes_unlogged = base.table.property(DELETES_UNLOGGED, false)?;
        let next = self.write_next(base, updates).await?;
        let mut values = vec![&*name.namespace, &*name.name];
        values.extend([&next.identity, &base.identity].into_iter().flatten().map(String::as_str));
        let sql = match (&base.identity, self.has_types) {
            (Some(_), _) => format!(
                "UPDATE iceberg_tables SET metadata_location = ?4, previous_metadata_location = ?5
                 WHERE {IS_NAMED} AND metadata_location = ?5"
            ),
            (None, has_types) => {
                let (column, value) =
                    if has_types { (", iceberg_type", ", 'TABLE'") } else { ("", "") };
                format!(
                    "INSERT OR IGNORE INTO iceberg_tables
                     (catalog_name, table_namespace, table_name, metadata_location{column})
                     VALUES (?1, ?2, ?3, ?4{value})"
                )
            }
        };
        let is_refusal = |cause: &rusqlite::Error| {
            use ErrorCode::{CannotOpen, DatabaseBusy, ReadOnly};
            matches!(cause.sqlite_error_code(), Some(CannotOpen | DatabaseBusy | ReadOnly))
        };
        let not_taken = match self.try_change(sql, &values).await? {
            Ok(true) => {
                let dropped =
                    base.table.metadata_log.len() + 1 - next.table.metadata_log.len().max(1);
                let unlogged =
                    base.table.metadata_log.iter().take(if deletes_unlogged { dropped } else { 0 });
                delete_metadata(&next, unlogged.map(|own| &*own.metadata_file)).await;
                return Ok(Attempt::Won(next));
            }
            Ok(false) => Ok(Attempt::Lost),
            Err(cause) if is_refusal(&cause) => Err(self.failure(&cause)),
            Err(cause) => return Ok(Attempt::InDoubt(self.failure(&cause))),
        };
        delete_metadata(&next, next.identity.as_deref().into_iter()).await;
        not_taken
    }

    async fn drop_table(&self, name: &TableName) -> Result<bool> {
        let sql = format!("DELETE FROM iceberg_tables WHERE {IS_NAMED} AND {}", self.is_table());
        self.change(sql, &[&name.namespace, &name.name]).await
    }

    async fn rename(&self, old: &TableName, new: &TableName) -> Result<()> {
        self.check_namespace(&new.namespace).await?;
        let sql = format!(
            "UPDATE OR IGNORE iceberg_tables SET table_namespace = ?4, table_name = ?5 WHERE {IS_NAMED}"
        );
        if !self.change(sql, &[&old.namespace, &old.name, &new.namespace, &new.name]).await? {
            bail!(AlreadyExists, "the name {new} is taken; choose another");
        }
        Ok(())
    }
}

impl fmt::Debug for SqliteCatalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SqliteCatalog").field(&self.path).field(&self.name).finish()
    }
}
