//! The place where a table lives.

use std::ops::ControlFlow;
use std::path::{Component, PathBuf};
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::TryStreamExt;
use percent_encoding::percent_decode_str;
use url::Url;

use super::Object;
use crate::error::{bail, error};

/// A table's root folder.
#[derive(Debug)]
pub(crate) struct Store {
    /// The location as errors and plans show it, without credentials.
    name: String,
    url: Url,
    root: Object,
    registry: Arc<dyn ObjectStoreRegistry>,
}

impl Store {
    /// Resolves a path, or a URL whose object store is registered with the session.
    pub(crate) fn try_new(location: &str, runtime: &RuntimeEnv) -> Result<Self> {
        let url = parse_location(location)?;
        let registry = Arc::clone(&runtime.object_store_registry);
        let root = locate(&url, &*registry)?;
        let name = match &root {
            Object::Local(path) => path.display().to_string(),
            Object::Remote { path, .. } => format!("{}/{path}", origin(&url)),
        };
        Ok(Self { name, url, root, registry })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn is_local(&self) -> bool {
        matches!(self.root, Object::Local(_))
    }

    /// The object at a plain path inside the table.
    pub(crate) fn object(&self, path: &str) -> Result<Object> {
        self.root.join(path)
    }

    /// The object that the log names: a URI, either absolute or relative to the table.
    pub(crate) fn resolve(&self, logged: &str) -> Result<Object> {
        let malformed = || error!(Damaged, "the log holds the malformed path '{logged}'");
        let has_scheme = logged.split_once(":/").is_some_and(|(scheme, _)| {
            scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
        });
        if has_scheme || logged.starts_with('/') {
            return locate(&self.url.join(logged).map_err(|_| malformed())?, &*self.registry);
        }
        self.object(&percent_decode_str(logged).decode_utf8().map_err(|_| malformed())?)
    }

    /// Calls `visit` with the name of each object in `folder`, in any order, until it breaks.
    /// Names that sort before `from` may be left out. A missing folder is empty.
    pub(crate) async fn list(
        &self,
        folder: &str,
        from: &str,
        mut visit: impl FnMut(&str) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let folder = self.object(folder)?;
        match &folder {
            Object::Local(path) => {
                let entries = match std::fs::read_dir(path) {
                    Err(error) if super::object::is_absent(&error) => {
                        return Ok(ControlFlow::Continue(()));
                    }
                    entries => entries.map_err(|cause| folder.io_error("list", cause))?,
                };
                for entry in entries {
                    let name = entry.map_err(|cause| folder.io_error("list", cause))?.file_name();
                    if name.to_str().is_some_and(|name| visit(name).is_break()) {
                        return Ok(ControlFlow::Break(()));
                    }
                }
            }
            Object::Remote { store, path } => {
                let mut objects = store.list_with_offset(Some(path), &path.clone().join(from));
                let failed = |cause| folder.store_error("list", cause);
                while let Some(object) = objects.try_next().await.map_err(failed)? {
                    let is_child = object.location.parts().count() == path.parts().count() + 1;
                    if is_child && object.location.filename().is_some_and(|n| visit(n).is_break()) {
                        return Ok(ControlFlow::Break(()));
                    }
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

fn parse_location(location: &str) -> Result<Url> {
    let invalid = |cause: &dyn std::fmt::Display| {
        error!(InvalidInput, "'{location}' is not a table's path or URL: {cause}")
    };
    if location.contains("://") || location.starts_with("file:/") {
        let mut url = Url::parse(location).map_err(|cause| invalid(&cause))?;
        if url.query().is_some() || url.fragment().is_some() {
            bail!(InvalidInput, "a table's URL cannot hold '?' or '#'; write them as %3F and %23");
        }
        if !url.path().ends_with('/') {
            url.set_path(&format!("{}/", url.path()));
        }
        return Ok(url);
    }
    let mut path = PathBuf::new();
    for part in std::path::absolute(location).map_err(|cause| invalid(&cause))?.components() {
        if part == Component::ParentDir {
            // A URL cannot hold `..`, and what it means depends on the links before it.
            path = path.canonicalize().unwrap_or(path);
            path.pop();
        } else {
            path.push(part);
        }
    }
    Url::from_directory_path(path).map_err(|()| invalid(&"it has no URL"))
}

/// A URL's scheme and authority, without credentials.
fn origin(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPort])
}

fn locate(url: &Url, registry: &dyn ObjectStoreRegistry) -> Result<Object> {
    let store = registry.get_store(url).map_err(|_| {
        error!(Unsupported, "no object store is registered with the session for {}", origin(url))
    })?;
    if url.scheme() == "file" && url.has_host() {
        bail!(InvalidInput, "'{url}' names a host; a local URL starts with file:///");
    }
    Ok(Object::in_store(store, object_store::path::Path::from_url_path(url.path())?))
}
