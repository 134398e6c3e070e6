//! Finding the files in a table's folder that none of its snapshots has.

use std::io;
use std::time::Duration;

use datafusion::error::{DataFusionError, Result};
use futures::TryStreamExt;
use memchr::memmem;

use super::expire::check_may_delete;
use crate::engine::exec::Run;
use crate::engine::memory::Budget;
use crate::error::{ErrorKind, bail, error};
use crate::iceberg::catalog::CatalogTable;
use crate::iceberg::manifest::{Manifest, read_entries, read_manifests};
use crate::iceberg::metadata_file::{MetadataFile, MetadataText};
use crate::iceberg::spec::{Snapshot, TableMetadata};
use crate::maintain::{DeletionList, PathAntiJoin, PathRecord, PathState, Retention};
use crate::pause::pause;
use crate::storage::{CandidatePaths, file_name, is_hidden, is_metadata_file};
use crate::table::millis_ago;

/// A younger file may belong to a write that has yet to commit. Java's default is the same.
const MIN_AGE: Duration = Duration::from_secs(3 * 24 * 3600);

/// The only folders that are searched, and how the files that may go from them end.
const FOLDERS: [&str; 2] = ["data", "metadata"];
const ENDINGS: [&str; 6] = [".parquet", ".puffin", ".avro", ".orc", ".stats", ".tmp"];

const DELTA_LOG: &str = "_delta_log";

const END_BYTES: u64 = 1 << 10;

/// How old a file must be to go. Only `force` can make that less than [`MIN_AGE`].
pub(super) fn retention_of(retention: Retention, table: &TableMetadata) -> Result<Duration> {
    check_may_delete(table)?;
    match retention.asked {
        Some(asked) if asked < MIN_AGE && !retention.is_forced => bail!(
            InvalidInput,
            "a retention of {} hours is shorter than 72, and could delete the files of a write that \
             is running; if none is, add force => true",
            asked.as_secs_f64() / 3600.0
        ),
        asked => Ok(asked.unwrap_or(MIN_AGE)),
    }
}

/// Joins a listing of the table's folder with all that its metadata names.
///
/// The listing comes first, so a file that is committed meanwhile is either named or not listed.
/// Nothing is given for deletion if a file of the current snapshot is missing, or if the folder has
/// the metadata of another table.
pub(super) async fn find(
    table: &CatalogTable,
    retention: Retention,
    run: &Run,
) -> Result<DeletionList> {
    let (first, budget) = (table.latest().await?, &run.budget);
    let (store, cutoff) = (first.store(), millis_ago(retention_of(retention, &first.table)?));
    let mut join = PathAntiJoin::try_new(budget)?;
    if let Some((path, _)) = store.everything(DELTA_LOG, |_| false)?.try_next().await? {
        return Err(other_table(&format!("{DELTA_LOG}/{path}")));
    }
    for folder in FOLDERS {
        let mut listed = store.everything(folder, |_| true)?;
        while let Some((path, info)) = listed.try_next().await? {
            let path = format!("{folder}/{path}");
            if path.split('/').any(|own| own == DELTA_LOG) {
                return Err(other_table(&path));
            }
            join.push(PathRecord::listed(path, info))?;
            pause().await;
        }
    }
    let current = table.same_as(&first).await?;
    if current.table.location != first.table.location {
        bail!(Conflict, "it was moved during the vacuum; nothing was deleted, so run that again");
    }
    Tracer { table: &current, join: &mut join, budget }.trace().await?;

    let mut orphans = PathAntiJoin::try_new(budget)?;
    for record in join.finish().await? {
        let record = record?;
        let (name, is_named) = (file_name(&record.path), record.is_needed(i64::MAX));
        if is_named && !record.is(PathState::Listed) {
            if record.is(PathState::Live) && store.object(&record.path)?.head().await?.is_none() {
                bail!(
                    Damaged,
                    "its current snapshot needs '{}', which is missing, so its metadata cannot say \
                     what is safe to delete; restore the file from a backup",
                    record.path
                );
            }
            if let Some(real) = store.behind_links(&record.path) {
                orphans.push(PathRecord::new(real, PathState::Needed, 0))?;
            }
        } else if !is_named && is_metadata_file(name) {
            check_is_own(&record, &current, budget).await?;
            orphans.push(record)?;
        } else if !is_named
            && ENDINGS.iter().any(|end| name.ends_with(end))
            && (name.ends_with(".tmp") || !is_hidden(name))
        {
            orphans.push(record)?;
        }
        pause().await;
    }
    let mut expired = DeletionList::new(budget);
    for record in orphans.finish().await? {
        let record = record?;
        if record.is_expired(cutoff) {
            expired.push(record)?;
        }
    }
    Ok(expired)
}

