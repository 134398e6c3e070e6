//! The scan operator.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_plan::metrics::Count;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::RwLock;

use super::cursor::FileCursor;
use super::file::{FileReader, FileTask};
use super::prefetch::Prefetch;
use super::request::ScanRequest;
use super::row_group::RowGroup;
use crate::engine::exec::{
    Batches, ColumnSource, Emitter, Meter, Operator, Run, detail, produce, replace_operator,
};
use crate::engine::join::DynamicFilters;
use crate::engine::memory::{Budget, Coalescer, Share, batch};
use crate::table::FileFilter;

/// Reads the data files that its input names.
///
/// # Algorithm
///
/// The partitions share one queue. Each takes a row group if one is waiting, and otherwise opens
/// the next file and queues that file's row groups. So files are pulled from the log only as they
/// are needed, and one large file still uses every core. When only partition columns are wanted,
/// as in `count(*)`, a file whose row count is in the log is not opened.
///
/// Joins and top-k sorts above it may give it [`DynamicFilters`], by which it skips files and pages. The
/// next files of a remote table are opened ahead, within a sixteenth of the limit.
///
/// # When memory runs out
///
/// It holds a page of each column, and one deletion vector, for each row group being read. A
/// partition that would take those past a quarter of the limit, or the pool past all of it, ends
/// and leaves its work to the others.
pub(super) struct ScanExec {
    pub request: ScanRequest,
    pub reader: FileReader,
    pub log_suffices: bool,
    /// What each file must pass when its turn comes.
    pub recheck: Option<Arc<dyn FileFilter>>,
}

impl ScanExec {
    /// Whether its first rows may show that no more are needed.
    fn may_stop(&self) -> bool {
        self.request.limit.is_some() || self.recheck.is_some()
    }
}

/// What the partitions of one execution share.
struct ScanExecution {
    scan: Arc<ScanExec>,
    budget: Budget,
    meter: Meter,
    files: tokio::sync::Mutex<FileCursor>,
    /// Held for reading while a file is being opened, and so may yet add to the queue.
    opening: RwLock<()>,
    queue: Mutex<Queue>,
    files_read: Count,
    groups_read: Count,
    groups_pruned: Count,
}

#[derive(Default)]
struct Queue {
    /// Each entry is for one partition to read.
    groups: VecDeque<Vec<RowGroup>>,
    /// The memory of the row groups being read.
    reading_bytes: usize,
}

/// What a partition does next.
enum ScanTask {
    Read(Vec<RowGroup>, usize),
    Open,
    Retire,
}

