//! One file, on a local disk or in an object store.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use datafusion::error::{DataFusionError, Result};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};

use super::source::read_at;
use crate::error::{bail, error};

/// The name of a file, and the way to reach it.
#[derive(Debug, Clone)]
pub(crate) enum Object {
    Local(PathBuf),
    Remote { store: Arc<dyn ObjectStore>, path: Path },
}

/// What changes when an object is replaced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ObjectInfo {
    pub size: u64,
    pub modified: DateTime<Utc>,
}

impl Object {
    /// An object of a store. A host that has put a store of its own behind `file://` gets all
    /// of the requests; otherwise the disk is used directly.
    pub(crate) fn in_store(store: Arc<dyn ObjectStore>, path: Path) -> Self {
        if store.to_string() != "LocalFileSystem(file:///)" {
            return Self::Remote { store, path };
        }
        let root = if cfg!(windows) { "" } else { "/" };
        Self::Local(PathBuf::from(format!("{root}{path}")))
    }

    pub(super) fn join(&self, relative: &str) -> Result<Self> {
        Ok(match self {
            Self::Local(path) => Self::Local(path.join(relative)),
            Self::Remote { store, path } => Self::Remote {
                store: Arc::clone(store),
                path: Path::parse(format!("{path}/{relative}"))?,
            },
        })
    }

    /// The object's size and time, if it exists.
    pub(crate) async fn head(&self) -> Result<Option<ObjectInfo>> {
        match self {
            Self::Local(path) => match path.metadata().and_then(|m| Ok((m.len(), m.modified()?))) {
                Ok((size, modified)) => Ok(Some(ObjectInfo { size, modified: modified.into() })),
                Err(cause) if is_absent(&cause) => Ok(None),
                Err(cause) => Err(self.io_error("read", cause)),
            },
            Self::Remote { store, path } => match store.head(path).await {
                Ok(meta) => Ok(Some(ObjectInfo { size: meta.size, modified: meta.last_modified })),
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                Err(cause) => Err(self.store_error("read", cause)),
            },
        }
    }

    /// Reads exactly these bytes.
    pub(crate) async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let bytes = match self {
            Self::Local(path) => File::open(path)
                .and_then(|file| {
                    let size = file.metadata()?.len();
                    read_at(&file, range.start.min(size)..range.end.min(size))
                })
                .map_err(|cause| self.io_error("read", cause))?,
            Self::Remote { store, path } => {
                let bytes = store.get_range(path, range.clone()).await;
                bytes.map_err(|cause| self.store_error("read", cause))?
            }
        };
        if bytes.len() as u64 != range.end - range.start {
            bail!(Damaged, "'{self}' is shorter than the log says; restore it from a backup");
        }
        Ok(bytes)
    }

    /// Starts to read the whole object, in pieces of about `chunk_bytes` where there is a choice.
    pub(crate) async fn stream(
        &self,
        chunk_bytes: usize,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        let object = self.clone();
        Ok(match self {
            Self::Local(path) => {
                let file = File::open(path).map_err(|cause| self.io_error("read", cause))?;
                let next = move || {
                    let mut chunk = Vec::new();
                    match (&file).take(chunk_bytes as u64).read_to_end(&mut chunk) {
                        Ok(0) => None,
                        Ok(_) => Some(Ok(chunk.into())),
                        Err(cause) => Some(Err(object.io_error("read", cause))),
                    }
                };
                stream::iter(std::iter::from_fn(next)).boxed()
            }
            Self::Remote { store, path } => {
                let reply =
                    store.get(path).await.map_err(|cause| self.store_error("read", cause))?;
                reply.into_stream().map_err(move |cause| object.store_error("read", cause)).boxed()
            }
        })
    }

    pub(crate) async fn delete(&self) -> Result<()> {
        match self {
            Self::Local(path) => std::fs::remove_file(path).map_err(|e| self.io_error("delete", e)),
            Self::Remote { store, path } => {
                store.delete(path).await.map_err(|cause| self.store_error("delete", cause))
            }
        }
    }

    pub(super) fn io_error(&self, verb: &str, cause: io::Error) -> DataFusionError {
        self.error(verb, is_absent(&cause), &cause)
    }

    pub(super) fn store_error(&self, verb: &str, cause: object_store::Error) -> DataFusionError {
        self.error(verb, matches!(cause, object_store::Error::NotFound { .. }), &cause)
    }

    fn error(&self, verb: &str, is_absent: bool, cause: &dyn fmt::Display) -> DataFusionError {
        if is_absent && verb == "read" {
            return error!(
                Damaged,
                "the file '{self}' is missing; it was vacuumed or deleted while this version of \
                 the table needs it, so restore it from a backup or read a later version"
            );
        }
        error!(Storage, "cannot {verb} '{self}': {cause}")
    }
}

pub(super) fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Remote { path, .. } => path.fmt(f),
        }
    }
}
