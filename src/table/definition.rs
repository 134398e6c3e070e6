//! A table apart from its files.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::error::Result;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterVersion;

use super::codec::FileCodec;
use super::rules::TableRules;
use super::schema::TableSchema;
use crate::engine::memory::batch;

/// A table's columns, rules and properties at one version.
///
/// A property is parsed when it is asked for, so a bad one stops only the statements that need it.
pub(crate) trait TableDefinition: TableRules + FileCodec + Any + Debug {
    fn schema(&self) -> &TableSchema;

    /// The physical paths of the columns that compaction orders rows by.
    fn clustering(&self) -> &[Vec<String>];

    /// Fails unless Weir can honour all of the table's features in a write with this effect.
    fn check_write(&self, effect: Effect) -> Result<()>;

    /// This definition with the columns and fields of `rows` that it lacks, if there are any.
    fn evolved(&self, rows: &Fields) -> Result<Option<Arc<dyn TableDefinition>>>;

    /// This definition with the two [row tracking columns](super::RowTrackingColumn) last, if the
    /// table tracks rows.
    fn tracked(&self) -> Option<Arc<dyn TableDefinition>>;

    /// The definition of change files: the table's columns, and then a [`ChangeType`].
    fn of_changes(&self) -> Result<Arc<dyn TableDefinition>>;

    /// Whether a change to some of a file's rows is recorded in a deletion vector.
    fn writes_deletion_vectors(&self) -> Result<bool>;

    /// Whether a copy of a data file may take over its row positions, deletion vector and row ids.
    fn allows_patches(&self) -> bool {
        true
    }

    /// Whether a commit needs change files wherever its added and removed files would mislead.
    fn has_change_feed(&self) -> Result<bool>;

    /// Whether older files may have a column, or a field of it, in a narrower type.
    fn was_widened(&self, column: usize) -> bool;

    /// Whether older files may have a column or field that the table has dropped.
    fn may_have_dropped_fields(&self) -> Result<bool>;

    fn parquet_format(&self) -> Result<ParquetFormat>;

    /// The columns that get Bloom filters, or `None` if the writer is to choose them.
    fn bloom_filter_columns(&self) -> Result<Option<Vec<usize>>>;

    fn target_file_size(&self) -> Result<u64>;

    /// The cap on deleted rows that maintenance after a write keeps to.
    fn max_pending(&self) -> Result<Option<u64>>;

    /// How many small files in a partition cause compaction after a write, if any do.
    fn auto_compaction(&self) -> Result<Option<u64>>;

    /// Whether the properties ask for maintenance after each write. A bad value counts as asking,
    /// so that the maintenance reports it.
    fn has_upkeep(&self) -> bool {
        !matches!((self.auto_compaction(), self.max_pending()), (Ok(None), Ok(None)))
    }
}

/// The typed partition values of file rows, in the order of partitioning.
pub(crate) fn partition_batch(
    files: &RecordBatch,
    table: &dyn TableDefinition,
) -> Result<RecordBatch> {
    let columns = table
        .schema()
        .partition_columns
        .iter()
        .map(|&column| table.partition_values(files, column));
    let schema = Arc::new(table.schema().partition_schema());
    batch::assemble(schema, columns.collect::<Result<_>>()?, files.num_rows())
}

/// What a write does to the table's rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Effect {
    pub adds_rows: bool,
    pub removes_rows: bool,
}

impl Effect {
    /// Compaction and checkpoints.
    pub(crate) const NONE: Self = Self { adds_rows: false, removes_rows: false };
    pub(crate) const APPEND: Self = Self { adds_rows: true, removes_rows: false };
    pub(crate) const DELETE: Self = Self { adds_rows: false, removes_rows: true };
    pub(crate) const REPLACE: Self = Self { adds_rows: true, removes_rows: true };
}

/// What a table's properties allow of its data files and checkpoints.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ParquetFormat {
    pub compression: Compression,
    /// The version of the Parquet data pages.
    pub version: WriterVersion,
    /// Whether every reader of the table knows the `DELTA_*` encodings. Spark 3.3 does not.
    pub has_delta_encodings: bool,
}

/// Whether Weir writes and reads Bloom filters for a column of this type.
pub(crate) fn takes_bloom_filter(kind: &DataType) -> bool {
    kind.is_string() || kind.is_binary() || matches!(kind, DataType::Int32 | DataType::Int64)
}

/// The `_change_type` of a row of the change data feed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ChangeType {
    Insert,
    Delete,
    BeforeUpdate,
    AfterUpdate,
}

impl ChangeType {
    /// A `_change_type` column with this value in all `rows` rows.
    pub(crate) fn repeated(self, rows: usize) -> ArrayRef {
        let name = match self {
            Self::Insert => "insert",
            Self::Delete => "delete",
            Self::BeforeUpdate => "update_preimage",
            Self::AfterUpdate => "update_postimage",
        };
        Arc::new(StringArray::from_iter_values(std::iter::repeat_n(name, rows)))
    }
}
