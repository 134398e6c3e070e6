//! Carrying out a statement's changes to each file.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::runtime::{JoinSet, SpawnedTask};
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_plan::metrics::Count;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::edits::{Edits, Overlay};
use super::matched_files::{MatchedFile, MatchedFiles, MatchedRows};
use super::patch::{Patch, Patcher};
use super::update_strategy::{FileChangeSize, UpdateStrategy};
use crate::dml::expr::show;
use crate::engine::exec::{Batches, Emitter, Run, joined};
use crate::engine::memory::{Budget, Reservation, Share};
use crate::error::error;
use crate::pause::pause;
use crate::scan::{FileReader, FileTask, WhichRows, read_in_order};
use crate::settings::UpdateMethod;
use crate::storage::NewFiles;
use crate::table::{ActionSink, ChangeType, FileAction, RowCounter, TableSnapshot};
use crate::write::{ChangeFileBuffer, VectorWriter, stored_rows};

/// So many old vectors are fetched at once, however few cores there are.
const MIN_FILES_AT_ONCE: usize = 8;
/// A smaller vector takes less time to merge than a task takes to start.
const MIN_TASK_BYTES: usize = 16 << 10;

/// Removes each marked file from the table, and puts back what is left of it in one of three
/// [`UpdateStrategy`]s. Rows that are to be written whole go to the caller, in the order of their files.
pub(super) struct FileChanges {
    pub counter: Arc<RowCounter>,
    pub base: Arc<TableSnapshot>,
    pub new_files: Arc<NewFiles>,
    pub budget: Budget,
    /// The columns to show of a row that was marked twice, unless that is allowed.
    pub key_columns: Option<Vec<usize>>,
    /// Where the changed rows go, if the commit has change files.
    pub feed: Option<Arc<ChangeFileBuffer>>,
    /// Reads whole rows, and their places too if files come with edits.
    pub reader: Arc<FileReader>,
    /// The columns of whole rows.
    pub schema: SchemaRef,
    /// Present if the statement is a partial update.
    pub patcher: Option<Arc<Patcher>>,
    pub method: UpdateMethod,
    pub files_by_strategy: [Count; 3],
}

/// A file, and what is to become of it.
struct PlannedFile {
    action: FileAction,
    strategy: UpdateStrategy,
    /// Its deleted rows, old and new, and those that are updated.
    hidden: RoaringTreemap,
    stored_rows: u64,
    edits: Option<Arc<Edits>>,
    patch: Option<Box<Patch>>,
    _memory: Reservation,
    /// Its part of the room for files that are planned ahead.
    _room: Option<OwnedSemaphorePermit>,
}

/// The `add` of a patch, its deleted rows if it has more than the old file, and all of its rows.
type Patched = (FileAction, Option<RoaringTreemap>, u64);

/// The state of [`FileChanges::run`] between the files that it yields to be read.
struct FileChangesInProgress {
    file_changes: Arc<FileChanges>,
    files: BoxStream<'static, Result<PlannedFile>>,
    actions: ActionSink,
    vectors: VectorWriter,
    patches: JoinSet<Result<Patched>>,
}

impl FileChanges {
    /// Changes the files. It counts every marked row as deleted, even if it is updated.
    pub(crate) async fn run(
        self,
        files: MatchedFiles,
        rows: Emitter,
        actions: Emitter,
        run: Run,
    ) -> Result<()> {
        let this = Arc::new(self);
        let progress = FileChangesInProgress {
            files: Arc::clone(&this).plan_files(files),
            actions: ActionSink::new(actions, &this.budget),
            vectors: VectorWriter::try_new(
                &*this.base.definition,
                Arc::clone(&this.new_files),
                &this.budget,
            )?,
            patches: JoinSet::new(),
            file_changes: Arc::clone(&this),
        };
        let files =
            run.serial_stream(stream::try_unfold(progress, FileChangesInProgress::next_to_read));
        rows.forward(read_in_order(Arc::clone(&this.reader), files, this.budget.clone())).await
    }

