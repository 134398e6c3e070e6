//! Finding the files under a folder, or the Parquet files of a glob.

use std::fs::{self, DirEntry, Metadata, ReadDir};
use std::io;
use std::path::PathBuf;

use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt, future};
use glob::{MatchOptions, Pattern};

use super::location::without_secrets;
use super::object::is_absent;
use super::{Object, ObjectInfo, Store, StoreOptions};
use crate::error::error;

/// The files under a folder whose names end in `.parquet`, or those that a glob matches. Hidden
/// ones, and all under a hidden folder, are left out.
#[derive(Debug)]
pub(crate) struct FileSet {
    pub folder: Store,
    pattern: Option<Pattern>,
}

/// What a folder has, by plain paths inside it.
pub(crate) enum Entry {
    File(String, ObjectInfo),
    /// A folder, ending in a slash or empty, that has a Delta log. It may come more than once.
    Table(String),
}

const LOG: &str = "_delta_log";

/// A file's plain path inside the folder.
pub(crate) type Found = BoxStream<'static, Result<(String, ObjectInfo)>>;

impl FileSet {
    pub(crate) async fn try_new(location: &str, runtime: &RuntimeEnv) -> Result<Self> {
        let open = |folder: &str| {
            Store::try_new(
                if folder.is_empty() { "." } else { folder },
                &StoreOptions::default(),
                runtime,
            )
        };
        let split =
            |at: usize| location.split_at(location[..at].rfind('/').map_or(0, |slash| slash + 1));
        let wildcard = location.find(['*', '?', '[']).filter(|_| fs::metadata(location).is_err());
        let (folder, pattern) = match wildcard {
            Some(at) => (split(at).0, split(at).1.trim_end_matches('/').to_owned()),
            None if !is_file(open(location)?.root()).await? => {
                return Ok(Self { folder: open(location)?, pattern: None });
            }
            None => (split(location.len()).0, Pattern::escape(split(location.len()).1)),
        };
        let pattern = Pattern::new(&pattern).map_err(|cause| {
            error!(InvalidInput, "'{}' is not a glob: {cause}", without_secrets(location))
        })?;
        Ok(Self { folder: open(folder)?, pattern: Some(pattern) })
    }

    /// Streams them, and the tables among them, in any order.
    pub(crate) fn entries(&self) -> BoxStream<'static, Result<Entry>> {
        let pattern = self.pattern.clone();
        let entry = move |(path, info): (String, ObjectInfo)| {
            let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
            let matches =
                |path: &str| pattern.as_ref().map(|glob| glob.matches_with(path, options));
            let is_in_match =
                path.match_indices('/').any(|(end, _)| matches(&path[..end]) == Some(true));
            let is_parquet = path.ends_with(".parquet") && (pattern.is_none() || is_in_match);
            let is_wanted =
                !path.split('/').any(is_hidden) && (is_parquet || matches(&path) == Some(true));
            future::ok(match format!("/{path}").find(&format!("/{LOG}/")) {
                Some(end) => Some(Entry::Table(path[..end].to_owned())),
                None => is_wanted.then_some(Entry::File(path, info)),
            })
        };
        all_files(self.folder.root().clone()).try_filter_map(entry).boxed()
    }
}

/// Whether engines pass over a file or folder of this name.
pub(crate) fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || name.starts_with('_') && !name.contains('=')
}

async fn is_file(object: &Object) -> Result<bool> {
    match object {
        Object::Local(path) => Ok(path.is_file()),
        Object::Remote { path, .. } if path.extension().is_none() => Ok(false),
        Object::Remote { .. } => Ok(object.head().await?.is_some_and(|info| info.size > 0)),
    }
}

/// The files under a folder. On a local disk, that follows links to files but not to folders,
/// leaves out what is hidden, and gives a log's folder in place of its files.
pub(super) fn all_files(root: Object) -> Found {
    let describe = |path: String, entry: &DirEntry| {
        if file_name(&path) == LOG {
            return Ok(Some((path + "/", ObjectInfo { size: 0, modified: Default::default() })));
        }
        if is_hidden(file_name(&path)) {
            return Ok(None);
        }
        let file = still_there(fs::metadata(entry.path()))?.filter(Metadata::is_file);
        file.map(|file| Ok((path, info(&file)?))).transpose()
    };
    find(root, |folder| !is_hidden(file_name(folder)), describe)
}

/// All that is under a folder, if it exists. On a local disk, that goes only into the folders that
/// it `enters`, and follows no link. What is not a plain file is given with a slash at its end.
pub(super) fn everything(root: Object, enters: fn(&str) -> bool) -> Found {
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

/// The last part of a plain path.
pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

type Described = io::Result<Option<(String, ObjectInfo)>>;

fn find(
    root: Object,
    enters: fn(&str) -> bool,
    describe: fn(String, &DirEntry) -> Described,
) -> Found {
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
            found.map_err(move |cause| root.store_error("list", cause)).boxed()
        }
    }
}

/// Goes through local folders depth first.
struct Walk {
    next_folder: Option<(PathBuf, String)>,
    /// Each folder on the way down, and its path with a slash.
    open: Vec<(ReadDir, String)>,
    enters: fn(&str) -> bool,
}

impl Walk {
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
