//! Writing a checkpoint.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt64Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use futures::TryStreamExt;

use super::checksum;
use super::rows::CheckpointRows;
use crate::delta::log::{
    Checkpoint, DomainLine, LAST_CHECKPOINT, LOG_FOLDER, Snapshot, TxnLine, keyed, read_hint,
};
use crate::delta::protocol::action::Action;
use crate::delta::protocol::checksum::Totals;
use crate::delta::protocol::features;
use crate::engine::exec::{Batches, Emitter, Operator, Run, produce};
use crate::engine::memory::{Budget, batch};
use crate::error::in_table;
use crate::storage::{Publish, Upload, is_absolute};
use crate::table::{Effect, FileRows, ReplayExec, TableDefinition, file_rows};
use crate::write::{Encoder, ParquetWriter, PendingGroup, RowBuffer};

/// Writes a snapshot's files, unexpired tombstones and other actions as a single-file checkpoint,
/// and then points `_last_checkpoint` at it. It follows the V2 spec if the table has that feature.
///
/// File actions pass through as Arrow columns, and their statistics are parsed only if the table
/// asks for them as structs. Like Weir's other Parquet writers, the operator holds a few row
/// groups, whose size comes from the memory limit.
pub(crate) struct CheckpointExec {
    snapshot: Arc<Snapshot>,
    keeps_history: bool,
}

impl CheckpointExec {
    /// Plans `replay → checkpoint`.
    pub(crate) fn plan(snapshot: &Arc<Snapshot>) -> Result<Arc<dyn ExecutionPlan>> {
        Self { snapshot: Arc::clone(snapshot), keeps_history: true }.over_replay()
    }

    /// Plans a checkpoint that treats every tombstone as expired, and replaces any existing one.
    pub(crate) fn without_history(snapshot: &Arc<Snapshot>) -> Result<Arc<dyn ExecutionPlan>> {
        Self { snapshot: Arc::clone(snapshot), keeps_history: false }.over_replay()
    }

    fn over_replay(self) -> Result<Arc<dyn ExecutionPlan>> {
        let snapshot = &self.snapshot;
        let checked = snapshot.definition.check_write(Effect::NONE);
        checked.map_err(|error| in_table(error, snapshot.store.name()))?;
        let replay = ReplayExec { tombstones: true, ..snapshot.replay() };
        Ok(self.over(vec![replay.over(vec![])]))
    }