    /// Plans the files, and keeps their order. Unless that reads their rows or footers, it works on
    /// several at once: as many as have room for their vectors, with each large one in its own task.
    fn plan_files(self: Arc<Self>, files: MatchedFiles) -> BoxStream<'static, Result<PlannedFile>> {
        if self.feed.is_some() || self.patcher.is_some() {
            return files.and_then(move |file| Arc::clone(&self).plan_file(file, None)).boxed();
        }
        let at_once = self.budget.threads().max(MIN_FILES_AT_ONCE);
        let max_bytes = self.budget.share(Share::ReadAhead).min(i32::MAX as usize);
        let room = Arc::new(Semaphore::new(max_bytes));
        let start = move |file: MatchedFile| {
            let (this, room) = (Arc::clone(&self), Arc::clone(&room));
            async move {
                let bytes = file.action.vector_bytes() + file.matched_rows.rows.serialized_size();
                let permit = room.acquire_many_owned(bytes.min(max_bytes) as u32).await.ok();
                let planned = this.plan_file(file, permit);
                Ok(match bytes < MIN_TASK_BYTES {
                    true => planned.left_future(),
                    false => SpawnedTask::spawn(planned).map(joined).right_future(),
                })
            }
        };
        files.and_then(start).try_buffered(at_once).boxed()
    }

    /// This future is moved several times for each file, so its rare steps are boxed to keep it small.
    async fn plan_file(
        self: Arc<Self>,
        file: MatchedFile,
        _room: Option<OwnedSemaphorePermit>,
    ) -> Result<PlannedFile> {
        let MatchedFile {
            action,
            matched_rows: MatchedRows { rows, updated, repeated, edits },
            ..
        } = file;
        if let (Some(row), Some(key_columns)) = (repeated, &self.key_columns) {
            return Err(Box::pin(self.matched_twice(action, row, key_columns)).await?);
        }
        pause().await;
        let (marked_rows, updated_rows) = (rows.len(), updated.len());
        if let Some(feed) = &self.feed {
            self.record(feed, &action, &rows - &updated, None, ChangeType::Delete).await?;
            if edits.is_some() {
                self.record(feed, &action, updated.clone(), edits.clone(), ChangeType::AfterUpdate)
                    .await?;
            }
            self.record(feed, &action, updated, None, ChangeType::BeforeUpdate).await?;
        }
        let has_vectors = self.base.definition.writes_deletion_vectors()?;
        let hidden = self.base.deleted_rows(&action, &self.budget).await? | rows;
        let stored_rows = stored_rows(&self.base, &action, &hidden, &self.budget).await?;
        let others = stored_rows.saturating_sub(hidden.len());

        let share = |rows: u64| rows as f64 / (others + marked_rows) as f64;
        let strategy = |changed| {
            let (updated, marked) = (share(updated_rows), share(marked_rows));
            FileChangeSize { file_bytes: action.bytes(), updated, marked, changed }
                .strategy(self.method, has_vectors)
        };
        // A patch keeps every position, so it needs a vector for the rows that are gone.
        let may_patch = strategy(Some(0.0)) == UpdateStrategy::Patch
            && self.base.definition.allows_patches()
            && (has_vectors || hidden.len() == updated_rows);
        let patch = match (&self.patcher, &edits) {
            (Some(patcher), Some(edits)) if may_patch => {
                Box::pin(patcher.prepare(&action, edits)).await?
            }
            _ => None,
        };
        let strategy = match strategy(patch.as_ref().map(|patch| patch.changed_share)) {
            UpdateStrategy::Vector if others == 0 => UpdateStrategy::Rewrite,
            strategy => strategy,
        };
        self.files_by_strategy[strategy as usize].add(1);
        let mut counts = self.counter.counts();
        counts.deleted += marked_rows;
        counts.copied += if strategy == UpdateStrategy::Vector { 0 } else { others };
        counts.files_rewritten += u64::from(strategy == UpdateStrategy::Rewrite);
        let _memory = self.budget.hold("Weir deletion vector", hidden.serialized_size());
        let patch = patch.filter(|_| strategy == UpdateStrategy::Patch).map(Box::new);
        Ok(PlannedFile { action, strategy, hidden, stored_rows, edits, patch, _memory, _room })
    }

    async fn record(
        &self,
        feed: &ChangeFileBuffer,
        file: &FileAction,
        rows: RoaringTreemap,
        edits: Option<Arc<Edits>>,
        change: ChangeType,
    ) -> Result<()> {
        if !rows.is_empty() {
            let mut rows = self.read(
                Arc::clone(&self.reader),
                self.task(file.clone(), WhichRows::Only(rows), edits),
            );
            while let Some(rows) = rows.try_next().await? {
                feed.push(&rows, change)?;
            }
        }
        Ok(())
    }

    /// Some rows of a file, which include all that are edited, to be read whole.
    fn task(&self, file: FileAction, rows: WhichRows, edits: Option<Arc<Edits>>) -> FileTask {
        let revision =
            self.patcher.is_some().then(|| Overlay::revision(edits, Arc::clone(&self.schema)));
        FileTask::new(file, rows).revised(revision)
    }

    fn read(&self, reader: Arc<FileReader>, task: FileTask) -> Batches {
        read_in_order(reader, stream::iter([Ok(task)]).boxed(), self.budget.clone())
    }

    /// The error for a row that two source rows would change. It reads the row to show its key.
    async fn matched_twice(
        &self,
        action: FileAction,
        row: u64,
        key_columns: &[usize],
    ) -> Result<DataFusionError> {
        let reader = Arc::new(FileReader::try_new(&self.base, key_columns.to_vec())?);
        let task = FileTask::new(action, WhichRows::Only([row].into()));
        let key = self.read(reader, task).try_next().await?;
        let key = key.map(|key| show(&key)).transpose()?.unwrap_or_default();
        Ok(error!(
            InvalidInput,
            "more than one source row would change the target row ({key}); remove the duplicates \
             from the source, or add a condition that only one of them passes"
        ))
    }
}

