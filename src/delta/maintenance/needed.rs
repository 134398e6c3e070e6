//! The files that a table's retained versions need.

use std::ops::RangeInclusive;
use std::sync::Arc;

use datafusion::error::Result;
use futures::TryStreamExt;
use serde::Deserialize;

use crate::delta::log::{
    CommitReader, LOG_FOLDER, Log, LogFileName, Snapshot, first_later_file, oldest_version,
    read_hint,
};
use crate::engine::exec::{Operator, Run};
use crate::error::bail;
use crate::maintain::{PathAntiJoin, PathRecord, PathState};
use crate::pause::pause;
use crate::storage::{CandidatePaths, Store};
use crate::table::{FileAction, FileRows, ReplayExec, Version};

#[derive(Deserialize)]
pub(super) struct FileActionLine {
    pub add: Option<FileAction>,
    pub remove: Option<FileAction>,
    pub cdc: Option<FileAction>,
}

/// The newest snapshot. Fails if a file in the log's folder shows that later commits are missing.
///
/// Deletion must not rely on cached state, so the log is read from the store again.
pub(crate) async fn newest(log: &Log, run: &Run) -> Result<Arc<Snapshot>> {
    log.store.forget();
    let mut last =
        read_hint(&log.store).await.map(|hint| (hint.version, "_last_checkpoint".to_owned()));
    let mut files = log.store.everything(LOG_FOLDER, |_| false)?;
    while let Some((name, _)) = files.try_next().await? {
        last = last.max(LogFileName::parse(&name).map(|parsed| (parsed.version(), name)));
        pause().await;
    }
    let newest = log.latest(&run.budget).await?;
    if let Some((version, name)) = last.filter(|(version, _)| *version > newest.version()) {
        bail!(
            Damaged,
            "its log ends at version {}, but '{LOG_FOLDER}/{name}' is of version {version}; \
             restore the commits between from a backup, or delete that file if they were dropped \
             on purpose",
            newest.version()
        );
    }
    Ok(newest)
}

/// Pushes to `anti_join` a version's live files, and the tombstones that may be after `cutoff`.
///
/// Checkpoints list no change files, and drop tombstones by the retention in force when they were
/// written. So the commits since the cutoff are read too. Returns how many tombstones are of files
/// outside the table's folder.
pub(super) async fn trace_retained(
    snapshot: &Arc<Snapshot>,
    cutoff: i64,
    anti_join: &mut PathAntiJoin,
    run: &Run,
) -> Result<u64> {
    let (store, mut outside) = (&snapshot.store, 0);
    let visit = |file: &FileAction| {
        outside += u64::from(file.removed && store.path_inside(&file.path).is_none());
        let state = if file.removed { PathState::Removed } else { PathState::Live };
        trace(file, state, file.deletion_timestamp.unwrap_or(0), store, anti_join)
    };
    for_each_file(snapshot, run, visit).await?;

    let Some(first) = first_later_file(store, cutoff).await? else { return Ok(outside) };
    let versions = first.max(oldest_version(store).await?)..=snapshot.version();
    let visit = |FileActionLine { remove, cdc, .. }| {
        remove.iter().chain(&cdc).try_for_each(|file| {
            let time = file.deletion_timestamp.unwrap_or(i64::MAX);
            trace(file, PathState::Removed, time, store, anti_join)
        })
    };
    for_each_line(store, versions, visit).await.map(|()| outside)
}

/// Pushes every file that the commits in `versions` name to `anti_join`, marked as needed.
pub(super) async fn trace_commits(
    store: &Store,
    versions: RangeInclusive<Version>,
    anti_join: &mut PathAntiJoin,
) -> Result<()> {
    let visit = |FileActionLine { add, remove, cdc }| {
        let mut files = add.iter().chain(&remove).chain(&cdc);
        files.try_for_each(|file| trace(file, PathState::Needed, 0, store, anti_join))
    };
    for_each_line(store, versions, visit).await
}

/// Calls `visit` with each live file and tombstone of a snapshot, without statistics.
pub(super) async fn for_each_file(
    snapshot: &Arc<Snapshot>,
    run: &Run,
    mut visit: impl FnMut(&FileAction) -> Result<()>,
) -> Result<()> {
    let replay = ReplayExec { stats: false, tombstones: true, ..snapshot.replay() };
    let mut files = run.stream(replay.over(vec![]))?;
    while let Some(files) = files.try_next().await? {
        FileRows(&files).actions().try_for_each(|file| visit(&file))?;
    }
    Ok(())
}

pub(super) async fn for_each_line(
    store: &Store,
    versions: RangeInclusive<Version>,
    mut visit: impl FnMut(FileActionLine) -> Result<()>,
) -> Result<()> {
    let mut commits = CommitReader::open_each(store, versions);
    while let Some(mut commit) = commits.try_next().await? {
        while let Some(lines) = commit.next().await? {
            lines.into_iter().try_for_each(&mut visit)?;
        }
    }
    Ok(())
}

/// Pushes the paths of a data file and of its deletion vector file to `anti_join`.
fn trace(
    file: &FileAction,
    state: PathState,
    time: i64,
    store: &Store,
    anti_join: &mut PathAntiJoin,
) -> Result<()> {
    for logged in std::iter::once(&file.path).chain(&file.vector_path()?) {
        match store.whereabouts(logged) {
            CandidatePaths::At(path) => anti_join.push(PathRecord::new(path, state, time))?,
            CandidatePaths::AnyOf(paths) => {
                let state =
                    if matches!(state, PathState::Live) { PathState::Needed } else { state };
                for path in paths {
                    anti_join.push(PathRecord::new(path, state, time))?;
                }
            }
        }
    }
    Ok(())
}
