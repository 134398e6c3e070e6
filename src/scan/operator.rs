//! The scan operator.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_expr::{PhysicalExpr, conjunction_opt};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::Count;
use futures::TryStreamExt;
use parking_lot::Mutex;
use tokio::sync::RwLock;

use super::row_group::RowGroup;
use super::{FileChooser, FileReader, FileTask, Ledger, is_partition_filter};
use crate::exec::{Batches, Emitter, Operator, Run, pad, produce};
use crate::join::KeyFilter;
use crate::log::{Replay, Snapshot};
use crate::memory::Budget;
use crate::memory::batch::{self, Coalescer};
use crate::protocol::file_rows::{self, FileRows};

/// What to read from a snapshot.
pub(crate) struct ScanRequest {
    pub snapshot: Arc<Snapshot>,
    pub projection: Vec<usize>,
    /// Deterministic predicates over the table's logical schema. They are applied exactly.
    pub filters: Vec<Arc<dyn PhysicalExpr>>,
    /// Rows that cannot match these may be left out.
    pub keys: Vec<Arc<KeyFilter>>,
    /// Each partition may stop after this many rows.
    pub limit: Option<usize>,
    /// With a ledger, rows end in [`FileReader::position_fields`].
    pub ledger: Option<Arc<Ledger>>,
    /// Whether all of a file's rows must come from one partition, together and in order.
    pub keeps_files_whole: bool,
    pub partitions: usize,
}

impl ScanRequest {
    /// Plans `replay → prune → scan`.
    pub(crate) fn plan(self) -> Result<Arc<dyn ExecutionPlan>> {
        let Self {
            snapshot,
            projection,
            mut filters,
            keys,
            limit,
            ledger,
            keeps_files_whole,
            partitions,
        } = self;
        let table = &snapshot.definition.schema;
        let chooser = FileChooser::try_new(&snapshot.definition, &filters, &keys)?;
        filters.retain(|filter| !is_partition_filter(filter, table));
        let log_suffices = filters.is_empty()
            && ledger.is_none()
            && projection.iter().all(|&column| table.is_partition_column(column));

        let mut reader = FileReader::try_new(&snapshot, projection)?;
        (reader.pruner, reader.keys) = (chooser.pruner.clone(), keys);
        reader.max_rows = limit.unwrap_or(usize::MAX).min(reader.max_rows);
        if let Some(filter) = conjunction_opt(filters) {
            reader = reader.with_filter(filter)?;
        }
        if ledger.is_some() {
            reader = reader.with_positions();
        }
        let stats = log_suffices || ledger.is_some() || chooser.pruner.is_some();
        let replay = Replay { stats, filter: chooser.into_filter(), ..Replay::of(&snapshot) };
        Ok(Scan { reader, limit, ledger, keeps_files_whole, log_suffices, partitions }
            .over(vec![replay.over(vec![])]))
    }
}

/// Reads the data files that its input names.
///
/// # Algorithm
///
/// The partitions share one queue. Each takes a row group if one is waiting, and otherwise opens
/// the next file and queues that file's row groups. So files are pulled from the log only as they
/// are needed, and one large file still uses every core. When only partition columns are wanted,
/// as in `count(*)`, a file whose row count is in the log is not opened.
///
/// # When memory runs out
///
/// It holds a page of each column, and one deletion vector, for each row group being read. A
/// partition that would take those past a quarter of the limit, or the pool past all of it, ends
/// and leaves its work to the others.
struct Scan {
    reader: FileReader,
    limit: Option<usize>,
    ledger: Option<Arc<Ledger>>,
    keeps_files_whole: bool,
    log_suffices: bool,
    partitions: usize,
}

/// What the partitions of one execution share.
struct Shared {
    scan: Arc<Scan>,
    budget: Budget,
    files: tokio::sync::Mutex<FileCursor>,
    /// Held for reading while a file is being opened, and so may yet add to the queue.
    opening: RwLock<()>,
    queue: Mutex<Queue>,
    files_read: Count,
    groups_read: Count,
    groups_pruned: Count,
}

struct FileCursor {
    input: Batches,
    batch: RecordBatch,
    row: usize,
    next_id: u64,
}

#[derive(Default)]
struct Queue {
    /// Each entry is for one partition to read.
    groups: VecDeque<Vec<RowGroup>>,
    /// The memory of the row groups being read.
    reading_bytes: usize,
}

/// What a partition does next.
enum Turn {
    Read(Vec<RowGroup>, usize),
    Open,
    Retire,
}

impl Shared {
    async fn work(self: Arc<Self>, output: Emitter) -> Result<()> {
        let coalescer = Coalescer::new(self.scan.limit.map_or(self.budget.batch_bytes(), |_| 0));
        let mut output =
            Output { emitter: output, coalescer, wanted: self.scan.limit.unwrap_or(usize::MAX) };
        let mut own = None;
        while output.wanted > 0 {
            match self.next_turn(own.take()) {
                Turn::Retire => break,
                Turn::Read(groups, bytes) => {
                    for group in groups {
                        self.groups_read.add(1);
                        let mut rows = group.read(&self.scan.reader, &self.budget).await?;
                        while output.wanted > 0
                            && let Some(batch) = rows.next().await?
                        {
                            output.push(batch).await?;
                        }
                    }
                    self.queue.lock().reading_bytes -= bytes;
                }
                Turn::Open => {
                    let opening = self.opening.read().await;
                    let Some(task) = self.next_file().await? else {
                        drop(opening);
                        drop(self.opening.write().await);
                        if self.queue.lock().groups.is_empty() {
                            break;
                        }
                        continue;
                    };
                    let rows = task.action.stored_rows().filter(|_| self.scan.log_suffices);
                    if let Some(live) =
                        rows.and_then(|rows| rows.checked_sub(task.action.deleted_rows()))
                    {
                        drop(opening);
                        self.emit_from_log(&task, live, &mut output).await?;
                        continue;
                    }
                    let (groups, pruned) = self.scan.reader.open(task, &self.budget).await?;
                    self.files_read.add(1);
                    self.groups_pruned.add(pruned);
                    if self.scan.keeps_files_whole {
                        own = Some(groups);
                    } else {
                        let mut groups = groups.into_iter().map(|group| vec![group]);
                        own = groups.next();
                        self.queue.lock().groups.extend(groups);
                    }
                }
            }
        }
        output.finish().await
    }

