//! One pass over a snapshot's log, which finds the newest action of each file.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StringBuilder};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::error::Result;
use futures::TryStreamExt;
use parking_lot::Mutex;
use serde::Deserialize;

use super::checkpoint::{self, ActionColumn, StatsRequest};
use super::commit::CommitReader;
use super::files::{Checkpoint, JsonFile};
use super::seen::{Insertion, SeenFiles, write_key};
use super::snapshot::Snapshot;
use crate::delta::protocol::checksum::Totals;
use crate::engine::exec::for_each;
use crate::engine::memory::{Budget, Share, Sorter, batch};
use crate::storage::ParquetFile;
use crate::table::{FileAction, FileRows, file_rows};

/// Receives the file actions that a replay pass finds. Several tasks call it at once.
pub(super) trait ReplaySink: Send + Sync + 'static {
    fn stats(&self) -> StatsRequest<'_>;

    /// Whether to deliver the checkpoint's tombstones. Those in commits are always delivered.
    fn wants_tombstones(&self) -> bool {
        false
    }

    /// Announces that a checkpoint file with up to this many `add` actions is about to be read.
    fn expect(&self, _files: u64) {}

    /// Drops the files that the sink does not want, before they go to the external sort.
    fn prune(&self, files: RecordBatch) -> Result<RecordBatch> {
        Ok(files)
    }

    /// Takes actions that are the newest of their keys.
    fn take(&self, files: RecordBatch) -> impl Future<Output = Result<()>> + Send;
}

/// A line of a commit, parsed only for its file action.
#[derive(Deserialize)]
pub(super) struct FileLine {
    pub add: Option<FileAction>,
    pub remove: Option<FileAction>,
}

/// The state of one replay of a snapshot's log. [`run`](super::replay::run) gives the algorithm.
pub(super) struct ReplayPass<S> {
    pub snapshot: Arc<Snapshot>,
    pub budget: Budget,
    /// Sorts by key the actions that `SeenFiles` could not decide, once it has been refused memory.
    overflow: Mutex<Option<Sorter>>,
    /// The totals of the live files so far, if they are being counted to check the `.crc`.
    totals: Mutex<Option<Totals>>,
    pub sink: S,
}

impl<S: ReplaySink> ReplayPass<S> {
    pub(super) fn new(snapshot: &Arc<Snapshot>, sink: S, budget: &Budget) -> Arc<Self> {
        Arc::new(Self {
            snapshot: Arc::clone(snapshot),
            budget: budget.clone(),
            overflow: Mutex::default(),
            totals: Mutex::default(),
            sink,
        })
    }

    /// Replays the whole log. With `is_counted`, returns the totals of the live files, unless the
    /// sink pruned some before they could be counted.
    pub(super) async fn run(self: &Arc<Self>, is_counted: bool) -> Result<Option<Totals>> {
        *self.totals.lock() = is_counted.then_some(Totals::EMPTY);
        let segment = &self.snapshot.segment;
        let files = segment.json_files().chain(segment.checkpoint.and_then(Checkpoint::as_json));
        let seen = self.replay_commits(files).await?;
        self.replay_checkpoint(Arc::new(seen)).await?;
        self.resolve_overflow().await?;
        Ok(*self.totals.lock())
    }

    /// Adds actions that are the newest of their keys to the totals, and gives them to the sink.
    async fn deliver(&self, files: RecordBatch) -> Result<()> {
        if let Some(totals) = &mut *self.totals.lock() {
            *totals = totals.plus(Totals::of_live(&files));
        }
        self.sink.take(files).await
    }

    /// Replays only these JSON files, newest first. Returns the keys seen, if all fit in memory.
    pub(super) async fn run_over(
        &self,
        files: impl Iterator<Item = JsonFile> + Send,
    ) -> Result<Option<SeenFiles>> {
        let seen = self.replay_commits(files).await?;
        Ok(self.overflow.lock().is_none().then_some(seen))
    }

    async fn replay_commits(
        &self,
        files: impl Iterator<Item = JsonFile> + Send,
    ) -> Result<SeenFiles> {
        let wants_stats = self.sink.stats().wants_any();
        let (mut seen, mut key) = (SeenFiles::new(&self.budget), String::new());
        let (mut decided, mut undecided) = (vec![], vec![]);
        // The first batch is emitted at once, so that a LIMIT can finish early. Later ones grow.
        let (mut bytes, mut batch_bytes) = (0, 1);
        let mut commits = CommitReader::<FileLine>::open_each(&self.snapshot.store, files);
        while let Some(mut commit) = commits.try_next().await? {
            while let Some(lines) = commit.next().await? {
                for FileLine { add, remove } in lines {
                    let remove = remove.map(|action| FileAction { removed: true, ..action });
                    for mut action in add.into_iter().chain(remove) {
                        action.stats.take_if(|_| action.removed || !wants_stats);
                        write_key(&mut key, &action.path, action.deletion_vector.as_ref());
                        bytes += action.memory_size();
                        match seen.insert(&key) {
                            Insertion::New => decided.push(action),
                            Insertion::Duplicate => {}
                            Insertion::Refused => undecided.push(action),
                        }
                    }
                }
                if bytes >= batch_bytes {
                    self.flush(&mut decided, &mut undecided).await?;
                    (bytes, batch_bytes) = (0, (2 * bytes).min(self.budget.batch_bytes()));
                }
            }
        }
        self.flush(&mut decided, &mut undecided).await?;
        Ok(seen)
    }

