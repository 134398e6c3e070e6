//! The files that a path, a folder or a glob names.

use std::fs;
use std::path::{Path, PathBuf};

use datafusion::catalog::Session;
use datafusion::error::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future, stream};
use glob::{MatchOptions, Pattern};

use super::location::{StoreOptions, without_secrets};
use super::object::{Object, ObjectInfo};
use super::store::Store;
use super::walk::{all_files, is_hidden};
use crate::error::{bail, error};

/// One file, the data files under a folder, or what a glob matches.
#[derive(Debug)]
pub(crate) struct FileSet {
    pub folder: Store,
    selector: FileSelector,
    /// The name of the subfolder that marks a folder as a table, such as `_delta_log`.
    marker: &'static str,
    /// The path, if the location names a single file that is a pipe.
    pub pipe: Option<PathBuf>,
}

#[derive(Debug, Clone)]
enum FileSelector {
    All,
    File(String),
    /// A pattern, and its prefixes, which match the folders that may lead to a match.
    Glob(Pattern, Vec<Pattern>),
}

/// An item found under the folder, with its unencoded relative path.
pub(crate) enum Entry {
    File(String, ObjectInfo),
    /// A folder that has the set's marker in it. Its path is empty or ends in a slash. The same
    /// table may be reported more than once.
    Table(String),
    /// A symbolic link to a folder that might hold matching files. It is not followed.
    Link(String),
}

impl FileSet {
    /// Resolves `location`. A folder with a subfolder named `marker` counts as a table.
    pub(crate) async fn try_new(
        location: &str,
        marker: &'static str,
        session: &dyn Session,
    ) -> Result<Self> {
        let open = |folder: &str, selector| -> Result<Self> {
            let folder = if folder.is_empty() { "." } else { folder };
            let folder = Store::try_new(folder, &StoreOptions::default(), session)?;
            Ok(Self { folder, selector, marker, pipe: None })
        };
        let split =
            |at: usize| location.split_at(location[..at].rfind('/').map_or(0, |slash| slash + 1));
        let local = fs::metadata(location);
        if is_signed(location) {
            bail!(
                InvalidInput,
                "'{}' has a query, as a signed URL does; leave it out, and put the credentials in \
                 the environment",
                without_secrets(location)
            );
        }
        if let Some(at) = location.find(['*', '?', '[']).filter(|_| local.is_err()) {
            let (folder, glob) = split(at);
            let selector = FileSelector::glob(glob.trim_end_matches('/')).map_err(|cause| {
                error!(InvalidInput, "'{}' is not a glob: {cause}", without_secrets(location))
            })?;
            return open(folder, selector);
        }
        #[cfg(unix)]
        if local.is_ok_and(|found| std::os::unix::fs::FileTypeExt::is_fifo(&found.file_type())) {
            let (folder, name) = split(location.len());
            let set = open(folder, FileSelector::File(name.to_owned()))?;
            return Ok(Self { pipe: Some(location.into()), ..set });
        }
        let whole = open(location, FileSelector::All)?;
        if let Object::Local(path) = whole.folder.root() {
            check_not_pipe(path)?;
        }
        match file_name_of(whole.folder.root()).await? {
            Some(name) => open(split(location.len()).0, FileSelector::File(name)),
            None => Ok(whole),
        }
    }

    pub(crate) fn is_folder(&self) -> bool {
        matches!(self.selector, FileSelector::All)
    }

    /// Whether the set includes everything in a folder, whose path must end in a slash.
    pub(crate) fn takes_whole(&self, folder: &str) -> bool {
        self.selector.has_folder_of(folder)
    }

