//! Writing a checkpoint.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StructArray, UInt64Array, new_null_array,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{DataType, Field, Fields, Int64Type, Schema, SchemaRef};
use datafusion::arrow::json::ReaderBuilder;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use futures::TryStreamExt;

use crate::error::{bail, in_table};
use crate::exec::{Batches, Emitter, Operator, Run, produce};
use crate::log::segment::{Checkpoint, FOLDER, LAST_CHECKPOINT, read_hint};
use crate::log::{Replay, Snapshot, checkpoint, transactions};
use crate::memory::{Budget, batch};
use crate::protocol::action::Action;
use crate::protocol::features::Effect;
use crate::protocol::file_rows::{self, FileRows, string_map_type};
use crate::protocol::now_millis;
use crate::protocol::properties::{STATS_AS_JSON, STATS_AS_STRUCT};
use crate::storage::{Publish, Upload};
use crate::write::{Encoder, ParquetWriter, PendingGroup, RowBuffer};

/// Writes a snapshot's files, unexpired tombstones, protocol, metadata and application versions
/// as a single-file checkpoint, and then points `_last_checkpoint` at it.
///
/// File rows pass through as columns, and their statistics are never parsed. It holds what any
/// Parquet writer here does: a few row groups, whose size comes from the limit.
pub(crate) struct WriteCheckpoint {
    snapshot: Arc<Snapshot>,
}

// The columns of file rows that each action has.
const ADD_FIELDS: [usize; 11] = [
    file_rows::PATH,
    file_rows::PARTITION_VALUES,
    file_rows::SIZE,
    file_rows::MODIFICATION_TIME,
    file_rows::DATA_CHANGE,
    file_rows::STATS,
    file_rows::TAGS,
    file_rows::DELETION_VECTOR,
    file_rows::BASE_ROW_ID,
    file_rows::DEFAULT_ROW_COMMIT_VERSION,
    file_rows::CLUSTERING_PROVIDER,
];
const REMOVE_FIELDS: [usize; 9] = [
    file_rows::PATH,
    file_rows::DELETION_TIMESTAMP,
    file_rows::DATA_CHANGE,
    file_rows::EXTENDED_FILE_METADATA,
    file_rows::PARTITION_VALUES,
    file_rows::SIZE,
    file_rows::DELETION_VECTOR,
    file_rows::BASE_ROW_ID,
    file_rows::DEFAULT_ROW_COMMIT_VERSION,
];

impl WriteCheckpoint {
    /// Plans `replay → checkpoint`.
    pub(crate) fn plan(snapshot: &Arc<Snapshot>) -> Result<Arc<dyn ExecutionPlan>> {
        let check = || {
            let properties = snapshot.definition.properties();
            for (key, unsupported) in [(STATS_AS_STRUCT, true), (STATS_AS_JSON, false)] {
                if properties.flag(key)? == Some(unsupported) {
                    bail!(
                        Unsupported,
                        "Weir does not implement checkpoints with {key} = {unsupported}"
                    );
                }
            }
            snapshot.definition.check_write(Effect::NONE)
        };
        check().map_err(|error| in_table(error, snapshot.store.name()))?;
        let replay = Replay { tombstones: true, ..Replay::of(snapshot) };
        Ok(Self { snapshot: Arc::clone(snapshot) }.over(vec![replay.over(vec![])]))
    }

