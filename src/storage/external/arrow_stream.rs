//! Replaces DataFusion's scan of Arrow streams, which loads a remote one whole, and takes batches of
//! any size.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::error::Result;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::columns::{ScanColumns, file_scan, replaced_scan};
use crate::engine::exec::{Batches, Emitter, Operator, Plan, Run, joined, limited, produce};
use crate::engine::memory::{Share, Spool, batch};
use crate::storage::arrow::find_column;
use crate::storage::arrow_stream::ArrowStream;
use crate::storage::object::Object;

pub(super) fn stand_in(plan: &Plan, _: &ConfigOptions) -> Result<Option<Plan>> {
    Ok(file_scan(plan, &["arrow_stream"]).and_then(|scan| {
        let (columns, original) = (ScanColumns::of(scan, plan.schema())?, Arc::clone(plan));
        Some(ArrowStreamScanExec { scan: scan.clone(), original, columns }.in_place_of(plan))
    }))
}

/// The partitions take turns to decode a batch. Its rows then wait in a sixteenth of the limit, or on
/// disk.
struct ArrowStreamScanExec {
    scan: FileScanConfig,
    original: Plan,
    columns: ScanColumns,
}

impl ArrowStreamScanExec {
    /// Must be called on a thread that may block.
    fn read_file(
        &self,
        file: &PartitionedFile,
        turn: &Mutex<()>,
        run: &Run,
        output: &Emitter,
    ) -> Result<()> {
        let (budget, table) = (&run.budget, self.scan.file_schema());
        let store = run.task.runtime_env().object_store(&self.scan.object_store_url)?;
        let object = Object::in_store(store, file.object_meta.location.clone());
        let mut stream = ArrowStream::open(object.reader(budget.batch_bytes())?, object, budget)?;
        let place = |&column: &usize| find_column(table, column, &stream.schema);
        let places = Vec::from_iter(self.columns.stored().iter().map(place));
        loop {
            let room = budget.share(Share::ReadAhead) / self.partitions();
            let (mut pieces, own_turn) =
                (Spool::new(budget, "Weir Arrow batches", room), turn.lock());
            let Some(rows) = stream.next()? else { return Ok(()) };
            for rows in batch::split(rows, budget.batch_bytes()) {
                let column = |at: usize, _: &str| Some(rows.column((*places.get(at)?)?));
                pieces.push(self.columns.project(file, rows.num_rows(), column)?)?;
            }
            drop(own_turn);
            for rows in pieces.into_batches() {
                Handle::current().block_on(output.emit(rows?))?;
            }
        }
    }
}

impl Operator for ArrowStreamScanExec {
    const NAME: &'static str = "WeirArrowStreamScanExec";

    fn schema(&self) -> SchemaRef {
        self.original.schema()
    }

    fn partitions(&self) -> usize {
        self.scan.file_groups.len()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let turn = Arc::new(Mutex::new(()));
        let partition = |partition: usize| {
            let (this, turn, run) = (Arc::clone(&self), Arc::clone(&turn), run.clone());
            let rows = produce(move |output| async move {
                let read = move || {
                    let mut files = this.scan.file_groups[partition].iter();
                    files.try_for_each(|file| this.read_file(file, &turn, &run, &output))
                };
                joined(SpawnedTask::spawn_blocking(read).await)
            });
            limited(rows, self.scan.limit)
        };
        Ok(run.wanted(0..self.partitions()).map(partition).collect())
    }

    fn details(&self) -> String {
        replaced_scan(&self.original)
    }
}
