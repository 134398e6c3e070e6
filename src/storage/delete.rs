//! Deleting a table's objects by unencoded relative paths. Paths from the log are never used here.

use std::fs;
use std::path::Path as LocalPath;
use std::sync::Arc;

use datafusion::error::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, future, stream};
use itertools::Itertools;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};

use super::disk::{if_present, remove_hadoop_checksum};
use super::object::Object;
use super::store::Store;
use crate::pause::pause;

/// A store takes up to 1,000 deletes in a request, and several requests at once.
pub(crate) const DELETED_AT_ONCE: usize = 10_000;
const SINGLES_AT_ONCE: usize = 32;

impl Store {
    /// Deletes every file that it can, and returns the first error. A missing file is not an error.
    pub(crate) async fn delete(&self, mut paths: BoxStream<'static, String>) -> Result<()> {
        let mut failure = None;
        match self.root() {
            Object::Local(root) => {
                while let Some(path) = paths.next().await {
                    self.check_fence()?;
                    let path = root.join(path);
                    remove_hadoop_checksum(&path);
                    if let Err(cause) = if_present(fs::remove_file(&path)) {
                        failure.get_or_insert(Object::Local(path).io_error("delete", cause));
                    }
                    pause().await;
                }
            }
            folder @ Object::Remote { store, path: root } => {
                let mut batches = paths.chunks(DELETED_AT_ONCE);
                while let Some(batch) = batches.next().await {
                    self.check_fence()?;
                    let batch = batch.iter().map(|path| Path::parse(format!("{root}/{path}")));
                    if let Err(cause) = delete_objects(store, batch.try_collect()?).await {
                        failure.get_or_insert(folder.store_error("delete from", cause));
                    }
                }
            }
        }
        failure.map_or(Ok(()), Err)
    }

    /// Deletes files that a statement made and will not commit. A failure is a warning, since no
    /// version needs them.
    pub(crate) async fn delete_new(&self, paths: BoxStream<'static, String>) {
        if let Err(error) = self.delete(paths).await {
            tracing::warn!(%error, "could not delete files that were written and not committed");
        }
    }

    /// Removes a local folder if it is empty, and then its empty parents below the table's root.
    pub(crate) fn remove_if_empty(&self, folder: &str) {
        let Object::Local(root) = self.root() else { return };
        let remove = |folder: &&LocalPath| {
            !folder.as_os_str().is_empty() && fs::remove_dir(root.join(folder)).is_ok()
        };
        LocalPath::new(folder.trim_end_matches('/')).ancestors().take_while(remove).for_each(drop);
    }

    /// Removes this folder, if it is local and empty.
    pub(crate) fn remove_root_if_empty(&self) {
        if let Object::Local(root) = self.root() {
            let _ = fs::remove_dir(root);
        }
    }
}

/// Deletes objects in batches, and falls back to single deletes if that fails, as it does on a
/// store with no batch delete. Gives up when a whole round of single deletes fails.
async fn delete_objects(
    store: &Arc<dyn ObjectStore>,
    paths: Vec<Path>,
) -> object_store::Result<()> {
    let is_done =
        |outcome: &_| matches!(outcome, Ok(_) | Err(object_store::Error::NotFound { .. }));
    let batches = store.delete_stream(stream::iter(paths.clone()).map(Ok).boxed());
    let all_done = batches.fold(true, |all, one| future::ready(all && is_done(&one.map(drop))));
    if all_done.await {
        return Ok(());
    }
    let mut failure = None;
    for round in paths.chunks(SINGLES_AT_ONCE) {
        let mut outcomes = future::join_all(round.iter().map(|path| store.delete(path))).await;
        outcomes.retain(|outcome| !is_done(outcome));
        let all_failed = outcomes.len() == round.len();
        failure = failure.or(outcomes.into_iter().find_map(Result::err));
        if all_failed {
            break;
        }
    }
    failure.map_or(Ok(()), Err)
}
