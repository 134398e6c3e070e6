//! DROP TABLE, UNDROP TABLE and PURGE for the tables of a warehouse.
//!
//! A dropped table's folder moves to `_dropped/<time>-<expiry>-<id>-<name>`. On a disk that is one
//! rename. An object store cannot rename, so the drop first puts a [marker](DROP_MARKER) in the
//! log, from which moment the table counts as dropped, and then moves each object. A purge starts
//! with a marker too. The next statement that needs the name finishes any interrupted work that a
//! marker shows. Each of these statements holds a [`FolderLock`], so none mistakes running work
//! for interrupted work.

use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::physical_plan::collect;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future, stream};
use itertools::Itertools;

use super::schema::{SchemaFolder, Stored};
use crate::delta::lease::FolderLock;
use crate::delta::log::{DROP_MARKER, LOG_FOLDER, Log, has_log, is_in_log};
use crate::delta::maintenance::DeleteTableExec;
use crate::delta::protocol::properties::Properties;
use crate::engine::exec::{Meter, Operator};
use crate::engine::memory::Budget;
use crate::error::{ErrorKind, bail, in_table};
use crate::provider::budget;
use crate::settings::Settings;
use crate::storage::{Publish, Store};
use crate::table::now_millis;
use crate::types::is_same_name;

const FOLDER: &str = "_dropped";
/// A marker's text during a purge. Any other marker names the table's folder in `_dropped`.
const PURGING: &str = "purging";
const MAX_MARKER_BYTES: u64 = 4 << 10;
/// The longest name that file systems allow.
const MAX_FOLDER_BYTES: usize = 255;
/// The most objects that S3 deletes in one request.
const MOVED_AT_ONCE: usize = 1000;

/// A folder in `_dropped`.
struct DroppedTable {
    folder: String,
    /// When its retention ends, in milliseconds since the epoch.
    expiry: i64,
    table: String,
}

impl DroppedTable {
    fn parse(folder: String) -> Option<Self> {
        let (_, expiry, _, table) = folder.splitn(4, '-').collect_tuple()?;
        let (expiry, table) = (expiry.parse().ok()?, table.to_owned());
        (!folder.contains(['/', '\\'])).then_some(Self { folder, expiry, table })
    }
}

/// Refuses to purge a live table `Orders` as `orders`, if a dropped table has that spelling.
pub(crate) async fn check_spelling(schema: &SchemaFolder, written: &str) -> Result<()> {
    let Some((live, _)) = schema.stored(written).filter(|(own, _)| own != written) else {
        return Ok(());
    };
    let folders = schema.folder.child(FOLDER)?.folders().await?;
    if folders.into_iter().filter_map(DroppedTable::parse).any(|entry| entry.table == written) {
        bail!(
            InvalidInput,
            "{written} could be the dropped table of that name, or the live table {live}; to \
             delete the live one, write \"{live}\" in quotes"
        );
    }
    Ok(())
}

/// Drops, undrops and purges the tables of one name in a schema, while holding the folder lock.
pub(crate) struct DropContext<'a> {
    schema: &'a SchemaFolder,
    name: &'a str,
    /// The folder of the live table.
    home: Store,
    trash: Store,
    state: &'a SessionState,
    budget: Budget,
    lock: FolderLock,
}

impl<'a> DropContext<'a> {
    /// Waits until no other statement is dropping or undropping one of the schema's tables.
    pub(crate) async fn begin(
        schema: &'a SchemaFolder,
        name: &'a str,
        state: &'a SessionState,
    ) -> Result<Self> {
        let (home, trash, budget) =
            (schema.store(name)?, schema.folder.child(FOLDER)?, budget(state));
        let lock = async {
            Settings::of(state.config_options()).check_writes()?;
            FolderLock::take(Arc::new(trash.same()), state.config().get_extension(), &budget).await
        };
        let lock = lock.await.map_err(|error| in_table(error, home.name()))?;
        let (home, trash) = (lock.fence(home), lock.fence(trash));
        Ok(Self { schema, name, home, trash, state, budget, lock })
    }

    pub(crate) async fn end(self) {
        self.lock.end().await;
    }

