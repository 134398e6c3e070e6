//! Whole folders: listing those inside one, and moving one.

use std::{fs, io};

use datafusion::common::internal_err;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{Error, ObjectStoreExt};

use super::disk::{is_absent, sync_folder};
use super::object::Object;
use super::store::Store;

const COPIED_AT_ONCE: usize = 32;

impl Store {
    /// The names of the folders directly inside this one, and of the links there.
    pub(crate) async fn folders(&self) -> Result<Vec<String>> {
        let root = self.root();
        match root {
            Object::Local(path) => {
                let list = || -> io::Result<_> {
                    let mut names = vec![];
                    for entry in fs::read_dir(path)? {
                        let entry = entry?;
                        let name = entry.file_name().into_string().ok();
                        names.extend(name.filter(|_| !entry.path().is_file()));
                    }
                    Ok(names)
                };
                match list() {
                    Err(cause) if is_absent(&cause) && !path.exists() => Ok(vec![]),
                    listed => listed.map_err(|cause| root.io_error("list", cause)),
                }
            }
            Object::Remote { store, path } => {
                let listed = store.list_with_delimiter(Some(path)).await;
                let folders =
                    listed.map_err(|cause| root.store_error("list", cause))?.common_prefixes;
                Ok(folders
                    .iter()
                    .filter_map(|folder| folder.filename())
                    .map(str::to_owned)
                    .collect())
            }
        }
    }

    /// Whether this is a link to a local folder.
    pub(crate) fn is_link(&self) -> bool {
        matches!(self.root(), Object::Local(path) if path.is_symlink())
    }

    pub(crate) fn remove_link(&self) -> Result<()> {
        let Object::Local(path) = self.root() else { return Ok(()) };
        self.check_fence()?;
        fs::remove_file(path).map_err(|cause| self.root().io_error("delete", cause))
    }

    /// Renames a local folder, atomically and durably. Nothing may exist at the destination.
    pub(crate) async fn rename(&self, to: &Self) -> Result<()> {
        let (Object::Local(from), Object::Local(path)) = (self.root().clone(), to.root().clone())
        else {
            return internal_err!("'{}' is not a local folder", self.name());
        };
        self.check_fence()?;
        let rename = move || {
            path.parent().into_iter().try_for_each(fs::create_dir_all)?;
            fs::rename(&from, &path)?;
            [path.parent(), from.parent()].into_iter().flatten().try_for_each(sync_folder)
        };
        to.root().on_disk(rename).await
    }

    /// Copies objects, on the server, to the same paths under another folder of the same store. A
    /// missing source is skipped.
    pub(crate) async fn copy_to(&self, to: &Self, paths: &[String]) -> Result<()> {
        let copy = |path: String| async move {
            let (source, target) = (self.object(&path)?, to.object(&path)?);
            let (Object::Remote { store, path: from }, Object::Remote { path: to, .. }) =
                (&source, &target)
            else {
                return internal_err!("'{source}' is not in an object store");
            };
            self.check_fence()?;
            match store.copy(from, to).await {
                Err(Error::NotFound { .. }) if source.head().await?.is_none() => Ok(()),
                copied => copied.map_err(|cause| source.store_error("copy", cause)),
            }
        };
        let copies = stream::iter(paths.to_vec()).map(copy).buffer_unordered(COPIED_AT_ONCE);
        copies.boxed().try_collect().await
    }
}
