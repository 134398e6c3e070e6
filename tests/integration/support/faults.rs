//! An object store in memory that fails on command.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;
use parking_lot::Mutex;
use url::Url;

use super::Lake;

/// What goes wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// The request with this number fails, and has no effect.
    Refuse(usize),
    /// The request with this number has its effect, and then reports a failure.
    LoseReply(usize),
    /// The next commit is kept, and answered as if another had taken its name.
    DenyOwnCommit,
}

#[derive(Debug, Default)]
pub struct FaultyStore {
    inner: InMemory,
    /// The fault, and the requests made since it was set.
    state: Mutex<(Option<Fault>, usize)>,
    /// How many names listings have returned.
    pub listed: Arc<AtomicUsize>,
    /// While this is locked, no checkpoint can be stored.
    pub checkpoint_gate: tokio::sync::Mutex<()>,
}

impl FaultyStore {
    /// A new store, which `lake` reaches at `memory://bucket`.
    pub fn install(lake: &Lake) -> Arc<Self> {
        let store = Arc::new(Self::default());
        lake.context.register_object_store(&Url::parse("memory://bucket").unwrap(), store.clone());
        store
    }

    /// Sets the fault, and returns how many requests were made under the one before.
    pub fn set(&self, fault: Option<Fault>) -> usize {
        std::mem::replace(&mut *self.state.lock(), (fault, 0)).1
    }

    /// Copies every object to a folder.
    pub async fn copy_to(&self, folder: &std::path::Path) {
        for object in self.inner.list(None).try_collect::<Vec<_>>().await.unwrap() {
            let path = folder.join(object.location.as_ref());
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            let bytes = self.inner.get(&object.location).await.unwrap().bytes().await.unwrap();
            std::fs::write(path, bytes).unwrap();
        }
    }

    fn next_fault(&self) -> Option<Fault> {
        let (fault, requests) = &mut *self.state.lock();
        *requests += 1;
        fault.filter(
            |fault| matches!(fault, Fault::Refuse(n) | Fault::LoseReply(n) if n == requests),
        )
    }

    fn listing(
        &self,
        objects: BoxStream<'static, Result<ObjectMeta>>,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        let listed = Arc::clone(&self.listed);
        let objects = objects.inspect(move |_| {
            listed.fetch_add(1, Ordering::Relaxed);
        });
        match self.next_fault() {
            None => objects.boxed(),
            Some(_) => objects.take(1).chain(stream::iter([Err(injected())])).boxed(),
        }
    }

    async fn request<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        match self.next_fault() {
            None => request.await,
            Some(Fault::LoseReply(_)) => request.await.and(Err(injected())),
            Some(_) => Err(injected()),
        }
    }
}

fn injected() -> Error {
    Error::Generic { store: "faulty", source: "an injected fault".into() }
}

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        if path.as_ref().ends_with(".checkpoint.parquet") {
            drop(self.checkpoint_gate.lock().await);
        }
        let result = self.request(self.inner.put_opts(path, payload, options)).await;
        let is_denied =
            |fault: &mut Fault| *fault == Fault::DenyOwnCommit && path.extension() == Some("json");
        match self.state.lock().0.take_if(is_denied) {
            Some(_) => Err(Error::AlreadyExists { path: path.to_string(), source: "412".into() }),
            None => result,
        }
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.request(self.inner.put_multipart_opts(path, options)).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.request(self.inner.get_opts(path, options)).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.listing(self.inner.list(prefix))
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.listing(self.inner.list_with_offset(prefix, offset))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.request(self.inner.list_with_delimiter(prefix)).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.request(self.inner.copy_opts(from, to, options)).await
    }
}

impl fmt::Display for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FaultyStore")
    }
}
