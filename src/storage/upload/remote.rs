//! Writing to an object store: in one request, or in parts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use datafusion::common::runtime::JoinSet;
use datafusion::error::Result;
use object_store::path::Path;
use object_store::{
    Error, MultipartUpload, ObjectStore, ObjectStoreExt, PutMode, PutOptions, PutPayload,
};
use tokio::runtime::Handle;

use super::publish::{Claim, Publish, UploadGuard, temporary_name};
use crate::engine::exec::detached;
use crate::engine::memory::{Budget, Reservation, Share};
use crate::error::error;
use crate::storage::object::Object;

/// Stores need parts of one size, at least 5 MiB.
pub(super) const PART_BYTES: usize = 8 << 20;
/// The most parts of one object that are in flight at once.
const MAX_SENDING: usize = 16;
/// The most parts that S3 and Google Cloud Storage allow in one multipart upload.
const MAX_PARTS: usize = 10_000;
/// The size at which a data file is closed, whatever its target, so as to fit in those parts.
pub(crate) const MAX_FILE_BYTES: u64 = 64 << 30;
/// How many times an asynchronous server-side copy is polled, and how far apart.
const COPY_POLLS: usize = 2400;
const COPY_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// An upload to an object store. An object that fits in one part takes one request. A larger
/// `IfAbsent` object is uploaded under a hidden name and then copied, since multipart uploads are
/// unconditional.
pub(super) struct RemoteSink {
    store: Arc<dyn ObjectStore>,
    /// Where the parts go.
    path: Path,
    full_parts: Vec<Vec<u8>>,
    last_part: Vec<u8>,
    parts_sent: usize,
    upload: Option<Box<dyn MultipartUpload>>,
    /// The parts in flight. Each task returns the size of its part.
    sending: JoinSet<object_store::Result<usize>>,
    budget: Budget,
    memory: Arc<Reservation>,
    guard: Option<UploadGuard>,
}

impl RemoteSink {
    pub(super) fn try_new(
        store: &Arc<dyn ObjectStore>,
        target: &Path,
        publish: Publish,
        guard: Option<UploadGuard>,
        budget: &Budget,
    ) -> Result<Self> {
        let is_hidden = publish == Publish::IfAbsent;
        Ok(Self {
            store: Arc::clone(store),
            path: if is_hidden { temporary_path(target)? } else { target.clone() },
            full_parts: vec![],
            last_part: vec![],
            parts_sent: 0,
            upload: None,
            sending: JoinSet::new(),
            budget: budget.clone(),
            memory: Arc::new(budget.hold("Weir upload", 0)),
            guard,
        })
    }

    pub(super) fn buffer(&mut self, mut bytes: &[u8]) {
        self.memory.grow(bytes.len());
        while !bytes.is_empty() {
            if self.last_part.len() == PART_BYTES {
                let next = Vec::with_capacity(PART_BYTES);
                self.full_parts.push(std::mem::replace(&mut self.last_part, next));
            }
            let (now, later) = bytes.split_at(bytes.len().min(PART_BYTES - self.last_part.len()));
            self.last_part.extend_from_slice(now);
            bytes = later;
        }
    }

    /// Sends the full parts. While half of the pool is free, parts that take up to a thirty-second
    /// of the memory limit may stay in flight. Otherwise this waits for every part.
    pub(super) async fn drain(&mut self) -> object_store::Result<()> {
        let has_room = self.budget.has_room(self.budget.limit() / 2);
        let ahead = if has_room { self.budget.share(Share::Upload) / PART_BYTES } else { 0 };
        let sent = self.send_parts(ahead.min(MAX_SENDING)).await;
        self.abort_unless(sent).await
    }

    async fn send_parts(&mut self, ahead: usize) -> object_store::Result<()> {
        self.parts_sent += self.full_parts.len();
        if self.parts_sent > MAX_PARTS {
            let source = format!("it is larger than {MAX_PARTS} parts of {} MiB", PART_BYTES >> 20);
            return Err(Error::NotSupported { source: source.into() });
        }
        if self.upload.is_none() && !self.full_parts.is_empty() {
            self.upload = Some(self.store.put_multipart(&self.path).await?);
        }
        if let Some(upload) = &mut self.upload {
            for part in self.full_parts.drain(..) {
                let (bytes, sent) = (part.len(), upload.put_part(part.into()));
                self.sending.spawn(async move { sent.await.map(|()| bytes) });
            }
        }
        while self.sending.len() > ahead
            && let Some(sent) = self.sending.join_next().await
        {
            self.memory.shrink(sent??);
        }
        Ok(())
    }

