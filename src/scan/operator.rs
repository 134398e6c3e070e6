//! The scan operator, and the request that describes it.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_expr::{PhysicalExpr, conjunction_opt};
use datafusion::physical_plan::metrics::Count;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::RwLock;

use super::choose::{FileChooser, is_partition_filter};
use super::cursor::FileCursor;
use super::file::{FileReader, RowGroup};
use super::prefetch::Prefetch;
use super::task::FileTask;
use crate::engine::exec::{
    Batches, ColumnSource, Emitter, Meter, Operator, Run, detail, produce, replace_operator,
};
use crate::engine::join::{DynamicFilters, KeyFilter};
use crate::engine::memory::{Budget, Coalescer, Share, batch};
use crate::storage::ParquetFile;
use crate::table::{FileFilter, ReplayExec, TableSnapshot};

/// What to read from a snapshot.
#[derive(Clone)]
pub(crate) struct ScanRequest {
    pub snapshot: Arc<TableSnapshot>,
    pub projection: Vec<usize>,
    /// Deterministic predicates over the table's logical schema. They are applied exactly.
    pub filters: Vec<Arc<dyn PhysicalExpr>>,
    /// Each partition may stop after this many rows.
    pub limit: Option<usize>,
    /// Whether it reads the rows that a statement is to change. Those end in
    /// [`FileReader::position_fields`]. A file's id is its position in the scan's input, which is
    /// spooled so that another operator can read it too.
    pub is_target: bool,
    /// Whether all of a file's rows must come from one partition, together and in order.
    pub keeps_files_whole: bool,
    pub partitions: usize,
}

