//! The folders that a worker may touch.

use std::path::Path;
use std::sync::Arc;

use datafusion::error::Result;
use percent_encoding::percent_decode_str;
use url::Url;

use super::location::{self, bucket_name, without_links};
use super::object::Object;
use crate::error::bail;

/// Some folders in canonical form, each ending in a slash.
#[derive(Debug, Clone)]
pub(crate) struct Confinement(Arc<[String]>);

impl Confinement {
    pub(crate) fn try_new(locations: &[String]) -> Result<Self> {
        let folder = |location: &String| {
            let url = location::parse(location)?;
            location::check_no_secrets(&url)?;
            Ok(canonical(&url, &percent_decode_str(url.path()).decode_utf8_lossy()))
        };
        Ok(Self(locations.iter().map(folder).collect::<Result<_>>()?))
    }

    /// Fails unless an object, which is in the bucket of `url`, is inside one of the folders.
    pub(super) fn check(&self, url: &Url, object: &Object) -> Result<()> {
        let place = match object {
            Object::Local(path) => canonical(url, &path.to_string_lossy()),
            Object::Remote { path, .. } => canonical(url, &format!("/{path}")),
        };
        // A `..` is left only after a folder that does not exist, and that a write would make.
        if place.contains("/../") || !self.0.iter().any(|folder| place.starts_with(folder)) {
            bail!(
                Storage,
                "'{}' is outside the locations that the worker may use; start it with --allow for \
                 that location too",
                place.trim_end_matches('/')
            );
        }
        Ok(())
    }
}

/// One spelling of an unencoded, absolute path in the bucket of `url`, with a slash after it.
fn canonical(url: &Url, path: &str) -> String {
    let whole = match url.scheme() {
        "file" => without_links(Path::new(path)).display().to_string(),
        _ => bucket_name(url) + path,
    };
    format!("{}/", whole.trim_end_matches('/'))
}