impl ScanExecution {
    async fn work(self: Arc<Self>, output: Emitter) -> Result<()> {
        let batch_bytes = if self.scan.may_stop() { 0 } else { self.budget.batch_bytes() };
        let coalescer = Coalescer::new(batch_bytes);
        let mut output = ScanOutput {
            emitter: output,
            coalescer,
            wanted: self.scan.request.limit.unwrap_or(usize::MAX),
        };
        let mut own = None;
        while output.wanted > 0 {
            match self.next_turn(own.take()) {
                ScanTask::Retire => break,
                ScanTask::Read(groups, bytes) => {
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
                ScanTask::Open => {
                    let opening = self.opening.read().await;
                    let task = self.files.lock().await.next().await?;
                    let Some(task) = task else {
                        drop(opening);
                        drop(self.opening.write().await);
                        if self.queue.lock().groups.is_empty() {
                            break;
                        }
                        continue;
                    };
                    let rows = self
                        .scan
                        .reader
                        .snapshot
                        .definition
                        .stored_rows(&task.action)
                        .filter(|_| self.scan.log_suffices);
                    if let Some(live) =
                        rows.and_then(|rows| rows.checked_sub(task.action.deleted_rows()))
                    {
                        drop(opening);
                        self.emit_from_log(&task, live, &mut output).await?;
                        continue;
                    }
                    let (groups, pruned) = self.scan.reader.open(task, &self.budget).await?;
                    self.files_read.add(1);
                    self.meter.add_files(1);
                    self.groups_pruned.add(pruned);
                    if self.scan.request.keeps_files_whole {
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

    fn next_turn(&self, own: Option<Vec<RowGroup>>) -> ScanTask {
        let mut queue = self.queue.lock();
        let Some(groups) = own.or_else(|| queue.groups.pop_front()) else { return ScanTask::Open };
        let bytes = groups.iter().map(|group| group.reader_bytes(&self.budget)).max().unwrap_or(0);
        if queue.reading_bytes > 0
            && (queue.reading_bytes + bytes > self.budget.share(Share::Scan)
                || !self.budget.has_room(bytes))
        {
            // A partition that is reading will come back for it.
            queue.groups.push_front(groups);
            return ScanTask::Retire;
        }
        queue.reading_bytes += bytes;
        ScanTask::Read(groups, bytes)
    }

    async fn emit_from_log(
        &self,
        task: &FileTask,
        mut rows: u64,
        output: &mut ScanOutput,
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
struct ScanOutput {
    emitter: Emitter,
    coalescer: Coalescer,
    /// How many more rows could be of use.
    wanted: usize,
}

impl ScanOutput {
    async fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.wanted = self.wanted.saturating_sub(batch.num_rows());
        self.emitter.emit_some(self.coalescer.push(batch)?).await
    }

    async fn finish(mut self) -> Result<()> {
        self.emitter.emit_some(self.coalescer.flush()?).await
    }
}

impl Operator for ScanExec {
    const NAME: &'static str = "WeirScanExec";
    const SHARES_WORK: bool = true;

    fn schema(&self) -> SchemaRef {
        self.reader.schema.clone()
    }

    fn partitions(&self) -> usize {
        self.request.partitions
    }

    fn table(&self) -> Option<&str> {
        Some(self.reader.snapshot.store.name())
    }

    fn source_of(&self, column: usize) -> Option<ColumnSource> {
        let ScanRequest { projection, limit: None, .. } = &self.request else { return None };
        Some(ColumnSource::Table { column: *projection.get(column)? })
    }

    fn start(mut self: Arc<Self>, mut run: Run) -> Result<Vec<Batches>> {
        let dynamic_filters = DynamicFilters::of(&run).for_scan(&run.node);
        if !dynamic_filters.is_empty() {
            let (scan, replay) = self.request.clone().prepare(&dynamic_filters)?;
            run = run.with_inputs(vec![replace_operator(run.input_plan(0), replay)?]);
            self = Arc::new(scan);
        }
        let (ScanRequest { snapshot, keeps_files_whole, partitions, .. }, budget) =
            (&self.request, &run.budget);
        let mut files = FileCursor::new(run.input(0)?);

        files.recheck = self.recheck.clone().map(|filter| (filter, run.counter("files_skipped")));
        if !self.log_suffices && !snapshot.store.is_local() {
            files.ahead = Some(Prefetch::new(
                snapshot,
                budget.share(Share::ReadAhead),
                self.may_stop(),
                budget,
            ));
        }
        let meter = run.meter("scan", snapshot.store.name());
        let shared = Arc::new(ScanExecution {
            meter: meter.clone(),
            files: files.into(),
            opening: RwLock::default(),
            queue: Mutex::default(),
            files_read: run.counter("files_read"),
            groups_read: run.counter("row_groups_read"),
            groups_pruned: run.counter("row_groups_skipped"),
            budget: run.budget.clone(),
            scan: Arc::clone(&self),
        });
        let partition = |shared: Arc<ScanExecution>| {
            meter.counting(produce(|output| shared.work(output)), Meter::add_rows)
        };
        // The streams of a partition that runs by itself are merged, which would mix their files.
        let is_serial = *keeps_files_whole && run.only_partition.is_some();
        let active = if is_serial { 1 } else { budget.threads().min(*partitions) };
        Ok(std::iter::repeat_n(shared, active).map(partition).collect())
    }

    fn details(&self) -> String {
        let names = self.reader.schema.fields().iter().map(|field| field.name()).join(", ");
        let filter = detail("filter", self.reader.filter.as_ref().map(|filter| &filter.alone));
        format!("projection=[{names}]{filter}{}", detail("limit", self.request.limit))
    }
}