impl ScanRequest {
    /// The scan and its replay. They may leave out rows that cannot match `keys`.
    pub(super) fn prepare(self, keys: &[Arc<KeyFilter>]) -> Result<(ScanExec, ReplayExec)> {
        let Self { snapshot, projection, limit, is_target, .. } = &self;
        let (definition, table) = (&snapshot.definition, &snapshot.definition.schema());
        let chooser = FileChooser::try_new(definition, &self.filters, keys)?;
        let filters = self.filters.iter().filter(|filter| !is_partition_filter(filter, table));
        let filter = conjunction_opt(filters.cloned());
        let is_log_only = filter.is_none()
            && !is_target
            && projection.iter().all(|&column| table.is_partition_column(column));

        let mut reader = FileReader::try_new(snapshot, projection.clone())?;
        (reader.pruner, reader.keys) = (chooser.pruner.clone(), keys.to_vec());
        reader.max_rows = limit.unwrap_or(usize::MAX).min(reader.max_rows);
        if let Some(filter) = filter {
            reader = reader.with_filter(filter)?;
        }
        if *is_target {
            reader = reader.with_positions();
        }
        let top_k = Vec::from_iter(keys.iter().filter(|key| key.is_top_k()).cloned());
        let top_k_filter = FileChooser::try_new(definition, &[], &top_k)?.into_filter();
        let leaves = top_k_filter.as_ref().and_then(|filter| filter.leaves()).unwrap_or_default();
        let replay = ReplayExec {
            stats: *is_target,
            is_target: *is_target,
            summary: (is_log_only || chooser.pruner.is_some()).then(|| leaves.to_vec()),
            filter: chooser.into_filter(),
            ..ReplayExec::of(snapshot)
        };
        Ok((ScanExec { request: self, reader, is_log_only, top_k_filter }, replay))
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
/// Joins and top-k sorts above it may give it [`DynamicFilters`], by which it skips files, pages
/// and rows. The next files of a remote table are opened ahead, within a sixteenth of the limit.
///
/// # When memory runs out
///
/// It holds a page of each column, and one deletion vector, for each row group being read. A
/// partition that would take those past a quarter of the limit, or the pool past all of it, ends
/// and leaves its work to the others. Files with large footers are opened one at a time, and a
/// partition ends likewise if the footers that the others hold already fill their share.
pub(crate) struct ScanExec {
    pub request: ScanRequest,
    reader: FileReader,
    /// Whether it needs only partition values and row counts, which the log has.
    pub is_log_only: bool,
    /// The dynamic filters of top-k sorts, which each file must pass just before it is opened.
    top_k_filter: Option<Arc<dyn FileFilter>>,
}

impl ScanExec {
    /// Whether it reads rows that it may then leave out.
    pub(crate) fn filters_rows(&self) -> bool {
        self.reader.filter.is_some()
    }

    /// Starts only the input, which lists the files that the scan would read in this run.
    pub(crate) fn list_files(&self, run: &Run) -> Result<Batches> {
        let dynamic_filters = DynamicFilters::of(run).for_node(&run.node);
        if dynamic_filters.is_empty() {
            return run.input(0);
        }
        let (_, replay) = self.request.clone().prepare(&dynamic_filters)?;
        run.stream(replace_operator(run.input_plan(0), replay)?)
    }

    /// Whether its first rows may show that no more are needed.
    fn may_stop(&self) -> bool {
        self.request.limit.is_some() || self.top_k_filter.is_some()
    }

    /// The number of a file's live rows, if the log has it and the scan needs nothing in the file.
    fn live_rows_from_log(&self, task: &FileTask) -> Option<u64> {
        let rows = self.reader.snapshot.definition.stored_rows(&task.action);
        rows.filter(|_| self.is_log_only)?.checked_sub(task.action.deleted_rows())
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
    /// Held while a file is being opened, if its footer may be large.
    opening_alone: tokio::sync::Mutex<()>,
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
    /// The memory of the largest footer so far.
    footer_bytes: Option<usize>,
    /// The files whose row groups are queued or being read.
    open_files: Vec<Weak<ParquetFile>>,
}

/// What a partition does next.
enum ScanStep {
    /// Read these row groups, which takes this many bytes.
    Read(Vec<RowGroup>, usize),
    /// Open the next file.
    Open,
    /// End, for lack of memory.
    Retire,
}

impl ScanExecution {
    async fn work(self: Arc<Self>, output: Emitter) -> Result<()> {
        let batch_bytes = if self.scan.may_stop() { 0 } else { self.budget.batch_bytes() };
        let coalescer = Coalescer::new(batch_bytes);
        let wanted = self.scan.request.limit.unwrap_or(usize::MAX);
        let mut output = ScanOutput { emitter: output, coalescer, wanted };
        // The row groups that this partition has kept for itself, of the file that it last opened.
        let (mut own, mut turn) = (None, None);
        while output.wanted > 0 {
            let step = self.next_step(own.take());
            drop(turn.take());
            match step {
                ScanStep::Retire => break,
                ScanStep::Read(groups, bytes) => {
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
                ScanStep::Open => {
                    turn = self.turn_to_open().await;
                    match self.queue.lock() {
                        queue if !queue.groups.is_empty() => continue,
                        queue if turn.is_some() && self.leaves_next_file(&queue) => break,
                        _ => {}
                    }
                    let opening = self.opening.read().await;
                    let task = self.files.lock().await.next().await?;
                    let Some(task) = task else {
                        drop((opening, turn.take()));
                        drop(self.opening.write().await);
                        if self.queue.lock().groups.is_empty() {
                            break;
                        }
                        continue;
                    };
                    if let Some(live) = self.scan.live_rows_from_log(&task) {
                        drop((opening, turn.take()));
                        self.emit_from_log(&task, live, &mut output).await?;
                        continue;
                    }
                    let (groups, pruned) = self.scan.reader.open(task, &self.budget).await?;
                    self.files_read.add(1);
                    self.meter.add_files(1);
                    self.groups_pruned.add(pruned);
                    self.note_footer(&groups);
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
        drop(turn);
        output.finish().await
    }

    /// Waits to be the only partition that opens a file, unless footers are known to be small.
    async fn turn_to_open(&self) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        let most = self.budget.share(Share::Footers) / self.budget.threads();
        let are_small = || self.queue.lock().footer_bytes.is_some_and(|bytes| bytes <= most);
        if are_small() {
            return None;
        }
        Some(self.opening_alone.lock().await).filter(|_| !are_small())
    }

    /// Whether to leave the next large footer to a partition that is still reading.
    fn leaves_next_file(&self, queue: &Queue) -> bool {
        let open_files = queue.open_files.iter().filter_map(Weak::upgrade);
        let held: usize = open_files.map(|file| file.footer_bytes()).sum();
        // The last row groups of one file may always overlap the opening of the next.
        let most = self.budget.share(Share::Footers).max(queue.footer_bytes.unwrap_or(0));
        queue.reading_bytes > 0 && (self.scan.request.keeps_files_whole || held > most)
    }

    fn note_footer(&self, groups: &[RowGroup]) {
        let file = groups.first().map(|group| &group.file.parquet);
        let mut queue = self.queue.lock();
        queue.footer_bytes = queue.footer_bytes.max(Some(file.map_or(0, |f| f.footer_bytes())));
        queue.open_files.retain(|file| file.strong_count() > 0);
        queue.open_files.extend(file.map(Arc::downgrade));
    }

    fn next_step(&self, own: Option<Vec<RowGroup>>) -> ScanStep {
        let mut queue = self.queue.lock();
        let Some(groups) = own.or_else(|| queue.groups.pop_front()) else { return ScanStep::Open };
        let bytes = groups.iter().map(|group| group.reader_bytes(&self.budget)).max().unwrap_or(0);
        if queue.reading_bytes > 0
            && (queue.reading_bytes + bytes > self.budget.share(Share::Scan)
                || !self.budget.has_room(bytes))
        {
            // A partition that is reading will come back for it.
            queue.groups.push_front(groups);
            return ScanStep::Retire;
        }
        queue.reading_bytes += bytes;
        ScanStep::Read(groups, bytes)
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
            let columns = columns.collect::<Result<_>>()?;
            output.push(batch::assemble(schema.clone(), columns, count)?).await?;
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
        Some(ColumnSource::Here { column: *projection.get(column)? })
    }

    fn gives_same_rows(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.request, &other.request);
        Arc::ptr_eq(&ours.snapshot.index, &theirs.snapshot.index)
            && Arc::ptr_eq(&ours.snapshot.definition, &theirs.snapshot.definition)
            && (&ours.projection, &ours.filters) == (&theirs.projection, &theirs.filters)
            && [ours, theirs].iter().all(|request| request.limit.is_none() && !request.is_target)
    }

    fn start(mut self: Arc<Self>, mut run: Run) -> Result<Vec<Batches>> {
        let dynamic_filters = DynamicFilters::of(&run).for_node(&run.node);
        if !dynamic_filters.is_empty() {
            let (scan, replay) = self.request.clone().prepare(&dynamic_filters)?;
            run = run.with_inputs(vec![replace_operator(run.input_plan(0), replay)?]);
            self = Arc::new(scan);
        }
        let ScanRequest { snapshot, keeps_files_whole, partitions, .. } = &self.request;
        let budget = &run.budget;
        let top_k_filter =
            self.top_k_filter.clone().map(|filter| (filter, run.counter("files_skipped")));
        let prefetch = (!self.is_log_only && !snapshot.store.is_local()).then(|| {
            Prefetch::new(snapshot, budget.share(Share::ReadAhead), self.may_stop(), budget)
        });
        let files = FileCursor::new(run.input(0)?, top_k_filter, prefetch);
        let meter = run.meter("scan", snapshot.store.name());
        let shared = Arc::new(ScanExecution {
            meter: meter.clone(),
            files: files.into(),
            opening: RwLock::default(),
            opening_alone: Default::default(),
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
