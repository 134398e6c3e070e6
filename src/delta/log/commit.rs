//! Reading JSON commits, a few lines at a time.

use std::marker::PhantomData;

use bytes::Bytes;
use datafusion::error::{DataFusionError, Result};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;

use super::files::JsonFile;
use crate::delta::protocol::action::MAX_LINE_BYTES;
use crate::error::{bail, error};
use crate::pause::pause;
use crate::storage::Store;
use crate::table::Version;

/// How much of a commit is parsed at a time.
const CHUNK_BYTES: usize = 256 << 10;

/// How many commits are requested ahead from an object store.
const PREFETCH: usize = 16;

/// Streams the lines of a commit, a log compaction file or a JSON checkpoint. Each line is parsed
/// as a `T`, whose fields name the actions wanted.
pub(crate) struct CommitReader<T> {
    file: JsonFile,
    chunks: BoxStream<'static, Result<Bytes>>,
    /// Bytes that have been received but not yet split into lines.
    received: Bytes,
    /// The start of a line that continues in the next chunk.
    partial: Vec<u8>,
    line_number: usize,
    actions: usize,
    line_type: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned + 'static> CommitReader<T> {
    pub(crate) async fn open(store: &Store, file: impl Into<JsonFile>) -> Result<Self> {
        let file = file.into();
        let chunks = match store.recall(&file.path()) {
            Some(bytes) => stream::iter([Ok(bytes)]).boxed(),
            None => store.object(&file.path())?.stream(CHUNK_BYTES).await?.fuse().boxed(),
        };
        Ok(Self {
            file,
            chunks,
            received: Bytes::new(),
            partial: vec![],
            line_number: 0,
            actions: 0,
            line_type: PhantomData,
        })
    }

    /// Opens commits in the order given. On an object store, a few are prefetched.
    pub(crate) fn open_each<'a>(
        store: &'a Store,
        files: impl Iterator<Item: Into<JsonFile>> + Send + 'a,
    ) -> BoxStream<'a, Result<Self>> {
        let ahead = if store.is_local() { 1 } else { PREFETCH };
        stream::iter(files.map(Into::into))
            .map(move |file: JsonFile| Self::open(store, file))
            .buffered(ahead)
            .boxed()
    }

    pub(crate) fn version(&self) -> Version {
        self.file.version()
    }

    /// The next few lines, or `None` at the end.
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<T>>> {
        pause().await;
        let mut lines = vec![];
        if self.received.is_empty() {
            let Some(chunk) = self.chunks.try_next().await? else {
                self.end_line(&[], &mut lines)?;
                if self.actions == 0 {
                    return Err(self.damaged(&"it is empty"));
                }
                return Ok(Some(lines).filter(|lines| !lines.is_empty()));
            };
            self.received = chunk;
        }
        let chunk = self.received.split_to(self.received.len().min(CHUNK_BYTES));
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', &chunk) {
            self.end_line(&chunk[start..end], &mut lines)?;
            start = end + 1;
        }
        self.partial.extend_from_slice(&chunk[start..]);
        if self.partial.len() > MAX_LINE_BYTES {
            let (file, limit) = (self.file, MAX_LINE_BYTES >> 20);
            bail!(Unsupported, "{file} has a line of over {limit} MiB, the limit on one log line");
        }
        Ok(Some(lines))
    }

    fn end_line(&mut self, tail: &[u8], lines: &mut Vec<T>) -> Result<()> {
        self.line_number += 1;
        let mut joined = std::mem::take(&mut self.partial);
        let line = if joined.is_empty() {
            tail
        } else {
            joined.extend_from_slice(tail);
            &joined
        };
        if !line.trim_ascii().is_empty() {
            let number = self.line_number;
            let parsed = serde_json::from_slice(line);
            lines.push(parsed.map_err(|e| self.damaged(&format!("in line {number}, {e}")))?);
            self.actions += 1;
        }
        Ok(())
    }

    fn damaged(&self, cause: &dyn std::fmt::Display) -> DataFusionError {
        let (file, path) = (self.file, self.file.path());
        error!(Damaged, "{file} is damaged ({cause}); restore '{path}' from a backup")
    }
}
