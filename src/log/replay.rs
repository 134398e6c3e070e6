//! Replaying the log as a stream of file rows.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StringBuilder};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::physical_plan::metrics::Count;
use futures::TryStreamExt;
use parking_lot::Mutex;
use serde::Deserialize;

use super::checkpoint::{self, Column};
use super::commit::CommitReader;
use super::files::Checkpoint;
use super::{Insert, ReadSet, Seen, Snapshot, write_key};
use crate::exec::{Batches, Emitter, Operator, Run, for_each, produce};
use crate::memory::{Budget, Sorter, batch};
use crate::protocol::action::FileAction;
use crate::protocol::file_rows::{self, FileRows};
use crate::storage::parquet::ParquetFile;

/// Chooses among live files while the log is replayed.
pub(crate) trait FileFilter: fmt::Display + Send + Sync {
    fn keep(&self, files: &RecordBatch) -> Result<BooleanBuffer>;
}

/// Produces a row for each live file of a snapshot, in no fixed order.
///
/// # Algorithm
///
/// Commits are read newest first. The first action seen for a `(path, deletion vector)` key
/// decides it, and the key goes into a set. Then the checkpoint's row groups stream past that set
/// in parallel, each filtered in the task that decoded it. Dropping the stream stops the replay.
///
/// # When memory runs out
///
/// The set holds at most a quarter of the limit. When it is refused, it stops growing. Every later
/// action that it does not decide goes through a stable external sort by key, which leaves the
/// newest action of each key first.
pub(crate) struct Replay {
    pub snapshot: Arc<Snapshot>,
    /// Whether anything needs the statistics, which are most of a checkpoint's bytes.
    pub stats: bool,
    /// Whether to produce the tombstones too.
    pub tombstones: bool,
    pub filter: Option<Arc<dyn FileFilter>>,
}

impl Replay {
    /// The live files, with their statistics.
    pub(crate) fn of(snapshot: &Arc<Snapshot>) -> Self {
        Self { snapshot: Arc::clone(snapshot), stats: true, tombstones: false, filter: None }
    }

    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        let budget = run.budget.clone();
        let (files_seen, files_pruned) = (run.counter("files_seen"), run.counter("files_pruned"));
        let overflow = Mutex::default();
        let reads = run.extension::<ReadSet>().filter(|reads| reads.watch(&self));
        let state = Arc::new(State {
            replay: self,
            budget,
            output,
            overflow,
            reads,
            files_seen,
            files_pruned,
        });
        let seen = state.replay_commits().await?;
        state.replay_checkpoint(Arc::new(seen)).await?;
        state.resolve_overflow().await
    }
}

#[derive(Deserialize)]
struct FileLine {
    add: Option<FileAction>,
    remove: Option<FileAction>,
}

struct State {
    replay: Arc<Replay>,
    budget: Budget,
    output: Emitter,
    /// The actions that the set could not decide, once it has been refused memory.
    overflow: Mutex<Option<Sorter>>,
    reads: Option<Arc<ReadSet>>,
    files_seen: Count,
    files_pruned: Count,
}

