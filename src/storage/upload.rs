//! Writing an object of any size, durably, and publishing it at once.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;

use datafusion::common::internal_err;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use futures::future::try_join_all;
use object_store::{MultipartUpload, ObjectStore, ObjectStoreExt, PutMode};
use tokio::runtime::Handle;
use uuid::Uuid;

use super::Object;
use crate::exec::joined;
use crate::memory::{Budget, Reservation};

/// Stores need parts of one size, at least 5 MiB.
const PART_BYTES: usize = 8 << 20;
const LOCAL_BUFFER_BYTES: usize = 128 << 10;
/// How much of a local file is written before the disk is told to start on it.
const SYNC_BYTES: usize = 8 << 20;

/// How a finished object takes its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Publish {
    /// The name is new and nothing refers to it yet, so the object may be seen half written.
    Unique,
    /// Whole, and only if no object has the name.
    IfAbsent,
    /// Whole, in place of any object that has the name.
    Replace,
}

/// An object being written. Dropping it leaves nothing under its name.
///
/// Bytes are given to it through [`Write`], which never waits for the network. Call
/// [`Self::drain`] every so often to send them on.
pub(crate) struct Upload {
    object: Object,
    sink: Sink,
}

enum Sink {
    Local(LocalSink),
    Remote(RemoteSink),
    Finished,
}

impl Upload {
    pub(crate) fn start(object: Object, publish: Publish, budget: &Budget) -> Result<Self> {
        let sink = match &object {
            Object::Local(path) => Sink::Local(
                LocalSink::create(path, publish)
                    .map_err(|cause| object.io_error("write", cause))?,
            ),
            Object::Remote { store, path } => Sink::Remote(RemoteSink {
                store: Arc::clone(store),
                staged: match publish {
                    Publish::IfAbsent => staged_object(path)?,
                    Publish::Unique | Publish::Replace => path.clone(),
                },
                target: path.clone(),
                full_parts: vec![],
                last_part: vec![],
                upload: None,
                memory: budget.hold("Weir upload", 0),
            }),
        };
        Ok(Self { object, sink })
    }