/// Refuses a metadata file of another table, whose files would look like orphans.
async fn check_is_own(file: &PathRecord, table: &MetadataFile, budget: &Budget) -> Result<()> {
    let (path, object) = (&file.path, table.store().object(&file.path)?);
    // Writers put the table's id near one end, which spares reading most files whole.
    let id = format!("\"{}\"", table.table.table_uuid.as_deref().unwrap_or("no id"));
    for end in [file.size.saturating_sub(END_BYTES)..file.size, 0..file.size.min(END_BYTES)] {
        if object.read(end).await.is_ok_and(|bytes| memmem::find(&bytes, id.as_bytes()).is_some()) {
            return Ok(());
        }
    }
    let other = match MetadataText::read(object.clone(), budget).await {
        Ok(text) => text.table.table_uuid != table.table.table_uuid,
        // A writer that lost its race may have deleted it, or died while writing it.
        Err(error)
            if ErrorKind::of(&error) == Some(ErrorKind::Damaged)
                || object.head().await?.is_none() =>
        {
            false
        }
        Err(error) => return Err(error),
    };
    if other { Err(other_table(path)) } else { Ok(()) }
}

fn other_table(path: &str) -> DataFusionError {
    error!(
        InvalidInput,
        "'{path}' is the metadata of another table in its folder, whose files a vacuum would \
         delete; if that table is gone, delete its metadata files"
    )
}

/// Records every file that a table's metadata leads to.
struct Tracer<'a> {
    table: &'a MetadataFile,
    join: &'a mut PathAntiJoin,
    budget: &'a Budget,
}

impl Tracer<'_> {
    async fn trace(&mut self) -> Result<()> {
        let (file, metadata) = (self.table, &self.table.table);
        let statistics = metadata.statistics.iter().chain(&metadata.partition_statistics);
        let named = (file.identity.iter())
            .chain(metadata.metadata_log.iter().map(|own| &own.metadata_file))
            .chain(statistics.map(|own| &own.statistics_path));
        for path in named {
            self.keep(path, PathState::Needed)?;
        }
        // Snapshots share most of their manifests, so those are sorted, and each is read once.
        let mut manifests = PathAntiJoin::try_new(self.budget)?;
        for snapshot in &metadata.snapshots {
            self.trace_list(snapshot, &mut manifests).await?;
        }
        for manifest in manifests.finish().await? {
            let manifest = manifest?;
            let state =
                if manifest.is(PathState::Live) { PathState::Live } else { PathState::Needed };
            let (path, spec_id, files) =
                serde_json::from_str(&manifest.path).map_err(io::Error::from)?;
            self.trace_manifest(Manifest { path, spec_id, files, ..Manifest::default() }, state)
                .await?;
        }
        Ok(())
    }

    async fn trace_list(
        &mut self,
        snapshot: &Snapshot,
        manifests: &mut PathAntiJoin,
    ) -> Result<()> {
        let is_current = Some(snapshot.snapshot_id) == self.table.table.current_snapshot_id;
        let state = if is_current { PathState::Live } else { PathState::Needed };
        snapshot.manifest_list.iter().try_for_each(|path| self.keep(path, state))?;
        let mut listed = read_manifests(snapshot, &self.table.paths, self.budget)?;
        while let Some(Manifest { path, spec_id, files, .. }) = listed.try_next().await? {
            let key = serde_json::to_string(&(path, spec_id, files)).map_err(io::Error::from)?;
            manifests.push(PathRecord::new(key, state, 0))?;
        }
        Ok(())
    }

    async fn trace_manifest(&mut self, manifest: Manifest, state: PathState) -> Result<()> {
        self.keep(&manifest.path, state)?;
        let mut batches =
            read_entries(manifest, &self.table.table, &self.table.paths, self.budget)?;
        while let Some(entries) = batches.try_next().await? {
            entries.live.iter().try_for_each(|&row| self.keep(entries.path(row)?, state))?;
            pause().await;
        }
        Ok(())
    }

    fn keep(&mut self, recorded: &str, state: PathState) -> Result<()> {
        match self.table.store().whereabouts(&self.table.paths.logged(recorded)?) {
            CandidatePaths::At(path) => self.join.push(PathRecord::new(path, state, 0)),
            CandidatePaths::AnyOf(paths) => paths
                .into_iter()
                .try_for_each(|path| self.join.push(PathRecord::new(path, PathState::Needed, 0))),
        }
    }
}
