//! Opening the table that a function names, and `lake_scan`.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{DFSchema, TableReference};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias};
use tokio::runtime::{Builder, Handle};

use super::arguments::{Arguments, constant, named};
use crate::catalog::{AttachedCatalog, SchemaFolder, StoredViewContext, Warehouse, nearest_table};
use crate::delta::log::{Snapshot, has_log, version_at};
use crate::delta::protocol::partition::parse_instant;
use crate::error::{ErrorKind, bail, error, in_table};
use crate::iceberg::{AsOf, CatalogTable, TableFolder};
use crate::provider::{IcebergProvider, Table, Target, budget};
use crate::storage::{Store, StoreOptions};
use crate::table::Version;
use crate::zone::Zone;

/// What a call of a table function returns.
pub(super) type Provided = Result<Arc<dyn TableProvider>>;

/// A session extension that is set when planning runs on a blocking thread of this runtime.
#[derive(Debug)]
pub(crate) struct HostRuntime(pub Handle);

/// The table of this name in an attached catalog, where letter case counts.
pub(crate) async fn attached_table(
    state: &SessionState,
    name: &str,
) -> Result<Option<Arc<CatalogTable>>> {
    match AttachedCatalog::of(&TableReference::parse_str_normalized(name, true), state) {
        Some((catalog, name)) => catalog.refresh(&name).await,
        None => Ok(None),
    }
}

/// The registered table of this name, in any letter case.
pub(super) async fn registered(
    state: &SessionState,
    name: &str,
) -> Result<Option<Arc<dyn TableProvider>>> {
    if let Some(table) = attached_table(state, name).await? {
        return Ok(Some(Arc::new(IcebergProvider::of_catalog(&table, AsOf::Current)?)));
    }
    if name.contains(['/', '\\']) {
        return Ok(None);
    }
    let mut reference = TableReference::parse_str_normalized(name, true);
    if let (Some(warehouse), TableReference::Partial { schema, table }) =
        (Warehouse::of(state), &reference)
        && let Some((schema, _)) = warehouse.schema(schema).await?
    {
        reference = TableReference::partial(schema, Arc::clone(table));
    }
    let Ok(schema) = state.schema_for_ref(reference.clone()) else { return Ok(None) };
    if let Some(folder) = SchemaFolder::of(state, &reference) {
        folder.look_for(&[reference.table()]).await?;
    }
    if schema.table_exist(reference.table()) {
        return schema.table(reference.table()).await;
    }
    let mut names = schema.table_names().into_iter();
    match names.find(|known| known.eq_ignore_ascii_case(reference.table())) {
        Some(name) => schema.table(&name).await,
        None => Ok(None),
    }
}

/// In a stored view, refuses a TEMP table and locates a path, so that every session finds the same.
pub(super) fn in_stored_view(mut arguments: Arguments, state: &SessionState) -> Result<Arguments> {
    let Some(view) = StoredViewContext::of(state) else { return Ok(arguments) };
    let name = arguments.table().to_owned();
    match wait_for(state, registered(state, &name))? {
        Some(table) if table.is::<Table>() && Table::is_temporary(&*table) => {
            return Err(StoredViewContext::refuse_temporary(name));
        }
        Some(_) => {}
        None => arguments.positional[0] = view.locate(name),
    }
    Ok(arguments)
}

/// The newest version of the registered table of this name, or else of the one at this location.
pub(crate) async fn open_target(state: &SessionState, name: &str) -> Result<Target> {
    let table = match registered(state, name).await? {
        None if let reference @ TableReference::Full { .. } =
            TableReference::parse_str_normalized(name, true)
            && let Some((_, name)) = AttachedCatalog::of(&reference, state) =>
        {
            let cause = error!(
                NotFound,
                "its catalog does not have it; SHOW TABLES lists those that it has"
            );
            Err(in_table(cause, &name.to_string()))
        }
        None => match Table::load(state, name).await {
            Err(error) if ErrorKind::of(&error) == Some(ErrorKind::NotFound) => {
                match nearest_table(name, state).await {
                    hint if hint.is_empty() => Err(error),
                    hint => Err(in_table(error!(NotFound, "it does not exist{hint}"), name)),
                }
            }
            loaded => loaded,
        },
        Some(provider) => match Target::of(&*provider) {
            Some(Target::Delta(table)) => Table::of_log(table.log, &budget(state)).await,
            Some(iceberg) => return Ok(iceberg),
            None => bail!(InvalidInput, "'{name}' is a table, but not a Delta table"),
        },
    };
    table.map(Target::Delta)
}

/// Like [`open_target`], for what Weir does only with Delta tables.
pub(crate) async fn open(state: &SessionState, name: &str) -> Result<Table> {
    match open_target(state, name).await? {
        Target::Delta(table) => Ok(table),
        Target::Iceberg(..) => {
            let cause = error!(
                Unsupported,
                "it is an Iceberg table, and this is only for Delta tables; docs/iceberg.md lists what each has"
            );
            Err(in_table(cause, name))
        }
    }
}