    /// Aborts the upload if `done` is an error. A store keeps, and bills for, the parts of an
    /// upload that is neither completed nor aborted.
    async fn abort_unless<T>(&mut self, done: object_store::Result<T>) -> object_store::Result<T> {
        if let Some(upload) = self.upload.take_if(|_| done.is_err()) {
            self.sending.shutdown().await;
            abort(upload).await;
        }
        done
    }

    /// Completes the multipart upload, or returns the payload, unsent, if it fits in one part.
    async fn complete(&mut self) -> object_store::Result<Option<PutPayload>> {
        if self.upload.is_none() && self.full_parts.is_empty() {
            return Ok(Some(std::mem::take(&mut self.last_part).into()));
        }
        self.full_parts.push(std::mem::take(&mut self.last_part));
        let sent = self.send_parts(0).await;
        self.abort_unless(sent).await?;
        if let Some(upload) = &mut self.upload {
            let completed = upload.complete().await;
            self.abort_unless(completed).await?;
        }
        self.upload = None;
        Ok(None)
    }

    pub(super) async fn finish(mut self) -> object_store::Result<()> {
        match self.complete().await? {
            Some(whole) => self.store.put(&self.path, whole).await.map(drop),
            None => Ok(()),
        }
    }

    pub(super) async fn stage(mut self) -> object_store::Result<Uploaded> {
        let store = Arc::clone(&self.store);
        let content = match self.complete().await {
            Ok(Some(whole)) => Content::InMemory(whole),
            Ok(None) => Content::Hidden(self.path.clone()),
            Err(error) => {
                remove(store, self.path.clone()).await;
                return Err(error);
            }
        };
        let _memory = Arc::clone(&self.memory);
        Ok(Uploaded { store, content, may_be_copying: false.into(), _memory })
    }
}

impl Drop for RemoteSink {
    fn drop(&mut self) {
        if let (Some(upload), Ok(runtime)) = (self.upload.take(), Handle::try_current()) {
            let guard = self.guard.take();
            runtime.spawn(async move {
                abort(upload).await;
                drop(guard);
            });
        }
    }
}

/// A staged object, which is in memory or uploaded under a hidden name until it is published.
pub(crate) struct Uploaded {
    store: Arc<dyn ObjectStore>,
    content: Content,
    /// Azure may go on copying after it has answered, and then needs the source to stay.
    may_be_copying: AtomicBool,
    _memory: Arc<Reservation>,
}

enum Content {
    InMemory(PutPayload),
    Hidden(Path),
}

/// A request extension, in which Weir's clients count how often they have sent the request.
#[derive(Debug, Clone, Default)]
pub(crate) struct Tries(pub Arc<AtomicU32>);

impl Uploaded {
    /// Fails if the object must be published by a copy, and the store lacks copy-if-not-exists.
    pub(super) async fn check_claim(&self) -> Result<()> {
        let Content::Hidden(existing) = &self.content else { return Ok(()) };
        let (store, existing) = (Arc::clone(&self.store), existing.clone());
        let probe = temporary_path(&existing)?;
        detached(async move {
            let copy_over = async {
                store.put(&probe, PutPayload::from_static(b"1")).await?;
                store.copy_if_not_exists(&probe, &existing).await
            };
            expect_taken(copy_over.await, &store, probe, NO_COPY).await
        })
        .await
    }

    pub(super) async fn claim(&self, name: &Path) -> Claim {
        let tries = Tries::default();
        let (claimed, remedy) = match &self.content {
            Content::InMemory(whole) => {
                let mut options = PutOptions::from(PutMode::Create);
                options.extensions.insert(tries.clone());
                (self.store.put_opts(name, whole.clone(), options).await.map(drop), NO_CREATE)
            }
            Content::Hidden(path) => (self.copy(path, name).await, NO_COPY),
        };
        let object = Object::Remote { store: Arc::clone(&self.store), path: name.clone() };
        match claimed {
            Ok(()) => Claim::Made,
            Err(cause) if is_taken(&cause) => Claim::Taken,
            Err(cause) if is_unsupported(&cause) => Claim::Refused(error!(Unsupported, "{remedy}")),
            // If the client has repeated the request, an earlier one may still be on its way.
            Err(cause @ (Error::PermissionDenied { .. } | Error::Unauthenticated { .. }))
                if tries.0.load(Ordering::Relaxed) == 1 =>
            {
                Claim::Refused(object.store_error("write", cause))
            }
            Err(cause) => Claim::InDoubt(object.store_error("write", cause)),
        }
    }

