//! Synchronous reads of an open object, for the Parquet decoder.

use std::fs::File;
use std::io;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::reader::{ChunkReader, Length};
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::disk::read_at;
use super::object::Object;
use crate::engine::exec::joined;
use crate::engine::memory::{Budget, InputLimit};
use crate::error::bail;
use crate::pause::pause;

/// Files up to these sizes are read whole, at once.
const SMALL_LOCAL_FILE: u64 = 64 << 10;
const SMALL_REMOTE_FILE: u64 = 1 << 20;
/// How much of the end of a larger remote file is asked for at first.
const TAIL_BYTES: u64 = 128 << 10;
/// Enough to read a page's header, or several small pages, in one call.
const LOCAL_WINDOW: u64 = 16 << 10;

/// Ranges up to `MAX_GAP` apart are fetched as one, and up to `MAX_REQUESTS` fetches run at once.
const MAX_GAP: u64 = 4 << 10;
const MAX_REQUESTS: usize = 16;

/// An open object.
#[derive(Debug)]
pub(crate) struct ByteSource {
    pub object: Object,
    size: u64,
    access: Access,
}

#[derive(Debug)]
enum Access {
    Loaded(Bytes),
    File(File),
    /// Each read is a request, which the reading thread waits for.
    Requests {
        runtime: Handle,
        /// The end of the object, where its footer is.
        tail: Bytes,
    },
}

impl ByteSource {
    /// Opens an object. A size that is known saves a request to a remote store.
    pub(crate) async fn open(object: Object, size: Option<u64>) -> Result<Self> {
        let (size, access) = match &object {
            Object::Local(path) => {
                let open = || {
                    let file = File::open(path)?;
                    let size = file.metadata()?.len();
                    Ok(match size {
                        ..=SMALL_LOCAL_FILE => (size, Access::Loaded(read_at(&file, 0..size)?)),
                        _ => (size, Access::File(file)),
                    })
                };
                open().map_err(|cause| object.io_error("read", cause))?
            }
            Object::Remote { .. } => {
                let size = match size {
                    Some(size) => size,
                    None => object.head().await?.map_or(1, |info| info.size),
                };
                if size <= SMALL_REMOTE_FILE {
                    (size, Access::Loaded(object.read(0..size).await?))
                } else {
                    let tail = object.read(size - TAIL_BYTES..size).await?;
                    (size, Access::Requests { runtime: Handle::current(), tail })
                }
            }
        };
        Ok(Self { object, size, access })
    }

    pub(crate) fn of_bytes(object: Object, bytes: Bytes) -> Self {
        Self { object, size: bytes.len() as u64, access: Access::Loaded(bytes) }
    }

    /// Reads ranges of a remote object at once. Neighbours share a request.
    pub(super) async fn read_ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if ranges.is_empty() {
            return Ok(vec![]);
        }
        let runs = ranges.chunk_by(|a, b| (a.end..=a.end + MAX_GAP).contains(&b.start));
        let reads = Vec::from_iter(runs.map(|run| self.read_run(run)));
        stream::iter(reads).buffered(MAX_REQUESTS).boxed().try_concat().await
    }

    fn read_run<'a>(&'a self, run: &'a [Range<u64>]) -> BoxFuture<'a, Result<Vec<Bytes>>> {
        Box::pin(async move {
            let start = run[0].start;
            let bytes = self.object.read(start..run[run.len() - 1].end).await?;
            let piece =
                |r: &Range<u64>| bytes.slice((r.start - start) as usize..(r.end - start) as usize);
            Ok(run.iter().map(piece).collect())
        })
    }

    /// Whether reads wait for the network.
    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.access, Access::Requests { .. })
    }

    pub(crate) fn loaded_bytes(&self) -> usize {
        match &self.access {
            Access::Loaded(bytes) | Access::Requests { tail: bytes, .. } => bytes.len(),
            Access::File(_) => 0,
        }
    }

    /// Runs work that reads this source: inline, or on a blocking thread if the source is remote.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if self.is_remote() {
            return joined(SpawnedTask::spawn_blocking(work).await);
        }
        pause().await;
        work()
    }

    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        if range.end > self.size {
            bail!(Damaged, "'{}' is cut short, or is not Parquet", self.object);
        }
        match &self.access {
            Access::Loaded(bytes) => Ok(bytes.slice(range.start as usize..range.end as usize)),
            Access::File(file) => read_at(file, range).map_err(|e| self.object.io_error("read", e)),
            Access::Requests { runtime, tail } => {
                let Some(start) = range.start.checked_sub(self.size - TAIL_BYTES) else {
                    return runtime.block_on(self.object.read(range));
                };
                Ok(tail.slice(start as usize..(start + range.end - range.start) as usize))
            }
        }
    }

    /// A reader of the bytes before `end`, which asks a remote store for `remote_window` bytes at a
    /// time. It refuses any read that is over `limit`.
    pub(crate) fn window(
        self: &Arc<Self>,
        end: u64,
        remote_window: usize,
        limit: InputLimit,
        budget: &Budget,
    ) -> Window {
        let ahead = if self.is_remote() { remote_window as u64 } else { LOCAL_WINDOW };
        self.window_of(end, ahead, limit, budget)
    }

    /// Like `window`, but reads `ahead` bytes at a time whether the object is local or remote.
    pub(super) fn window_of(
        self: &Arc<Self>,
        end: u64,
        ahead: u64,
        limit: InputLimit,
        budget: &Budget,
    ) -> Window {
        let end = end.min(self.size);
        let (source, budget) = (Arc::clone(self), budget.clone());
        Window(Arc::new(Buffered { source, end, ahead, limit, budget, buffer: Mutex::default() }))
    }
}

