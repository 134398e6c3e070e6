//! Deleting the part of the log that is past its retention.

use std::time::Duration;

use datafusion::error::Result;
use futures::{TryStreamExt, future};

use super::needed;
use crate::delta::lease::Running;
use crate::delta::log::{
    LOG_FOLDER, Log, LogFileName, SIDECARS, Snapshot, checkpoint, checkpoint_before,
    find_version_at, read_hint,
};
use crate::delta::protocol::properties::LOG_CLEANUP;
use crate::engine::exec::Operator;
use crate::engine::memory::{Share, TextSpool};
use crate::maintain::{
    DeletionList, EarlierSteps, PathAntiJoin, PathRecord, PathState, StepContext, StepCounts,
};
use crate::pause::pause;
use crate::table::{Effect, ReplayExec, TableDefinition, Version, millis_ago};

/// A sidecar younger than this may belong to a checkpoint that is still being written.
const SIDECAR_GRACE: Duration = Duration::from_secs(24 * 60 * 60);

/// Deletes what comes before the newest checkpoint that every retained version can start from.
///
/// A dry run assumes that the checkpoint of its earlier step, noted in `earlier`, was written.
pub(crate) async fn run(
    log: &Log,
    context: &StepContext<'_>,
    earlier: EarlierSteps,
) -> Result<StepCounts> {
    let store = context.store;
    let newest = needed::newest(log, context.run).await?;
    newest.definition.check_write(Effect::NONE)?;
    let Some(retention) = newest.definition.properties().log_retention()? else {
        let note = Some(format!("{LOG_CLEANUP} is false"));
        return Ok(StepCounts { note, ..StepCounts::default() });
    };
    let oldest_needed = find_version_at(&newest, millis_ago(retention)).await?.unwrap_or(0);
    let expected =
        Some(newest.version()).filter(|_| earlier.would_checkpoint && !earlier.would_commit);
    // Some readers fail if the checkpoint that `_last_checkpoint` names is gone.
    let hinted =
        read_hint(store).await.filter(|_| !earlier.would_checkpoint).map(|hint| hint.version);
    let start_for = async |version: Version| match expected {
        Some(expected) if expected <= version => Ok(expected),
        _ => checkpoint_before(store, version).await.map(|found| found.map_or(0, |c| c.version)),
    };
    let mut start = start_for(oldest_needed).await?;

    let mut note = None;
    if let Some(hinted) = hinted.filter(|&hinted| hinted < start) {
        start = start_for(hinted).await?;
        note = Some(format!(
            "_last_checkpoint names version {hinted}, which stays until the next checkpoint"
        ));
    }
    let done = delete_before(start, log, &newest, millis_ago(SIDECAR_GRACE), context).await?;
    Ok(StepCounts { note: done.note.or(note), ..done })
}

