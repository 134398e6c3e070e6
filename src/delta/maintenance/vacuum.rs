//! Deleting the files that no retained version needs.

use std::time::Duration;

use datafusion::error::Result;
use futures::TryStreamExt;

use super::needed;
use crate::delta::lease::{Lease, Running, vacuum_exclusion};
use crate::delta::log::{LOG_FOLDER, Log, is_in_log};
use crate::delta::protocol::definition::Definition;
use crate::delta::protocol::properties::{TOMBSTONE_RETENTION, format_interval};
use crate::engine::exec::Run;
use crate::error::bail;
use crate::maintain::{
    DeletionList, PathAntiJoin, PathRecord, PathState, Retention, StepContext, StepCounts,
};
use crate::pause::pause;
use crate::storage::{Store, file_name, is_hidden, table_of_metadata_file};
use crate::table::{Effect, TableDefinition, millis_ago};

/// The retention to apply: the one asked for, or else the table's. Only `force` can shorten it.
pub(super) fn retention_of(retention: Retention, table: &Definition) -> Result<Duration> {
    let own = table.properties().file_retention()?;
    match retention.asked {
        Some(asked) if asked < own && !retention.is_forced => bail!(
            InvalidInput,
            "a retention of {} hours is shorter than the table's {TOMBSTONE_RETENTION}, '{}', \
             and would break time travel and long queries; lower that property, or call \
             lake_vacuum with force => true",
            asked.as_secs_f64() / 3600.0,
            format_interval(own)
        ),
        asked => Ok(asked.unwrap_or(own)),
    }
}

pub(super) async fn run(log: &Log, context: &StepContext<'_>) -> Result<StepCounts> {
    let Expired { expired, deleting, spared, outside } =
        find_expired(log, context.retention, context.is_dry, context.run).await?;
    let done = expired.delete(context).await;
    if let Some(deleting) = deleting {
        deleting.withdraw().await;
    }
    Ok(StepCounts { spared, outside, ..done? })
}

struct Expired {
    expired: DeletionList,
    deleting: Option<Lease>,
    /// How many files have been removed from the table, but cannot be deleted yet.
    spared: u64,
    /// How many removed files are outside the table's folder.
    outside: u64,
}

/// Finds every file to delete, before any is deleted.
///
/// # Algorithm
///
/// 1. The paths that the log needs, and then the storage listing, go through one sort by path.
/// 2. A missing live file shows that the log cannot be trusted, and fails the vacuum.
/// 3. Vacuum waits for running writers to post their leases, and for any statement that adds old
///    files to end.
/// 4. The expired paths go through a second sort, with the files named by commits made meanwhile,
///    and those that a needed path reaches through a symbolic link.
///
/// # When memory runs out
///
/// Each [`PathAntiJoin`] spills, as does the result.
async fn find_expired(log: &Log, retention: Retention, is_dry: bool, run: &Run) -> Result<Expired> {
    let (store, budget) = (&log.store, &run.budget);
    let first = needed::newest(log, run).await?;
    first.definition.check_write(Effect::NONE)?;
    let cutoff = millis_ago(retention_of(retention, &first.definition)?);
    let mut anti_join = PathAntiJoin::try_new(budget)?;
    let outside = needed::trace_retained(&first, cutoff, &mut anti_join, run).await?;
    list(store, &mut anti_join).await?;

    let (mut candidates, mut other_table) = (PathAntiJoin::try_new(budget)?, None::<String>);
    // The last time at which any candidate for deletion was in use.
    let (mut last_use, mut spared) = (i64::MIN, 0);
    for record in anti_join.finish().await? {
        let record = record?;
        other_table.take_if(|folder| !record.path.starts_with(&**folder));
        if record.is(PathState::Table) {
            other_table.get_or_insert(record.path);
        } else if !record.is(PathState::Listed) && record.is_needed(cutoff) {
            if record.is(PathState::Live) && store.object(&record.path)?.head().await?.is_none() {
                bail!(
                    Damaged,
                    "version {} needs '{}', which is missing, so its log cannot say what is safe \
                     to delete; restore the file or the later commits from a backup",
                    first.version(),
                    record.path
                );
            }
            if let Some(real) = store.behind_links(&record.path) {
                candidates.push(PathRecord::new(real, PathState::Needed, 0))?;
            }
        } else if retention.is_erasure && is_out_of_reach(&record, store).await? {
            bail!(
                Unsupported,
                "the old file '{}' is in a hidden folder or behind a link, where Weir deletes \
                 nothing; delete it, and call lake_erase again",
                record.path
            );
        } else if record.is_expired(cutoff)
            && (record.is(PathState::Removed) || !retention.is_lite)
            && other_table.is_none()
            && is_ours(&record, store).await?
        {
            if !record.is_folder() {
                last_use = last_use.max(record.time);
            }
            candidates.push(record)?;
        } else {
            spared += u64::from(record.is_former());
        }
        pause().await;
    }

    Running::wait_for_leases(store, last_use).await;
    let running = Running::find(store, |running| running.since <= last_use).await?;
    let deleting = match is_dry || last_use == i64::MIN {
        true => None,
        false => Some(vacuum_exclusion::begin_deleting(store, run).await?),
    };
    let last = log.latest(budget).await?;
    let (old, new) = (&first.definition, &last.definition);
    new.check_write(Effect::NONE)?;
    if retention_of(retention, new)? > retention_of(retention, old)?
        || new.metadata.id != old.metadata.id
        || last.version() < first.version()
    {
        bail!(
            Conflict,
            "it was replaced, or its retention raised, during the vacuum; nothing was deleted, so \
             run it again"
        );
    }
    needed::trace_commits(store, first.version() + 1..=last.version(), &mut candidates).await?;

    let (mut expired, cutoff) = (DeletionList::new(budget), cutoff.min(running.since - 1));
    for record in candidates.finish().await? {
        let record = record?;
        if record.is_expired(cutoff) {
            expired.push(record)?;
        } else {
            spared += u64::from(record.is_former());
        }
        pause().await;
    }
    Ok(Expired { expired, deleting, spared, outside })
}

