//! Writing deletion vectors, many to an object.

use std::sync::Arc;

use datafusion::common::runtime::JoinSet;
use datafusion::error::Result;
use roaring::RoaringTreemap;

use super::data_files::join_down_to;
use crate::engine::memory::{Budget, InputLimit};
use crate::scan::footer_rows;
use crate::storage::NewFiles;
use crate::table::{FileAction, TableDefinition, TableSnapshot, VectorPack};

/// A pack, one file of deletion vectors, is closed at this size, since some readers fetch the whole
/// file for each vector in it.
const PACK_BYTES: usize = 64 << 10;
/// How many packs may be waiting for the disk or the store to confirm them.
const MAX_UPLOADS: usize = 4;

/// The physical row count of a file that is to have the rows in `deleted` deleted. If the log's
/// count implies that no row is left, the footer is read: the log alone must not drop a file.
pub(crate) async fn stored_rows(
    table: &TableSnapshot,
    file: &FileAction,
    deleted: &RoaringTreemap,
    budget: &Budget,
) -> Result<u64> {
    match table.definition.stored_rows(file) {
        Some(stored) if deleted.len() < stored && deleted.max() < Some(stored) => Ok(stored),
        _ => Box::pin(footer_rows(&table.store, file, budget)).await,
    }
}

/// Writes new deletion vectors for data files. It holds a few packs in memory.
pub(crate) struct VectorWriter {
    files: Arc<NewFiles>,
    pack: Box<dyn VectorPack>,
    uploads: JoinSet<Result<bool>>,
    budget: Budget,
}

impl VectorWriter {
    pub(crate) fn try_new(
        table: &dyn TableDefinition,
        files: Arc<NewFiles>,
        budget: &Budget,
    ) -> Result<Self> {
        Ok(Self {
            files,
            pack: table.vector_pack()?,
            uploads: JoinSet::new(),
            budget: budget.clone(),
        })
    }

    /// Returns the file's `add` with `deleted` as its deletion vector, or `None` if no row is left.
    pub(crate) async fn hide(
        &mut self,
        file: FileAction,
        mut deleted: RoaringTreemap,
        stored_rows: u64,
    ) -> Result<Option<FileAction>> {
        if deleted.len() >= stored_rows {
            return Ok(None);
        }
        deleted.optimize();
        self.budget.admit(
            InputLimit::DeletionVector,
            deleted.serialized_size(),
            format_args!("the new deletion vector of '{}'", file.path),
        )?;
        let file = self.pack.push(file, &deleted, stored_rows)?;
        if self.pack.size() >= PACK_BYTES {
            Box::pin(self.upload()).await?;
        }
        Ok(Some(FileAction { data_change: true, ..file }))
    }

    /// Waits until every vector is durable.
    pub(crate) async fn finish(mut self) -> Result<()> {
        if self.pack.size() > 0 {
            self.upload().await?;
        }
        join_down_to(&mut self.uploads, 0).await
    }

    async fn upload(&mut self) -> Result<()> {
        join_down_to(&mut self.uploads, MAX_UPLOADS - 1).await?;
        let (name, bytes) = self.pack.take();
        let mut upload = self.files.create(&name)?;
        upload.send(&bytes).await?;
        self.uploads.spawn(async move { upload.finish().await });
        Ok(())
    }
}