/// Deletes what comes before the checkpoint at `wanted`, or before an earlier one that a running
/// writer needs, and the sidecars up to `sidecar_cutoff` that no later checkpoint names.
///
/// That checkpoint is first read in full, since later versions will depend on it alone. The oldest
/// files are deleted first, so a killed process leaves a valid, shorter log. The file list spills.
pub(super) async fn delete_before(
    wanted: Version,
    log: &Log,
    newest: &Snapshot,
    sidecar_cutoff: i64,
    context: &StepContext<'_>,
) -> Result<StepCounts> {
    let (store, budget) = (context.store, &context.run.budget);
    let (mut start, mut note) = (wanted, None);
    // The log files that a running writer is replaying must stay. So must the commits after them,
    // or the writer could find its version's name free and commit that version again.
    if let Some(time) = last_use(start, context).await? {
        Running::wait_for_leases(store, time).await;
        let running = Running::find(store, |running| running.version < start).await?;
        if running.version < start {
            start = checkpoint_before(store, running.version).await?.map_or(0, |own| own.version);
        }
        let replay = ReplayExec { tombstones: true, ..log.at(start, budget).await?.replay() };
        context.run.stream(replay.over(vec![]))?.try_for_each(|_| future::ok(())).await?;
    }
    let protected = newest.definition.protected_before()?;
    if (1..protected).contains(&start) {
        start = 0;
        note =
            Some(format!("checkpointProtection keeps the log until version {protected} expires"));
    }

    let mut anti_join = PathAntiJoin::try_new(budget)?;
    let (mut expired, mut last) = (DeletionList::new(budget), DeletionList::new(budget));
    list_log(start, &mut anti_join, context).await?;
    for record in anti_join.finish().await? {
        let record = record?;
        let is_sidecar = record.path.starts_with(SIDECARS);
        if record.is_expired(if is_sidecar { sidecar_cutoff } else { i64::MAX }) {
            // A protected checkpoint must outlast the commits that it hides from older readers.
            let is_protected =
                protected > 0 && (is_sidecar || record.path.contains(".checkpoint."));
            if is_protected { last.push(record)? } else { expired.push(record)? }
        }
        pause().await;
    }
    let mut done = expired.delete(context).await?;
    if protected > 0 && done.note.is_none() {
        let rest = last.delete(context).await?;
        done =
            StepCounts { files: done.files + rest.files, bytes: done.bytes + rest.bytes, ..rest };
    }
    Ok(StepCounts { spared: wanted - start, note: done.note.or(note), ..done })
}

/// Whether a log file is not needed by the versions from `start` on.
fn is_before(name: &LogFileName, start: Version) -> bool {
    match *name {
        LogFileName::Compacted(first, _) => first <= start && start > 0,
        _ => name.version() < start,
    }
}

/// The latest time at which a statement could have begun without the checkpoint at `start`. `None`
/// if there is no earlier log file to delete.
async fn last_use(start: Version, context: &StepContext<'_>) -> Result<Option<i64>> {
    let (mut files, mut last) = (context.store.everything(LOG_FOLDER, |_| false)?, None);
    let mut has_earlier = false;
    while start > 0
        && let Some((name, info)) = files.try_next().await?
    {
        let name = LogFileName::parse(&name);
        has_earlier |= name.as_ref().is_some_and(|name| is_before(name, start));
        if name.is_some_and(|name| name.version() <= start) {
            last = last.max(Some(info.modified.timestamp_millis()));
        }
        pause().await;
    }
    Ok(last.filter(|_| has_earlier))
}

/// Pushes the log files before `start` and every sidecar to `anti_join`. The sidecars that the
/// remaining checkpoints name are marked as needed.
async fn list_log(
    start: Version,
    anti_join: &mut PathAntiJoin,
    context: &StepContext<'_>,
) -> Result<()> {
    let (store, budget) = (context.store, &context.run.budget);
    let (mut sidecars, mut has_sidecars) = (store.everything(SIDECARS, |_| false)?, false);
    while let Some((name, info)) = sidecars.try_next().await? {
        if !name.contains('/') {
            has_sidecars = true;
            anti_join.push(PathRecord::listed(format!("{SIDECARS}/{name}"), info))?;
        }
        pause().await;
    }
    let mut files = store.everything(LOG_FOLDER, |_| false)?;
    let mut kept = TextSpool::new(budget, "Weir checkpoints", budget.share(Share::ShortList));
    while let Some((name, info)) = files.try_next().await? {
        match LogFileName::parse(&name) {
            Some(parsed) if is_before(&parsed, start) => {
                anti_join.push(PathRecord::listed(format!("{LOG_FOLDER}/{name}"), info))?
            }
            Some(LogFileName::Checkpoint(found))
                if has_sidecars && found.parts() == 1 && info.size > 0 =>
            {
                kept.push(&name)?
            }
            _ => {}
        }
        pause().await;
    }
    for name in kept.into_texts() {
        if let Some(LogFileName::Checkpoint(found)) = LogFileName::parse(&name?) {
            for path in checkpoint::sidecars(store, found, budget).await?.into_texts() {
                anti_join.push(PathRecord::new(path?, PathState::Needed, 0))?;
            }
        }
    }
    Ok(())
}
