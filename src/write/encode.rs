//! Encoding row groups, with their columns in parallel.

use std::sync::{Arc, Weak};

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use datafusion::parquet::arrow::arrow_writer::InMemoryPageStoreFactory;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::physical_plan::metrics::Gauge;

use super::bloom::{self, BloomColumns};
use super::chunk::EncodedChunk;
use super::column::ColumnEncoder;
use super::dictionary::Dictionary;
use crate::engine::exec::joined;
use crate::engine::memory::{Budget, Reservation, Share, batch};
use crate::pause::pause;
use crate::table::ParquetFormat;

const MAX_GROUP_BYTES: usize = 128 << 20;
/// Row groups shrink so that more threads can encode at once, but not below this size.
const SHARED_GROUP_BYTES: usize = 16 << 20;
const MIN_GROUP_BYTES: usize = 256 << 10;
const MAX_GROUP_ROWS: usize = 1 << 20;
/// The pages of a column of text keys are small, since a lookup decompresses one for each key.
const KEY_PAGE_ROWS: usize = 2048;
/// Small columns share an encoding task until it has this many bytes.
const TASK_BYTES: usize = 256 << 10;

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
        self.bytes += batch::buffered_bytes(&batch);
        self.batches.push(batch);
        Ok(())
    }

    /// Appends the rows of another buffer.
    pub(crate) fn append(&mut self, later: Self) {
        self.rows += later.rows;
        self.bytes += later.bytes;
        self.batches.extend(later.batches);
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether the rows average a megabyte or more each.
    pub(crate) fn is_heavy(&self) -> bool {
        self.bytes >> 20 >= self.rows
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
    format: ParquetFormat,
    pub bloom_columns: BloomColumns,
    /// The bytes of buffered rows at which a row group is full.
    pub group_bytes: usize,
    /// How many row groups may be pending at once.
    pub max_pending: usize,
    /// The peak number of concurrent encoding tasks.
    pub peak_tasks: Gauge,
    /// Counts the running tasks, each of which holds a clone.
    tasks: Arc<()>,
    _memory: Reservation,
}

/// A row group that is being encoded.
pub(crate) struct PendingGroup {
    tasks: Vec<SpawnedTask<Result<Vec<EncodedChunk>>>>,
    /// Only the group's tasks hold strong references, so none is left once they have all ended.
    running: Weak<()>,
    has_guessed_filters: bool,
}

impl Encoder {
    pub(crate) fn new(
        schema: SchemaRef,
        format: ParquetFormat,
        max_group: u64,
        budget: &Budget,
    ) -> Self {
        let each = (budget.share(Share::Writer) / budget.threads())
            .clamp(SHARED_GROUP_BYTES, MAX_GROUP_BYTES);
        let mut group_bytes = budget.share(Share::WriterRowGroup).clamp(MIN_GROUP_BYTES, each);
        let max_pending = budget.workers(budget.share(Share::Writer), 2 * group_bytes).max(2);
        // One buffer fills while the pending ones are encoded, which briefly holds both rows and
        // pages. One more row group may wait for the disk.
        let needed = |group_bytes: usize| (max_pending + 3) * group_bytes;
        let memory = budget.reserve("Weir Parquet writer", usize::MAX);
        while !memory.try_grow(needed(group_bytes)) && group_bytes > MIN_GROUP_BYTES {
            group_bytes /= 2;
        }
        memory.resize(needed(group_bytes));
        let group_bytes = group_bytes.min(usize::try_from(max_group).unwrap_or(usize::MAX));
        let (bloom_columns, peak_tasks, tasks) = Default::default();
        Self {
            schema,
            format,
            bloom_columns,
            group_bytes,
            max_pending,
            peak_tasks,
            tasks,
            _memory: memory,
        }
    }

    pub(crate) fn is_full(&self, buffer: &RowBuffer) -> bool {
        buffer.bytes >= self.group_bytes || buffer.rows >= MAX_GROUP_ROWS
    }

    /// Starts to encode a row group. Each column's arrays are freed as soon as it is encoded.
    pub(crate) fn start(&self, buffer: RowBuffer) -> PendingGroup {
        let (mut tasks, mut columns, mut bytes, mut filters) = (vec![], vec![], 0, 0);
        let running = Arc::new(());
        for (index, field) in self.schema.fields().iter().enumerate() {
            let arrays: Vec<_> = buffer.batches.iter().map(|b| b.column(index).clone()).collect();
            bytes += arrays.iter().map(|array| array.get_buffer_memory_size()).sum::<usize>();
            let has_filter = self.bloom_columns.chooses(field, &arrays, filters);
            filters += usize::from(has_filter);
            columns.push((Arc::clone(field), arrays, has_filter));
            if bytes >= TASK_BYTES || index + 1 == self.schema.fields().len() {
                let (columns, format) = (std::mem::take(&mut columns), self.format);
                let alive = (Arc::clone(&self.tasks), Arc::clone(&running));
                self.peak_tasks.set_max(Arc::strong_count(&self.tasks) - 1);
                tasks.push(SpawnedTask::spawn(async move {
                    let _alive = alive;
                    let mut chunks = vec![];
                    for (field, arrays, has_filter) in columns {
                        chunks.extend(encode_column(field, arrays, format, has_filter).await?);
                    }
                    Ok(chunks)
                }));
                bytes = 0;
            }
        }
        let has_guessed_filters = self.bloom_columns.is_guessed;
        PendingGroup { tasks, running: Arc::downgrade(&running), has_guessed_filters }
    }
}

impl PendingGroup {
    pub(crate) fn is_ready(&self) -> bool {
        self.running.strong_count() == 0
    }

    pub(crate) async fn finish(self) -> Result<Vec<EncodedChunk>> {
        let mut columns = vec![];
        for task in self.tasks {
            columns.extend(joined(task.await)?);
        }
        if self.has_guessed_filters {
            bloom::fit_guessed_filters(&mut columns)?;
        }
        Ok(columns)
    }
}

async fn encode_column(
    field: FieldRef,
    arrays: Vec<ArrayRef>,
    format: ParquetFormat,
    has_bloom_filter: bool,
) -> Result<Vec<EncodedChunk>> {
    if !has_bloom_filter && let Some(dictionary) = Dictionary::of(&arrays, format) {
        return Ok(vec![dictionary.encode(field)?]);
    }
    let (mut properties, pages) = (WriterProperties::builder(), Arc::new(InMemoryPageStoreFactory));
    if has_bloom_filter && !field.data_type().is_integer() {
        properties = properties.set_data_page_row_count_limit(KEY_PAGE_ROWS);
    }
    let mut encoder = ColumnEncoder::try_new(field, &arrays, properties, format, pages)?;
    if has_bloom_filter {
        encoder.bloom_filter =
            Some(bloom::new_filter(arrays.iter().map(|array| array.len()).sum()));
    }
    for array in arrays {
        encoder.write(&array)?;
        pause().await;
    }
    encoder.finish()
}