    pub(crate) fn report_schema() -> SchemaRef {
        let field = |name| Field::new(name, DataType::UInt64, false);
        Arc::new(Schema::new(["version", "actions"].map(field).to_vec()))
    }

    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        let segment = self.snapshot.segment;
        let actions = if segment.commits().is_empty() { 0 } else { self.write(&run).await? };
        let column = |value| Arc::new(UInt64Array::from(vec![value])) as ArrayRef;
        let columns = [segment.version, actions].map(column).to_vec();
        output.emit(RecordBatch::try_new(Self::report_schema(), columns)?).await
    }

    /// Returns how many actions were written.
    async fn write(&self, run: &Run) -> Result<u64> {
        let (Snapshot { store, definition, .. }, budget) = (&*self.snapshot, &run.budget);
        let (version, properties) = (self.snapshot.version(), definition.properties());
        let schema = Self::file_schema()?;
        store.check_writable(FOLDER).await?;
        let object = store.object(&Checkpoint { version, parts: None }.path(1))?;
        let upload = Upload::start(object, Publish::IfAbsent, budget)?;
        let mut file = CheckpointFile {
            writer: ParquetWriter::try_new(upload, &schema, budget)?,
            encoder: Encoder::new(schema.clone(), properties.compression()?, u64::MAX, budget),
            rows: RowBuffer::default(),
            pending: VecDeque::new(),
        };

        // These get a row group of their own, so that opening the table reads no other.
        let head = [Action::Protocol(&definition.protocol), Action::MetaData(&definition.metadata)];
        file.push(to_rows(&schema, &head)?).await?;
        for actions in transactions::newest(&self.snapshot, budget).await? {
            file.push(Self::to_txn_rows(actions?, &schema)?).await?;
        }
        file.end_group().await?;

        let retention =
            i64::try_from(properties.tombstone_retention()?.as_millis()).unwrap_or(i64::MAX);
        let expired_at = now_millis().saturating_sub(retention);
        let mut input = run.input(0)?;
        while let Some(files) = input.try_next().await? {
            let removed = FileRows(&files).removed();
            let times = files.column(file_rows::DELETION_TIMESTAMP).as_primitive::<Int64Type>();
            let keep = BooleanBuffer::collect_bool(files.num_rows(), |row| {
                !removed.value(row) || (times.is_valid(row) && times.value(row) > expired_at)
            });
            file.push(Self::to_checkpoint_rows(&batch::select(&files, keep)?, &schema)?).await?;
        }
        file.end_group().await?;
        file.append_pending(0).await?;

        let written = file.writer.finish().await?;
        let size = written.footer.file_metadata().num_rows() as u64;
        // One that was there already may be this very one, if a reply was lost.
        let bytes = written.is_published.then_some(written.size);
        if let Err(error) = self.point_hint(size, bytes, budget).await {
            tracing::warn!(%error, "the checkpoint was written, but {LAST_CHECKPOINT} was not");
        }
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

    fn file_schema() -> Result<SchemaRef> {
        let field = |name, kind| Field::new(name, kind, true);
        let group = |name, fields: Vec<Field>| field(name, DataType::Struct(fields.into()));
        let text = |name| field(name, DataType::Utf8);
        let texts = |name| field(name, DataType::List(Arc::new(text("element"))));
        let files = |name, columns: &[usize]| -> Result<Field> {
            Ok(field(
                name,
                DataType::Struct(file_rows::schema().project(columns)?.fields().clone()),
            ))
        };
        let metadata = vec![
            text("id"),
            text("name"),
            text("description"),
            group("format", vec![text("provider"), field("options", string_map_type())]),
            text("schemaString"),
            texts("partitionColumns"),
            field("createdTime", DataType::Int64),
            field("configuration", string_map_type()),
        ];
        let protocol = vec![
            field("minReaderVersion", DataType::Int32),
            field("minWriterVersion", DataType::Int32),
            texts("readerFeatures"),
            texts("writerFeatures"),
        ];
        Ok(Arc::new(Schema::new(vec![
            field("txn", DataType::Struct(transactions::fields())),
            files("add", &ADD_FIELDS)?,
            files("remove", &REMOVE_FIELDS)?,
            group("metaData", metadata),
            group("protocol", protocol),
        ])))
    }

    fn to_checkpoint_rows(files: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
        let (rows, removed) = (files.num_rows(), FileRows(files).removed().values());
        let mut all = files.columns().to_vec();
        all[file_rows::DATA_CHANGE] = Arc::new(BooleanArray::from(vec![false; rows]));
        let action =
            |fields: &Fields, columns: &[usize], present: BooleanBuffer| -> Result<ArrayRef> {
                let columns = columns.iter().map(|&column| all[column].clone()).collect();
                Ok(Arc::new(StructArray::try_new(fields.clone(), columns, Some(present.into()))?))
            };
        let column = |field: &Arc<Field>| match (field.name().as_str(), field.data_type()) {
            ("add", DataType::Struct(fields)) => action(fields, &ADD_FIELDS, !removed),
            ("remove", DataType::Struct(fields)) => action(fields, &REMOVE_FIELDS, removed.clone()),
            (_, kind) => Ok(new_null_array(kind, rows)),
        };
        Ok(RecordBatch::try_new(
            schema.clone(),
            schema.fields().iter().map(column).collect::<Result<_>>()?,
        )?)
    }

    fn to_txn_rows(actions: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
        let (rows, actions) = (actions.num_rows(), Arc::new(StructArray::from(actions)));
        let column = |field: &Arc<Field>| match field.name() == checkpoint::TXN.column {
            true => Arc::clone(&actions) as ArrayRef,
            false => new_null_array(field.data_type(), rows),
        };
        Ok(RecordBatch::try_new(schema.clone(), schema.fields().iter().map(column).collect())?)
    }
}

fn to_rows(schema: &SchemaRef, actions: &[Action]) -> Result<RecordBatch> {
    let mut lines = vec![];
    actions.iter().try_for_each(|action| action.write_line(&mut lines))?;
    let mut decoder =
        ReaderBuilder::new(schema.clone()).with_batch_size(actions.len()).build_decoder()?;
    decoder.decode(&lines)?;
    Ok(decoder.flush()?.unwrap_or_else(|| RecordBatch::new_empty(schema.clone())))
}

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
            self.writer.append(group).await?;
        }
        Ok(())
    }
}

impl Operator for WriteCheckpoint {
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
}

impl fmt::Display for WriteCheckpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "version={}", self.snapshot.version())
    }
}
