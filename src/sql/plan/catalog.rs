//! The statements that make and drop schemas and views, and that drop, undrop and rename tables.

use std::env::current_dir;
use std::sync::Arc;

use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan, TableType};
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::ast::ObjectName;
use futures::{StreamExt, stream};

use super::planner::SqlPlanner;
use crate::catalog::{
    DropContext, SCHEMA_MARKER, SchemaFolder, Stored, StoredView, Warehouse, check_name,
    check_spelling, nearest_table, to_provider,
};
use crate::error::{bail, error};
use crate::provider::Table;
use crate::settings::Settings;
use crate::sql::parse::{CatalogAction, NewView};
use crate::sql::syntax::table_reference;
use crate::storage::{Publish, Store, StoreOptions};

/// One of these statements, ready to run.
pub(crate) enum CatalogStatement {
    CreateView(Box<NewView>, Arc<dyn TableProvider>, StoredView),
    Undrop(ObjectName),
    Rename(ObjectName, ObjectName),
    Other(CatalogAction),
}

/// The warehouse that a schema of this name would be in, and the last part of the name.
fn warehouse_of_schema(
    name: &ObjectName,
    state: &SessionState,
) -> Option<(Arc<Warehouse>, String)> {
    let name = table_reference(name).ok()?;
    let default_catalog = &state.config_options().catalog.default_catalog;
    let is_there =
        name.catalog().is_none() && name.schema().is_none_or(|own| own == default_catalog);
    Some((Warehouse::of(state).filter(|_| is_there)?, name.table().to_owned()))
}

impl CatalogStatement {
    pub(super) fn view(view: NewView, query: LogicalPlan, planner: &SqlPlanner) -> Result<Self> {
        let renamed = query.schema().fields().iter().take(view.columns.len());
        let stored = StoredView {
            sql: view.sql.clone(),
            columns: view.columns.clone(),
            query_columns: renamed.map(|field| field.name().clone()).collect(),
            default_schema: planner.state.config_options().catalog.default_schema.clone(),
            time_zone: planner.session_zone.clone(),
            working_folder: current_dir().ok().filter(|own| own.to_str().is_some()),
        };
        let definition = format!("CREATE VIEW {} AS {}", view.name, view.sql);
        let provider = to_provider(query, &view.columns, definition, &planner.state)?;
        Ok(Self::CreateView(Box::new(view), provider, stored))
    }

    /// Plans a statement, unless it is about something that only DataFusion has.
    pub(super) async fn plan(action: CatalogAction, planner: &SqlPlanner) -> Result<Option<Self>> {
        let state = &planner.state;
        let is_weirs = match &action {
            CatalogAction::CreateSchema { name, .. } | CatalogAction::DropSchema { name, .. } => {
                warehouse_of_schema(name, state).is_some()
            }
            CatalogAction::Drop { name, kind, if_exists, purge, is_temporary } => {
                let name = table_reference(name)?;
                let schema = SchemaFolder::of(state, &name);
                if !if_exists {
                    check_kind(&name, *kind, state).await?;
                }
                if let Some(schema) = schema.as_ref().filter(|_| *purge) {
                    check_spelling(schema, planner.scope.names.as_written(name.table())).await?;
                }
                *purge || *is_temporary || schema.is_some()
            }
        };
        Ok(is_weirs.then_some(Self::Other(action)))
    }

