//! Routing rows to the files of their partitions.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::internal_err;
use datafusion::error::Result;
use futures::TryStreamExt;

use super::data_files::{DataFiles, FileOptions, Partition, WriteKind};
use super::encode::RowBuffer;
use super::intake::{Intake, IntakePiece};
use crate::engine::exec::{Batches, Emitter, Meter, Run};
use crate::engine::memory::{Budget, Share, Sorter};
use crate::pause::pause;
use crate::storage::NewFiles;
use crate::table::{Partitioner, TableDefinition};

/// The most partitions that are open at once. Each holds a file descriptor.
const MAX_OPEN_PARTITIONS: usize = 32;
/// Among too many partitions, one is sorted with the rest unless it has one in this many of a
/// batch's rows. It would otherwise be encoded in tiny pieces, and get tiny row groups.
const BUSY_SHARE: usize = 8;

/// Writes rows to data files, and emits their `add` actions. Rows keep their order in each file.
///
/// It holds one row group's worth of rows, shared by the partitions that are open, and the row
/// groups being encoded. Only a few partitions are open at once. Once there are more, the rows of
/// all but the busiest go through an external sort, and are written a partition at a time at the end.
pub(crate) struct Writer {
    definition: Arc<dyn TableDefinition>,
    intake: Intake,
    files: DataFiles,
    keys: RowConverter,
    key_columns: Vec<usize>,
    open: HashMap<Box<[u8]>, OpenPartition>,
    max_open: usize,
    opened_count: u64,
    /// Whether rows arrive grouped by partition, so that a new partition closes the previous one.
    is_grouped: bool,
    /// The partition of the latest rows, if they are grouped.
    current: Option<Box<[u8]>>,
    overflow: Option<Sorter>,
    file_options: Arc<FileOptions>,
    /// A statement that rewrites old rows replaces this with one that knows their files.
    pub partitioner: Arc<dyn Partitioner>,
    meter: Option<Arc<Meter>>,
    budget: Budget,
}

/// An open partition, and its rows that are not yet a row group.
struct OpenPartition {
    partition: Arc<Partition>,
    rows: RowBuffer,
    /// Whether some of its rows are in the overflow, so that all later ones must follow them.
    overflows: bool,
}

impl Writer {
    pub(crate) fn try_new(
        definition: &Arc<dyn TableDefinition>,
        write_kind: WriteKind,
        run: &Run,
        actions: Emitter,
    ) -> Result<Self> {
        let (files, budget) = (run.given::<NewFiles>()?, &run.budget);
        let schema = &definition.schema();
        let target_size = match write_kind {
            WriteKind::Changes | WriteKind::Feed => match run.settings().target_file_size {
                0 => definition.target_file_size()?,
                bytes => bytes,
            },
            WriteKind::Rearranged { target_size } => target_size,
        };
        let is_grouped = matches!(write_kind, WriteKind::Rearranged { .. });
        // Rows that are only moved keep the derived partition of their old file.
        let derived = if is_grouped { 0 } else { definition.derived_partition_count() };
        let derived = (schema.logical.fields().len()..).take(derived);
        let key_columns = Vec::from_iter(schema.partition_columns.iter().copied().chain(derived));
        let no_rows = RecordBatch::new_empty(Arc::clone(&schema.logical));
        let no_rows = definition.with_derived_partitions(no_rows)?;
        let key = |&column: &usize| SortField::new(no_rows.column(column).data_type().clone());
        // Each open file of an object store holds a part of its upload.
        let file_bytes = if files.store.is_local() { 16 << 20 } else { 64 << 20 };
        let mut files =
            DataFiles::try_new(&files, &**definition, target_size, write_kind, budget, actions)?;
        files.encoder.peak_tasks = run.gauge("peak_encodes");
        Ok(Self {
            definition: Arc::clone(definition),
            intake: Intake::new(definition, key_columns.clone(), &files.encoder, budget),
            files,
            keys: RowConverter::new(key_columns.iter().map(key).collect())?,
            key_columns,
            open: HashMap::new(),
            max_open: (budget.limit() / file_bytes).clamp(2, MAX_OPEN_PARTITIONS),
            opened_count: 0,
            is_grouped,
            current: None,
            overflow: None,
            file_options: Arc::default(),
            partitioner: definition.partitioner(run)?,
            meter: run.extension().filter(|_| write_kind == WriteKind::Changes),
            budget: budget.clone(),
        })
    }

