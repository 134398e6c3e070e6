//! The paths and URLs that name tables, and the options for reaching them.

use std::fmt;
use std::path::{Component, Path, PathBuf};

use datafusion::error::Result;
use url::{Position, Url};

use crate::error::{bail, error};

/// A statement's `OPTIONS` for connecting to its object store. The values may be secret.
#[derive(Clone, Default)]
pub(crate) struct StoreOptions(pub Vec<(String, String)>);

impl fmt::Debug for StoreOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(key, _)| key)).finish()
    }
}

pub(crate) fn is_url(location: &str) -> bool {
    location.contains("://") || location.starts_with("file:/")
}

/// Reads a path or URL as the URL of a folder.
pub(super) fn parse(location: &str) -> Result<Url> {
    let invalid = |cause: &dyn fmt::Display| {
        let location = without_secrets(location);
        error!(InvalidInput, "'{location}' is not a table's path or URL: {cause}")
    };
    if is_url(location) {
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

/// Whether a path in the log starts with a scheme or a slash, and so is not relative to the table.
pub(crate) fn is_absolute(logged: &str) -> bool {
    let is_scheme =
        |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    logged.starts_with('/') || logged.split_once(":/").is_some_and(|(scheme, _)| is_scheme(scheme))
}

/// A URL's scheme and authority, without credentials.
pub(super) fn origin(url: &Url) -> String {
    let host = &url[Position::BeforeHost..Position::AfterPort];
    match container(url) {
        Some(container) => format!("{}://{container}@{host}", url.scheme()),
        None => format!("{}://{host}", url.scheme()),
    }
}

/// The container of `abfss://container@account…`, which stands where other URLs have a user.
pub(super) fn container(url: &Url) -> Option<&str> {
    let is_azure = matches!(url.scheme(), "az" | "abfs" | "abfss");
    Some(url.username()).filter(|name| is_azure && !name.is_empty() && url.password().is_none())
}

/// A URL's origin, with scheme aliases (`s3a`, `abfss`) normalised.
pub(super) fn bucket_name(url: &Url) -> String {
    origin(url).replacen("s3a://", "s3://", 1).replacen("abfss://", "abfs://", 1)
}

/// The key of a URL's store in the session's registry. The registry ignores a URL's user, so it
/// would otherwise confuse the containers of one Azure account.
pub(super) fn registry_key(url: &Url) -> Url {
    let keyed =
        |container| Url::parse(&format!("container://{container}.{}", url.host_str()?)).ok();
    container(url).and_then(keyed).unwrap_or_else(|| url.clone())
}

/// Refuses a cloud store's URL that holds credentials, since plans and errors show URLs.
pub(crate) fn check_no_secrets(url: &Url) -> Result<()> {
    let is_cloud = matches!(url.scheme(), "s3" | "s3a" | "gs" | "az" | "azure" | "abfs" | "abfss");
    if is_cloud && (has_user(url) || url.query().is_some_and(|query| query.contains('='))) {
        bail!(
            InvalidInput,
            "credentials for {} go in OPTIONS or the environment, not the URL",
            origin(url)
        );
    }
    Ok(())
}

/// Whether a URL has a user name or a password. Azure's `container@account` is neither.
pub(super) fn has_user(url: &Url) -> bool {
    container(url).is_none() && (url.password().is_some() || !url.username().is_empty())
}

/// Resolves symbolic links in the longest prefix of a path that exists.
pub(super) fn without_links(path: &Path) -> PathBuf {
    let resolve = |start: &Path| {
        let rest = path.strip_prefix(start).ok()?;
        Some(start.canonicalize().ok()?.components().chain(rest.components()).collect())
    };
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.to_owned())
}

/// Strips the user, password and query from a URL, even a malformed one.
pub(super) fn without_secrets(location: &str) -> String {
    let Some((scheme, rest)) = location.split_once("://") else { return location.to_owned() };
    let rest = rest.rsplit_once('@').map_or(rest, |(_, rest)| rest);
    format!("{scheme}://{}", rest.split_once('?').map_or(rest, |(path, _)| path))
}
