//! Writing the bulk of a large file with direct I/O, which bypasses the page cache.
//!
//! The file is to be synced anyway. Going through the cache would cost a fresh page for every four
//! kilobytes, which can take longer than encoding them, and would push out what is being read.

use std::fs::File;
use std::io;
use std::io::{IoSlice, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;

use crate::engine::memory::{Budget, Reservation};

/// The size of a block. A block's offset in the file is a multiple of this too.
pub(super) const BLOCK_BYTES: usize = 1 << 20;
/// The alignment of a block in memory. No common disk has larger sectors.
const ALIGNMENT: usize = 4096;
/// How many full blocks are buffered before they are written.
const BLOCKS_AT_ONCE: usize = 2;

/// Gathers bytes into blocks, which another thread writes while more gather.
pub(super) struct DirectWriter {
    handles: Arc<Handles>,
    /// The file offset of the first block that has not been handed to the writing thread.
    position: u64,
    full: Vec<AlignedBlock>,
    last: AlignedBlock,
    writing: Option<SpawnedTask<io::Result<()>>>,
    memory: Arc<Reservation>,
}

/// One file, opened twice: for direct I/O, and through the page cache.
struct Handles {
    direct: File,
    cached: File,
}

impl DirectWriter {
    /// Continues a file from `position`. `None` if the platform or file system has no direct I/O.
    pub(super) fn open(path: &Path, position: u64, budget: &Budget) -> Option<Self> {
        let (direct, cached) = (open_direct(path)?, File::options().write(true).open(path).ok()?);
        let memory = Arc::new(budget.hold("Weir file blocks", 0));
        Some(Self {
            handles: Arc::new(Handles { direct, cached }),
            position,
            full: vec![],
            last: AlignedBlock::new(&memory),
            writing: None,
            memory,
        })
    }

    pub(super) fn buffer(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            bytes = self.last.fill(bytes);
            if self.last.bytes().len() == BLOCK_BYTES {
                self.full.push(std::mem::replace(&mut self.last, AlignedBlock::new(&self.memory)));
            }
        }
    }

    /// Once enough blocks are full, waits for the previous write and starts to write them.
    pub(super) async fn drain(&mut self) -> io::Result<()> {
        if self.full.len() >= BLOCKS_AT_ONCE { self.send().await } else { Ok(()) }
    }

    /// Writes all that is left. The file has then yet to be synced.
    pub(super) async fn finish(mut self) -> io::Result<()> {
        self.full.push(std::mem::replace(&mut self.last, AlignedBlock::new(&self.memory)));
        self.send().await?;
        self.wait().await
    }

    async fn send(&mut self) -> io::Result<()> {
        self.wait().await?;
        let (handles, blocks) = (Arc::clone(&self.handles), std::mem::take(&mut self.full));
        let position = self.position;
        self.position += (blocks.len() * BLOCK_BYTES) as u64;
        self.writing = Some(SpawnedTask::spawn_blocking(move || handles.write(&blocks, position)));
        Ok(())
    }

    async fn wait(&mut self) -> io::Result<()> {
        let Some(writing) = self.writing.take() else { return Ok(()) };
        writing.await?
    }
}

impl Handles {
    /// Writes all full blocks in one vectored direct write, so that the disk can work on them
    /// together. A short last block goes through the page cache, as do all if the disk rejects
    /// their alignment.
    fn write(&self, blocks: &[AlignedBlock], position: u64) -> io::Result<()> {
        let whole = blocks.partition_point(|block| block.bytes().len() == BLOCK_BYTES);
        let done = match write_at(&self.direct, &blocks[..whole], position) {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => 0,
            written => written.map(|()| whole)?,
        };
        write_at(&self.cached, &blocks[done..], position + (done * BLOCK_BYTES) as u64)
    }
}

fn write_at(mut file: &File, blocks: &[AlignedBlock], position: u64) -> io::Result<()> {
    let blocks = blocks.iter().map(AlignedBlock::bytes).filter(|bytes| !bytes.is_empty());
    let mut slices = &mut Vec::from_iter(blocks.map(IoSlice::new))[..];
    file.seek(SeekFrom::Start(position))?;
    while !slices.is_empty() {
        match file.write_vectored(slices) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => IoSlice::advance_slices(&mut slices, written),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn open_direct(path: &Path) -> Option<File> {
    use std::os::unix::fs::OpenOptionsExt;
    File::options().write(true).custom_flags(libc::O_DIRECT).open(path).ok()
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn open_direct(_: &Path) -> Option<File> {
    None
}

/// Up to [`BLOCK_BYTES`], at an aligned address.
struct AlignedBlock {
    buffer: Vec<u8>,
    start: usize,
    memory: Arc<Reservation>,
}

impl AlignedBlock {
    fn new(memory: &Arc<Reservation>) -> Self {
        let mut buffer = Vec::<u8>::with_capacity(ALIGNMENT + BLOCK_BYTES);
        let start = buffer.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        buffer.resize(start, 0);
        memory.grow(BLOCK_BYTES);
        Self { buffer, start, memory: Arc::clone(memory) }
    }

    fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    /// Appends as much of `bytes` as fits, and returns the rest.
    fn fill<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let (now, later) = bytes.split_at(bytes.len().min(BLOCK_BYTES - self.bytes().len()));
        self.buffer.extend_from_slice(now);
        later
    }
}

impl Drop for AlignedBlock {
    fn drop(&mut self) {
        self.memory.shrink(BLOCK_BYTES);
    }
}