    pub(crate) async fn run(self, context: &SessionContext, state: &SessionState) -> Result<()> {
        match self {
            Self::CreateView(view, provider, stored) => {
                view.create(provider, stored, context).await
            }
            Self::Other(CatalogAction::CreateSchema { name, if_not_exists }) => {
                create_schema(&name, if_not_exists, state).await
            }
            Self::Other(CatalogAction::DropSchema { name, if_exists, cascade }) => {
                drop_schema(&name, if_exists, cascade, state).await
            }
            Self::Other(CatalogAction::Drop { name, kind, if_exists, purge, is_temporary }) => {
                let name = table_reference(&name)?;
                let is_dropped = match SchemaFolder::of(state, &name) {
                    Some(_) if is_temporary => false,
                    Some(schema) => drop_stored(&schema, name.table(), kind, purge, state).await?,
                    None => drop_attached(&name, kind, purge, is_temporary, context).await?,
                };
                if is_dropped || if_exists {
                    return Ok(());
                }
                let what = if kind == TableType::View { "view" } else { "table" };
                if is_temporary {
                    bail!(NotFound, unknown = name.table(), "there is no temporary {what} {name}");
                }
                let hint = nearest_table(name.table(), state).await;
                bail!(NotFound, unknown = name.table(), "there is no {what} {name}{hint}")
            }
            Self::Undrop(name) => undrop(&table_reference(&name)?, state).await,
            Self::Rename(old, new) => {
                rename(table_reference(&old)?, table_reference(&new)?, state).await
            }
        }
    }
}

impl NewView {
    /// Keeps the view in its schema's folder, unless it is temporary or there is no warehouse.
    async fn create(
        self,
        provider: Arc<dyn TableProvider>,
        stored: StoredView,
        context: &SessionContext,
    ) -> Result<()> {
        let (name, state) = (table_reference(&self.name)?, context.state());
        if self.or_replace && self.if_not_exists {
            bail!(InvalidInput, "CREATE VIEW takes OR REPLACE or IF NOT EXISTS, not both");
        }
        let taken = || {
            error!(
                AlreadyExists,
                "the name {name} is taken; use another, DROP it, or add OR REPLACE"
            )
        };
        let schema = state.schema_for_ref(name.clone())?;
        let folder = SchemaFolder::behind(Arc::clone(&schema));
        let attached = folder.as_ref().map_or(schema, |folder| folder.attached());
        let Some(folder) = folder.filter(|_| !self.is_temporary) else {
            if attached.table_exist(name.table()) && !self.or_replace {
                return if self.if_not_exists { Ok(()) } else { Err(taken()) };
            }
            attached.deregister_table(name.table())?;
            return attached.register_table(name.table().to_owned(), provider).map(drop);
        };
        if attached.table_exist(name.table()) {
            bail!(
                AlreadyExists,
                "this session has its own {name}; DROP that, or make the view TEMP"
            );
        } else if Settings::of(state.config_options()).read_only.0 {
            bail!(ReadOnly, "this session is read-only, and cannot keep a view; make it TEMP");
        }
        let spelling = match folder.stored(name.table()) {
            Some((_, Stored::Table(_))) => return Err(SchemaFolder::taken(&name)),
            Some((own, Stored::View)) => own,
            None => name.table().to_owned(),
        };
        let publish = if self.or_replace { Publish::Replace } else { Publish::IfAbsent };
        let is_made = folder.views().store(&spelling, &stored, publish, state).await?;
        folder.note(&spelling, Some(Stored::View));
        if is_made || self.if_not_exists { folder.mark().await } else { Err(taken()) }
    }
}

async fn create_schema(name: &ObjectName, if_not_exists: bool, state: &SessionState) -> Result<()> {
    let Some((warehouse, name)) = warehouse_of_schema(name, state) else { return Ok(()) };
    check_name(&name)?;
    let is_there = match warehouse.schema(&name).await? {
        Some((_, known)) => known.is_there().await?,
        None => warehouse.catalog.schema(&name).is_some() || name == "information_schema",
    };
    match (is_there, if_not_exists) {
        (true, true) => return Ok(()),
        (true, false) => bail!(AlreadyExists, "the schema {name} exists; add IF NOT EXISTS"),
        (false, _) => Settings::of(state.config_options()).check_writes()?,
    }
    if let Some((_, root)) = warehouse.schema(&warehouse.root).await? {
        root.refresh(&[&name]).await?;
        if let Some((table, Stored::Table(_))) = root.stored(&name) {
            bail!(AlreadyExists, "the table {table} has the folder of that name; use another");
        }
    }
    let name = warehouse.schema(&name).await?.map_or(name, |(own, _)| own);
    let folder = warehouse.folder.child(&name)?;
    folder.put(SCHEMA_MARKER, b"{}", Publish::Replace, &warehouse.budget).await?;
    warehouse.add_schema(&name, folder)
}

