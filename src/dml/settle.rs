//! Taking marked rows out of their files.

use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use roaring::RoaringTreemap;

use super::marks::MarkedFile;
use super::rules::show;
use crate::error::error;
use crate::exec::{Batches, Emitter};
use crate::log::Snapshot;
use crate::memory::{Budget, Reservation};
use crate::pause::pause;
use crate::protocol::action::FileAction;
use crate::protocol::schema::ChangeType;
use crate::scan::{FileReader, FileTask, WhichRows, deleted_rows, read_in_order};
use crate::storage::NewFiles;
use crate::txn::{ActionSink, Transaction};
use crate::write::{Feed, VectorWriter, stored_rows};

/// Removes each marked file from the table. Unless no row is left in it, it is then added again
/// with a new deletion vector or, if the table has none, its other rows are written again.
pub(super) struct Settle {
    pub transaction: Arc<Transaction>,
    pub base: Arc<Snapshot>,
    pub new_files: Arc<NewFiles>,
    pub budget: Budget,
    /// The columns to show of a row that was marked twice, unless that is allowed.
    pub key_columns: Option<Vec<usize>>,
    /// Where the marked rows go as they were, if the commit has change files.
    pub feed: Option<Arc<Feed>>,
    /// Reads whole rows.
    pub reader: Arc<FileReader>,
}

/// A file with all of its deleted rows, old and new.
struct Thinned {
    action: FileAction,
    deleted: RoaringTreemap,
    stored_rows: u64,
    _memory: Reservation,
}

impl Settle {
    /// Counts every marked row as deleted.
    pub(crate) async fn run(
        self,
        files: BoxStream<'static, Result<MarkedFile>>,
        rows: Emitter,
        actions: Emitter,
    ) -> Result<()> {
        let this = Arc::new(self);
        let files = files.map({
            let this = Arc::clone(&this);
            move |file| Arc::clone(&this).thin(file)
        });
        let files = files
            .buffered(if this.base.store.is_local() || this.feed.is_some() { 1 } else { 8 })
            .boxed();
        let actions = ActionSink::new(actions, &this.budget);
        if this.base.definition.writes_deletion_vectors()? {
            this.write_vectors(files, actions).await
        } else {
            this.rewrite(files, rows, actions).await
        }
    }

    async fn thin(self: Arc<Self>, file: Result<MarkedFile>) -> Result<Thinned> {
        let MarkedFile { action, rows, updated, repeated } = file?;
        if let (Some(row), Some(key_columns)) = (repeated, &self.key_columns) {
            return Err(self.matched_twice(action, row, key_columns).await?);
        }
        pause().await;
        self.transaction.count(|done| done.rows_deleted += rows.len());
        if let Some(feed) = &self.feed {
            self.record(feed, &action, &rows - &updated, ChangeType::Delete).await?;
            self.record(feed, &action, updated, ChangeType::BeforeUpdate).await?;
        }
        let store = &self.base.store;
        let deleted = deleted_rows(store, &action, &self.budget).await? | rows;
        let stored_rows = stored_rows(store, &action, &deleted, &self.budget).await?;
        let _memory = self.budget.hold("Weir deletion vector", deleted.serialized_size());
        Ok(Thinned { action, deleted, stored_rows, _memory })
    }

    async fn record(
        &self,
        feed: &Feed,
        file: &FileAction,
        rows: RoaringTreemap,
        change: ChangeType,
    ) -> Result<()> {
        if !rows.is_empty() {
            let mut rows = self.read(Arc::clone(&self.reader), file.clone(), rows);
            while let Some(rows) = rows.try_next().await? {
                feed.push(&rows, change)?;
            }
        }
        Ok(())
    }

    fn read(&self, reader: Arc<FileReader>, file: FileAction, rows: RoaringTreemap) -> Batches {
        let task = FileTask::new(file, WhichRows::Only(rows));
        read_in_order(reader, stream::iter([Ok(task)]).boxed(), self.budget.clone())
    }

    async fn write_vectors(
        &self,
        mut files: BoxStream<'_, Result<Thinned>>,
        mut actions: ActionSink,
    ) -> Result<()> {
        let mut vectors = VectorWriter::new(Arc::clone(&self.new_files), &self.budget);
        while let Some(Thinned { action, deleted, stored_rows, .. }) = files.try_next().await? {
            actions.push(action.removal(true)).await?;
            if let Some(add) = vectors.hide(action, deleted, stored_rows).await? {
                actions.push(add).await?;
            }
        }
        vectors.finish().await?;
        actions.flush().await
    }

    async fn rewrite(
        &self,
        files: BoxStream<'static, Result<Thinned>>,
        rows: Emitter,
        actions: ActionSink,
    ) -> Result<()> {
        let survivors =
            stream::try_unfold((files, actions), |(mut files, mut actions)| async move {
                while let Some(Thinned { action, deleted, stored_rows, .. }) =
                    files.try_next().await?
                {
                    actions.push(action.removal(true)).await?;
                    if deleted.len() < stored_rows {
                        return Ok(Some((
                            FileTask::new(action, WhichRows::Except(deleted)),
                            (files, actions),
                        )));
                    }
                }
                actions.flush().await.map(|()| None)
            });
        let reader = Arc::clone(&self.reader);
        rows.forward(read_in_order(reader, survivors.boxed(), self.budget.clone())).await
    }

    /// The error for a row that two source rows would change. It reads the row to show its key.
    async fn matched_twice(
        &self,
        action: FileAction,
        row: u64,
        key_columns: &[usize],
    ) -> Result<DataFusionError> {
        let reader = Arc::new(FileReader::try_new(&self.base, key_columns.to_vec())?);
        let key = self.read(reader, action, [row].into()).try_next().await?;
        let key = key.map(|key| show(&key)).transpose()?.unwrap_or_default();
        Ok(error!(
            InvalidInput,
            "more than one source row would change the target row ({key}); remove the duplicates \
             from the source, or add a condition that only one of them passes"
        ))
    }
}