async fn list(store: &Store, anti_join: &mut PathAntiJoin) -> Result<()> {
    let mut found = store.everything("", is_searched)?;
    while let Some((path, info)) = found.try_next().await? {
        if let Some(folder) = other_table_of(&path) {
            anti_join.push(PathRecord::new(folder.to_owned(), PathState::Table, 0))?;
        } else if path.rsplit_once('/').is_none_or(|(folder, _)| is_searched(folder))
            && (!is_in_log(&path) || is_temporary(file_name(&path)))
        {
            anti_join.push(PathRecord::listed(path, info))?;
        }
        pause().await;
    }
    Ok(())
}

/// The folder that another table has its data in, if `path` is of that table's log or metadata.
pub(super) fn other_table_of(path: &str) -> Option<&str> {
    let mut logs = path.match_indices(LOG_FOLDER).map(|(at, _)| path.split_at(at));
    let delta = logs
        .find(|(folder, log)| folder.ends_with('/') && log[LOG_FOLDER.len()..].starts_with('/'));
    // An Iceberg table that shares this table's root keeps its files in `data`.
    let iceberg =
        || table_of_metadata_file(path).map(|own| if own.is_empty() { "data/" } else { own });
    delta.map(|(folder, _)| folder).or_else(iceberg)
}

/// Whether a removed file still exists, although the listing skipped it.
async fn is_out_of_reach(record: &PathRecord, store: &Store) -> Result<bool> {
    let may_be_there = store.is_local() || !is_searched(&record.path);
    Ok(record.is(PathState::Removed)
        && !record.is(PathState::Listed)
        && may_be_there
        && store.object(&record.path)?.head().await?.is_some())
}

/// Whether vacuum lists a folder. Hidden folders belong to other programs and are skipped, except
/// `_delta_log` and `_change_data`.
fn is_searched(folder: &str) -> bool {
    let inside =
        folder.strip_prefix("_change_data").filter(|rest| rest.is_empty() || rest.starts_with('/'));
    is_in_log(folder) || !inside.unwrap_or(folder).split('/').any(is_hidden)
}

/// Whether a name is that of an unfinished upload by Weir, Spark or `object_store`.
fn is_temporary(name: &str) -> bool {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    name.ends_with(".tmp")
        || name.rsplit_once('#').is_some_and(|(stem, end)| stem.contains('.') && is_number(end))
}

/// Whether a path is of a kind that a table's writers create. Some give their data files no
/// extension, so the Parquet magic number is checked too.
async fn is_ours(record: &PathRecord, store: &Store) -> Result<bool> {
    const MAGIC: &[u8] = b"PAR1";
    let name = file_name(&record.path);
    if record.is_folder() || is_temporary(name) {
        return Ok(true);
    } else if is_hidden(name) {
        return Ok(false);
    }
    let is_vector = name.starts_with("deletion_vector_") && name.ends_with(".bin");
    let (object, start) = (store.object(&record.path)?, 0..MAGIC.len() as u64);
    Ok(is_vector
        || name.ends_with(".parquet")
        || record.size >= start.end && object.read(start).await.is_ok_and(|start| start == MAGIC))
}

/// The files that a vacuum would delete.
pub(super) async fn expired(log: &Log, retention: Retention, run: &Run) -> Result<DeletionList> {
    Ok(find_expired(log, retention, true, run).await?.expired)
}
