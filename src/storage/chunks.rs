//! Reading an iterator of byte chunks as one `Read`.

use std::io::{self, Read};

use bytes::{Buf, Bytes};

pub(super) struct ChunksReader<I> {
    chunks: I,
    unread: Bytes,
}

impl<I> ChunksReader<I> {
    pub(super) fn new(chunks: I) -> Self {
        Self { chunks, unread: Bytes::new() }
    }
}

impl<I: Iterator<Item = io::Result<Bytes>>> Read for ChunksReader<I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            let Some(chunk) = self.chunks.next() else { return Ok(0) };
            self.unread = chunk?;
        }
        (&mut self.unread).reader().read(buffer)
    }
}
