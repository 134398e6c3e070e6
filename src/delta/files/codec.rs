//! Delta's [`FileCodec`].

use std::iter::once;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use datafusion::error::Result;
use roaring::RoaringTreemap;

use super::partitioner::TextPartitioner;
use crate::delta::protocol::definition::Definition;
use crate::delta::protocol::deletion_vector::DeletionVectorFile;
use crate::delta::protocol::partition;
use crate::delta::protocol::stats::{StatsWriter, with_wide_bounds};
use crate::delta::protocol::types::ColumnMapping;
use crate::engine::exec::Run;
use crate::engine::memory::Budget;
use crate::storage::Store;
use crate::table::{
    ColumnStats, FileAction, FileCodec, FileRows, FileStats, Leaf, Partitioner, StatsEncoder,
    StringMap, VectorPack, partition_batch,
};
use crate::types::has_offset;

#[async_trait]
impl FileCodec for Definition {
    fn partition_values(&self, files: &RecordBatch, column: usize) -> Result<ArrayRef> {
        let texts = FileRows(files).partition_values(self.schema.physical.field(column).name());
        partition::parse(texts, self.schema.logical.field(column), &self.partition_zone)
    }

    fn partition_value(&self, file: &FileAction, column: usize) -> Result<ArrayRef> {
        let text = file.partition_value(self.schema.physical.field(column).name());
        partition::parse(once(text), self.schema.logical.field(column), &self.partition_zone)
    }

    /// A timestamp logged without a zone is kept apart from one with a zone.
    fn partition_keys(&self, files: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let mut keys = partition_batch(files, self)?.columns().to_vec();
        for column in self.schema.instant_partition_columns() {
            let texts = FileRows(files).partition_values(self.schema.physical.field(column).name());
            keys.push(Arc::new(BooleanArray::from_iter(texts.map(|text| text.map(has_offset)))));
        }
        Ok(keys)
    }

    fn folder(&self, partition: &StringMap) -> String {
        let folder = |&column: &usize| {
            let name = self.schema.physical.field(column).name();
            partition::folder_name(name, partition.get(name).and_then(Option::as_deref)) + "/"
        };
        let columns = self.schema.partition_columns.iter();
        columns.filter(|_| self.mapping == ColumnMapping::None).map(folder).collect()
    }

    fn stored_rows(&self, file: &FileAction) -> Option<u64> {
        file.stored_rows()
    }

    fn statistics(&self, files: &RecordBatch, leaves: &[Leaf]) -> FileStats {
        FileRows(files).stats_of(leaves)
    }

    fn enclosing(&self, recorded: ColumnStats) -> ColumnStats {
        if self.had_floats { recorded.widen_floats() } else { recorded }.widen()
    }

    async fn deleted_rows(
        &self,
        store: &Store,
        file: &FileAction,
        budget: &Budget,
    ) -> Result<RoaringTreemap> {
        let Some(vector) = &file.deletion_vector else { return Ok(RoaringTreemap::new()) };
        vector.read(vector.path()?.as_deref(), &file.path, store, budget).await
    }

    fn partitioner_needs_old_files(&self) -> bool {
        self.schema.instant_partition_columns().next().is_some()
    }

    fn partitioner(&self, run: &Run) -> Result<Arc<dyn Partitioner>> {
        Ok(Arc::new(TextPartitioner::new(self, run)))
    }

    fn stats_encoder(&self) -> Result<Arc<dyn StatsEncoder>> {
        Ok(Arc::new(StatsWriter::try_new(self)?))
    }

    fn vector_pack(&self) -> Result<Box<dyn VectorPack>> {
        Ok(Box::new(DeletionVectorFile::new()))
    }
}

impl VectorPack for DeletionVectorFile {
    fn push(
        &mut self,
        file: FileAction,
        deleted: &RoaringTreemap,
        stored_rows: u64,
    ) -> Result<FileAction> {
        let stats = Some(with_wide_bounds(file.stats.as_deref(), stored_rows));
        Ok(FileAction { stats, deletion_vector: Some(self.push(deleted)?), ..file })
    }

    fn size(&self) -> usize {
        self.size()
    }

    fn take(&mut self) -> (String, Vec<u8>) {
        std::mem::replace(self, Self::new()).finish()
    }
}
