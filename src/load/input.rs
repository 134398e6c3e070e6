//! A file's bytes, decompressed, for readers that block.

use std::io::{self, Cursor, Read};

use bytes::{Buf, Bytes};
use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::error::{DataFusionError, Result};
use futures::TryStreamExt;
use tokio::sync::mpsc;

use super::files::File;
use crate::error::error;
use crate::exec::{Meter, joined};

const CHUNK_BYTES: usize = 256 << 10;
const START_BYTES: u64 = 10;

/// The contents of a file.
pub(super) struct Input {
    pub bytes: Box<dyn Read + Send>,
    /// Their first few.
    pub start: Vec<u8>,
    pub is_compressed: bool,
}

impl File {
    /// Runs `work` on a thread that may block. If this is dropped, its next read fails.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        meter: &Meter,
        work: impl FnOnce(Input, &File) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, chunks) = mpsc::channel(1);
        let (file, piped) = (self.clone(), Piped { chunks, chunk: Some(Bytes::new()) });
        let task = SpawnedTask::spawn_blocking(move || work(Input::open(piped, &file)?, &file));
        let feed = async {
            let mut chunks = self.object.stream(CHUNK_BYTES).await?;
            loop {
                let chunk = chunks.try_next().await?;
                meter.advance(0, chunk.as_ref().map_or(0, Bytes::len) as u64);
                let is_end = chunk.is_none();
                if sender.send(chunk).await.is_err() || is_end {
                    return Ok(());
                }
            }
        };
        tokio::try_join!(feed, async { joined(task.await) }).map(|((), done)| done)
    }

    pub(super) fn unreadable(&self, cause: impl std::fmt::Display) -> DataFusionError {
        error!(
            InvalidInput,
            "cannot read '{}', which may be damaged or cut short: {cause}", self.name
        )
    }
}

impl Input {
    fn open(stored: Piped, file: &File) -> Result<Self> {
        let stored = Self::of(Box::new(stored), false).map_err(|cause| file.unreadable(cause))?;
        let compression = match stored.start[..] {
            [0x1f, 0x8b, ..] => FileCompressionType::GZIP,
            [b'B', b'Z', b'h', b'1'..=b'9', 0x31 | 0x17, ..] => FileCompressionType::BZIP2,
            [0xfd, b'7', b'z', b'X', b'Z', ..] => FileCompressionType::XZ,
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                FileCompressionType::ZSTD
            }
            _ => return Ok(stored),
        };
        let contents = compression.convert_read(stored.bytes).map_err(|_| {
            error!(
                Unsupported,
                "'{}' is compressed; build with DataFusion's feature `compression`", file.name
            )
        })?;
        Self::of(contents, true).map_err(|cause| file.unreadable(cause))
    }

    fn of(mut bytes: Box<dyn Read + Send>, is_compressed: bool) -> io::Result<Self> {
        let mut start = vec![];
        bytes.by_ref().take(START_BYTES).read_to_end(&mut start)?;
        Ok(Self {
            bytes: Box::new(Read::chain(Cursor::new(start.clone()), bytes)),
            start,
            is_compressed,
        })
    }
}

/// Reads what another task sends, which is `None` at the end.
struct Piped {
    chunks: mpsc::Receiver<Option<Bytes>>,
    chunk: Option<Bytes>,
}

impl Read for Piped {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.as_ref().is_some_and(Bytes::is_empty) {
            self.chunk = self.chunks.blocking_recv().ok_or(io::ErrorKind::BrokenPipe)?;
        }
        self.chunk.as_mut().map_or(Ok(0), |chunk| chunk.reader().read(buffer))
    }
}