    /// Copies if absent, and then waits while the destination is empty, as it is until a copy ends.
    /// It waits even if the name was taken, since that may be an earlier try of this same request.
    async fn copy(&self, from: &Path, to: &Path) -> object_store::Result<()> {
        self.may_be_copying.store(true, Ordering::Relaxed);
        let answer = self.store.copy_if_not_exists(from, to).await;
        if answer.as_ref().is_err_and(|cause| !is_taken(cause)) {
            return answer;
        }
        for _ in 0..COPY_POLLS {
            match self.store.head(to).await {
                Ok(found) if found.size == 0 => tokio::time::sleep(COPY_POLL_INTERVAL).await,
                Ok(_) => {
                    self.may_be_copying.store(false, Ordering::Relaxed);
                    return answer;
                }
                Err(cause) => return answer.and(Err(cause)),
            }
        }
        Err(Error::Generic { store: "remote", source: "its copy did not finish".into() })
    }

    pub(super) async fn close(mut self) {
        if let Some(path) = self.take_hidden() {
            remove(Arc::clone(&self.store), path).await;
        }
    }

    fn take_hidden(&mut self) -> Option<Path> {
        match std::mem::replace(&mut self.content, Content::InMemory(PutPayload::new())) {
            Content::Hidden(path) => Some(path).filter(|_| !*self.may_be_copying.get_mut()),
            Content::InMemory(_) => None,
        }
    }
}

impl Drop for Uploaded {
    fn drop(&mut self) {
        if let (Some(path), Ok(runtime)) = (self.take_hidden(), Handle::try_current()) {
            runtime.spawn(remove(Arc::clone(&self.store), path));
        }
    }
}

const NO_CREATE: &str = "its store cannot create an object only if it is absent, so writers could \
    overwrite each other's commits; Weir can only read it until the store has conditional PUT";
const NO_COPY: &str = "its store cannot copy an object only if it is absent, which a commit or \
    checkpoint of over 8 MiB needs; on S3, set aws_copy_if_not_exists to 'multipart'";

/// Fails unless the store honours put-if-absent. Some stores accept the condition and ignore it, so
/// this creates a hidden object beside `name` twice.
pub(crate) async fn check_create_if_absent(
    store: &Arc<dyn ObjectStore>,
    name: &Path,
) -> Result<()> {
    let (store, path) = (Arc::clone(store), temporary_path(name)?);
    detached(async move {
        let create =
            |bytes| store.put_opts(&path, PutPayload::from_static(bytes), PutMode::Create.into());
        let create_twice = async {
            create(b"1").await?;
            create(b"2").await.map(drop)
        };
        expect_taken(create_twice.await, &store, path, NO_CREATE).await
    })
    .await
}

/// Judges the store's answer to a request that it should have refused, and removes the probe.
async fn expect_taken(
    answer: object_store::Result<()>,
    store: &Arc<dyn ObjectStore>,
    probe: Path,
    remedy: &str,
) -> Result<()> {
    remove(Arc::clone(store), probe.clone()).await;
    let lacks_feature =
        |cause: &Error| is_unsupported(cause) || cause.to_string().contains("501 Not Implemented");
    match answer {
        Err(cause) if is_taken(&cause) => Ok(()),
        Err(cause) if !lacks_feature(&cause) => {
            let probe = Object::Remote { store: Arc::clone(store), path: probe };
            Err(probe.store_error("write", cause))
        }
        _ => Err(error!(Unsupported, "{remedy}")),
    }
}

/// Whether the store answered 409 or 412.
fn is_taken(error: &Error) -> bool {
    matches!(error, Error::AlreadyExists { .. } | Error::Precondition { .. })
}

fn is_unsupported(error: &Error) -> bool {
    matches!(error, Error::NotImplemented { .. } | Error::NotSupported { .. })
}

fn temporary_path(target: &Path) -> Result<Path> {
    let (folder, name) = target.as_ref().rsplit_once('/').unwrap_or(("", target.as_ref()));
    Ok(Path::parse(format!("{folder}/{}", temporary_name(name)))?)
}

async fn abort(mut upload: Box<dyn MultipartUpload>) {
    if upload.abort().await.is_err() {
        tracing::warn!("could not abort an upload; its parts stay until the store expires them");
    }
}

/// Deletes a temporary object. Nothing refers to it, so a failure only wastes space.
///
/// A store may close the connection on which it has just refused a request. The client does not
/// retry a delete that fails for that reason, so this function tries twice.
async fn remove(store: Arc<dyn ObjectStore>, path: Path) {
    if store.delete(&path).await.is_err() && store.delete(&path).await.is_err() {
        tracing::debug!(%path, "could not remove a temporary object");
    }
}