impl FileChangesInProgress {
    /// Changes files, until one has rows that must be read and written again.
    async fn next_to_read(mut self) -> Result<Option<(FileTask, Self)>> {
        while let Some(file) = self.files.try_next().await? {
            self.actions.push(file.action.removal(true)).await?;
            if let Some(task) = self.change_file(file).await? {
                return Ok(Some((task, self)));
            }
        }
        self.await_patches(0).await?;
        self.vectors.finish().await?;
        self.actions.flush().await.map(|()| None)
    }

    async fn change_file(&mut self, file: PlannedFile) -> Result<Option<FileTask>> {
        let PlannedFile { action, strategy, mut hidden, stored_rows, edits, patch, .. } = file;
        if strategy == UpdateStrategy::Vector {
            let updated = edits.as_ref().map(|edits| WhichRows::Only(edits.rows.clone()));
            let task = updated.map(|rows| self.file_changes.task(action.clone(), rows, edits));
            return self.hide(action, hidden, stored_rows).await.map(|()| task);
        }
        // Edited rows stay in their places.
        edits.iter().for_each(|edits| hidden -= &edits.rows);
        let Some((patch, patcher)) = patch.zip(self.file_changes.patcher.clone()) else {
            let has_rows = hidden.len() < stored_rows;
            return Ok(
                has_rows.then(|| self.file_changes.task(action, WhichRows::Except(hidden), edits))
            );
        };
        self.await_patches(patcher.workers_for(&patch) - 1).await?;
        let hidden = Some(hidden).filter(|hidden| hidden.len() != action.deleted_rows());
        self.patches
            .spawn(async move { Ok((patcher.write(action, *patch).await?, hidden, stored_rows)) });
        Ok(None)
    }

    async fn hide(
        &mut self,
        file: FileAction,
        rows: RoaringTreemap,
        stored_rows: u64,
    ) -> Result<()> {
        match self.vectors.hide(file, rows, stored_rows).await? {
            Some(add) => self.actions.push(add).await,
            None => Ok(()),
        }
    }

    async fn await_patches(&mut self, at_most: usize) -> Result<()> {
        while self.patches.len() > at_most
            && let Some(outcome) = self.patches.join_next().await
        {
            match joined(outcome)? {
                (add, Some(hidden), stored_rows) => self.hide(add, hidden, stored_rows).await?,
                (add, None, _) => self.actions.push(add).await?,
            }
        }
        Ok(())
    }
}
