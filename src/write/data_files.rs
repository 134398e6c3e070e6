//! Writing row groups to data files of the target size, and emitting their `add` actions.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use datafusion::common::runtime::JoinSet;
use datafusion::error::Result;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use uuid::Uuid;

use super::bloom::BloomColumns;
use super::encode::{Encoder, PendingGroup, RowBuffer};
use super::open_file::OpenDataFile;
use super::parquet_file::ParquetWriter;
use crate::engine::exec::{Emitter, joined};
use crate::engine::memory::{Budget, Share};
use crate::storage::{MAX_FILE_BYTES, NewFiles, Upload, encode_path, file_name};
use crate::table::{
    ActionPurpose, FileAction, StatsEncoder, StringMap, TableDefinition, file_rows, now_millis,
    tags,
};

/// How many files may be waiting for the disk or the store to confirm them.
const MAX_CLOSING: usize = 16;

/// A partition that rows are being written to.
#[derive(Debug)]
pub(crate) struct Partition {
    /// Unique among one writer's partitions.
    pub id: u64,
    pub values: StringMap,
    /// Empty, or ending in a slash.
    pub folder: String,
    pub file_options: Arc<FileOptions>,
}

/// The size and tags that maintenance asks for in the files that it writes.
#[derive(Debug, Default)]
pub(crate) struct FileOptions {
    /// The size at which to close a file, if it differs from the writer's target.
    pub size: Option<u64>,
    /// Whether to tag a small file as full, so that compaction leaves it alone.
    pub is_final: bool,
    pub tags: StringMap,
    pub clustering_provider: Option<String>,
}

/// A path for a new data file.
pub(crate) fn new_path(folder: &str) -> String {
    format!("{folder}part-{}.parquet", Uuid::new_v4())
}

/// Whether Weir could have chosen this path for a data file.
pub(crate) fn is_new_path(path: &str) -> bool {
    let id = file_name(path).strip_prefix("part-").and_then(|rest| rest.strip_suffix(".parquet"));
    id.is_some_and(|id| Uuid::try_parse(id).is_ok())
}

/// A row group, and its permit to take memory.
type Admitted = (PendingGroup, OwnedSemaphorePermit);

/// The data files of one writer. Row groups reach each file in the order they were given.
pub(crate) struct DataFiles {
    pub encoder: Encoder,
    files: Arc<NewFiles>,
    stats: Arc<dyn StatsEncoder>,
    target_size: u64,
    /// Whether files stay open past their target size.
    pub ignores_target_size: bool,
    write_kind: WriteKind,
    budget: Budget,
    /// Row groups being encoded. `None` closes its partition's file.
    steps: VecDeque<(Arc<Partition>, Option<Admitted>)>,
    /// A permit for each row group that may be pending, and one for a group awaiting upload.
    permits: Arc<Semaphore>,
    open: HashMap<u64, OpenDataFile>,
    closing: JoinSet<Result<()>>,
    /// The most memory that any file has held while closing.
    max_closing_bytes: usize,
    actions: Emitter,
}

impl DataFiles {
    pub(crate) fn try_new(
        files: &Arc<NewFiles>,
        definition: &dyn TableDefinition,
        target_size: u64,
        write_kind: WriteKind,
        budget: &Budget,
        actions: Emitter,
    ) -> Result<Self> {
        let stored = definition.schema().stored_schema()?;
        let mut encoder = Encoder::new(stored, definition.parquet_format()?, target_size, budget);
        if write_kind != WriteKind::Feed {
            encoder.bloom_columns = BloomColumns::of(definition)?;
        }
        Ok(Self {
            permits: Arc::new(Semaphore::new(encoder.max_pending + 1)),
            encoder,
            files: Arc::clone(files),
            stats: definition.stats_encoder()?,
            target_size,
            ignores_target_size: false,
            write_kind,
            budget: budget.clone(),
            steps: VecDeque::new(),
            open: HashMap::new(),
            closing: JoinSet::new(),
            max_closing_bytes: 1,
            actions,
        })
    }

