//! A blocking reader of a file's decompressed bytes.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::error::Result;

use super::files::File;
use crate::error::error;
use crate::storage::Object;

const CHUNK_BYTES: usize = 128 << 10;
const START_BYTES: u64 = 10;

/// The contents of a file.
pub(super) struct Input {
    pub bytes: Box<dyn BufRead + Send>,
    /// The first few of `bytes`, for detecting the format.
    pub start: Vec<u8>,
    /// Whether `bytes` are the stored object's own, and so can be read by range. False for a pipe
    /// or a compressed file.
    pub is_seekable: bool,
}

impl Input {
    /// Opens a file. Each read calls `on_read` with its count of stored bytes, and fails if that
    /// returns false.
    pub(super) fn open(
        file: &File,
        on_read: impl Fn(usize) -> bool + Send + 'static,
    ) -> Result<Self> {
        let mut stored: Box<dyn Read + Send> = match (&file.pipe, &file.object) {
            (Some(pipe), _) => Box::new(pipe.reader().map_err(|cause| file.unreadable(cause))?),
            (_, Object::Local(path)) => {
                Box::new(std::fs::File::open(path).map_err(|cause| file.unreadable(cause))?)
            }
            (_, remote) => Box::new(remote.reader(CHUNK_BYTES)?),
        };
        let watched = ReadFn(move |buffer: &mut [u8]| {
            loop {
                match stored.read(buffer) {
                    read if !on_read(*read.as_ref().unwrap_or(&0)) => {
                        return Err(io::Error::other("cancelled"));
                    }
                    Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                    read => return read,
                }
            }
        });
        let stored = Self::of(watched, file, file.pipe.is_none())?;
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
        Self::of(contents, file, false)
    }

    fn of(mut bytes: impl Read + Send + 'static, file: &File, is_seekable: bool) -> Result<Self> {
        let mut start = vec![];
        bytes.by_ref().take(START_BYTES).read_to_end(&mut start).map_err(|e| file.unreadable(e))?;
        let bytes =
            Read::chain(Cursor::new(start.clone()), BufReader::with_capacity(CHUNK_BYTES, bytes));
        Ok(Self { bytes: Box::new(bytes), start, is_seekable })
    }
}

/// Adapts a closure to `Read`.
struct ReadFn<F>(F);

impl<F: FnMut(&mut [u8]) -> io::Result<usize>> Read for ReadFn<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0(buffer)
    }
}
