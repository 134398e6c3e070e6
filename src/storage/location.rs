//! The paths and URLs that name tables.

use std::path::{Component, PathBuf};

use datafusion::error::Result;
use url::{Position, Url};

use crate::error::{bail, error};

/// Reads a path or URL as the URL of a folder.
pub(super) fn parse(location: &str) -> Result<Url> {
    let invalid = |cause: &dyn std::fmt::Display| {
        let location = without_secrets(location);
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

/// Whether two URLs are in one bucket, however their schemes spell its service.
pub(super) fn is_same_bucket(a: &Url, b: &Url) -> bool {
    let bucket =
        |url| origin(url).replacen("s3a://", "s3://", 1).replacen("abfss://", "abfs://", 1);
    bucket(a) == bucket(b)
}

/// What may be a malformed URL, without its user, password and query.
pub(super) fn without_secrets(location: &str) -> String {
    let Some((scheme, rest)) = location.split_once("://") else { return location.to_owned() };
    let rest = rest.rsplit_once('@').map_or(rest, |(_, rest)| rest);
    format!("{scheme}://{}", rest.split_once('?').map_or(rest, |(path, _)| path))
}
