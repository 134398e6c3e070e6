//! Replaces DataFusion's scan of Arrow files, which decodes each on one core, or loads it whole.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::Block;
use datafusion::common::runtime::SpawnedTask;
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::error::Result;
use futures::{StreamExt, stream};
use tokio::sync::Mutex;

use super::columns::{ScanColumns, file_scan, replaced_scan};
use crate::engine::exec::{Batches, Emitter, Operator, Plan, Run, joined, limited, produce};
use crate::engine::memory::{Budget, Reservation, Share, Spool, batch};
use crate::pause::pause;
use crate::storage::arrow::{ArrowFile, decoded_size};
use crate::storage::object::Object;

pub(super) fn stand_in(plan: &Plan, _: &ConfigOptions) -> Result<Option<Plan>> {
    Ok(file_scan(plan, &["arrow"]).and_then(|scan| {
        let (columns, original) = (ScanColumns::of(scan, plan.schema())?, Arc::clone(plan));
        Some(ArrowScanExec { scan: scan.clone(), original, columns }.in_place_of(plan))
    }))
}

/// Decodes a file's batches in parallel tasks, and gives them in order.
///
/// The batches in flight take at most a sixteenth of the memory limit, but each partition may
/// always have one. A compressed batch is assumed to expand by the largest ratio seen so far.
///
/// Batches that are larger than a partition's part of a quarter of the limit are decoded one at a
/// time, and wait on disk.
struct ArrowScanExec {
    scan: FileScanConfig,
    original: Plan,
    columns: ScanColumns,
}

type Decode = SpawnedTask<Result<Decoded>>;

enum Decoded {
    Held(Option<RecordBatch>),
    Spilled(Spool),
}

/// A file of the scan, and what its decoding tasks share.
struct OpenArrowFile {
    scan: Arc<ArrowScanExec>,
    arrow: ArrowFile,
    file: PartitionedFile,
    /// Held by the task, of any partition, that has a large batch in memory.
    large_turn: Arc<Mutex<()>>,
    budget: Budget,
}

impl OpenArrowFile {
    async fn decode(self: Arc<Self>, block: Block) -> Result<Decoded> {
        let Self { scan, arrow, file, large_turn, budget } = &*self;
        let turn_for =
            async |bytes: usize| match bytes > budget.share(Share::Scan) / scan.partitions() {
                true => Some(large_turn.lock().await),
                false => None,
            };
        let mut turn = turn_for(arrow.bytes_of(&block)?).await;
        let bytes = arrow.fetch_within(&block, budget).await?;
        if turn.is_none() {
            turn = turn_for(decoded_size(&block, &bytes)).await;
        }
        let project = |rows: RecordBatch| {
            scan.columns.project(file, rows.num_rows(), |at, _| Some(rows.column(arrow.place(at)?)))
        };
        let rows = arrow.decode(&block, &bytes)?;
        if turn.is_none() {
            return rows.map(project).transpose().map(Decoded::Held);
        }
        let mut spool = Spool::new(budget, "Weir Arrow batches", 0);
        for piece in rows.into_iter().flat_map(|rows| batch::split(rows, budget.batch_bytes())) {
            spool.push(project(piece)?)?;
            pause().await;
        }
        Ok(Decoded::Spilled(spool))
    }
}

/// The batches that are being decoded for one partition.
struct Decoding {
    /// Each decoding task, the stored size of its block, and the bytes reserved for it.
    tasks: VecDeque<(Decode, usize, usize)>,
    /// The largest ratio of decoded to stored size so far. `None` until a block has been decoded.
    expansion: Option<f64>,
    memory: Reservation,
}

impl Decoding {
    fn expected_bytes(&self, block: usize) -> usize {
        (block as f64 * self.expansion.unwrap_or(1.0)) as usize
    }

    /// Emits the oldest batch, in slices so that the output queue keeps few whole batches alive.
    /// Returns false if no batch was pending.
    async fn emit_oldest(&mut self, budget: &Budget, output: &Emitter) -> Result<bool> {
        let Some((task, block, charged)) = self.tasks.pop_front() else { return Ok(false) };
        let (pieces, bytes): (Batches, _) = match joined(task.await)? {
            Decoded::Held(rows) => {
                let (bytes, most) =
                    (rows.as_ref().map_or(0, batch::held_bytes), budget.batch_bytes());
                let pieces = rows.into_iter().flat_map(move |rows| batch::split(rows, 4 * most));
                (stream::iter(pieces.map(Ok)).boxed(), bytes)
            }
            Decoded::Spilled(spool) => {
                let bytes = spool.bytes();
                (stream::iter(spool.into_batches()).boxed(), bytes)
            }
        };
        self.expansion = Some((bytes as f64 / block as f64).max(self.expansion.unwrap_or(1.0)));
        output.forward(pieces).await?;
        self.memory.shrink(charged);
        Ok(true)
    }
}

impl ArrowScanExec {
    async fn read(
        self: Arc<Self>,
        partition: usize,
        large_turn: Arc<Mutex<()>>,
        run: Run,
        output: Emitter,
    ) -> Result<()> {
        let (budget, room) = (&run.budget, run.budget.share(Share::ReadAhead) / self.partitions());
        let store = run.task.runtime_env().object_store(&self.scan.object_store_url)?;
        let memory = budget.hold("Weir Arrow batches", 0);
        let mut decoding = Decoding { tasks: VecDeque::new(), expansion: None, memory };
        for file in self.scan.file_groups[partition].iter() {
            let object = Object::in_store(Arc::clone(&store), file.object_meta.location.clone());
            let (table, size) = (self.scan.file_schema(), file.object_meta.size);
            let (arrow, mut blocks) =
                ArrowFile::open(object, size, table, self.columns.stored(), budget).await?;
            blocks.retain(|block| {
                file.range.as_ref().is_none_or(|range| range.contains(block.offset()))
            });
            let opened = Arc::new(OpenArrowFile {
                scan: Arc::clone(&self),
                arrow,
                file: file.clone(),
                large_turn: Arc::clone(&large_turn),
                budget: budget.clone(),
            });
            for block in blocks {
                let bytes = opened.arrow.bytes_of(&block)?;
                while (decoding.expansion.is_none()
                    || decoding.tasks.len() > budget.threads()
                    || decoding.memory.size() + decoding.expected_bytes(bytes) > room)
                    && decoding.emit_oldest(budget, &output).await?
                {}
                let (decode, charged) =
                    (Arc::clone(&opened).decode(block), decoding.expected_bytes(bytes));
                decoding.memory.grow(charged);
                decoding.tasks.push_back((SpawnedTask::spawn(decode), bytes, charged));
            }
        }
        while decoding.emit_oldest(budget, &output).await? {}
        Ok(())
    }
}

impl Operator for ArrowScanExec {
    const NAME: &'static str = "WeirArrowScanExec";

    fn schema(&self) -> SchemaRef {
        self.original.schema()
    }

    fn partitions(&self) -> usize {
        self.scan.file_groups.len()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let large_turn = Arc::default();
        let partition = |partition| {
            let (this, turn, run) = (Arc::clone(&self), Arc::clone(&large_turn), run.clone());
            let read = move |output| run.serial(this.read(partition, turn, run.clone(), output));
            limited(produce(read), self.scan.limit)
        };
        Ok(run.wanted(0..self.partitions()).map(partition).collect())
    }

    fn details(&self) -> String {
        replaced_scan(&self.original)
    }
}