    /// Writes a stream that has the table's columns and logical types. Returns the row count.
    pub(crate) async fn write_all(mut self, mut input: Batches) -> Result<u64> {
        let mut rows = 0;
        while let Some(batch) = input.try_next().await? {
            rows += batch.num_rows() as u64;
            self.write(batch).await?;
        }
        drop(input);
        self.finish().await.map(|()| rows)
    }

    pub(crate) async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.meter.iter().for_each(|meter| meter.add_rows(batch.num_rows()));
        self.intake.push(batch);
        while self.intake.is_full() && self.route_oldest().await? {}
        Ok(())
    }

    /// Routes the oldest batch in the intake. Returns whether there was one.
    async fn route_oldest(&mut self) -> Result<bool> {
        let Some(pieces) = self.intake.pop().await? else { return Ok(false) };
        for piece in pieces {
            match piece {
                IntakePiece::Unsplit(rows) => self.route(rows).await?,
                IntakePiece::Stored(rows) => {
                    self.ensure_open(&[], &RecordBatch::new_empty(Schema::empty().into())).await?;
                    self.push(&[], rows).await?;
                }
            }
            pause().await;
        }
        Ok(true)
    }

    /// Closes the open files, and writes later rows to new files with these options.
    pub(crate) async fn begin(&mut self, file_options: FileOptions) -> Result<()> {
        while self.route_oldest().await? {}
        self.file_options = Arc::new(file_options);
        self.close_all().await
    }

    /// Keeps the open files open past their target size, for all further rows. Returns whether they
    /// could all be closed now without leaving a small file.
    pub(crate) async fn wind_down(&mut self) -> Result<bool> {
        while self.route_oldest().await? {}
        self.files.ignores_target_size = true;
        Ok(self.open.values().all(|open| self.files.can_close(&open.partition)))
    }

    /// Waits until every file is durable and its action is emitted.
    pub(crate) async fn finish(mut self) -> Result<()> {
        while self.route_oldest().await? {}
        if let Some(overflow) = self.overflow.take() {
            self.is_grouped = true;
            let complete = Vec::from_iter(self.open.extract_if(|_, open| !open.overflows));
            for (_, open) in complete {
                self.close(open).await?;
            }
            let mut sorted = overflow.finish_in_parallel().await?;
            while let Some(batch) = sorted.try_next().await? {
                self.route(batch).await?;
                pause().await;
            }
        }
        self.close_all().await?;
        self.files.finish().await
    }

    async fn route(&mut self, batch: RecordBatch) -> Result<()> {
        if !self.is_grouped
            && self.overflow.is_some()
            && self.open.values().all(|own| own.overflows)
        {
            return self.push_to_overflow(batch).await;
        }
        let keys = self.keys.convert_columns(batch.project(&self.key_columns)?.columns())?;
        let mut groups = rows_by_key(&keys);
        let overflow = if self.is_grouped { vec![] } else { self.take_overflow(&mut groups) };
        let take = |rows: Vec<u32>| match rows.len() == batch.num_rows() {
            true => Ok(batch.clone()),
            false => take_record_batch(&batch, &UInt32Array::from(rows)),
        };
        if !overflow.is_empty() {
            self.push_to_overflow(take(overflow)?).await?;
        }
        for (key, rows) in groups {
            let rows = take(rows)?;
            self.ensure_open(key, &rows).await?;
            self.push(key, self.intake.convert(&rows)?).await?;
        }
        Ok(())
    }

    /// Removes the partitions that are to be sorted from those of a batch, and returns their rows.
    fn take_overflow(&mut self, groups: &mut Vec<PartitionRows>) -> Vec<u32> {
        let new = groups.iter().filter(|(key, _)| !self.open.contains_key(*key)).count();
        let is_first = self.overflow.is_none();
        if is_first && self.open.len() + new <= self.max_open {
            return vec![];
        }
        let rows: usize = groups.iter().map(|(_, rows)| rows.len()).sum();
        // A partition that is not open may already have rows in the overflow, unless there is none.
        let mut free_slots =
            if is_first { self.max_open.saturating_sub(self.open.len()) } else { 0 };
        let overflows = |(key, own): &mut PartitionRows| {
            let is_busy = own.len() * BUSY_SHARE >= rows;
            match self.open.get_mut(*key) {
                Some(open) => {
                    open.overflows |= !is_busy;
                    open.overflows
                }
                None if is_busy && free_slots > 0 => {
                    free_slots -= 1;
                    false
                }
                None => true,
            }
        };
        groups.extract_if(.., overflows).flat_map(|(_, rows)| rows).collect()
    }

    async fn push_to_overflow(&mut self, rows: RecordBatch) -> Result<()> {
        let (budget, columns) = (&self.budget, self.key_columns.clone());
        let sorter = match &mut self.overflow {
            Some(sorter) => sorter,
            none => none.insert(Sorter::try_new(
                budget,
                budget.share(Share::Sort),
                rows.schema_ref(),
                columns,
            )?),
        };
        sorter.push_in_parallel(rows).await
    }

    /// Opens the partition that a batch's first row is in, unless it is open. If rows are grouped,
    /// the partition before it is closed.
    async fn ensure_open(&mut self, key: &[u8], batch: &RecordBatch) -> Result<()> {
        if self.is_grouped
            && self.current.as_deref() != Some(key)
            && let Some(ended) = self.current.replace(key.into())
            && let Some(ended) = self.open.remove(&ended)
        {
            self.close(ended).await?;
        }
        if !self.open.contains_key(key) {
            let (partition, rows) = (Arc::new(self.new_partition(batch)?), RowBuffer::default());
            self.open.insert(key.into(), OpenPartition { partition, rows, overflows: false });
        }
        Ok(())
    }

    /// Adds rows to an open partition, and starts a row group if the buffers are full.
    async fn push(&mut self, key: &[u8], rows: RowBuffer) -> Result<()> {
        let Some(open) = self.open.get_mut(key) else {
            return internal_err!("a lane is not open");
        };
        open.rows.append(rows);
        let encoder = &self.files.encoder;
        let is_full =
            self.open.values().map(|open| open.rows.bytes()).sum::<usize>() >= encoder.group_bytes;
        let largest = self.open.values_mut().max_by_key(|open| open.rows.bytes());
        match largest.filter(|open| is_full || encoder.is_full(&open.rows)) {
            Some(open) => self.files.append(&open.partition, std::mem::take(&mut open.rows)).await,
            None => Ok(()),
        }
    }

    /// The partition of a batch's first row.
    fn new_partition(&mut self, batch: &RecordBatch) -> Result<Partition> {
        let values = self.partitioner.partition_of(batch)?;
        self.opened_count += 1;
        let folder = self.definition.folder(&values);
        let file_options = Arc::clone(&self.file_options);
        Ok(Partition { id: self.opened_count, values, folder, file_options })
    }

    async fn close_all(&mut self) -> Result<()> {
        for open in std::mem::take(&mut self.open).into_values() {
            self.close(open).await?;
        }
        Ok(())
    }

    async fn close(&mut self, open: OpenPartition) -> Result<()> {
        self.files.append(&open.partition, open.rows).await?;
        self.files.close(open.partition);
        Ok(())
    }
}

/// A partition's key, and the indices of its rows in a batch.
type PartitionRows<'a> = (&'a [u8], Vec<u32>);

/// The rows of each key, in the order in which the keys first appear.
fn rows_by_key(keys: &Rows) -> Vec<PartitionRows<'_>> {
    let (mut groups, mut positions) = (Vec::<PartitionRows>::new(), hashbrown::HashMap::new());
    let mut latest = 0;
    for (row, key) in (0..).zip(keys.iter().map(|key| key.data())) {
        if groups.get(latest).is_none_or(|(own, _)| *own != key) {
            latest = *positions.entry(key).or_insert_with(|| {
                groups.push((key, vec![]));
                groups.len() - 1
            });
        }
        groups[latest].1.push(row);
    }
    groups
}
