//! Writing a file so that it survives a loss of power.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::SystemTime;

use super::{Claim, Lease, Publish, on_disk, temporary_name};
use crate::error::error;
use crate::storage::Object;

const BUFFER_BYTES: usize = 128 << 10;
/// How much of a file is written before the disk is told to start on it.
const SYNC_BYTES: usize = 8 << 20;

pub(super) struct LocalSink {
    file: BufWriter<File>,
    /// Where the bytes are going.
    temporary: TemporaryFile,
    target: PathBuf,
    unsynced_bytes: usize,
    /// A sync of what has been written so far, which runs beside further writing.
    syncing: Option<JoinHandle<io::Result<()>>>,
    _lease: Option<Lease>,
}

impl LocalSink {
    pub(super) fn create(
        target: &Path,
        publish: Publish,
        lease: Option<Lease>,
    ) -> io::Result<Self> {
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
            unsynced_bytes: 0,
            syncing: None,
            _lease: lease,
        })
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.unsynced_bytes += bytes.len();
        self.file.write_all(bytes)
    }

    pub(super) fn start_sync(&mut self) -> io::Result<()> {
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

    /// The system reports a failed write to one sync only, so none's result may be dropped.
    fn await_sync(&mut self) -> io::Result<()> {
        self.syncing
            .take()
            .map_or(Ok(()), |sync| sync.join().unwrap_or(Err(io::ErrorKind::Other.into())))
    }

    fn sync(&mut self) -> io::Result<()> {
        self.file.flush()?;
        self.await_sync()?;
        self.file.get_ref().sync_all()
    }

    /// Syncs the file, and gives it its name if it does not have that yet.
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
            // A commit's time is its file's, and must not be before those that it waited for.
            // Where that cannot be set, only time travel to within the wait is the worse for it.
            let opened = File::options().write(true).open(&file);
            let _ = opened.and_then(|file| file.set_modified(SystemTime::now()));
            Ok(fs::hard_link(file, name))
        };
        match on_disk(object.clone(), link).await {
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

/// Makes the names in a folder durable. Only Unix can open a folder in order to sync it.
pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}
