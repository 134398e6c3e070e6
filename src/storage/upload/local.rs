//! Writing a file so that it survives a loss of power.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::SystemTime;
use std::{fs, io};

use datafusion::error::Result;

use super::direct::{BLOCK_BYTES, DirectWriter};
use super::publish::{Claim, Publish, UploadGuard, temporary_name};
use crate::engine::memory::Budget;
use crate::error::error;
use crate::storage::disk::{remove_hadoop_checksum, sync_folder};
use crate::storage::object::Object;

const BUFFER_BYTES: usize = 128 << 10;
/// A file goes through the page cache up to this size, so that a small one is quick to read back.
pub(super) const CACHED_BYTES: usize = 4 * BLOCK_BYTES;
/// How many bytes are written through the page cache before a background sync starts.
const SYNC_BYTES: usize = 8 << 20;

pub(super) struct LocalSink {
    file: BufWriter<File>,
    /// The file being written, which is removed unless it is finished.
    temporary: TemporaryFile,
    target: PathBuf,
    /// How much more goes through the cache before [`DirectWriter`] is tried.
    cache_room: usize,
    direct: Option<DirectWriter>,
    budget: Budget,
    unsynced_bytes: usize,
    /// A sync of what has been written so far, which runs beside further writing.
    syncing: Option<JoinHandle<io::Result<()>>>,
    _guard: Option<UploadGuard>,
}

impl LocalSink {
    pub(super) fn create(
        target: &Path,
        publish: Publish,
        guard: Option<UploadGuard>,
        budget: &Budget,
    ) -> io::Result<Self> {
        if publish == Publish::Replace {
            remove_hadoop_checksum(target);
        }
        let path = match publish {
            Publish::Unique => target.to_owned(),
            Publish::IfAbsent | Publish::Replace => {
                let name = target.file_name().unwrap_or_default().to_string_lossy();
                target.with_file_name(temporary_name(&name))
            }
        };
        let mut file = File::create_new(&path);
        // Vacuum may remove a new folder while it is still empty.
        for folder in std::iter::repeat_n(path.parent(), 3).flatten() {
            if file.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
                file = fs::create_dir_all(folder).and_then(|()| File::create_new(&path));
            }
        }
        Ok(Self {
            file: BufWriter::with_capacity(BUFFER_BYTES, file?),
            temporary: TemporaryFile { path, is_kept: false },
            target: target.to_owned(),
            cache_room: CACHED_BYTES,
            direct: None,
            budget: budget.clone(),
            unsynced_bytes: 0,
            syncing: None,
            _guard: guard,
        })
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if let Some(direct) = &mut self.direct {
            direct.buffer(bytes);
            return Ok(());
        }
        let (now, later) = bytes.split_at(bytes.len().min(self.cache_room));
        self.cache_room -= now.len();
        self.unsynced_bytes += now.len();
        self.file.write_all(now)?;
        if later.is_empty() {
            return Ok(());
        }
        self.file.flush()?;
        self.direct = DirectWriter::open(&self.temporary.path, CACHED_BYTES as u64, &self.budget);
        self.cache_room = usize::MAX;
        self.write(later)
    }

    pub(super) async fn drain(&mut self) -> io::Result<()> {
        match &mut self.direct {
            Some(direct) => direct.drain().await,
            None => self.start_sync(),
        }
    }

    /// Finishes any direct I/O, and then runs `end` on a blocking thread.
    pub(super) async fn end<T: Send + 'static>(
        mut self,
        object: Object,
        end: fn(Self) -> io::Result<T>,
    ) -> Result<T> {
        if let Some(direct) = self.direct.take() {
            direct.finish().await.map_err(|cause| object.io_error("write", cause))?;
        }
        object.on_disk(move || end(self)).await
    }

    fn start_sync(&mut self) -> io::Result<()> {
        if self.unsynced_bytes >= SYNC_BYTES
            && self.syncing.as_ref().is_none_or(JoinHandle::is_finished)
        {
            self.await_sync()?;
            let file = self.file.get_ref().try_clone()?;
            self.syncing = Some(std::thread::Builder::new().spawn(move || file.sync_data())?);
            self.unsynced_bytes = 0;
        }
        Ok(())
    }

    /// The OS reports a failed write to only one sync, so every sync's result must be checked.
    fn await_sync(&mut self) -> io::Result<()> {
        let Some(sync) = self.syncing.take() else { return Ok(()) };
        sync.join().unwrap_or(Err(io::ErrorKind::Other.into()))
    }

    fn sync(&mut self) -> io::Result<()> {
        self.file.flush()?;
        self.await_sync()?;
        self.file.get_ref().sync_all()
    }

    /// Syncs the file, and renames it to its target if it has a temporary name.
    pub(super) fn finish(mut self) -> io::Result<()> {
        self.sync()?;
        if self.temporary.path != self.target {
            fs::rename(&self.temporary.path, &self.target)?;
            self.target.parent().into_iter().try_for_each(sync_folder)?;
        }
        self.temporary.is_kept = true;
        Ok(())
    }

    pub(super) fn stage(mut self) -> io::Result<TemporaryFile> {
        self.sync()?;
        Ok(self.temporary)
    }
}

/// A file that is removed when this is dropped.
pub(crate) struct TemporaryFile {
    path: PathBuf,
    is_kept: bool,
}

impl TemporaryFile {
    /// Links the file under another name, which fails if the name is taken.
    pub(super) async fn claim(&self, name: &Path) -> Claim {
        let (file, name) = (self.path.clone(), name.to_owned());
        let object = Object::Local(name.clone());
        let link = move || {
            // A commit's timestamp is its file's modification time, and must not precede those of
            // the commits that it waited for. If setting it fails, only time travel to a moment
            // within that wait is affected.
            let opened = File::options().write(true).open(&file);
            let _ = opened.and_then(|file| file.set_modified(SystemTime::now()));
            Ok(fs::hard_link(file, name))
        };
        match object.on_disk(link).await {
            Ok(Ok(())) => Claim::Made,
            Ok(Err(cause)) => match cause.kind() {
                io::ErrorKind::AlreadyExists => Claim::Taken,
                io::ErrorKind::Unsupported | io::ErrorKind::PermissionDenied => {
                    Claim::Refused(error!(
                        Unsupported,
                        "its file system cannot make the hard link '{object}' ({cause}), so \
                         writers could overwrite each other's commits; move it to one that can, \
                         or use an object store by its URL"
                    ))
                }
                _ => Claim::Refused(object.io_error("write", cause)),
            },
            Err(error) => Claim::InDoubt(error),
        }
    }
}

impl Drop for TemporaryFile {
    fn drop(&mut self) {
        if !self.is_kept {
            // A file left behind is harmless.
            let _ = fs::remove_file(&self.path);
        }
    }
}
