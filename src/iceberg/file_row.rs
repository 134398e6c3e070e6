//! How a manifest's entry is spelt as a file row, and batches of those rows.

use datafusion::arrow::array::{RecordBatch, UInt64Array, new_null_array};
use datafusion::error::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::manifest::{Entries, FileMetrics};
use super::paths::Paths;
use super::spec::{Datum, Field, Partition, Primitive};
use crate::engine::memory::{Budget, Reservation, Spool, batch};
use crate::error::error;
use crate::table::{ColumnStats, FileAction, FileRows, Leaf, file_rows, widen_zero};

/// The key of a file row's partition values whose value is a [`Partition`].
pub(super) const PARTITION: &str = "partition";

/// The key whose value is the path as the manifest spells it, which a delete file must repeat. Only
/// the files that a statement may change have it.
pub(super) const RECORDED_PATH: &str = "path";

/// A file row's statistics.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Metrics {
    pub rows: Option<u64>,
    /// By field id, for the columns that the scan has asked for.
    pub columns: Vec<(i32, ColumnMetrics)>,
    /// All that its entry is to have, if the file is new.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new_file: Option<FileMetrics>,
}

/// What is known of a column's values in a file, a partition or a manifest.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct ColumnMetrics {
    pub bounds: [Option<Datum>; 2],
    pub nulls: Option<u64>,
}

impl ColumnMetrics {
    /// The metrics that an entry records for a column.
    pub(super) fn recorded(entries: &Entries, row: usize, field: &Field) -> Self {
        // Some writers order UUIDs as pairs of signed numbers.
        let kind = field.primitive().filter(|kind| **kind != Primitive::Uuid);
        let bounds = entries.bounds(field.id, row).map(|own| Datum::from_bytes(own?, kind?));
        Self { bounds, nulls: entries.null_count(field.id, row) }
    }

    /// The bounds, unless a writer has let a NaN into their comparisons.
    pub(super) fn usable_bounds(&self) -> [Option<&Datum>; 2] {
        let has_nan = self.bounds.iter().flatten().any(Datum::is_nan);
        self.bounds.each_ref().map(|own| own.as_ref().filter(|_| !has_nan))
    }
}

impl Metrics {
    pub(super) fn parse(json: Option<&str>) -> Self {
        json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }
}

/// The metrics of a leaf, which is `field`, as arrays. A bound that is not of its type is unknown.
pub(super) fn to_column_stats(
    metrics: &[ColumnMetrics],
    field: Option<&Field>,
    leaf: &Leaf,
) -> ColumnStats {
    let bound = |at: usize, zero| {
        let values = metrics.iter().map(|own| own.usable_bounds()[at]);
        let kind = field.and_then(Field::primitive);
        let array = kind.and_then(|kind| Datum::to_array(values, kind, &leaf.data_type).ok());
        widen_zero(array.unwrap_or_else(|| new_null_array(&leaf.data_type, metrics.len())), zero)
    };
    let null_count: UInt64Array = metrics.iter().map(|own| own.nulls).collect();
    ColumnStats { min: bound(0, -0.0), max: bound(1, 0.0), null_count }
}

/// An entry as a file row, with the metrics of `fields`.
pub(super) fn file_row(
    entries: &Entries,
    row: usize,
    fields: &[&Field],
    paths: &Paths,
) -> Result<FileAction> {
    let columns = fields.iter().map(|own| (own.id, ColumnMetrics::recorded(entries, row, own)));
    let metrics =
        Metrics { rows: entries.record_count(row), columns: columns.collect(), new_file: None };
    let partition = serde_json::to_string(&entries.partition(row)).ok();
    Ok(FileAction {
        path: paths.logged(entries.path(row)?)?,
        partition_values: Some([(PARTITION.to_owned(), partition)].into()),
        size: entries.size(row),
        stats: serde_json::to_string(&metrics).ok(),
        base_row_id: entries.first_row_id(row),
        tags: entries.tags(row).and_then(|json| serde_json::from_str(json).ok()),
        default_row_commit_version: Some(entries.sequence(row)),
        ..FileAction::default()
    })
}

/// A file's data sequence number.
pub(super) fn sequence_of(file: &FileAction) -> i64 {
    file.default_row_commit_version.unwrap_or(0)
}

/// A file's partition, as JSON.
pub(super) fn partition_of(file: &FileAction) -> &str {
    let text = file.partition_values.as_ref().and_then(|map| map.get(PARTITION)?.as_deref());
    text.unwrap_or_default()
}

pub(super) fn parse_partition(file: &FileAction) -> Result<Partition> {
    serde_json::from_str(partition_of(file)).map_err(|_| error!(Damaged, "a file has no partition"))
}

/// Gathers file rows into batches, which are of a bounded size however large their vectors are.
pub(super) struct FileBatcher {
    files: Vec<FileAction>,
    memory: Reservation,
    batch_bytes: usize,
}

impl FileBatcher {
    pub(super) fn new(budget: &Budget) -> Self {
        Self {
            files: vec![],
            memory: budget.hold("Weir file rows", 0),
            batch_bytes: budget.block_bytes(),
        }
    }

    /// Returns a batch if this file fills one.
    pub(super) fn push(&mut self, file: FileAction) -> Result<Option<RecordBatch>> {
        self.memory.grow(file.memory_size());
        self.files.push(file);
        let is_full = self.memory.size() >= self.batch_bytes || self.files.len() >= batch::MAX_ROWS;
        if is_full { self.flush() } else { Ok(None) }
    }

    pub(super) fn flush(&mut self) -> Result<Option<RecordBatch>> {
        self.memory.resize(0);
        let files = std::mem::take(&mut self.files);
        (!files.is_empty()).then(|| file_rows::encode(&files)).transpose()
    }
}

/// A list of files that can spill.
pub(super) struct FileList {
    spool: Spool,
    batcher: FileBatcher,
}

impl FileList {
    pub(super) fn new(spool: Spool, budget: &Budget) -> Self {
        Self { spool, batcher: FileBatcher::new(budget) }
    }

    pub(super) fn push(&mut self, file: FileAction) -> Result<()> {
        self.batcher.push(file)?.map_or(Ok(()), |batch| self.spool.push(batch))
    }

    pub(super) fn finish(mut self) -> Result<Spool> {
        self.batcher.flush()?.into_iter().try_for_each(|batch| self.spool.push(batch))?;
        Ok(self.spool)
    }
}

/// The files of some batches of file rows.
pub(super) fn files_in(
    batches: impl Iterator<Item = Result<RecordBatch>> + Send,
) -> impl Iterator<Item = Result<FileAction>> + Send {
    let files =
        |batch: RecordBatch| (0..batch.num_rows()).map(move |row| FileRows(&batch).action(row));
    batches.map_ok(files).flatten_ok()
}
