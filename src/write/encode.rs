//! Encoding row groups, with their columns in parallel.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{
    DataType, FieldRef, Float32Type, Float64Type, Schema, SchemaRef,
};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use datafusion::parquet::arrow::ArrowSchemaConverter;
use datafusion::parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves,
};
use datafusion::parquet::basic::{Compression, Encoding};
use datafusion::parquet::file::properties::{
    EnabledStatistics, WriterProperties, WriterPropertiesBuilder,
};
use datafusion::parquet::file::writer::SerializedFileWriter;
use datafusion::parquet::schema::types::ColumnPath;

use crate::exec::joined;
use crate::memory::{Budget, Reservation, batch};
use crate::pause::pause;

const MAX_GROUP_BYTES: usize = 128 << 20;
const MIN_GROUP_BYTES: usize = 256 << 10;
const MAX_GROUP_ROWS: usize = 1 << 20;
/// Small columns are put together until a task has this much to do.
const TASK_BYTES: usize = 256 << 10;
/// A sample is this many runs of this many values, so that it sees both near and far repeats.
const SAMPLE_RUN: usize = 64;

/// The rows that are to become one row group.
#[derive(Debug, Default)]
pub(crate) struct RowBuffer {
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

impl RowBuffer {
    pub(crate) fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let batch = batch::compact(batch)?;
        self.rows += batch.num_rows();
        // Views that share their bytes are small here, but not once they are encoded.
        self.bytes += batch::held_bytes(&batch).max(batch::value_bytes(&batch));
        self.batches.push(batch);
        Ok(())
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows == 0
    }
}

/// Turns buffers of rows into encoded row groups.
///
/// Row groups are independent of each other and of their file, so several are encoded at once
/// even for one input stream and one output file. Their size and number come from the budget,
/// and are reserved before the input starts, so that a sort upstream cannot starve the writer.
pub(crate) struct Encoder {
    pub schema: SchemaRef,
    compression: Compression,
    /// The bytes of rows that make a row group.
    pub group_bytes: usize,
    /// How many row groups may be pending at once.
    pub max_pending: usize,
    _memory: Reservation,
}

/// A row group that is being encoded.
pub(crate) struct PendingGroup(Vec<SpawnedTask<Result<Vec<ArrowColumnChunk>>>>);

impl Encoder {
    pub(crate) fn new(
        schema: SchemaRef,
        compression: Compression,
        max_group: u64,
        budget: &Budget,
    ) -> Self {
        let mut group_bytes = budget.share(16).clamp(MIN_GROUP_BYTES, MAX_GROUP_BYTES);
        let max_pending = budget.workers(budget.share(4), 2 * group_bytes).max(2);
        // One buffer fills while the others turn from rows into pages, which briefly takes both.
        let needed = |group_bytes: usize| (max_pending + 2) * group_bytes;
        let memory = budget.reserve("Weir Parquet writer", usize::MAX);
        while !memory.try_grow(needed(group_bytes)) && group_bytes > MIN_GROUP_BYTES {
            group_bytes /= 2;
        }
        memory.resize(needed(group_bytes));
        let group_bytes = group_bytes.min(usize::try_from(max_group).unwrap_or(usize::MAX));
        Self { schema, compression, group_bytes, max_pending, _memory: memory }
    }

    pub(crate) fn is_full(&self, buffer: &RowBuffer) -> bool {
        buffer.bytes >= self.group_bytes || buffer.rows >= MAX_GROUP_ROWS
    }

    /// Starts to encode. Each column's rows are freed as soon as it is done.
    pub(crate) fn start(&self, buffer: RowBuffer) -> PendingGroup {
        let (mut tasks, mut columns, mut bytes) = (vec![], vec![], 0);
        for (index, field) in self.schema.fields().iter().enumerate() {
            let arrays: Vec<_> = buffer.batches.iter().map(|b| b.column(index).clone()).collect();
            bytes += arrays.iter().map(|array| batch::array_bytes(array)).sum::<usize>();
            columns.push((Arc::clone(field), arrays));
            if bytes >= TASK_BYTES || index + 1 == self.schema.fields().len() {
                let (columns, compression) = (std::mem::take(&mut columns), self.compression);
                tasks.push(SpawnedTask::spawn(async move {
                    let mut chunks = vec![];
                    for (field, arrays) in columns {
                        chunks.extend(encode_column(field, arrays, compression).await?);
                    }
                    Ok(chunks)
                }));
                bytes = 0;
            }
        }
        PendingGroup(tasks)
    }
}

