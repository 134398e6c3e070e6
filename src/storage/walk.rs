//! Listing the files under a folder.

use std::fs::{DirEntry, Metadata, ReadDir};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::{fs, io};

use datafusion::error::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future, stream};
use itertools::Itertools;

use super::disk::{if_present, is_absent};
use super::object::{Object, ObjectInfo};
use super::store::Store;

/// A stream of files: each one's unencoded path relative to the folder, and its size and time.
pub(crate) type FileStream = BoxStream<'static, Result<(String, ObjectInfo)>>;

/// Tells a listed object from another that had the same name. The time alone is not enough, since a
/// store may round it to seconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Listed {
    pub info: ObjectInfo,
    /// A hash of the object's ETag in a remote store.
    pub tag: u64,
}

impl Store {
    /// Streams the files under `folder`, with their sizes and times.
    pub(crate) fn files(&self, folder: &str) -> Result<FileStream> {
        Ok(all_files(self.object(folder)?, None, |_| true))
    }

    /// Streams every entry under `folder`, if it exists. An empty `folder` means the table's root.
    /// On a local disk, the walk descends only into folders that `enters` accepts, and follows no
    /// link. Anything but a regular file gets a trailing slash.
    pub(crate) fn everything(&self, folder: &str, enters: fn(&str) -> bool) -> Result<FileStream> {
        let root = self.object(folder)?;
        if matches!(&root, Object::Local(path) if path.metadata().is_err_and(|e| is_absent(&e))) {
            return Ok(stream::empty().boxed());
        }
        let describe = |path: String, entry: &DirEntry| {
            let found = if_present(entry.metadata())?.filter(|_| entry.path().to_str().is_some());
            let name = |found: &Metadata| if found.is_file() { path } else { path + "/" };
            found.map(|found| Ok((name(&found), ObjectInfo::of_local(&found)?))).transpose()
        };
        Ok(find(root, enters, describe))
    }

    /// Calls `visit` with the name of each object in `folder`, in any order, until it breaks. A
    /// remote store also passes the object's metadata. Names that sort before `from` may be left
    /// out. A missing folder is empty.
    pub(crate) async fn list(
        &self,
        folder: &str,
        from: &str,
        mut visit: impl FnMut(&str, Option<Listed>) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let folder = self.object(folder)?;
        match &folder {
            Object::Local(path) => {
                let failed = |cause| folder.io_error("list", cause);
                for entry in if_present(fs::read_dir(path)).map_err(failed)?.into_iter().flatten() {
                    let name = entry.map_err(failed)?.file_name();
                    if name.to_str().is_some_and(|name| visit(name, None).is_break()) {
                        return Ok(ControlFlow::Break(()));
                    }
                }
            }
            Object::Remote { store, path } => {
                let mut objects = store.list_with_offset(Some(path), &path.clone().join(from));
                let failed = |cause| folder.store_error("list", cause);
                while let Some(object) = objects.try_next().await.map_err(failed)? {
                    let tag = BuildHasherDefault::<DefaultHasher>::new().hash_one(&object.e_tag);
                    let listed = Listed { info: ObjectInfo::of_remote(&object), tag };
                    let is_child = object.location.parts().count() == path.parts().count() + 1;
                    let name = object.location.filename().filter(|_| is_child);
                    if name.is_some_and(|name| visit(name, Some(listed)).is_break()) {
                        return Ok(ControlFlow::Break(()));
                    }
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

/// Whether a file or folder of this name is hidden, so that query engines skip it.
pub(crate) fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || name.starts_with('_') && !name.contains('=')
}

/// The files under a folder. On a local disk, the walk follows links to files, descends only into
/// folders that `enters` accepts, and skips hidden names. A folder named `marker` or a link to a
/// folder is returned itself, with a trailing slash. A pipe is returned as an empty file.
pub(super) fn all_files(
    root: Object,
    marker: Option<&'static str>,
    enters: impl Fn(&str) -> bool + Send + 'static,
) -> FileStream {
    let describe = move |path: String, entry: &DirEntry| {
        if Some(file_name(&path)) == marker {
            return Ok(Some((path + "/", ObjectInfo::default())));
        }
        if is_hidden(file_name(&path)) {
            return Ok(None);
        }
        let Some(found) = if_present(fs::metadata(entry.path()))? else { return Ok(None) };
        if found.is_dir() && !entry.file_type()?.is_symlink() {
            return Ok(None);
        }
        let path = if found.is_dir() { path + "/" } else { path };
        Ok(Some((path, ObjectInfo::of_local(&found)?)))
    };
    find(root, move |folder| !is_hidden(file_name(folder)) && enters(folder), describe)
}

/// The last segment of a slash-separated path.
pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

type Described = io::Result<Option<(String, ObjectInfo)>>;

fn find(
    root: Object,
    enters: impl Fn(&str) -> bool + Send + 'static,
    describe: impl Fn(String, &DirEntry) -> Described + Send + 'static,
) -> FileStream {
    match root.clone() {
        Object::Local(path) => {
            let mut walk = Walk { next_folder: Some((path, String::new())), open: vec![], enters };
            let found = std::iter::from_fn(move || walk.next().transpose())
                .filter_map(move |entry| entry.and_then(|(p, e)| describe(p, &e)).transpose());
            stream::iter(found).map_err(move |cause| root.io_error("list", cause)).boxed()
        }
        Object::Remote { store, path } => {
            let (objects, depth) = (store.list(Some(&path)), path.parts().count());
            let found = objects.map_ok(move |object| {
                let relative = object.location.as_ref().split('/').skip(depth).join("/");
                (relative, ObjectInfo::of_remote(&object))
            });
            // Some tools mark a folder with an empty object of its own name.
            let found = found.try_filter(|(path, _)| future::ready(!path.is_empty()));
            found.map_err(move |cause| root.store_error("list", cause)).boxed()
        }
    }
}

/// Goes through local folders depth first.
struct Walk<F> {
    next_folder: Option<(PathBuf, String)>,
    /// Each folder on the way down, and its path with a slash.
    open: Vec<(ReadDir, String)>,
    enters: F,
}

impl<F: Fn(&str) -> bool> Walk<F> {
    fn next(&mut self) -> io::Result<Option<(String, DirEntry)>> {
        loop {
            if let Some((folder, prefix)) = self.next_folder.take() {
                let entries = fs::read_dir(folder);
                let entries = if prefix.is_empty() { Some(entries?) } else { if_present(entries)? };
                self.open.extend(entries.map(|entries| (entries, prefix)));
            }
            let Some((entries, prefix)) = self.open.last_mut() else { return Ok(None) };
            let Some(entry) = entries.next().transpose()? else {
                self.open.pop();
                continue;
            };
            let path = format!("{prefix}{}", entry.file_name().to_string_lossy());
            if entry.file_type()?.is_dir() && (self.enters)(&path) {
                self.next_folder = Some((entry.path(), format!("{path}/")));
            }
            return Ok(Some((path, entry)));
        }
    }
}