    /// Streams the files, and any tables found, in any order. Hidden files are left out. So
    /// are files that `is_data` rejects, unless the path or glob names them directly.
    pub(crate) fn entries(&self, is_data: fn(&str) -> bool) -> BoxStream<'static, Result<Entry>> {
        let selector = self.selector.clone();
        let (root, marker) = (self.folder.root().clone(), self.marker);
        let entry = move |(path, info): (String, ObjectInfo)| {
            let is_wanted = !path.split('/').any(is_hidden)
                && (selector.names(&path) || is_data(&path) && selector.has_folder_of(&path));
            if let Object::Local(root) = &root
                && is_wanted
                && info.size == 0
                && let Err(refusal) = check_not_pipe(&root.join(&path))
            {
                return future::err(refusal);
            }
            let table = format!("/{path}").find(&format!("/{marker}/"));
            future::ok(match (table, path.strip_suffix('/')) {
                (Some(end), _) => Some(Entry::Table(path[..end].to_owned())),
                (_, Some(link)) => selector.leads_into(link).then(|| Entry::Link(link.to_owned())),
                _ => is_wanted.then_some(Entry::File(path, info)),
            })
        };
        let selector = self.selector.clone();
        let enters = move |folder: &str| selector.leads_into(folder);
        all_files(self.folder.root().clone(), Some(marker), enters).try_filter_map(entry).boxed()
    }

    /// Like [`Self::entries`], but a single named file is looked up without listing its folder, and
    /// a missing folder counts as empty.
    pub(crate) async fn entries_to_read(
        &self,
        is_data: fn(&str) -> bool,
    ) -> Result<BoxStream<'static, Result<Entry>>> {
        Ok(match (&self.selector, self.folder.root()) {
            (FileSelector::File(name), _) if self.pipe.is_some() => {
                stream::iter([Ok(Entry::File(name.clone(), ObjectInfo::default()))]).boxed()
            }
            (FileSelector::File(name), _) => {
                let info = self.folder.object(name)?.head().await?;
                stream::iter(info.map(|info| Ok(Entry::File(name.clone(), info)))).boxed()
            }
            (_, Object::Local(path)) if matches!(path.try_exists(), Ok(false)) => {
                stream::empty().boxed()
            }
            _ => self.entries(is_data),
        })
    }
}

impl FileSelector {
    fn glob(text: &str) -> Result<Self, glob::PatternError> {
        let parents =
            text.match_indices('/').filter_map(|(end, _)| Pattern::new(&text[..end]).ok());
        Ok(Self::Glob(Pattern::new(text)?, parents.collect()))
    }

    fn names(&self, path: &str) -> bool {
        match self {
            Self::All => false,
            Self::File(name) => name == path,
            Self::Glob(pattern, _) => matches(pattern, path),
        }
    }

    /// Whether a path is inside a folder that is chosen whole.
    fn has_folder_of(&self, path: &str) -> bool {
        matches!(self, Self::All)
            || path.match_indices('/').any(|(end, _)| self.names(&path[..end]))
    }

    /// Whether a folder could contain a match, at any depth.
    fn leads_into(&self, folder: &str) -> bool {
        self.has_folder_of(&format!("{folder}/"))
            || matches!(self, Self::Glob(_, parents) if parents.iter().any(|p| matches(p, folder)))
    }
}

/// Refuses a pipe or a device, whose size of zero would be mistaken for an empty file.
pub(crate) fn check_not_pipe(path: &Path) -> Result<()> {
    if fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir()) {
        bail!(
            InvalidInput,
            "'{}' is a pipe or a device; save its contents in a file",
            path.display()
        );
    }
    Ok(())
}

/// Whether a URL has a query such as `?signature=…`, which is not a glob.
fn is_signed(location: &str) -> bool {
    let is_name = |name: &str| !name.is_empty() && !name.contains(['/', '*', '?']);
    let has_parameter = |query: &str| query.split_once('=').is_some_and(|(name, _)| is_name(name));
    location.contains("://") && location.split('?').skip(1).any(has_parameter)
}

fn matches(pattern: &Pattern, path: &str) -> bool {
    let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    pattern.matches_with(path, options)
}

/// The last part of an object's path, if it is a file.
async fn file_name_of(object: &Object) -> Result<Option<String>> {
    let name = match object {
        Object::Local(path) => path.file_name().filter(|_| path.is_file()).and_then(|n| n.to_str()),
        Object::Remote { path, .. } if path.extension().is_none() => None,
        Object::Remote { path, .. } => {
            object.head().await?.filter(|info| info.size > 0).and(path.filename())
        }
    };
    Ok(name.map(str::to_owned))
}
