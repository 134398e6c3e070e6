//! The files that a statement has made, until it commits or gives them up.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::common::exec_err;
use datafusion::error::Result;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::RwLock;

use super::disk::sync_folder;
use super::object::Object;
use super::store::Store;
use super::upload::{Publish, Upload};
use crate::engine::exec::{Background, Run};
use crate::engine::memory::{Budget, Share, TextSpool};

/// How many synced folders are remembered. Files of one folder are mostly made together.
const REMEMBERED_FOLDERS: usize = 1024;

/// Creates each data file and deletion vector of a statement, and records its path first.
///
/// So a statement that fails can remove all of its files, finished or not, and nothing else. The
/// paths take at most a sixty-fourth of the memory limit, and the rest spill.
pub(crate) struct NewFiles {
    pub store: Arc<Store>,
    /// `None` once the files have been discarded, after which no file can be created.
    paths: Mutex<Option<TextSpool>>,
    /// Each upload holds a read lock until it is finished or aborted.
    uploads: Arc<RwLock<()>>,
    budget: Budget,
}

fn path_list(budget: &Budget) -> TextSpool {
    TextSpool::new(budget, "Weir new files", budget.share(Share::ShortList))
}

impl NewFiles {
    pub(crate) fn new(store: &Arc<Store>, budget: &Budget) -> Self {
        Self {
            store: Arc::clone(store),
            paths: Mutex::new(Some(path_list(budget))),
            uploads: Arc::default(),
            budget: budget.clone(),
        }
    }

    /// Starts a file at a path inside the table that has never been used.
    pub(crate) fn create(&self, path: &str) -> Result<Upload> {
        let mut paths = self.paths.lock();
        let (Some(paths), Ok(guard)) = (&mut *paths, Arc::clone(&self.uploads).try_read_owned())
        else {
            return exec_err!("the statement was cancelled");
        };
        paths.push(path)?;
        Upload::guarded(self.store.object(path)?, Publish::Unique, Some(guard), &self.budget)
    }

    /// Takes over a file that a worker has finished.
    pub(crate) fn adopt(&self, path: &str) -> Result<()> {
        match &mut *self.paths.lock() {
            Some(paths) => paths.push(path),
            None => exec_err!("the statement was cancelled"),
        }
    }

    /// The files' paths, in a list of their own.
    pub(crate) fn list(&self) -> Result<TextSpool> {
        let mut list = path_list(&self.budget);
        for path in self.paths.lock().iter().flat_map(TextSpool::iter) {
            list.push(&path?)?;
        }
        Ok(list)
    }

    /// Makes the files' directory entries durable, by syncing their folders up to the table's root.
    ///
    /// A folder that already existed is synced too, since the process that made it may have died
    /// before syncing it.
    pub(crate) async fn sync(self: &Arc<Self>) -> Result<()> {
        let Object::Local(root) = self.store.root().clone() else { return Ok(()) };
        let this = Arc::clone(self);
        let sync = move || {
            let mut synced = HashSet::new();
            for path in this.paths.lock().iter().flat_map(TextSpool::iter) {
                if synced.len() > REMEMBERED_FOLDERS {
                    synced.clear();
                }
                for folder in PathBuf::from(path?).ancestors().skip(1) {
                    if synced.insert(folder.to_owned()) {
                        sync_folder(&root.join(folder))?;
                    }
                }
            }
            Ok(())
        };
        self.store.root().on_disk(sync).await
    }

    /// Deletes the files, once their uploads have stopped.
    pub(crate) async fn discard(&self) {
        let Some(paths) = self.paths.lock().take() else { return };
        drop(self.uploads.write().await);
        let paths = stream::iter(paths.into_texts().map_while(Result::ok));
        self.store.delete_new(paths.boxed()).await;
    }

    /// Deletes the files synchronously, if they are on a local disk. Returns whether none is left.
    fn try_discard_now(&self) -> bool {
        let Object::Local(root) = self.store.root() else { return self.paths.lock().is_none() };
        let paths = self.paths.lock().take();
        for path in paths.into_iter().flat_map(TextSpool::into_texts).map_while(Result::ok) {
            // There is nobody left to tell of a failure.
            let _ = std::fs::remove_file(root.join(path));
        }
        true
    }
}

/// A statement's new files. They are deleted when it ends, unless a commit may refer to them.
pub(crate) struct Uncommitted {
    pub files: Arc<NewFiles>,
    pub may_be_committed: bool,
    background: Arc<Background>,
}

impl Uncommitted {
    pub(crate) fn new(store: &Arc<Store>, run: &Run) -> Self {
        let files = Arc::new(NewFiles::new(store, &run.budget));
        Self { files, may_be_committed: false, background: run.extension().unwrap_or_default() }
    }

    pub(crate) async fn discard(&self) {
        if !self.may_be_committed {
            self.files.discard().await;
        }
    }
}

impl Drop for Uncommitted {
    fn drop(&mut self) {
        if !self.may_be_committed && !self.files.try_discard_now() {
            let files = Arc::clone(&self.files);
            self.background.spawn(async move { files.discard().await });
        }
    }
}