pub(super) fn version(arguments: &Arguments, option: &str) -> Result<Option<Version>> {
    arguments.get(option, "a version number", |text| text.parse().ok())
}

/// An option's time, in microseconds since the epoch.
pub(super) fn instant(
    arguments: &Arguments,
    option: &str,
    state: &SessionState,
) -> Result<Option<i64>> {
    let zone = Zone::of(state.config_options())?;
    arguments.get(option, "a time such as '2024-01-31 12:00:00'", |text| parse_instant(text, &zone))
}

/// The newest version of a table, or the one that it had `as_of` a version or a timestamp.
pub(crate) async fn open_version(
    name: &str,
    as_of: Option<(&str, ast::Expr)>,
    state: &SessionState,
) -> Result<Arc<Snapshot>> {
    let table = open(state, name).await?;
    let Some((option, expr)) = as_of else { return Ok(table.last_seen()) };
    let value = state.create_logical_expr_from_sql_expr(
        ExprWithAlias { expr, alias: None },
        &DFSchema::empty(),
    )?;
    let value = constant(&named(option, value), state)?;
    let arguments = Arguments::parse("AS OF", &[], &[option], &[value])?;
    Ok(named_version(&table, &arguments, state).await?.unwrap_or_else(|| table.last_seen()))
}

/// The version of a table that the options name, if they name one.
pub(super) async fn named_version(
    table: &Table,
    arguments: &Arguments,
    state: &SessionState,
) -> Result<Option<Arc<Snapshot>>> {
    let version = match (version(arguments, "version")?, instant(arguments, "timestamp", state)?) {
        (None, None) => return Ok(None),
        (Some(version), None) => version,
        (None, Some(micros)) => version_at(&table.last_seen(), micros.div_euclid(1000))
            .await
            .map_err(|error| in_table(error, table.log.name()))?,
        (Some(_), Some(_)) => bail!(InvalidInput, "give a version or a timestamp, not both"),
    };
    table.log.at(version, &budget(state)).await.map(Some)
}

/// Opens the table at the version that the options name, or else at its newest.
pub(super) fn open_now(arguments: &Arguments, state: &SessionState) -> Result<Table> {
    wait_for(state, async {
        let table = open(state, arguments.table()).await?;
        let named = named_version(&table, arguments, state).await?;
        Ok(named.map_or_else(|| table.clone(), |snapshot| table.fixed_at(snapshot)))
    })
}

/// A table function must give its schema at once, and that takes I/O. So this waits for a helper
/// thread, which is safe even when the host's runtime has one thread and this is it.
pub(super) fn wait_for<T: Send>(
    state: &SessionState,
    load: impl Future<Output = Result<T>> + Send,
) -> Result<T> {
    let wait = || match state.config().get_extension::<HostRuntime>() {
        Some(host) => host.0.block_on(load),
        None => Builder::new_current_thread().enable_all().build()?.block_on(load),
    };
    std::thread::scope(|scope| scope.spawn(wait).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// The snapshot of an Iceberg table that the options name.
fn as_of(arguments: &Arguments, state: &SessionState) -> Result<AsOf> {
    let version =
        arguments.get("version", "a snapshot id, branch or tag", |text| Some(text.to_owned()))?;
    Ok(match (version, instant(arguments, "timestamp", state)?) {
        (None, None) => AsOf::Current,
        (Some(version), None) => AsOf::Version(version),
        (None, Some(micros)) => AsOf::Time(micros.div_euclid(1000)),
        (Some(_), Some(_)) => bail!(InvalidInput, "give a version or a timestamp, not both"),
    })
}

async fn open_for_scan(arguments: &Arguments, state: &SessionState) -> Provided {
    let (name, shows_row_ids) = (arguments.table(), arguments.flag("row_ids")?);
    let iceberg = match open_target(state, name).await {
        Ok(Target::Delta(table)) => {
            let named = named_version(&table, arguments, state).await?;
            let table = named.map_or_else(|| table.clone(), |snapshot| table.fixed_at(snapshot));
            return match shows_row_ids {
                true => Ok(Arc::new(table.with_row_ids().ok_or_else(|| table.not_tracked())?)),
                false => Ok(Arc::new(table)),
            };
        }
        Ok(Target::Iceberg(_, table)) => {
            IcebergProvider::of_catalog(&table, as_of(arguments, state)?)?
        }
        // The path of an Iceberg table is no target. A folder that also has a Delta log is Delta's.
        Err(error) if ErrorKind::of(&error) == Some(ErrorKind::Unsupported) => {
            let store = Store::try_new(name, &StoreOptions::default(), state)?;
            match TableFolder::at(name, &store, state).await? {
                Some(folder) if folder.named_file.is_some() || !has_log(&store).await? => {
                    IcebergProvider::open(folder, as_of(arguments, state)?, state).await?
                }
                _ => return Err(error),
            }
        }
        Err(error) => return Err(error),
    };
    Ok(Arc::new(if shows_row_ids { iceberg.with_row_ids()? } else { iceberg }))
}

pub(super) fn scan(arguments: Arguments, state: &SessionState) -> Provided {
    wait_for(state, open_for_scan(&arguments, state))
}
