//! Finding the Parquet files of a folder or a glob.

use std::fs::{self, ReadDir};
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

fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || name.starts_with('_') && !name.contains('=')
}

async fn is_file(object: &Object) -> Result<bool> {
    match object {
        Object::Local(path) => Ok(path.is_file()),
        Object::Remote { path, .. } if path.extension().is_none() => Ok(false),
        Object::Remote { .. } => Ok(object.head().await?.is_some_and(|info| info.size > 0)),
    }
}

pub(super) fn all_files(root: Object) -> Found {
    match root.clone() {
        Object::Local(path) => {
            let mut walk = Walk { next_folder: Some((path, String::new())), open: vec![] };
            let next =
                move || walk.next().map_err(|cause| root.io_error("list", cause)).transpose();
            stream::iter(std::iter::from_fn(next)).boxed()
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

/// Goes through local folders depth first. It follows links to files, but not to folders. A
/// log's folder is given in place of its files.
struct Walk {
    next_folder: Option<(PathBuf, String)>,
    /// Each folder on the way down, and its path with a slash.
    open: Vec<(ReadDir, String)>,
}

impl Walk {
    fn next(&mut self) -> io::Result<Option<(String, ObjectInfo)>> {
        loop {
            if let Some((folder, prefix)) = self.next_folder.take() {
                self.open.push((fs::read_dir(folder)?, prefix));
            }
            let Some((entries, prefix)) = self.open.last_mut() else { return Ok(None) };
            let Some(entry) = entries.next().transpose()? else {
                self.open.pop();
                continue;
            };
            let name = entry.file_name().to_string_lossy().into_owned();
            if name == LOG {
                let info = ObjectInfo { size: 0, modified: Default::default() };
                return Ok(Some((format!("{prefix}{LOG}/"), info)));
            }
            if is_hidden(&name) {
                continue;
            }
            if entry.file_type()?.is_dir() {
                self.next_folder = Some((entry.path(), format!("{prefix}{name}/")));
            } else if let Some(file) =
                still_there(fs::metadata(entry.path()))?.filter(fs::Metadata::is_file)
            {
                let info = ObjectInfo { size: file.len(), modified: file.modified()?.into() };
                return Ok(Some((format!("{prefix}{name}"), info)));
            }
        }
    }
}

fn still_there<T>(found: io::Result<T>) -> io::Result<Option<T>> {
    found.map(Some).or_else(|cause| if is_absent(&cause) { Ok(None) } else { Err(cause) })
}
