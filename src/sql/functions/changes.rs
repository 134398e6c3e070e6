//! `lake_changes`, and the range of versions that its options choose.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::physical_plan::empty::EmptyExec;

use super::arguments::Arguments;
use super::open::{Provided, instant, open, version, wait_for};
use crate::delta::change_feed::ChangesExec;
use crate::delta::log::{Snapshot, find_version_at, oldest_version, version_at};
use crate::engine::exec::{Operator, Plan};
use crate::error::{bail, in_table};
use crate::provider::{Deferred, Table, budget};
use crate::table::Version;

pub(super) const OPTIONS: &[&str] =
    &["from_version", "to_version", "from_timestamp", "to_timestamp"];

pub(super) fn changes(arguments: Arguments, state: &SessionState) -> Provided {
    let (table, schema) = wait_for(state, async {
        let table = open(state, arguments.table()).await?;
        let schema = plan(&table, &arguments, state)
            .await
            .map_err(|error| in_table(error, table.log.name()))?
            .schema();
        Ok((table, schema))
    })?;
    // A view keeps this provider, so the range is chosen again for each statement.
    Ok(Arc::new(Deferred::new(Arc::clone(&schema), move |state: SessionState| async move {
        let table = Table::of_log(table.log, &budget(&state)).await?;
        let changes = plan(&table, &arguments, &state)
            .await
            .map_err(|error| in_table(error, table.log.name()))?;
        table.check_schema(&schema, &changes.schema()).map(|()| changes)
    })))
}

/// A range that starts just after its end is empty.
async fn plan(table: &Table, arguments: &Arguments, state: &SessionState) -> Result<Plan> {
    let (newest, budget) = (table.last_seen(), budget(state));
    let from =
        match (version(arguments, "from_version")?, instant(arguments, "from_timestamp", state)?) {
            (None, None) => oldest_version(&table.log.store).await?,
            (Some(from), None) => from,
            (None, Some(micros)) => first_version_since(&newest, micros).await?,
            _ => bail!(InvalidInput, "give from_version or from_timestamp, not both"),
        };
    let last = match (version(arguments, "to_version")?, instant(arguments, "to_timestamp", state)?)
    {
        (None, None) => newest,
        (Some(to), None) => table.log.at(to, &budget).await?,
        (None, Some(micros)) => {
            table.log.at(version_at(&newest, micros.div_euclid(1000)).await?, &budget).await?
        }
        _ => bail!(InvalidInput, "give to_version or to_timestamp, not both"),
    };
    let last = last.in_zone(state.config_options())?;
    let is_caught_up = from == last.version() + 1;
    let first = if is_caught_up { Arc::clone(&last) } else { table.log.at(from, &budget).await? };
    let changes = ChangesExec::try_new(&table.log, first, last)?;
    Ok(if is_caught_up { Arc::new(EmptyExec::new(changes.schema())) } else { changes.over(vec![]) })
}

/// The first version that was committed at a time or later, which may be the one after the newest.
async fn first_version_since(newest: &Snapshot, micros: i64) -> Result<Version> {
    let just_before = micros.saturating_sub(1).div_euclid(1000);
    match find_version_at(newest, just_before).await? {
        Some(before) => Ok(before + 1),
        None if oldest_version(&newest.store).await? == 0 => Ok(0),
        // The commits that have been cleaned from the log may be among those that are wanted.
        None => version_at(newest, micros.div_euclid(1000)).await,
    }
}