    pub(crate) fn report_schema() -> SchemaRef {
        let field = |name| Field::new(name, DataType::UInt64, false);
        Arc::new(Schema::new(["version", "actions"].map(field).to_vec()))
    }

    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        self.snapshot.store.check_writes(&run.settings())?;
        let segment = &self.snapshot.segment;
        let is_up_to_date = segment.commits().is_empty() && self.keeps_history;
        let actions = if is_up_to_date { 0 } else { self.write(&run).await? };
        let column = |value| Arc::new(UInt64Array::from(vec![value])) as ArrayRef;
        let columns = [segment.version, actions].map(column).to_vec();
        output.emit(RecordBatch::try_new(Self::report_schema(), columns)?).await
    }

    /// Returns how many actions were written.
    async fn write(&self, run: &Run) -> Result<u64> {
        let (Snapshot { store, definition, .. }, budget) = (&*self.snapshot, &run.budget);
        let (version, properties) = (self.snapshot.version(), definition.properties());
        let meter = run.meter("checkpoint", store.name());
        let layout = CheckpointRows::try_new(definition)?;
        let schema = &layout.schema;
        store.check_writable(LOG_FOLDER).await?;
        let object = store.object(&Checkpoint::classic(version).path(1))?;
        // A writer that crashed may have left an empty checkpoint file.
        let is_empty = object.head().await?.is_some_and(|found| found.size == 0);
        let replaces = is_empty || !self.keeps_history;
        let publish = if replaces { Publish::Replace } else { Publish::IfAbsent };
        let upload = Upload::start(object, publish, budget)?;
        let mut file = CheckpointFile {
            writer: ParquetWriter::try_new(upload, schema, budget)?,
            encoder: Encoder::new(schema.clone(), definition.parquet_format()?, u64::MAX, budget),
            rows: RowBuffer::default(),
            pending: VecDeque::new(),
        };

        // The non-file actions get their own row group, so that opening the table reads no other.
        let mut head =
            vec![Action::Protocol(&definition.protocol), Action::MetaData(&definition.metadata)];
        if definition.protocol.supports(features::V2_CHECKPOINT) {
            head.push(Action::CheckpointMetadata { version });
        }
        file.push(layout.of_actions(&head)?).await?;
        for actions in keyed::newest::<TxnLine>(&self.snapshot, budget).await? {
            file.push(layout.of_keyed::<TxnLine>(actions?)?).await?;
        }
        if definition.protocol.supports(features::DOMAIN_METADATA) {
            for domains in keyed::newest::<DomainLine>(&self.snapshot, budget).await? {
                let domains = domains?;
                let live = batch::select(&domains, !domains.column(2).as_boolean().values())?;
                file.push(layout.of_keyed::<DomainLine>(live)?).await?;
            }
        }
        file.end_group().await?;

        let expired_at = if self.keeps_history { properties.tombstone_expiry()? } else { i64::MAX };
        let (mut input, mut totals) = (run.input(0)?, Totals::EMPTY);
        while let Some(files) = input.try_next().await? {
            let removed = FileRows(&files).removed();
            let times = files.column(file_rows::DELETION_TIMESTAMP).as_primitive::<Int64Type>();
            // Vacuum never deletes a file outside the table's folder, so its tombstone is kept:
            // nothing else stops `lake_add_files` from adding the file again.
            let keep = BooleanBuffer::collect_bool(files.num_rows(), |row| {
                !removed.value(row)
                    || (times.is_valid(row) && times.value(row) > expired_at)
                    || is_absolute(FileRows(&files).path(row))
            });
            totals = totals.plus(Totals::of_live(&files));
            meter.add_files(files.num_rows());
            file.push(layout.of_files(&batch::select(&files, keep)?)?).await?;
        }
        file.end_group().await?;
        file.append_pending(0).await?;

        let written = file.writer.finish().await?;
        let size = written.footer.file_metadata().num_rows() as u64;
        // A checkpoint that already existed may be ours, if the store's reply was lost. So the hint
        // is still written, but without a size in bytes.
        let bytes = written.is_published.then_some(written.size);
        if let Err(error) = self.point_hint(size, bytes, budget).await {
            tracing::warn!(%error, "the checkpoint was written, but {LAST_CHECKPOINT} was not");
        }
        checksum::write_if_absent(&self.snapshot, totals, budget).await;
        Ok(if written.is_published { size } else { 0 })
    }

    /// Names the checkpoint in `_last_checkpoint`, unless another writer has named a later one.
    async fn point_hint(&self, actions: u64, bytes: Option<u64>, budget: &Budget) -> Result<()> {
        let (store, version) = (&self.snapshot.store, self.snapshot.version());
        if let Some(later) = read_hint(store).await.filter(|hint| hint.version > version)
            && later.exists(store).await?
        {
            return Ok(());
        }
        let mut hint = serde_json::json!({ "version": version, "size": actions });
        if let Some(bytes) = bytes {
            hint["sizeInBytes"] = bytes.into();
        }
        let mut upload = Upload::start(store.object(LAST_CHECKPOINT)?, Publish::Replace, budget)?;
        upload.send(hint.to_string().as_bytes()).await?;
        upload.finish().await.map(drop)
    }
}

/// A checkpoint being written. Its row groups are encoded in parallel, and appended in order.
struct CheckpointFile {
    writer: ParquetWriter,
    encoder: Encoder,
    rows: RowBuffer,
    pending: VecDeque<PendingGroup>,
}

impl CheckpointFile {
    async fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.rows.push(batch)?;
        if self.encoder.is_full(&self.rows) { self.end_group().await } else { Ok(()) }
    }

    async fn end_group(&mut self) -> Result<()> {
        if !self.rows.is_empty() {
            self.append_pending(self.encoder.max_pending - 1).await?;
            self.pending.push_back(self.encoder.start(std::mem::take(&mut self.rows)));
        }
        Ok(())
    }

    async fn append_pending(&mut self, leave: usize) -> Result<()> {
        while self.pending.len() > leave
            && let Some(group) = self.pending.pop_front()
        {
            self.writer.append(group.finish().await?).await?;
        }
        Ok(())
    }
}

impl Operator for CheckpointExec {
    const NAME: &'static str = "WeirCheckpointExec";

    fn schema(&self) -> SchemaRef {
        Self::report_schema()
    }

    fn table(&self) -> Option<&str> {
        Some(self.snapshot.store.name())
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| self.run(run, output))])
    }

    fn details(&self) -> String {
        format!("version={}", self.snapshot.version())
    }
}