    /// Whether the table in `home` has a marker, which shows an unfinished drop or purge.
    pub(crate) async fn is_unfinished(home: &Store) -> Result<bool> {
        Ok(marker(home).await?.is_some())
    }

    /// Drops the live table, or finishes an interrupted drop. If there is neither, a purge deletes
    /// the dropped tables of this name. Returns whether there was anything to do.
    pub(crate) async fn run(&self, log: Option<&Log>, is_purge: bool) -> Result<bool> {
        let run = async {
            // Another statement may have dropped the table while this one waited for the lock.
            match (marker(&self.home).await?, log) {
                (Some(text), _) => {
                    self.finish().await?;
                    if let Some(entry) = DroppedTable::parse(text).filter(|_| is_purge) {
                        self.purge(self.trash.child(&entry.folder)?).await?;
                    }
                }
                (None, Some(_)) if !has_log(&self.home).await? => return Ok(false),
                (None, Some(log)) if is_purge => {
                    let _checkpoints = log.checkpointing.lock().await;
                    self.purge(self.home.same()).await?;
                }
                (None, Some(log)) => self.move_to_trash(log).await?,
                (None, None) => return Ok(is_purge && self.purge_earlier().await?),
            }
            Ok(true)
        };
        let was_there = run.await.map_err(|error| in_table(error, self.home.name()))?;
        self.purge_expired().await;
        Ok(was_there)
    }

    /// Moves the live table to `_dropped`. It can be undropped for its deleted-file retention.
    async fn move_to_trash(&self, log: &Log) -> Result<()> {
        self.check_no_inner_table().await?;
        let newest = log.latest(&self.budget).await;
        let retention = match newest.and_then(|own| own.definition.properties().file_retention()) {
            Err(error) if ErrorKind::of(&error) != Some(ErrorKind::Storage) => {
                tracing::warn!(%error, "a dropped table is kept for the default retention");
                Properties(&Default::default()).file_retention()?
            }
            retention => retention?,
        };
        let now = now_millis();
        let expiry = now.saturating_add(retention.as_millis().try_into().unwrap_or(i64::MAX));
        let folder = format!("{now}-{expiry}-{:08x}-{}", fastrand::u32(..), self.name);

        let _checkpoints = log.checkpointing.lock().await;
        if self.home.is_local() {
            if folder.len() > MAX_FOLDER_BYTES {
                bail!(TooLarge, "its name is too long to keep; rename its folder, or add PURGE");
            }
            let _meter = self.meter("drop");
            return self.home.rename(&self.trash.child(&folder)?).await;
        }
        self.mark(&self.home, &folder).await?;
        self.finish().await
    }

    /// Moves the live table, which is on a disk, to a folder that must be empty.
    pub(super) async fn move_to(&self, log: &Log, home: Store) -> Result<()> {
        if marker(&self.home).await?.is_some() || !has_log(&self.home).await? {
            bail!(NotFound, "another statement has dropped or renamed it");
        }
        self.check_no_inner_table().await?;
        clear_destination(&home).await?;
        let _checkpoints = log.checkpointing.lock().await;
        self.home.rename(&home).await
    }

    async fn check_no_inner_table(&self) -> Result<()> {
        let is_other_log = |(path, _): &(String, _)| {
            future::ready(!is_in_log(path) && path.split('/').any(|own| own == LOG_FOLDER))
        };
        let mut logs = self.home.everything("", |_| true)?.try_filter(is_other_log);
        if let Some((path, _)) = logs.try_next().await? {
            bail!(InvalidInput, "its folder holds another table, with '{path}'; move that first");
        }
        Ok(())
    }

    /// Purges the dropped tables of this name. Returns whether there were any.
    async fn purge_earlier(&self) -> Result<bool> {
        let entries = self.own_entries().await?;
        for entry in &entries {
            self.purge(self.trash.child(&entry.folder)?).await?;
        }
        Ok(!entries.is_empty())
    }

