//! One file, on a local disk or in an object store.

use std::fs::{File, Metadata};
use std::io::Read;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;
use chrono::{DateTime, Utc};
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::runtime::Handle;

use super::chunks::ChunksReader;
use super::disk::{if_present, is_absent, read_at, sync_folder};
use crate::engine::exec::joined;
use crate::error::{Error, bail, error};

/// A larger object is streamed from a store in ranges of this size. A reply that is read slowly,
/// as a large commit's may be, would time out.
const RANGE_BYTES: u64 = 4 << 20;

/// A file's path, and the store that holds it if it is not local.
#[derive(Clone)]
pub(crate) enum Object {
    Local(PathBuf),
    Remote { store: Arc<dyn ObjectStore>, path: Path },
}

/// An object's size and modification time, which change when it is replaced.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ObjectInfo {
    pub size: u64,
    pub modified: DateTime<Utc>,
}

impl ObjectInfo {
    pub(super) fn of_local(file: &Metadata) -> io::Result<Self> {
        Ok(Self { size: file.len(), modified: file.modified()?.into() })
    }

    pub(super) fn of_remote(object: &ObjectMeta) -> Self {
        Self { size: object.size, modified: object.last_modified }
    }
}

impl Object {
    /// The object at `path` in `store`. The default local store is bypassed, and the disk used
    /// directly. A custom store that the host registered for `file://` gets every request.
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
            Self::Local(path) => if_present(path.metadata().and_then(|m| ObjectInfo::of_local(&m)))
                .map_err(|cause| self.io_error("read", cause)),
            Self::Remote { store, path } => match store.head(path).await {
                Ok(meta) => Ok(Some(ObjectInfo::of_remote(&meta))),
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
                let size = reply.meta.size;
                if size <= RANGE_BYTES {
                    let chunks = reply.into_stream();
                    return Ok(chunks.map_err(move |e| object.store_error("read", e)).boxed());
                }
                let read = move |start: u64| {
                    let object = object.clone();
                    async move { object.read(start..size.min(start + RANGE_BYTES)).await }
                };
                stream::iter((0..size).step_by(RANGE_BYTES as usize)).then(read).boxed()
            }
        })
    }

    /// Like [`Self::stream`], for a thread that may block.
    pub(crate) fn reader(&self, chunk_bytes: usize) -> Result<impl Read + Send + use<>> {
        let runtime = Handle::current();
        let mut chunks = runtime.block_on(self.stream(chunk_bytes))?.map_err(io::Error::other);
        Ok(ChunksReader::new(std::iter::from_fn(move || runtime.block_on(chunks.next()))))
    }

    /// Runs a decoder, which can panic on damaged bytes, and blames the file for its failures.
    pub(crate) fn decode<T, E: Into<DataFusionError>>(
        &self,
        format: &str,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T> {
        let cause = match catch_unwind(AssertUnwindSafe(|| work().map_err(Into::into))) {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) if Error::find(&error).is_some() => return Err(error),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "its encoding is invalid".to_owned(),
        };
        Err(error!(
            Damaged,
            "cannot read '{self}' as {format}: {cause}; if it is damaged, restore it from a backup"
        ))
    }

    /// Makes a local file's directory entry durable, by syncing its folder.
    pub(crate) async fn sync_name(&self) -> Result<()> {
        let Self::Local(path) = self.clone() else { return Ok(()) };
        self.on_disk(move || path.parent().into_iter().try_for_each(sync_folder)).await
    }

    /// Runs disk I/O on a blocking thread, and reports its error as a failure to write this object.
    pub(super) async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let object = self.clone();
        let work = move || work().map_err(|cause| object.io_error("write", cause));
        joined(SpawnedTask::spawn_blocking(work).await)
    }

    pub(super) fn io_error(&self, verb: &str, cause: io::Error) -> DataFusionError {
        self.error(verb, is_absent(&cause), &cause)
    }

    pub(super) fn store_error(&self, verb: &str, cause: object_store::Error) -> DataFusionError {
        let is_absent = matches!(cause, object_store::Error::NotFound { .. });
        self.error(verb, is_absent, &without_queries(&summary(&cause.to_string())))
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

/// Cuts the server's XML in a store's error down to its code and message. The rest of the XML
/// repeats the request, with its session token and signature.
fn summary(error: &str) -> String {
    let Some(start) = error.find("<?xml").or_else(|| error.find("<Error")) else {
        return error.to_owned();
    };
    let element = |name: &str| {
        let text = error.split_once(&format!("<{name}>"))?.1.split_once('<')?.0;
        text.lines().next()
    };
    let reason = ["Code", "Message"].into_iter().filter_map(element).join(": ");
    format!("{}{reason}", error[..start].trim_end_matches('\u{feff}'))
}

/// A store's error without the queries of its URLs, which may hold a signature.
fn without_queries(error: &str) -> String {
    let mut words = error.split(' ').map(|word| match word.split_once('?') {
        Some((url, _)) if url.contains("://") => url,
        _ => word,
    });
    words.join(" ")
}

/// Shows only the path, since a store's own `Debug` may show its credentials.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Remote { path, .. } => path.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_lose_the_signatures_in_their_urls() {
        let error = "Error performing POST http://a/b?comp=batch&sig=hunter2 in 1ms. Why?";
        assert_eq!(without_queries(error), "Error performing POST http://a/b in 1ms. Why?");
    }
}
