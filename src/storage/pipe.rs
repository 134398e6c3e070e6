//! A pipe that can be read more than once.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;
use std::{io, thread};

use datafusion::error::{DataFusionError, Result};
use parking_lot::Mutex;

use super::object::Object;
use crate::engine::memory::{Budget, RawSpillFile};
use crate::error::bail;

/// How long a reader that has caught up with the pipe sleeps before it returns `WouldBlock`.
const WAIT: Duration = Duration::from_millis(2);

/// A spill file that holds all that has been read from a pipe so far.
///
/// A dedicated thread fills the file, since a runtime's shutdown would wait for a blocked read.
pub(crate) struct Pipe {
    copy: Mutex<RawSpillFile>,
    end: OnceLock<Result<(), Arc<DataFusionError>>>,
}

impl Pipe {
    pub(crate) fn open(path: PathBuf, budget: &Budget) -> Result<Arc<Self>> {
        check_unread(&path)?;
        let copy = Mutex::new(RawSpillFile::new(budget)?);
        let pipe = Arc::new(Self { copy, end: OnceLock::new() });
        let weak = Arc::downgrade(&pipe);
        thread::Builder::new().name("weir-pipe".to_owned()).spawn(move || {
            let outcome = Self::fill(&weak, path).map_err(Arc::new);
            weak.upgrade().map(|pipe| pipe.end.set(outcome))
        })?;
        Ok(pipe)
    }

    /// Copies the pipe to the spill file. Stops early if the `Pipe` has been dropped.
    fn fill(pipe: &Weak<Self>, path: PathBuf) -> Result<()> {
        let unreadable = |cause| Object::Local(path.clone()).io_error("read", cause);
        let (mut source, mut chunk) = (File::open(&path).map_err(unreadable)?, vec![0; 64 << 10]);
        while let count @ 1.. = source.read(&mut chunk).map_err(unreadable)?
            && let Some(pipe) = pipe.upgrade()
        {
            pipe.copy.lock().push(&chunk[..count])?;
        }
        Ok(())
    }

    /// Reads from the start. It fails with `WouldBlock` while the pipe has nothing new.
    pub(crate) fn reader(self: &Arc<Self>) -> io::Result<impl Read + use<>> {
        Ok(PipeReader { copy: File::open(&self.copy.lock().path)?, pipe: Arc::clone(self) })
    }
}

/// Refuses a pipe with no name, such as standard input, that this process has read before. It would
/// give nothing, or start in the middle. A named pipe starts again with each writer.
fn check_unread(path: &Path) -> Result<()> {
    static READ: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());
    #[cfg(unix)]
    if ["/dev/stdin", "/dev/fd", "/proc"].iter().any(|folder| path.starts_with(folder))
        && !READ.lock().insert(std::os::unix::fs::MetadataExt::ino(&path.metadata()?))
    {
        bail!(
            InvalidInput,
            "the pipe '{}' has been read already; to read it twice, first make a TEMP table or view of it",
            path.display()
        );
    }
    Ok(())
}

struct PipeReader {
    copy: File,
    pipe: Arc<Pipe>,
}

impl Read for PipeReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // `end` is checked before the read, so that bytes that arrive in between are not lost.
        match (self.pipe.end.get(), self.copy.read(buffer)?) {
            (None, 0) => {
                thread::sleep(WAIT);
                Err(io::ErrorKind::WouldBlock.into())
            }
            (Some(Err(error)), 0) => Err(io::Error::other(DataFusionError::from(error))),
            (_, count) => Ok(count),
        }
    }
}