    /// Deletes the schema's dropped tables that are past their retention. A failure is a warning.
    async fn purge_expired(&self) {
        let purge = async {
            for entry in self.entries().await?.iter().filter(|own| own.expiry <= now_millis()) {
                let folder = self.trash.child(&entry.folder)?;
                if folder.is_link() || has_log(&folder).await? || marker(&folder).await?.is_some() {
                    self.purge(folder).await?;
                }
            }
            Ok::<_, DataFusionError>(())
        };
        if let Err(error) = purge.await {
            tracing::warn!(%error, "could not delete a dropped table whose retention has passed");
        }
    }

    /// Restores the last dropped table of this name, and returns the name as that table spells it.
    pub(crate) async fn undrop(&self) -> Result<String> {
        let Some(entry) = self.newest_restorable().await? else {
            bail!(
                NotFound,
                "there is no dropped table {} in '{}'; one is kept for its \
                 delta.deletedFileRetentionDuration, unless it is purged",
                self.name,
                self.schema.location()
            );
        };
        if let Some((_, stored)) = self.schema.stored(self.name) {
            let remedy = match stored {
                Stored::View => "DROP that view",
                Stored::Table(_) => {
                    "give that table another name, or delete it for good with PURGE"
                }
            };
            bail!(AlreadyExists, "the name {} is in use; before the UNDROP, {remedy}", self.name);
        }
        let from = self.trash.child(&entry.folder)?;
        let home = self.lock.fence(self.schema.store(&entry.table)?);
        let undrop = async {
            if home.is_local() {
                clear_destination(&home).await?;
                return from.rename(&home).await;
            }
            if !Self::is_unfinished(&home).await? {
                self.claim(&home, &entry).await?;
            }
            let meter = self.meter("undrop");
            let mut batches = path_batches(&from, |_| true)?;
            while let Some(paths) = batches.try_next().await? {
                from.copy_to(&home, &paths).await?;
                meter.add_files(paths.len());
            }
            unmark(&home).await
        };
        undrop.await.map_err(|error| in_table(error, home.name()))?;
        if !home.is_local()
            && let Err(error) = self.delete_copy(&from).await
        {
            tracing::warn!(%error, "the table is back, but its dropped copy was not deleted");
        }
        Ok(entry.table)
    }

    /// Puts a marker in the empty object-store folder that a table is being restored to. A racing
    /// `CREATE TABLE` checks for a marker after its commit, and this checks for a commit after
    /// writing the marker, so at least one sees the other.
    async fn claim(&self, home: &Store, entry: &DroppedTable) -> Result<()> {
        clear_destination(home).await?;
        self.mark(home, &entry.folder).await?;
        let is_empty = clear_destination(home).await;
        if is_empty.is_err() {
            unmark(home).await?;
        }
        is_empty
    }

    /// Finishes any drop or purge of the live table that was cut short.
    pub(super) async fn finish(&self) -> Result<()> {
        let Some(text) = marker(&self.home).await? else { return Ok(()) };
        let Some(entry) = DroppedTable::parse(text) else {
            return self.purge(self.home.same()).await;
        };
        let (to, meter) = (self.trash.child(&entry.folder)?, self.meter("drop"));
        // Other engines ignore the marker, so the log moves first, before any data file is missing.
        for is_wanted in [is_in_log, |_: &str| true] {
            let mut batches = path_batches(&self.home, is_wanted)?;
            while let Some(paths) = batches.try_next().await? {
                self.home.copy_to(&to, &paths).await?;
                meter.add_files(paths.len());
                self.home.delete(stream::iter(paths).boxed()).await?;
            }
        }
        unmark(&self.home).await
    }

