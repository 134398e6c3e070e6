//! Reading and writing the parts of a file row that each format spells in its own way.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{FieldRef, Fields};
use datafusion::error::Result;
use datafusion::parquet::file::metadata::ParquetMetaData;
use roaring::RoaringTreemap;

use super::file::{FileAction, StringMap};
use super::stats::{ColumnStats, FileStats, Leaf};
use crate::engine::exec::Run;
use crate::engine::memory::Budget;
use crate::storage::Store;
use crate::types::AbsentFields;

/// A format's spelling of partition values, statistics and deletion vectors, for one table.
///
/// Columns are positions in the [`TableSchema`](super::TableSchema), and `files` are
/// [file rows](super::file_rows).
#[async_trait]
pub(crate) trait FileCodec: Send + Sync {
    /// Each file's value of a partition column, in the column's type.
    fn partition_values(&self, files: &RecordBatch, column: usize) -> Result<ArrayRef>;

    /// The same of one file, as an array of one.
    fn partition_value(&self, file: &FileAction, column: usize) -> Result<ArrayRef>;

    /// Columns that are equal for two files only if every engine takes them to be in one partition.
    fn partition_keys(&self, files: &RecordBatch) -> Result<Vec<ArrayRef>>;

    /// How many partition values are computed from a row's columns, and not among them.
    fn derived_partition_count(&self) -> usize {
        0
    }

    /// Rows that have the table's columns, with a column after those for each such value.
    fn with_derived_partitions(&self, rows: RecordBatch) -> Result<RecordBatch> {
        Ok(rows)
    }

    /// The folder for the new files of a partition. It is empty, or ends in a slash.
    fn folder(&self, partition: &StringMap) -> String;

    /// A data file's fields, with any field ids that the table gives them by their names.
    fn identified(&self, stored: Fields, _file: &FileAction) -> Result<Fields> {
        Ok(stored)
    }

    /// What a file's rows have in the fields that it lacks, where that is not null.
    fn absent_fields(&self, _file: &FileAction) -> Result<AbsentFields> {
        Ok(AbsentFields::default())
    }

    /// The rows in a data file, deleted or not, if its file row says.
    fn stored_rows(&self, file: &FileAction) -> Option<u64>;

    /// Each file's statistics for `leaves`, as they were recorded.
    fn statistics(&self, files: &RecordBatch, leaves: &[Leaf]) -> FileStats;

    /// Widens recorded bounds, which writers may cut or round, to enclose every value but NaN.
    fn enclosing(&self, recorded: ColumnStats) -> ColumnStats;

    /// The positions of a file's deleted rows.
    async fn deleted_rows(
        &self,
        store: &Store,
        file: &FileAction,
        budget: &Budget,
    ) -> Result<RoaringTreemap>;

    /// Whether a [`Partitioner`] must see the old files of a statement before any of its rows.
    fn partitioner_needs_old_files(&self) -> bool;

    fn partitioner(&self, run: &Run) -> Result<Arc<dyn Partitioner>>;

    fn stats_encoder(&self) -> Result<Arc<dyn StatsEncoder>>;

    fn vector_pack(&self) -> Result<Box<dyn VectorPack>>;
}

/// Spells the partitions of the files that one execution writes.
pub(crate) trait Partitioner: Send + Sync {
    /// Takes note of old files whose rows may be written again, and must stay in their partitions.
    fn note_rewritten(&self, files: &RecordBatch) -> Result<()>;

    /// The partition of the first of some rows, which have the table's columns and any derived ones.
    fn partition_of(&self, rows: &RecordBatch) -> Result<StringMap>;
}

/// Makes the statistics of a file row from a Parquet footer.
pub(crate) trait StatsEncoder: Send + Sync {
    /// The leaves that get statistics.
    fn leaves(&self) -> Vec<Leaf>;

    /// Those of a file that Weir has written.
    fn of_new_file(&self, footer: &ParquetMetaData) -> Result<String>;

    /// Those of a patched copy of the file `old`. The copy has the columns `fields`, of which Weir
    /// has encoded those in `changed` again. The others keep their statistics.
    fn of_patch(
        &self,
        footer: &ParquetMetaData,
        fields: &Fields,
        changed: &[FieldRef],
        old: &FileAction,
    ) -> Result<String>;
}

/// A new object that holds the deletion vectors of several data files.
pub(crate) trait VectorPack: Send + Sync {
    /// Adds a vector, and returns the file with that in place of its old one.
    fn push(
        &mut self,
        file: FileAction,
        deleted: &RoaringTreemap,
        stored_rows: u64,
    ) -> Result<FileAction>;

    /// The bytes that the vectors take.
    fn size(&self) -> usize;

    /// Takes the object's name in the table's folder, and its contents. A new object begins.
    fn take(&mut self) -> (String, Vec<u8>);
}