/// With `cascade`, its tables are dropped as any others are, and can be undropped.
async fn drop_schema(
    name: &ObjectName,
    if_exists: bool,
    cascade: bool,
    state: &SessionState,
) -> Result<()> {
    let Some((warehouse, name)) = warehouse_of_schema(name, state) else { return Ok(()) };
    let Some((name, schema)) = warehouse.schema(&name).await? else {
        return match warehouse.catalog.deregister_schema(&name, cascade)? {
            None if !if_exists => bail!(NotFound, "there is no schema {name}"),
            _ => Ok(()),
        };
    };
    if name == warehouse.root {
        bail!(InvalidInput, "{name} is the warehouse itself; drop its tables one by one");
    }
    Settings::of(state.config_options()).check_writes()?;
    schema.check_each(|_| true).await?.into_iter().next().map_or(Ok(()), Err)?;
    if let Some(first) = schema.table_names().first().filter(|_| !cascade) {
        bail!(InvalidInput, "the schema {name} still has {first}; drop that, or add CASCADE");
    }
    for table in schema.stored_names() {
        let kind = match schema.stored(&table) {
            Some((_, Stored::View)) => TableType::View,
            _ => TableType::Base,
        };
        drop_stored(&schema, &table, kind, false, state).await?;
    }
    schema.folder.delete(stream::iter([SCHEMA_MARKER.to_owned()]).boxed()).await?;
    schema.folder.remove_root_if_empty();
    warehouse.catalog.deregister_schema(&name, true).map(drop)
}

/// Refuses to drop a table as a view, or a view as a table.
async fn check_kind(name: &TableReference, kind: TableType, state: &SessionState) -> Result<()> {
    let Ok(schema) = state.schema_for_ref(name.clone()) else { return Ok(()) };
    match (schema.table_type(name.table()).await?, kind) {
        (Some(TableType::View), TableType::Base) => {
            bail!(InvalidInput, "{name} is a view; use DROP VIEW")
        }
        (Some(TableType::Base), TableType::View) => {
            bail!(InvalidInput, "{name} is a table; use DROP TABLE")
        }
        _ => Ok(()),
    }
}

/// Drops a table or a view of a warehouse. Says whether there was one.
async fn drop_stored(
    schema: &SchemaFolder,
    name: &str,
    kind: TableType,
    purge: bool,
    state: &SessionState,
) -> Result<bool> {
    let (name, log) = match (schema.stored(name), kind) {
        (Some((own, Stored::View)), TableType::View) => {
            Settings::of(state.config_options()).check_writes()?;
            schema.views().delete(&own).await?;
            schema.note(&own, None);
            return Ok(true);
        }
        (Some((_, Stored::View)), _) | (_, TableType::View) => return Ok(false),
        (None, _) if check_name(name).is_err() => return Ok(false),
        (Some((own, Stored::Table(log))), _) => (own, Some(log)),
        (None, _) => (name.to_owned(), None),
    };
    if log.is_none() && !purge && !DropContext::is_unfinished(&schema.store(&name)?).await? {
        return Ok(false);
    }
    let dropped = DropContext::begin(schema, &name, state).await?;
    let was_there = dropped.run(log.as_deref(), purge).await;
    dropped.end().await;
    // After a failure the table may be whole or dropped, so the next statement looks again.
    schema.note(&name, None);
    was_there
}

/// Deregisters a table or a view of the session. Says whether there was one.
async fn drop_attached(
    name: &TableReference,
    kind: TableType,
    purge: bool,
    must_be_temporary: bool,
    context: &SessionContext,
) -> Result<bool> {
    let Ok(table) = context.table_provider(name.clone()).await else { return Ok(false) };
    let is_temporary = Table::is_temporary(&*table);
    if table.table_type() != kind || must_be_temporary && !is_temporary {
        return Ok(false);
    } else if purge && !is_temporary {
        bail!(
            InvalidInput,
            "{name} is only attached, and Weir does not delete its files; leave out PURGE"
        );
    }
    context.deregister_table(name.clone()).map(|_| true)
}