    /// Writes bytes, and sends them on.
    pub(crate) async fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.write_all(bytes)?;
        self.drain().await
    }

    /// Moves what has been written towards the store or the disk, so that little is held and
    /// little is left for [`Self::finish`] to wait for.
    pub(crate) async fn drain(&mut self) -> Result<()> {
        let object = &self.object;
        match &mut self.sink {
            Sink::Local(sink) => sink.start_sync().map_err(|e| object.io_error("write", e)),
            Sink::Remote(sink) => {
                sink.send_parts().await.map_err(|e| object.store_error("write", e))
            }
            Sink::Finished => Ok(()),
        }
    }

    /// Makes the object durable and publishes it. False means that its name was taken.
    pub(crate) async fn finish(&mut self) -> Result<bool> {
        let object = self.object.clone();
        match std::mem::replace(&mut self.sink, Sink::Finished) {
            Sink::Local(sink) => {
                let finish = move || sink.finish().map_err(|cause| object.io_error("write", cause));
                joined(SpawnedTask::spawn_blocking(finish).await)
            }
            Sink::Remote(sink) => match sink.finish().await {
                Ok(()) => Ok(true),
                Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
                Err(cause) => Err(object.store_error("write", cause)),
            },
            Sink::Finished => internal_err!("'{object}' was finished twice"),
        }
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.sink {
            Sink::Local(sink) => {
                sink.unsynced_bytes += bytes.len();
                let written = sink.file.write_all(bytes);
                written.map_err(|cause| io::Error::other(self.object.io_error("write", cause)))?;
            }
            Sink::Remote(sink) => sink.hold(bytes),
            Sink::Finished => return Err(io::ErrorKind::BrokenPipe.into()),
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A hidden name beside `name`, which readers of the log and of data pass over.
fn staged_name(name: &str) -> String {
    format!(".{name}.{}.tmp", Uuid::new_v4())
}

fn staged_object(target: &object_store::path::Path) -> Result<object_store::path::Path> {
    let (folder, name) = target.as_ref().rsplit_once('/').unwrap_or(("", target.as_ref()));
    Ok(object_store::path::Path::parse(format!("{folder}/{}", staged_name(name)))?)
}

struct LocalSink {
    file: BufWriter<File>,
    publish: Publish,
    target: PathBuf,
    /// Where the bytes are going, until there is nothing there to remove.
    staged: Option<PathBuf>,
    /// How many folders, from the file's own upward, have an entry that is not yet synced.
    unsynced_folders: usize,
    unsynced_bytes: usize,
    /// A sync of what has been written so far, which runs beside further writing.
    syncing: Option<JoinHandle<io::Result<()>>>,
}

impl LocalSink {
    fn create(target: &Path, publish: Publish) -> io::Result<Self> {
        let folders = || target.ancestors().skip(1);
        let missing = folders().take_while(|folder| !folder.exists()).count();
        folders().take(missing.min(1)).try_for_each(fs::create_dir_all)?;
        let staged = match publish {
            Publish::Unique => target.to_owned(),
            Publish::IfAbsent | Publish::Replace => {
                let name = target.file_name().unwrap_or_default().to_string_lossy();
                target.with_file_name(staged_name(&name))
            }
        };
        Ok(Self {
            file: BufWriter::with_capacity(LOCAL_BUFFER_BYTES, File::create_new(&staged)?),
            publish,
            target: target.to_owned(),
            staged: Some(staged),
            unsynced_folders: missing + 1,
            unsynced_bytes: 0,
            syncing: None,
        })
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

    /// The system reports a failed write to one sync only, so none's result may be dropped.
    fn await_sync(&mut self) -> io::Result<()> {
        self.syncing
            .take()
            .map_or(Ok(()), |sync| sync.join().unwrap_or(Err(io::ErrorKind::Other.into())))
    }

    fn finish(mut self) -> io::Result<bool> {
        self.file.flush()?;
        self.await_sync()?;
        self.file.get_ref().sync_all()?;
        match (self.publish, &self.staged) {
            (Publish::IfAbsent, Some(staged)) => match fs::hard_link(staged, &self.target) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(false),
                linked => linked?,
            },
            (Publish::Replace, Some(staged)) => fs::rename(staged, &self.target)?,
            _ => self.staged = None,
        }
        // Only Unix can open a folder in order to sync it.
        let folders = if cfg!(unix) { self.unsynced_folders } else { 0 };
        for folder in self.target.ancestors().skip(1).take(folders) {
            File::open(folder)?.sync_all()?;
        }
        Ok(true)
    }
}

impl Drop for LocalSink {
    fn drop(&mut self) {
        if let Some(staged) = &self.staged {
            // A file left behind is harmless, and a rename has already taken this one.
            let _ = fs::remove_file(staged);
        }
    }
}

/// An object that fits in one part takes one request. A larger one that must not replace another
/// is uploaded under a hidden name and then copied, since stores put no condition on parts.
struct RemoteSink {
    store: Arc<dyn ObjectStore>,
    target: object_store::path::Path,
    staged: object_store::path::Path,
    full_parts: Vec<Vec<u8>>,
    last_part: Vec<u8>,
    upload: Option<Box<dyn MultipartUpload>>,
    memory: Reservation,
}

impl RemoteSink {
    fn hold(&mut self, mut bytes: &[u8]) {
        self.memory.grow(bytes.len());
        while !bytes.is_empty() {
            if self.last_part.len() == PART_BYTES {
                self.full_parts.push(std::mem::take(&mut self.last_part));
            }
            let (now, later) = bytes.split_at(bytes.len().min(PART_BYTES - self.last_part.len()));
            self.last_part.extend_from_slice(now);
            bytes = later;
        }
    }

    async fn send_parts(&mut self) -> object_store::Result<()> {
        if self.upload.is_none() && !self.full_parts.is_empty() {
            self.upload = Some(self.store.put_multipart(&self.staged).await?);
        }
        if let Some(upload) = &mut self.upload {
            try_join_all(self.full_parts.drain(..).map(|part| upload.put_part(part.into())))
                .await?;
        }
        self.memory.resize(self.last_part.len());
        Ok(())
    }

    async fn finish(mut self) -> object_store::Result<()> {
        self.send_parts().await?;
        let (if_absent, last_part) =
            (self.staged != self.target, std::mem::take(&mut self.last_part));
        let Some(upload) = &mut self.upload else {
            let mode = if if_absent { PutMode::Create } else { PutMode::Overwrite };
            return self
                .store
                .put_opts(&self.target, last_part.into(), mode.into())
                .await
                .map(drop);
        };
        upload.put_part(last_part.into()).await?;
        upload.complete().await?;
        self.upload = None;
        if !if_absent {
            return Ok(());
        }
        let copied = self.store.copy_if_not_exists(&self.staged, &self.target).await;
        if let Err(error) = self.store.delete(&self.staged).await {
            tracing::warn!(%error, "could not remove a staged object");
        }
        copied
    }
}

impl Drop for RemoteSink {
    fn drop(&mut self) {
        if let (Some(mut upload), Ok(runtime)) = (self.upload.take(), Handle::try_current()) {
            runtime.spawn(async move { upload.abort().await });
        }
    }
}