impl State {
    async fn replay_commits(&self) -> Result<Seen> {
        let Snapshot { store, segment, .. } = &*self.replay.snapshot;
        let (mut seen, mut key) = (Seen::new(&self.budget), String::new());
        let (mut decided, mut undecided) = (vec![], vec![]);
        // The first batch leaves at once, for the sake of LIMIT. Later ones grow.
        let (mut bytes, mut batch_bytes) = (0, 1);
        let files = segment.json_files().chain(segment.checkpoint.and_then(Checkpoint::as_json));
        let mut commits = CommitReader::<FileLine>::open_each(store, files);
        while let Some(mut commit) = commits.try_next().await? {
            while let Some(lines) = commit.next().await? {
                for FileLine { add, remove } in lines {
                    let remove = remove.map(|action| FileAction { removed: true, ..action });
                    for mut action in add.into_iter().chain(remove) {
                        action.stats.take_if(|_| action.removed || !self.replay.stats);
                        write_key(&mut key, &action.path, action.deletion_vector.as_ref());
                        bytes += action.memory_size();
                        match seen.insert(&key) {
                            Insert::New => decided.push(action),
                            Insert::Duplicate => {}
                            Insert::Refused => undecided.push(action),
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
        self.emit(file_rows::encode(&std::mem::take(decided))?).await
    }

    async fn replay_checkpoint(self: &Arc<Self>, seen: Arc<Seen>) -> Result<()> {
        let Snapshot { store, segment, .. } = &*self.replay.snapshot;
        let Some(found) = segment.checkpoint else { return Ok(()) };
        let mut has_sidecars = found.as_json().is_some();
        for path in found.paths().filter(|_| found.as_json().is_none()) {
            let file = checkpoint::open(store, &path, &self.budget).await?;
            has_sidecars |= checkpoint::may_have_sidecars(&file)?;
            self.replay_file(&file, &seen).await?;
        }
        if has_sidecars {
            for path in checkpoint::sidecars(store, found, &self.budget).await?.into_texts() {
                self.replay_file(&checkpoint::open(store, &path?, &self.budget).await?, &seen)
                    .await?;
            }
        }
        Ok(())
    }

    async fn replay_file(
        self: &Arc<Self>,
        file: &Arc<ParquetFile>,
        seen: &Arc<Seen>,
    ) -> Result<()> {
        let (Replay { stats, tombstones, .. }, schema) = (&*self.replay, file_rows::schema());
        let is_plain = |field: &str| field != "stats" && schema.index_of(field).is_ok();
        let parsed = *stats && checkpoint::needs_parsed_stats(file);
        let is_stats =
            |field: &str| *stats && field == "stats" || parsed && field == checkpoint::PARSED_STATS;
        let adds = Column::find(file, checkpoint::ADD, |field| is_plain(field) || is_stats(field))?;
        let removes = match tombstones {
            true => Column::find(file, checkpoint::REMOVE, is_plain)?,
            false => None,
        };
        let mut groups = vec![];
        for column in adds.into_iter().chain(removes).map(Arc::new) {
            groups.extend(column.groups().into_iter().map(|group| (Arc::clone(&column), group)));
        }
        let largest = groups.iter().map(|(c, group)| c.reader_bytes(*group, &self.budget)).max();
        let workers = self.budget.workers(self.budget.share(8), largest.unwrap_or(0));
        let (state, seen) = (Arc::clone(self), Arc::clone(seen));
        for_each(groups, workers, move |(column, group)| {
            let (state, seen) = (Arc::clone(&state), Arc::clone(&seen));
            async move { state.replay_row_group(&column, group, &seen).await }
        })
        .await
    }

    async fn replay_row_group(&self, column: &Column, group: usize, seen: &Seen) -> Result<()> {
        let mut reader = column.read(group, &self.budget);
        let has_overflowed = self.overflow.lock().is_some();
        while let Some(batch) = reader.next().await? {
            let mut files = column
                .to_file_rows(&batch, self.replay.snapshot.definition.schema.physical.fields())?;
            if !seen.is_empty() {
                let unseen: BooleanBuffer = map_keys(&files, |key| !seen.contains(key)).collect();
                files = batch::select(&files, unseen)?;
            }
            if has_overflowed {
                // Nothing is older than the checkpoint, so what is pruned from it hides nothing.
                self.defer(self.prune(files)?)?;
            } else {
                self.emit(files).await?;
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
                let (cap, key) = (self.budget.share(8), vec![keyed.num_columns() - 1]);
                overflow.insert(Sorter::try_new(&self.budget, cap, keyed.schema_ref(), key)?)
            }
        };
        sorter.push(keyed)
    }

    async fn resolve_overflow(&self) -> Result<()> {
        let Some(sorter) = self.overflow.lock().take() else { return Ok(()) };
        for files in sorter.finish_first_of_each_key().await? {
            self.emit(files?).await?;
        }
        Ok(())
    }

    /// Drops the files that the filter rules out, and counts them.
    fn prune(&self, files: RecordBatch) -> Result<RecordBatch> {
        let Some(filter) = self.replay.filter.as_ref().filter(|_| files.num_rows() > 0) else {
            return Ok(files);
        };
        let kept = batch::select(&files, filter.keep(&files)?)?;
        self.files_seen.add(files.num_rows() - kept.num_rows());
        self.files_pruned.add(files.num_rows() - kept.num_rows());
        // A few survivors would otherwise keep whole pages of statistics alive.
        batch::compact(kept)
    }

    /// Emits actions that are the newest of their keys.
    async fn emit(&self, mut files: RecordBatch) -> Result<()> {
        if !self.replay.tombstones {
            files = batch::select(&files, !FileRows(&files).removed().values())?;
        }
        self.reads.iter().for_each(|reads| reads.meet(&self.replay, &files));
        let files = self.prune(files)?;
        self.files_seen.add(files.num_rows());
        self.reads.iter().try_for_each(|reads| reads.record(&files))?;
        self.output.emit(files).await
    }
}

fn map_keys<T>(files: &RecordBatch, mut map: impl FnMut(&str) -> T) -> impl Iterator<Item = T> {
    let (rows, mut key) = (FileRows(files), String::new());
    (0..files.num_rows()).map(move |row| {
        write_key(&mut key, rows.path(row), rows.deletion_vector(row).as_ref());
        map(&key)
    })
}

impl Operator for Replay {
    const NAME: &'static str = "WeirReplayExec";

    fn schema(&self) -> SchemaRef {
        file_rows::schema()
    }

    fn table(&self) -> Option<&str> {
        Some(self.snapshot.store.name())
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| self.run(run, output))])
    }
}

impl fmt::Display for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "table={}, version={}", self.snapshot.store.name(), self.snapshot.version())?;
        self.filter.iter().try_for_each(|filter| write!(f, ", prune=[{filter}]"))
    }
}
