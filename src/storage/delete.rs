//! Deleting a table's objects, by their plain paths inside it. No path from the log comes here.

use std::fs;
use std::path::Path as LocalPath;

use datafusion::error::Result;
use futures::StreamExt;
use futures::stream::BoxStream;
use object_store::path::Path;

use super::walk::{file_name, still_there};
use super::{Object, Store};
use crate::pause::pause;

impl Store {
    /// Deletes all that it can, in the store's own batches, and returns the first failure. A file
    /// that is gone already is none.
    pub(crate) async fn delete(&self, mut paths: BoxStream<'static, String>) -> Result<()> {
        let mut failure = None;
        match self.root() {
            Object::Local(root) => {
                while let Some(path) = paths.next().await {
                    let checksum = format!(".{}.crc", file_name(&path));
                    let path = root.join(path);
                    // Hadoop keeps one beside each local file, and it would keep the folder.
                    let _ = fs::remove_file(path.with_file_name(checksum));
                    if let Err(cause) = still_there(fs::remove_file(&path)) {
                        failure.get_or_insert(Object::Local(path).io_error("delete", cause));
                    }
                    pause().await;
                }
            }
            folder @ Object::Remote { store, path: root } => {
                let root = root.clone();
                let paths = paths.map(move |path| Ok(Path::parse(format!("{root}/{path}"))?));
                let mut deleted = store.delete_stream(paths.boxed());
                while let Some(outcome) = deleted.next().await {
                    match outcome {
                        Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                        Err(cause) => {
                            _ = failure.get_or_insert(folder.store_error("delete from", cause))
                        }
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

    /// Removes a local folder if it is empty, and so on upwards, short of the table's own.
    pub(crate) fn remove_if_empty(&self, folder: &str) {
        let Object::Local(root) = self.root() else { return };
        let remove = |folder: &&LocalPath| {
            !folder.as_os_str().is_empty() && fs::remove_dir(root.join(folder)).is_ok()
        };
        LocalPath::new(folder.trim_end_matches('/')).ancestors().take_while(remove).for_each(drop);
    }
}
