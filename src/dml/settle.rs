//! Taking marked rows out of their files.

use std::sync::Arc;

use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::{DataFusionError, Result};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use roaring::RoaringTreemap;

use super::marks::MarkedFile;
use crate::error::error;
use crate::exec::Emitter;
use crate::log::Snapshot;
use crate::memory::{Budget, Reservation};
use crate::pause::pause;
use crate::protocol::action::FileAction;
use crate::scan::{FileReader, FileTask, deleted_rows, footer_rows, read_in_order};
use crate::storage::NewFiles;
use crate::txn::{ActionSink, Transaction};
use crate::write::{VectorWriter, stored_rows};

/// Removes each marked file from the table. Unless no row is left in it, it is then added again
/// with a new deletion vector or, if the table has none, its other rows are written again.
pub(super) struct Settle {
    pub transaction: Arc<Transaction>,
    pub base: Arc<Snapshot>,
    pub new_files: Arc<NewFiles>,
    pub budget: Budget,
    /// The columns to show of a row that was marked twice, unless that is allowed.
    pub key_columns: Option<Vec<usize>>,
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
        let files = files.buffered(if this.base.store.is_local() { 1 } else { 8 }).boxed();
        let actions = ActionSink::new(actions, &this.budget);
        if this.base.definition.writes_deletion_vectors()? {
            this.write_vectors(files, actions).await
        } else {
            this.rewrite(files, rows, actions).await
        }
    }

    async fn thin(self: Arc<Self>, file: Result<MarkedFile>) -> Result<Thinned> {
        let MarkedFile { action, rows, repeated } = file?;
        if let (Some(row), Some(key_columns)) = (repeated, &self.key_columns) {
            return Err(self.matched_twice(action, row, key_columns).await?);
        }
        pause().await;
        self.transaction.count(|done| done.rows_deleted += rows.len());
        let store = &self.base.store;
        let deleted = deleted_rows(store, &action, &self.budget).await? | rows;
        let stored_rows = stored_rows(store, &action, &deleted, &self.budget).await?;
        let _memory = self.budget.hold("Weir deletion vector", deleted.serialized_size());
        Ok(Thinned { action, deleted, stored_rows, _memory })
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
                            FileTask { action, deleted: Some(deleted), id: 0 },
                            (files, actions),
                        )));
                    }
                }
                actions.flush().await.map(|()| None)
            });
        let reader = FileReader::of_all_columns(&self.base)?;
        rows.forward(read_in_order(reader, survivors.boxed(), self.budget.clone())).await
    }

    /// The error for a row that two source rows would change. It reads the row to show its key.
    async fn matched_twice(
        &self,
        action: FileAction,
        row: u64,
        key_columns: &[usize],
    ) -> Result<DataFusionError> {
        let mut others = RoaringTreemap::new();
        others.insert_range(0..footer_rows(&self.base.store, &action, &self.budget).await?);
        others.remove(row);
        let task = stream::iter([Ok(FileTask { action, deleted: Some(others), id: 0 })]).boxed();
        let reader = FileReader::try_new(&self.base, key_columns.to_vec())?;
        let mut key = vec![];
        if let Some(batch) = read_in_order(reader, task, self.budget.clone()).try_next().await? {
            for (field, values) in batch.schema_ref().fields().iter().zip(batch.columns()) {
                let values =
                    ArrayFormatter::try_new(values, &FormatOptions::new().with_null("NULL"))?;
                key.push(format!("{} = {}", field.name(), values.value(0)));
            }
        }
        Ok(error!(
            InvalidInput,
            "more than one source row would change the target row ({}); remove the duplicates \
             from the source, or add a condition that only one of them passes",
            key.join(", ")
        ))
    }
}
