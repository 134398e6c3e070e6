//! From the paths in a table's metadata to its objects, and back.
//!
//! Iceberg's paths are absolute, and are not percent-encoded. A table may have been moved or copied
//! since they were written, so one that is under its recorded location is found under its folder.

use std::sync::Arc;

use datafusion::error::Result;

use crate::error::bail;
use crate::storage::{Object, Store, encode_path};

#[derive(Debug, Clone)]
pub(crate) struct Paths {
    pub store: Arc<Store>,
    /// The table's recorded location, with no slash at its end.
    location: Option<String>,
}

/// A path's scheme and host, and the rest. A local path has neither, and Hadoop's schemes are S3's.
fn split(path: &str) -> (Option<(&str, &str)>, &str) {
    let Some((scheme, rest)) = path.split_once(":/").filter(|(scheme, _)| !scheme.contains('/'))
    else {
        return (None, path.trim_start_matches("./"));
    };
    let (host, rest) = match rest.strip_prefix('/') {
        Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
        None => ("", &path[scheme.len() + 1..]),
    };
    match scheme {
        "file" => (None, rest),
        "s3a" | "s3n" => (Some(("s3", host)), rest),
        _ => (Some((scheme, host)), rest),
    }
}

impl Paths {
    /// A recorded location as a path or URL that [`Store::try_new`] takes.
    pub(crate) fn store_location(location: &str) -> String {
        match split(location) {
            (Some((scheme, host)), rest) => format!("{scheme}://{host}{}", encode_path(rest)),
            (None, path) => path.to_owned(),
        }
    }

    /// `location` is the recorded one, if the store's folder is known to stand for it.
    pub(crate) fn new(store: Arc<Store>, location: Option<&str>) -> Self {
        Self { store, location: location.map(|own| own.trim_end_matches('/').to_owned()) }
    }

    /// A path of the metadata as a file row has it, which is as [`Store::resolve`] takes it.
    pub(crate) fn logged(&self, path: &str) -> Result<String> {
        let (origin, rest) = split(path);
        let inside = self.location.as_deref().map(split).and_then(|(table_origin, root)| {
            let inside = rest.strip_prefix(root)?.strip_prefix('/')?.trim_start_matches('/');
            (table_origin.is_none() || table_origin == origin).then_some(inside)
        });
        Ok(match (inside, origin) {
            (Some(inside), _) => encode_path(inside),
            (_, Some((scheme, host))) => format!("{scheme}://{host}{}", encode_path(rest)),
            _ if rest.starts_with('/') => format!("file://{}", encode_path(rest)),
            _ => bail!(
                Damaged,
                "its metadata names '{path}', which is neither absolute nor under its location"
            ),
        })
    }

    pub(crate) fn object(&self, path: &str) -> Result<Object> {
        self.store.resolve(&self.logged(path)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_path_split_alike() {
        for local in ["/a/b", "file:/a/b", "file:///a/b"] {
            assert_eq!(split(local), (None, "/a/b"));
        }
        assert_eq!(split("./a/b"), (None, "a/b"));
        assert_eq!(split("/at=10:/b"), (None, "/at=10:/b"));
        assert_eq!(split("s3a://bucket/a"), (Some(("s3", "bucket")), "/a"));
    }
}