    /// Adds a row group to a partition's file.
    pub(crate) async fn append(
        &mut self,
        partition: &Arc<Partition>,
        rows: RowBuffer,
    ) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        // Huge rows are copied several times while encoded, so their group takes every permit.
        let most = self.encoder.max_pending;
        let count = if rows.is_heavy() { most + 1 } else { 1 };
        // Groups already handed to a file release their permits without a call to `step`.
        while self.pending_permits() > most.saturating_sub(count) {
            self.step().await?;
        }
        let permit = Arc::clone(&self.permits).acquire_many_owned(count as u32).await;
        let permit = permit.map_err(std::io::Error::other)?;
        self.steps.push_back((Arc::clone(partition), Some((self.encoder.start(rows), permit))));
        while self.pending().next().is_some_and(|(group, _)| group.is_ready()) {
            self.step().await?;
        }
        Ok(())
    }

    fn pending_permits(&self) -> usize {
        self.pending().map(|(_, permit)| permit.num_permits()).sum()
    }

    fn pending(&self) -> impl Iterator<Item = &Admitted> {
        self.steps.iter().filter_map(|(_, group)| group.as_ref())
    }

    /// Ends a partition's file, after the row groups given so far.
    pub(crate) fn close(&mut self, partition: Arc<Partition>) {
        self.steps.push_back((partition, None));
    }

    /// Whether a partition's open file could be closed now without counting as small.
    pub(crate) fn can_close(&self, partition: &Partition) -> bool {
        let file = self.open.get(&partition.id);
        file.is_some_and(|file| !self.is_small(file) || self.has_large_footer(file))
    }

    fn is_small(&self, file: &OpenDataFile) -> bool {
        file.size < tags::small_below(self.target_size)
    }

    /// Whether a file's footer has used half of the memory allowed for footers.
    fn has_large_footer(&self, file: &OpenDataFile) -> bool {
        file.footer_bytes >= self.footer_room() / 2
    }

    fn footer_room(&self) -> usize {
        self.budget.share(Share::WriterFooter).max(1 << 20)
    }

    /// Waits until every file is durable and its action is emitted.
    pub(crate) async fn finish(mut self) -> Result<()> {
        while !self.steps.is_empty() {
            self.step().await?;
        }
        join_down_to(&mut self.closing, 0).await
    }

    /// Appends the oldest pending row group to its file, and closes a file that is full or ended.
    async fn step(&mut self) -> Result<()> {
        let Some((partition, group)) = self.steps.pop_front() else { return Ok(()) };
        let mut file = match (self.open.remove(&partition.id), &group) {
            (Some(open), _) => open,
            (None, Some(_)) => self.create(&partition)?,
            (None, None) => return Ok(()),
        };
        if let Some((group, permit)) = group {
            let size_before = file.size;
            file = file.append(group.finish().await?, permit);
            self.files.store.charge(file.size - size_before)?;
            let footers = self.open.values().map(|file| file.footer_bytes).sum::<usize>();
            let has_room = footers + file.footer_bytes < self.footer_room();
            let target = partition.file_options.size.unwrap_or(self.target_size);
            let is_full = file.size >= target && !self.ignores_target_size;
            if !is_full && file.size < MAX_FILE_BYTES && has_room {
                self.open.insert(partition.id, file);
                return Ok(());
            }
        }

        // A closing file holds its footer and the last part of its upload until it is done.
        let tail_bytes = Upload::tail_bytes(self.files.store.is_local(), file.size);
        self.max_closing_bytes = self.max_closing_bytes.max(file.footer_bytes + tail_bytes);
        let fitting = self.budget.share(Share::ClosingFiles) / self.max_closing_bytes;
        join_down_to(&mut self.closing, fitting.min(MAX_CLOSING - 1)).await?;
        let (stats, actions) = (Arc::clone(&self.stats), self.actions.clone());
        let (write_kind, mut tags) = (self.write_kind, partition.file_options.tags.clone());
        let is_final = partition.file_options.is_final || self.has_large_footer(&file);
        if is_final && self.is_small(&file) {
            tags.insert(tags::FULL.to_owned(), Some(self.target_size.to_string()));
        }
        self.closing.spawn(async move {
            let (path, written) = file.finish().await?;
            let is_feed = write_kind == WriteKind::Feed;
            let mut add = FileAction {
                path: encode_path(&path),
                partition_values: Some(partition.values.clone()),
                size: Some(written.size as i64),
                data_change: write_kind == WriteKind::Changes,
                purpose: if is_feed { ActionPurpose::Feed } else { ActionPurpose::Plain },
                tags: Some(tags).filter(|tags| !tags.is_empty()),
                clustering_provider: partition.file_options.clustering_provider.clone(),
                ..FileAction::default()
            };
            if !is_feed {
                add.modification_time = Some(now_millis());
                add.stats = Some(stats.of_new_file(&written.footer)?);
            }
            actions.emit(file_rows::encode(&[add])?).await
        });
        Ok(())
    }

    fn create(&self, partition: &Partition) -> Result<OpenDataFile> {
        let path = match self.write_kind {
            WriteKind::Feed => {
                format!("_change_data/{}cdc-{}.parquet", partition.folder, Uuid::new_v4())
            }
            _ => new_path(&partition.folder),
        };
        let upload = self.files.create(&path)?;
        let writer = ParquetWriter::try_new(upload, &self.encoder.schema, &self.budget)?;
        Ok(OpenDataFile::new(path, writer))
    }
}

/// Waits until at most `count` of the tasks are left, or one fails.
pub(super) async fn join_down_to<T: 'static>(
    tasks: &mut JoinSet<Result<T>>,
    count: usize,
) -> Result<()> {
    while tasks.len() > count
        && let Some(outcome) = tasks.join_next().await
    {
        joined(outcome)?;
    }
    Ok(())
}

/// Where a writer's rows come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WriteKind {
    /// New or changed rows, in any order.
    Changes,
    /// Existing rows that maintenance moves, a partition at a time, to files of this size.
    Rearranged { target_size: u64 },
    /// Rows of the change feed. The writer's definition must include the change type column.
    Feed,
}
