//! Replaces DataFusion's scan of Arrow files, which decodes each on one core, or loads it whole.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::error::Result;
use datafusion::physical_plan::displayable;

use super::columns::{ScanColumns, file_scan};
use crate::engine::exec::{Batches, Emitter, Operator, Plan, Run, joined, limited, produce};
use crate::engine::memory::{Budget, Reservation, Share, batch};
use crate::storage::arrow::ArrowFile;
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
struct ArrowScanExec {
    scan: FileScanConfig,
    original: Plan,
    columns: ScanColumns,
}

type Decode = SpawnedTask<Result<Option<RecordBatch>>>;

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
        if let Some(rows) = joined(task.await)?.filter(|rows| rows.num_rows() > 0) {
            let expansion = batch::held_bytes(&rows) as f64 / block as f64;
            self.expansion = Some(expansion.max(self.expansion.unwrap_or(1.0)));
            for piece in batch::split(rows, 4 * budget.batch_bytes()) {
                output.emit(piece).await?;
            }
        }
        self.memory.shrink(charged);
        Ok(true)
    }
}

impl ArrowScanExec {
    async fn read(self: Arc<Self>, partition: usize, run: Run, output: Emitter) -> Result<()> {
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
            let opened = Arc::new((arrow, file.clone()));
            for block in blocks {
                let bytes = opened.0.bytes_of(&block)?;
                while (decoding.expansion.is_none()
                    || decoding.tasks.len() > budget.threads()
                    || decoding.memory.size() + decoding.expected_bytes(bytes) > room)
                    && decoding.emit_oldest(budget, &output).await?
                {}
                let (this, opened, charged) =
                    (Arc::clone(&self), Arc::clone(&opened), decoding.expected_bytes(bytes));
                let decode = async move {
                    let (arrow, file) = &*opened;
                    let Some(rows) = arrow.read(&block).await? else { return Ok(None) };
                    let find = |at, _: &str| Some(rows.column(arrow.place(at)?));
                    this.columns.project(file, rows.num_rows(), find).map(Some)
                };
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
        let partition = |partition| {
            let (this, run) = (Arc::clone(&self), run.clone());
            let read = move |output| run.serial(this.read(partition, run.clone(), output));
            limited(produce(read), self.scan.limit)
        };
        Ok(run.wanted(0..self.partitions()).map(partition).collect())
    }

    fn details(&self) -> String {
        format!("in place of {}", displayable(&*self.original).one_line().to_string().trim_end())
    }
}
