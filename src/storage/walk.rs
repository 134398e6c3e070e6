//! Finding the files under a folder.

use std::fs::{DirEntry, Metadata, ReadDir};
use std::path::PathBuf;
use std::{fs, io};

use datafusion::error::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::object::{Object, ObjectInfo, is_absent};

/// A stream of files: each one's unencoded path relative to the folder, and its size and time.
pub(crate) type FileStream = BoxStream<'static, Result<(String, ObjectInfo)>>;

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
            return Ok(Some((path + "/", ObjectInfo { size: 0, modified: Default::default() })));
        }
        if is_hidden(file_name(&path)) {
            return Ok(None);
        }
        Ok(match still_there(fs::metadata(entry.path()))? {
            Some(found) if !found.is_dir() => Some((path, info(&found)?)),
            Some(found) if found.is_dir() && entry.file_type()?.is_symlink() => {
                Some((path + "/", info(&found)?))
            }
            _ => None,
        })
    };
    find(root, move |folder| !is_hidden(file_name(folder)) && enters(folder), describe)
}

/// Every entry under a folder, if it exists. On a local disk, the walk descends only into folders
/// that `enters` accepts, and follows no link. Anything but a regular file gets a trailing slash.
pub(super) fn everything(root: Object, enters: fn(&str) -> bool) -> FileStream {
    if matches!(&root, Object::Local(path) if path.metadata().is_err_and(|e| is_absent(&e))) {
        return stream::empty().boxed();
    }
    let describe = |path: String, entry: &DirEntry| {
        let found = still_there(entry.metadata())?.filter(|_| entry.path().to_str().is_some());
        let name = |found: &Metadata| if found.is_file() { path } else { path + "/" };
        found.map(|found| Ok((name(&found), info(&found)?))).transpose()
    };
    find(root, enters, describe)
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
            let found =
                std::iter::from_fn(move || walk.next().transpose()).filter_map(move |entry| {
                    entry.and_then(|(path, e)| describe(path, &e)).transpose()
                });
            stream::iter(found).map_err(move |cause| root.io_error("list", cause)).boxed()
        }
        Object::Remote { store, path } => {
            let (objects, depth) = (store.list(Some(&path)), path.parts().count());
            let found = objects.map_ok(move |object| {
                let parts: Vec<_> = object.location.as_ref().split('/').skip(depth).collect();
                (parts.join("/"), ObjectInfo { size: object.size, modified: object.last_modified })
            });
            // Some tools mark a folder with an empty object of its own name.
            let found = found.try_filter(|(path, _)| futures::future::ready(!path.is_empty()));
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
                let entries =
                    if prefix.is_empty() { Some(entries?) } else { still_there(entries)? };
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

fn info(found: &Metadata) -> io::Result<ObjectInfo> {
    Ok(ObjectInfo { size: found.len(), modified: found.modified()?.into() })
}

pub(super) fn still_there<T>(found: io::Result<T>) -> io::Result<Option<T>> {
    found.map(Some).or_else(|cause| if is_absent(&cause) { Ok(None) } else { Err(cause) })
}
