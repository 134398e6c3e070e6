//! Writing an object of any size, durably, and publishing it atomically.

mod direct;
mod local;
mod publish;
mod remote;

use std::io;
use std::io::Write;
use std::sync::{Arc, Weak};

use datafusion::common::internal_err;
use datafusion::error::{DataFusionError, Result};
use tokio::runtime::Handle;

use self::local::{LocalSink, TemporaryFile};
use self::publish::UploadGuard;
pub(crate) use self::publish::{Claim, Publish};
#[cfg(feature = "cloud")]
pub(crate) use self::remote::Tries;
pub(crate) use self::remote::{MAX_FILE_BYTES, check_create_if_absent};
use self::remote::{RemoteSink, Uploaded};
use super::object::Object;
use crate::engine::exec::detached;
use crate::engine::memory::Budget;

/// An object being written. Dropping it leaves nothing under its name.
///
/// Bytes are written through [`Write`], which waits for the network only if the upload is
/// [`Blocking`]. Otherwise call [`Self::drain`] every so often to send the buffered bytes.
pub(crate) struct Upload {
    object: Object,
    publish: Publish,
    sink: UploadSink,
    pub blocking: Option<Blocking>,
}

/// Lets an [`Upload`] drain as it is written to, by a thread that may block.
pub(crate) struct Blocking {
    runtime: Handle,
    /// Writes fail once the owner is dropped, since nothing else can cancel a blocking thread.
    owner: Weak<()>,
    undrained: usize,
}

impl Blocking {
    const DRAIN_BYTES: usize = 1 << 20;

    pub(crate) fn new(owner: &Arc<()>) -> Self {
        Self { runtime: Handle::current(), owner: Arc::downgrade(owner), undrained: 0 }
    }
}

enum UploadSink {
    Local(LocalSink),
    Remote(RemoteSink),
    Finished,
}

impl Upload {
    pub(crate) fn start(object: Object, publish: Publish, budget: &Budget) -> Result<Self> {
        Self::guarded(object, publish, None, budget)
    }

    pub(super) fn guarded(
        object: Object,
        publish: Publish,
        guard: Option<UploadGuard>,
        budget: &Budget,
    ) -> Result<Self> {
        let sink = match &object {
            Object::Local(path) => {
                let sink = LocalSink::create(path, publish, guard, budget);
                UploadSink::Local(sink.map_err(|e| object.io_error("write", e))?)
            }
            Object::Remote { store, path } => {
                UploadSink::Remote(RemoteSink::try_new(store, path, publish, guard, budget)?)
            }
        };
        Ok(Self { object, publish, sink, blocking: None })
    }

    /// About the most memory that an upload of `size` bytes holds while it is being finished.
    pub(crate) fn tail_bytes(is_local: bool, size: u64) -> usize {
        match is_local {
            true if size <= local::CACHED_BYTES as u64 => 0,
            true => 2 * direct::BLOCK_BYTES,
            false => size.min(remote::PART_BYTES as u64) as usize,
        }
    }

    /// Writes bytes, and then drains the upload.
    pub(crate) async fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.write_all(bytes)?;
        self.drain().await
    }

    /// Sends buffered bytes towards the store or the disk, so that little stays in memory and
    /// little is left for [`Self::finish`] to wait for.
    pub(crate) async fn drain(&mut self) -> Result<()> {
        let object = &self.object;
        match &mut self.sink {
            UploadSink::Local(sink) => sink.drain().await.map_err(|e| object.io_error("write", e)),
            UploadSink::Remote(sink) => {
                sink.drain().await.map_err(|e| object.store_error("write", e))
            }
            UploadSink::Finished => Ok(()),
        }
    }

    /// Makes the object durable and publishes it. False means that its name was taken.
    pub(crate) async fn finish(&mut self) -> Result<bool> {
        let object = self.object.clone();
        if self.publish == Publish::IfAbsent {
            return match self.stage().await?.publish(&object).await? {
                true => object.sync_name().await.map(|()| true),
                false => Ok(false),
            };
        }
        match std::mem::replace(&mut self.sink, UploadSink::Finished) {
            UploadSink::Local(sink) => sink.end(object, LocalSink::finish).await?,
            UploadSink::Remote(sink) => {
                // The request runs on if the statement is dropped, so that clean-up comes after it.
                let finish = async move {
                    sink.finish().await.map_err(|cause| object.store_error("write", cause))
                };
                detached(finish).await?;
            }
            UploadSink::Finished => return internal_err!("'{object}' was finished twice"),
        }
        Ok(true)
    }

    /// Finishes writing an `IfAbsent` object, but does not publish it yet.
    pub(crate) async fn stage(&mut self) -> Result<Staged> {
        let object = self.object.clone();
        match std::mem::replace(&mut self.sink, UploadSink::Finished) {
            UploadSink::Local(sink) => sink.end(object, LocalSink::stage).await.map(Staged::Local),
            UploadSink::Remote(sink) => {
                let uploaded = sink.stage().await.map_err(|e| object.store_error("write", e))?;
                if let Err(error) = uploaded.check_claim().await {
                    uploaded.close().await;
                    return Err(error);
                }
                Ok(Staged::Remote(uploaded))
            }
            UploadSink::Finished => internal_err!("'{object}' was finished twice"),
        }
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.sink {
            UploadSink::Local(sink) => {
                sink.write(bytes).map_err(|e| io::Error::other(self.object.io_error("write", e)))?
            }
            UploadSink::Remote(sink) => sink.buffer(bytes),
            UploadSink::Finished => return Err(io::ErrorKind::BrokenPipe.into()),
        }
        if let Some(blocking) = &mut self.blocking {
            blocking.undrained += bytes.len();
            if blocking.undrained >= Blocking::DRAIN_BYTES {
                blocking.undrained = 0;
                let runtime = blocking.owner.upgrade().map(|_| blocking.runtime.clone());
                let runtime = runtime.ok_or(io::ErrorKind::BrokenPipe)?;
                runtime.block_on(self.drain()).map_err(io::Error::other)?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A finished object that no reader can see yet. It can try to claim one name after another.
pub(crate) enum Staged {
    Local(TemporaryFile),
    Remote(Uploaded),
}

impl Staged {
    /// Gives the object a name in the folder that it was written for, unless another has it.
    pub(crate) async fn claim(&self, name: &Object) -> Claim {
        match (self, name) {
            (Self::Local(file), Object::Local(path)) => file.claim(path).await,
            (Self::Remote(uploaded), Object::Remote { path, .. }) => uploaded.claim(path).await,
            _ => Claim::Refused(DataFusionError::Internal(format!("'{name}' is in another store"))),
        }
    }

    /// Tries for one name only. False means that it was taken, perhaps by this object.
    pub(crate) async fn publish(self, name: &Object) -> Result<bool> {
        let claim = self.claim(name).await;
        self.close().await;
        match claim {
            Claim::Made => Ok(true),
            Claim::Taken => Ok(false),
            Claim::Refused(error) => Err(error),
            // A store may hang up on a request for a name that is taken, rather than read it all.
            Claim::InDoubt(error) => match name.head().await {
                Ok(Some(found)) if found.size > 0 => Ok(false),
                _ => Err(error),
            },
        }
    }

    /// Removes the temporary object. Dropping does so too, but does not wait for a remote delete.
    pub(crate) async fn close(self) {
        if let Self::Remote(uploaded) = self {
            uploaded.close().await;
        }
    }
}