impl PendingGroup {
    pub(crate) async fn finish(self) -> Result<Vec<ArrowColumnChunk>> {
        let mut columns = vec![];
        for task in self.0 {
            columns.extend(joined(task.await)?);
        }
        Ok(columns)
    }
}

async fn encode_column(
    field: FieldRef,
    arrays: Vec<ArrayRef>,
    compression: Compression,
) -> Result<Vec<ArrowColumnChunk>> {
    let properties = WriterProperties::builder().set_compression(compression);
    let properties = choose_encodings(properties, vec![field.name().clone()], &arrays)?.build();
    // Column writers come only from a file writer. This one's schema is the column alone.
    let schema = Arc::new(Schema::new([Arc::clone(&field)]));
    let root = ArrowSchemaConverter::new().convert(&schema)?.root_schema_ptr();
    let file = SerializedFileWriter::new(std::io::sink(), root, Arc::new(properties))?;
    let mut writers = ArrowRowGroupWriterFactory::new(&file, schema).create_column_writers(0)?;

    for array in arrays {
        for (writer, leaf) in writers.iter_mut().zip(compute_leaves(&field, &array)?) {
            writer.write(&leaf)?;
        }
        pause().await;
    }
    Ok(writers.into_iter().map(|writer| writer.close()).collect::<Result<_, _>>()?)
}

/// Turns the dictionary off for the leaves whose values hardly repeat, where building it only to
/// abandon it would be most of the work. Integers are then stored as differences.
fn choose_encodings(
    mut properties: WriterPropertiesBuilder,
    path: Vec<String>,
    arrays: &[ArrayRef],
) -> Result<WriterPropertiesBuilder> {
    let kind = arrays[0].data_type();
    if let DataType::Struct(fields) = kind {
        for (index, field) in fields.iter().enumerate() {
            let children: Vec<_> =
                arrays.iter().map(|a| a.as_struct().column(index).clone()).collect();
            let path = [&path[..], std::slice::from_ref(field.name())].concat();
            properties = choose_encodings(properties, path, &children)?;
        }
        return Ok(properties);
    }
    let path = ColumnPath::new(path);
    if arrays.iter().any(has_nan) {
        // Parquet's bounds leave NaN out, and a reader that trusted them would lose it. The log's
        // come from these, so it has none either.
        properties =
            properties.set_column_statistics_enabled(path.clone(), EnabledStatistics::None);
    }
    if !kind.is_nested() && is_mostly_distinct(arrays)? {
        if kind.is_integer() || kind.is_temporal() {
            properties =
                properties.set_column_encoding(path.clone(), Encoding::DELTA_BINARY_PACKED);
        }
        properties = properties.set_column_dictionary_enabled(path, false);
    }
    Ok(properties)
}

fn is_mostly_distinct(arrays: &[ArrayRef]) -> Result<bool> {
    let stride =
        (arrays.iter().map(|array| array.len()).sum::<usize>() / SAMPLE_RUN).max(SAMPLE_RUN);
    let (mut hashes, mut start) = (vec![], 0);
    for array in arrays {
        while start < array.len() {
            let run = array.slice(start, SAMPLE_RUN.min(array.len() - start));
            let mut run_hashes = vec![0; run.len()];
            create_hashes([&run], &RandomState::with_seed(0), &mut run_hashes)?;
            hashes
                .extend((0..run.len()).filter(|&row| run.is_valid(row)).map(|row| run_hashes[row]));
            start += stride;
        }
        start -= array.len();
    }
    let sampled = hashes.len();
    hashes.sort_unstable();
    hashes.dedup();
    Ok(sampled >= SAMPLE_RUN && (sampled - hashes.len()) * 50 < sampled)
}

fn has_nan(array: &ArrayRef) -> bool {
    match array.data_type() {
        DataType::Float32 => {
            array.as_primitive::<Float32Type>().values().iter().any(|v| v.is_nan())
        }
        DataType::Float64 => {
            array.as_primitive::<Float64Type>().values().iter().any(|v| v.is_nan())
        }
        _ => false,
    }
}