    /// The newest dropped table of this name that is complete and within its retention.
    async fn newest_restorable(&self) -> Result<Option<DroppedTable>> {
        let is_current = |entry: &DroppedTable| entry.expiry > now_millis();
        match marker(&self.home).await?.and_then(DroppedTable::parse).filter(is_current) {
            Some(half_moved) => return Ok(Some(half_moved)),
            None => self.finish().await?,
        };
        for entry in self.own_entries().await?.into_iter().rev().filter(is_current) {
            let folder = self.trash.child(&entry.folder)?;
            if folder.is_link() || has_log(&folder).await? && marker(&folder).await?.is_none() {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }

    /// The schema's dropped tables, oldest first.
    async fn entries(&self) -> Result<Vec<DroppedTable>> {
        let folders = self.trash.folders().await?;
        Ok(folders.into_iter().sorted().filter_map(DroppedTable::parse).collect())
    }

    async fn own_entries(&self) -> Result<Vec<DroppedTable>> {
        let mut entries = self.entries().await?;
        entries.retain(|entry| is_same_name(&entry.table, self.name));
        Ok(entries)
    }

    /// Deletes a table's own files. If the folder is a symbolic link, only the link is deleted.
    async fn purge(&self, folder: Store) -> Result<()> {
        if folder.is_link() {
            return folder.remove_link();
        }
        self.mark(&folder, PURGING).await?;
        let log = Log::of_dropped(folder);
        collect(DeleteTableExec { log: log.clone() }.over(vec![]), self.state.task_ctx()).await?;
        unmark(&log.store).await?;
        match log.store.child(LOG_FOLDER)? {
            link if link.is_link() => link.remove_link()?,
            _ => log.store.remove_if_empty(LOG_FOLDER),
        }
        log.store.remove_root_if_empty();
        Ok(())
    }

    /// Deletes an object-store folder whose objects have all been copied elsewhere.
    async fn delete_copy(&self, folder: &Store) -> Result<()> {
        self.mark(folder, PURGING).await?;
        let mut batches = path_batches(folder, |_| true)?;
        while let Some(paths) = batches.try_next().await? {
            folder.delete(stream::iter(paths).boxed()).await?;
        }
        unmark(folder).await
    }

    /// Puts a marker in a table's log. Fails if the log already has a marker with other text.
    async fn mark(&self, folder: &Store, text: &str) -> Result<()> {
        folder.check_fence()?;
        let is_made =
            folder.put(DROP_MARKER, text.as_bytes(), Publish::IfAbsent, &self.budget).await?;
        if !is_made && marker(folder).await?.as_deref() != Some(text) {
            bail!(Conflict, "another statement is dropping it; run this one again");
        }
        Ok(())
    }

    fn meter(&self, step: &'static str) -> Meter {
        Meter::start(self.state.config(), step, self.home.name())
    }
}

/// Removes the empty folders at an UNDROP's destination, and fails if it holds other files.
async fn clear_destination(home: &Store) -> Result<()> {
    let mut found = home.everything("", |_| true)?;
    while let Some((path, info)) = found.try_next().await? {
        // In an object store, an empty object may stand for a folder.
        let is_harmless = info.size == 0 || path.ends_with(".tmp") || path == DROP_MARKER;
        if path.ends_with('/') {
            home.remove_if_empty(&path);
        } else if home.is_local() || !is_harmless {
            bail!(AlreadyExists, "its folder holds other files, such as '{path}'; move them");
        }
    }
    Ok(())
}

/// The text of a table's drop marker, if it has one.
async fn marker(folder: &Store) -> Result<Option<String>> {
    let object = folder.object(DROP_MARKER)?;
    let Some(info) = object.head().await? else { return Ok(None) };
    let bytes = object.read(0..info.size.min(MAX_MARKER_BYTES)).await?;
    let text = String::from_utf8_lossy(&bytes).into_owned();
    if text != PURGING && DroppedTable::parse(text.clone()).is_none() {
        bail!(
            Damaged,
            "'{object}' is not as DROP TABLE writes it; delete it to have the table back"
        );
    }
    Ok(Some(text))
}

async fn unmark(folder: &Store) -> Result<()> {
    folder.delete(stream::iter([DROP_MARKER.to_owned()]).boxed()).await
}

/// The paths in a folder that pass `is_wanted`, in batches, without the marker.
fn path_batches(
    folder: &Store,
    is_wanted: fn(&str) -> bool,
) -> Result<BoxStream<'static, Result<Vec<String>>>> {
    let paths = folder.everything("", |_| true)?.map_ok(|(path, _)| path);
    let paths = paths.try_filter(move |path| future::ready(path != DROP_MARKER && is_wanted(path)));
    Ok(paths.chunks(MOVED_AT_ONCE).map(Result::from_iter).boxed())
}
