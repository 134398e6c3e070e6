//! Opening the table that a function names, and `lake_scan`.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use tokio::runtime::{Builder, Handle};

use super::Arguments;
use crate::error::{bail, in_table};
use crate::log::history::version_at;
use crate::protocol::value::parse_timestamp;
use crate::sql::Table;
use crate::sql::table::budget;

/// A session extension that says planning is off the runtime's threads, so that it may wait on it.
#[derive(Debug)]
pub(crate) struct HostRuntime(pub Handle);

/// The registered table of this name, in any letter case.
pub(super) async fn registered(
    state: &SessionState,
    name: &str,
) -> Result<Option<Arc<dyn TableProvider>>> {
    if name.contains(['/', '\\']) {
        return Ok(None);
    }
    let reference = TableReference::parse_str_normalized(name, true);
    let Ok(schema) = state.schema_for_ref(reference.clone()) else { return Ok(None) };
    let any_case = || {
        schema.table_names().into_iter().find(|known| known.eq_ignore_ascii_case(reference.table()))
    };
    match schema
        .table_exist(reference.table())
        .then(|| reference.table().to_owned())
        .or_else(any_case)
    {
        Some(name) => schema.table(&name).await,
        None => Ok(None),
    }
}

/// The newest version of the registered table of this name, or else of the one at this location.
pub(super) async fn open(state: &SessionState, name: &str) -> Result<Table> {
    match registered(state, name).await? {
        None => Table::load(state, name).await,
        Some(provider) => match provider.downcast_ref::<Table>() {
            Some(table) => Table::of_log(Arc::clone(&table.log), &budget(state)).await,
            None => bail!(InvalidInput, "'{name}' is a table, but not a Delta table"),
        },
    }
}

/// Opens the table at the version that the options name, if they name one.
///
/// A table function must give its schema at once, and that takes I/O. So this waits for a helper
/// thread, which is safe even when the host's runtime has one thread and this is it.
pub(super) fn open_now(arguments: &Arguments, state: &SessionState) -> Result<Table> {
    let version = arguments.get("version", "a version number", |text| text.parse::<u64>().ok())?;
    let time =
        arguments.get("timestamp", "a time such as '2024-01-31 12:00:00'", parse_timestamp)?;
    let load = async {
        let table = open(state, arguments.table()).await?;
        let log = &table.log;
        let version = match (version, time) {
            (None, None) => return Ok(table),
            (Some(version), None) => version,
            (None, Some(micros)) => version_at(&log.store, micros.div_euclid(1000))
                .await
                .map_err(|e| in_table(e, log.name()))?,
            (Some(_), Some(_)) => bail!(InvalidInput, "give a version or a timestamp, not both"),
        };
        Ok(table.fixed_at(log.at(version, &budget(state)).await?))
    };
    let wait = || match state.config().get_extension::<HostRuntime>() {
        Some(host) => host.0.block_on(load),
        None => Builder::new_current_thread().enable_all().build()?.block_on(load),
    };
    std::thread::scope(|scope| scope.spawn(wait).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

pub(super) fn scan(arguments: Arguments, state: &SessionState) -> Result<Arc<dyn TableProvider>> {
    Ok(Arc::new(open_now(&arguments, state)?))
}