/// A buffered view of a [`ByteSource`]. Each column chunk is read through its own.
#[derive(Debug, Clone)]
pub(crate) struct Window(Arc<Buffered>);

#[derive(Debug)]
struct Buffered {
    source: Arc<ByteSource>,
    end: u64,
    ahead: u64,
    limit: InputLimit,
    budget: Budget,
    /// The latest read, and where it started.
    buffer: Mutex<(u64, Bytes)>,
}

impl Window {
    pub(super) fn object(&self) -> &Object {
        &self.0.source.object
    }

    /// The number of bytes from `start` to the end of the window.
    pub(super) fn left_after(&self, start: u64) -> u64 {
        self.0.end.saturating_sub(start)
    }

    /// Fills the buffer with bytes that have already been read from `start`.
    pub(super) fn preload(&self, start: u64, bytes: Bytes) {
        *self.0.buffer.lock() = (start, bytes);
    }

    /// Fails if `bytes` is over the window's size limit.
    pub(super) fn admit(&self, bytes: usize) -> Result<()> {
        let Buffered { source, limit, budget, .. } = &*self.0;
        budget.admit(*limit, bytes, format_args!("'{}', unless it is damaged,", source.object))
    }

    /// At least `length` bytes from `start`, and any more that are already buffered.
    pub(super) fn fetch(&self, start: u64, length: u64) -> Result<Bytes> {
        let Buffered { source, end, ahead, buffer, .. } = &*self.0;
        let needed_end = start.saturating_add(length);
        if matches!(source.access, Access::Loaded(_)) {
            return source.read(start..needed_end.max(*end));
        }
        let (offset, buffer) = &mut *buffer.lock();
        if start < *offset || needed_end > *offset + buffer.len() as u64 {
            if length > *ahead && needed_end <= source.size {
                // A large read is not buffered, so a compressed page is freed once decompressed.
                self.admit(length as usize)?;
                return source.read(start..needed_end);
            }
            let wanted_end = start.saturating_add(*ahead).min(*end).max(needed_end);
            (*offset, *buffer) = (start, source.read(start..wanted_end)?);
        }
        Ok(buffer.slice((start - *offset) as usize..))
    }
}

impl Length for Window {
    fn len(&self) -> u64 {
        self.0.source.size
    }
}

impl ChunkReader for Window {
    type T = WindowReader;

    fn get_read(&self, start: u64) -> ParquetResult<WindowReader> {
        Ok(WindowReader { window: self.clone(), position: start, unread: Bytes::new() })
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        let bytes = self.fetch(start, length as u64);
        Ok(bytes.map_err(|error| ParquetError::External(Box::new(error)))?.slice(..length))
    }
}

/// Reads on from a position in a [`Window`].
pub(crate) struct WindowReader {
    window: Window,
    /// The offset in the file just past the bytes in `unread`.
    position: u64,
    unread: Bytes,
}

impl Read for WindowReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() && self.position < self.window.len() {
            self.unread = self.window.fetch(self.position, 1).map_err(io::Error::other)?;
            self.position += self.unread.len() as u64;
        }
        let count = (&self.unread[..]).read(buffer)?;
        self.unread.advance(count);
        Ok(count)
    }
}
