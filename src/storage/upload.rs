//! Writing an object of any size, durably, and publishing it at once.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use object_store::{MultipartUpload, ObjectStore, ObjectStoreExt, PutMode};
use uuid::Uuid;

use super::Object;
use crate::exec::joined;
use crate::memory::{Budget, Reservation};

/// Stores need parts of one size, at least 5 MiB.
const PART_BYTES: usize = 8 << 20;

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
pub(crate) struct Upload {
    object: Object,
    sink: Sink,
}

enum Sink {
    Local(LocalSink),
    Remote(RemoteSink),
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
                buffer: vec![],
                parts: None,
                memory: budget.hold("Weir upload", 0),
            }),
        };
        Ok(Self { object, sink })
    }

    /// Writes a small object in one step.
    pub(crate) async fn put(
        object: Object,
        publish: Publish,
        bytes: &[u8],
        budget: &Budget,
    ) -> Result<bool> {
        let mut upload = Self::start(object, publish, budget)?;
        upload.write(bytes).await?;
        upload.finish().await
    }

    pub(crate) async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let object = &self.object;
        match &mut self.sink {
            Sink::Local(sink) => {
                sink.file.write_all(bytes).map_err(|e| object.io_error("write", e))
            }
            Sink::Remote(sink) => {
                sink.write(bytes).await.map_err(|e| object.store_error("write", e))
            }
        }
    }

    /// Makes the object durable and publishes it. False means that its name was taken.
    pub(crate) async fn finish(self) -> Result<bool> {
        let object = self.object;
        match self.sink {
            Sink::Local(sink) => {
                let finish = move || sink.finish().map_err(|cause| object.io_error("write", cause));
                joined(SpawnedTask::spawn_blocking(finish).await)
            }
            Sink::Remote(sink) => match sink.finish().await {
                Ok(()) => Ok(true),
                Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
                Err(cause) => Err(object.store_error("write", cause)),
            },
        }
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
    file: File,
    publish: Publish,
    target: PathBuf,
    /// Where the bytes are going, until there is nothing there to remove.
    staged: Option<PathBuf>,
    /// How many folders, from the file's own upward, have an entry that is not yet synced.
    unsynced_folders: usize,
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
        let (file, target) = (File::create_new(&staged)?, target.to_owned());
        Ok(Self { file, publish, target, staged: Some(staged), unsynced_folders: missing + 1 })
    }

    fn finish(mut self) -> io::Result<bool> {
        self.file.sync_all()?;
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
    buffer: Vec<u8>,
    parts: Option<Box<dyn MultipartUpload>>,
    memory: Reservation,
}

impl RemoteSink {
    async fn write(&mut self, mut bytes: &[u8]) -> object_store::Result<()> {
        while !bytes.is_empty() {
            if self.buffer.len() == PART_BYTES {
                self.send_part().await?;
            }
            let (now, later) = bytes.split_at(bytes.len().min(PART_BYTES - self.buffer.len()));
            self.buffer.extend_from_slice(now);
            self.memory.resize(self.buffer.len());
            bytes = later;
        }
        Ok(())
    }

    async fn send_part(&mut self) -> object_store::Result<&mut Box<dyn MultipartUpload>> {
        let parts = match self.parts.take() {
            Some(parts) => parts,
            None => self.store.put_multipart(&self.staged).await?,
        };
        let parts = self.parts.insert(parts);
        parts.put_part(Bytes::from(std::mem::take(&mut self.buffer)).into()).await?;
        Ok(parts)
    }

    async fn finish(mut self) -> object_store::Result<()> {
        let if_absent = self.staged != self.target;
        if self.parts.is_none() {
            let mode = if if_absent { PutMode::Create } else { PutMode::Overwrite };
            let payload = std::mem::take(&mut self.buffer).into();
            return self.store.put_opts(&self.target, payload, mode.into()).await.map(drop);
        }
        self.send_part().await?.complete().await?;
        self.parts = None;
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
        if let (Some(mut parts), Ok(runtime)) =
            (self.parts.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(async move { parts.abort().await });
        }
    }
}