    async fn flush(
        &self,
        decided: &mut Vec<FileAction>,
        undecided: &mut Vec<FileAction>,
    ) -> Result<()> {
        if !undecided.is_empty() {
            self.defer(file_rows::encode(&std::mem::take(undecided))?)?;
        }
        self.deliver(file_rows::encode(&std::mem::take(decided))?).await
    }

    async fn replay_checkpoint(self: &Arc<Self>, seen: Arc<SeenFiles>) -> Result<()> {
        let Snapshot { store, segment, .. } = &*self.snapshot;
        let Some(found) = segment.checkpoint else { return Ok(()) };
        let mut has_sidecars = found.as_json().is_some();
        for path in found.paths().filter(|_| found.as_json().is_none()) {
            let file = checkpoint::open(store, &path, &self.budget).await?;
            has_sidecars |= checkpoint::may_have_sidecars(&file)?;
            self.replay_file(&file, &seen).await?;
        }
        if has_sidecars {
            for path in checkpoint::sidecars(store, found, &self.budget).await?.into_texts() {
                let file = checkpoint::open(store, &path?, &self.budget).await?;
                self.replay_file(&file, &seen).await?;
            }
        }
        Ok(())
    }

    async fn replay_file(
        self: &Arc<Self>,
        file: &Arc<ParquetFile>,
        seen: &Arc<SeenFiles>,
    ) -> Result<()> {
        let mut stats = self.sink.stats();
        if self.overflow.lock().is_some() {
            // Checkpoint rows will be sorted with rows from commits, so they need the same columns.
            stats = StatsRequest { json: stats.wants_any(), ..StatsRequest::default() };
        }
        let adds = ActionColumn::of_files(file, checkpoint::ADD, stats)?;
        self.sink.expect(adds.as_ref().map_or(0, ActionColumn::count));
        let removes = match self.sink.wants_tombstones() {
            true => ActionColumn::of_files(file, checkpoint::REMOVE, StatsRequest::default())?,
            false => None,
        };
        let mut groups = vec![];
        for column in adds.into_iter().chain(removes).map(Arc::new) {
            groups.extend(column.groups().into_iter().map(|group| (Arc::clone(&column), group)));
        }
        let largest = groups.iter().map(|(c, group)| c.reader_bytes(*group, &self.budget)).max();
        let workers =
            self.budget.workers(self.budget.share(Share::CheckpointScan), largest.unwrap_or(0));
        let (state, seen) = (Arc::clone(self), Arc::clone(seen));
        for_each(groups, workers, move |(column, group)| {
            let (state, seen) = (Arc::clone(&state), Arc::clone(&seen));
            async move { state.replay_row_group(&column, group, &seen).await }
        })
        .await
    }

    async fn replay_row_group(
        &self,
        column: &ActionColumn,
        group: usize,
        seen: &SeenFiles,
    ) -> Result<()> {
        let mut reader = column.read(group, &self.budget);
        let has_overflowed = self.overflow.lock().is_some();
        while let Some(batch) = reader.next().await? {
            let mut files =
                column.to_file_rows(&batch, self.snapshot.definition.schema.physical.fields())?;
            if !seen.is_empty() {
                files = batch::select(&files, unseen(&files, seen))?;
            }
            if has_overflowed {
                // Nothing is older than the checkpoint, so a pruned action supersedes no other.
                let (count, kept) = (files.num_rows(), self.sink.prune(files)?);
                self.totals.lock().take_if(|_| kept.num_rows() < count);
                self.defer(kept)?;
            } else {
                self.deliver(files).await?;
            }
        }
        Ok(())
    }

    /// Sends file rows to the sort, with their keys as a last column.
    fn defer(&self, files: RecordBatch) -> Result<()> {
        let mut keys = StringBuilder::new();
        map_keys(&files, |key| keys.append_value(key)).for_each(drop);
        let (schema, mut columns, _) = files.into_parts();
        let mut fields = schema.fields().to_vec();
        fields.push(Arc::new(Field::new("key", DataType::Utf8, false)));
        columns.push(Arc::new(keys.finish()));
        let keyed = RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?;

        let mut overflow = self.overflow.lock();
        let sorter = match &mut *overflow {
            Some(sorter) => sorter,
            None => {
                let cap = self.budget.share(Share::FileSort);
                let key = vec![keyed.num_columns() - 1];
                overflow.insert(Sorter::try_new(&self.budget, cap, keyed.schema_ref(), key)?)
            }
        };
        sorter.push(keyed)
    }

    async fn resolve_overflow(&self) -> Result<()> {
        let Some(sorter) = self.overflow.lock().take() else { return Ok(()) };
        for files in sorter.finish_first_of_each_key().await? {
            self.deliver(files?).await?;
        }
        Ok(())
    }
}

/// Which of `files` have keys that are not in `seen`.
pub(super) fn unseen(files: &RecordBatch, seen: &SeenFiles) -> BooleanBuffer {
    map_keys(files, |key| !seen.contains(key)).collect()
}

fn map_keys<T>(files: &RecordBatch, mut map: impl FnMut(&str) -> T) -> impl Iterator<Item = T> {
    let (rows, mut key) = (FileRows(files), String::new());
    (0..files.num_rows()).map(move |row| {
        write_key(&mut key, rows.path(row), rows.deletion_vector(row).as_ref());
        map(&key)
    })
}