    fn next_turn(&self, own: Option<Vec<RowGroup>>) -> Turn {
        let mut queue = self.queue.lock();
        let Some(groups) = own.or_else(|| queue.groups.pop_front()) else { return Turn::Open };
        let bytes = groups.iter().map(|group| group.reader_bytes(&self.budget)).max().unwrap_or(0);
        if queue.reading_bytes > 0
            && (queue.reading_bytes + bytes > self.budget.share(4) || !self.budget.has_room(bytes))
        {
            // A partition that is reading will come back for it.
            queue.groups.push_front(groups);
            return Turn::Retire;
        }
        queue.reading_bytes += bytes;
        Turn::Read(groups, bytes)
    }

    async fn next_file(&self) -> Result<Option<FileTask>> {
        let mut files = self.files.lock().await;
        while files.row == files.batch.num_rows() {
            let Some(batch) = files.input.try_next().await? else { return Ok(None) };
            if let Some(ledger) = &self.scan.ledger {
                ledger.record(batch.clone(), &self.budget)?;
            }
            (files.batch, files.row) = (batch, 0);
        }
        let (batch, row, id) = (files.batch.clone(), files.row, files.next_id);
        (files.row, files.next_id) = (row + 1, id + 1);
        drop(files);
        Ok(Some(FileTask { id, ..FileRows(&batch).action(row).into() }))
    }

    async fn emit_from_log(
        &self,
        task: &FileTask,
        mut rows: u64,
        output: &mut Output,
    ) -> Result<()> {
        let FileReader { projection, schema, .. } = &self.scan.reader;
        let partition_columns = &self.scan.reader.table().partition_columns;
        let values = self.scan.reader.partition_values(&task.action)?;
        let value = |column| partition_columns.iter().zip(&values).find(|(c, _)| *c == column);
        let values: Vec<_> = projection.iter().filter_map(value).map(|(_, value)| value).collect();
        // Batches with no columns cost nothing to make, so fewer are better.
        let step = match values.iter().map(|value| value.size()).sum() {
            0 => 8 * batch::MAX_ROWS,
            row_bytes => batch::rows_within(self.budget.batch_bytes(), row_bytes),
        };
        while rows > 0 && output.wanted > 0 {
            let count = rows.min(step as u64) as usize;
            let columns = values.iter().map(|value| value.to_array_of_size(count));
            output
                .push(batch::assemble(schema.clone(), columns.collect::<Result<_>>()?, count)?)
                .await?;
            rows -= count as u64;
        }
        Ok(())
    }
}

/// One partition's output.
struct Output {
    emitter: Emitter,
    coalescer: Coalescer,
    /// How many more rows could be of use.
    wanted: usize,
}

impl Output {
    async fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.wanted = self.wanted.saturating_sub(batch.num_rows());
        self.emitter.emit_some(self.coalescer.push(batch)?).await
    }

    async fn finish(mut self) -> Result<()> {
        self.emitter.emit_some(self.coalescer.flush()?).await
    }
}

impl Operator for Scan {
    const NAME: &'static str = "WeirScanExec";

    fn schema(&self) -> SchemaRef {
        self.reader.schema.clone()
    }

    fn partitions(&self) -> usize {
        self.partitions
    }

    fn table(&self) -> Option<&str> {
        Some(self.reader.snapshot.store.name())
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        // Whatever an execution that failed may have left.
        self.ledger.iter().for_each(|ledger| ledger.clear());
        let batch = RecordBatch::new_empty(file_rows::schema());
        let shared = Arc::new(Shared {
            files: FileCursor { input: run.input(0)?, batch, row: 0, next_id: 0 }.into(),
            opening: RwLock::default(),
            queue: Mutex::default(),
            files_read: run.counter("files_read"),
            groups_read: run.counter("row_groups_read"),
            groups_pruned: run.counter("row_groups_skipped"),
            budget: run.budget.clone(),
            scan: Arc::clone(&self),
        });
        let partition = |shared: Arc<Shared>| produce(|output| shared.work(output));
        let active = self.partitions.min(run.budget.threads());
        Ok(pad(std::iter::repeat_n(shared, active).map(partition).collect(), self.partitions))
    }
}

impl fmt::Display for Scan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> =
            self.reader.schema.fields().iter().map(|field| &**field.name()).collect();
        write!(f, "projection=[{}]", names.join(", "))?;
        if let Some(filter) = &self.reader.filter {
            write!(f, ", filter={}", filter.alone)?;
        }
        self.limit.iter().try_for_each(|limit| write!(f, ", limit={limit}"))
    }
}