/// A new name with no schema is in that of the old one.
async fn rename(old: TableReference, mut new: TableReference, state: &SessionState) -> Result<()> {
    if let (Some(schema), None) = (old.schema(), new.schema()) {
        new = TableReference::partial(schema, new.table());
    }
    let [from, to] = [&old, &new].map(|name| {
        state
            .schema_for_ref(name.clone())
            .map_err(|_| error!(NotFound, "the schema of {name} does not exist"))
    });
    let (from, to) = (from?, to?);
    if let Some(folder) = SchemaFolder::behind(Arc::clone(&to)) {
        folder.refresh(&[new.table()]).await?;
    }
    let Some(table) = from.table(old.table()).await? else {
        let hint = nearest_table(old.table(), state).await;
        bail!(NotFound, unknown = old.table(), "there is no table {old}{hint}");
    };
    if table.table_type() == TableType::View {
        bail!(InvalidInput, "{old} is a view; CREATE it under the new name, and DROP it");
    } else if to.table_exist(new.table()) {
        bail!(AlreadyExists, "the name {new} is taken; use another, or DROP that first");
    }
    match (SchemaFolder::of(state, &old), SchemaFolder::behind(Arc::clone(&to))) {
        (Some(from), Some(to))
            if let Some((name, Stored::Table(log))) = from.stored(old.table()) =>
        {
            from.rename(&name, &log, &to, new.table(), state).await
        }
        (Some(_), _) => {
            bail!(InvalidInput, "{old} is in the warehouse, and the schema of {new} is not")
        }
        (None, _) => {
            to.register_table(new.table().to_owned(), table)?;
            from.deregister_table(old.table()).map(drop)
        }
    }
}

async fn undrop(name: &TableReference, state: &SessionState) -> Result<()> {
    let Some(schema) = SchemaFolder::behind(state.schema_for_ref(name.clone())?) else {
        bail!(InvalidInput, "only a warehouse keeps dropped tables, and {name} is not in one");
    };
    let dropped = DropContext::begin(&schema, name.table(), state).await?;
    let spelling = dropped.undrop().await;
    dropped.end().await;
    schema.refresh(&[&spelling?]).await?;
    schema.mark().await
}

/// Runs a DDL statement of DataFusion's that the warehouse must handle, and says whether it did.
/// Refuses one that DataFusion would run only in memory, though it would seem to be stored.
pub(crate) async fn intercept_ddl(statement: &DdlStatement, state: &SessionState) -> Result<bool> {
    match statement {
        DdlStatement::CreateMemoryTable(table) => bail!(
            Unsupported,
            "{} would be kept only in memory; use CREATE [TEMP] TABLE … AS SELECT",
            table.name
        ),
        DdlStatement::CreateView(_) => {
            bail!(Unsupported, "write CREATE [OR REPLACE] [TEMP] VIEW name [(columns)] AS SELECT …")
        }
        DdlStatement::DropCatalogSchema(_) if Warehouse::of(state).is_some() => {
            bail!(Unsupported, "write DROP SCHEMA [IF EXISTS] name [CASCADE], of the warehouse")
        }
        DdlStatement::CreateExternalTable(table)
            if let Some(schema) = SchemaFolder::of(state, &table.name)
                && schema.table_exist(table.name.table()) =>
        {
            let name = table.name.table();
            let is_own = |location: &String| {
                let store = Store::try_new(location, &StoreOptions::default(), state);
                store.is_ok_and(|store| schema.owns(name, &store))
            };
            let is_same = table.file_type == "DELTA" && table.locations.iter().all(is_own);
            let Some(own) = schema.table(name).await?.filter(|_| is_same) else {
                return Err(SchemaFolder::taken(&table.name));
            };
            // From now on the name is an attached one, which DROP TABLE only forgets.
            schema.register_table(name.to_owned(), own).map(|_| true)
        }
        _ => Ok(false),
    }
}
