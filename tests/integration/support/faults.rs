//! An object store in memory that fails, or waits, on command.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use url::Url;

use super::{Lake, download};

/// What goes wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// The request with this number fails, and has no effect.
    Refuse(usize),
    /// The request with this number has its effect, and then reports a failure.
    LoseReply(usize),
    /// The same, and then every later request fails too.
    Outage(usize),
    /// The next commit is kept, and answered as if another had taken its name.
    DenyOwnCommit,
    /// The next commit is answered so, and is not kept.
    Busy,
    /// The next commit times out, and arrives just before the one after it.
    LateCommit,
    /// The next listing misses this version.
    HideVersion(u64),
    NoConditions,
    /// Conditions are accepted, and have no effect.
    IgnoreConditions,
    IgnoreCopyConditions,
    NoCheckpoints,
    NoDeletes,
}

/// Where a store asks for its turn, before it lists the log or commits.
pub type Turns = mpsc::UnboundedSender<Option<oneshot::Sender<()>>>;

#[derive(Debug, Default)]
pub struct FaultyStore {
    inner: Arc<InMemory>,
    faults: Arc<Faults>,
    late_commit: Mutex<Option<(Path, PutPayload)>>,
    turns: Option<Arc<tokio::sync::Mutex<Turns>>>,
    /// Whether listings give every object one time, as S3's do within a second.
    pub is_timeless: AtomicBool,
    /// How many names listings have returned.
    pub listed: Arc<AtomicUsize>,
    /// How many uploads in parts have been neither completed nor aborted.
    pub open_uploads: Arc<AtomicUsize>,
    /// While this is locked, no part of an upload arrives. Each that waits holds a clone.
    pub part_gate: Arc<tokio::sync::Mutex<()>>,
    /// While this is locked, no checkpoint can be stored.
    pub checkpoint_gate: tokio::sync::Mutex<()>,
}

/// The fault, and the requests made since it was set.
#[derive(Debug, Default)]
struct Faults(Mutex<(Option<Fault>, usize)>, Mutex<Traffic>);

/// How long each request takes, and how many have been under way at once.
#[derive(Debug, Default)]
struct Traffic {
    delay: Duration,
    now: usize,
    peak: usize,
}

impl Faults {
    /// Counts a request, and says whether it has its effect and whether it reports a failure.
    fn next(&self) -> (bool, bool) {
        let (fault, requests) = &mut *self.0.lock();
        *requests += 1;
        match *fault {
            Some(Fault::Refuse(n)) if n == *requests => (false, true),
            Some(Fault::LoseReply(n) | Fault::Outage(n)) if n == *requests => (true, true),
            Some(Fault::Outage(n)) if n < *requests => (false, true),
            _ => (true, false),
        }
    }

    async fn request<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        self.travel().await;
        match self.next() {
            (true, false) => request.await,
            (true, true) => request.await.and(Err(injected())),
            (false, _) => Err(injected()),
        }
    }

    async fn travel(&self) {
        let delay = self.1.lock().delay;
        if !delay.is_zero() {
            self.1.lock().now += 1;
            tokio::time::sleep(delay).await;
            let mut traffic = self.1.lock();
            (traffic.peak, traffic.now) = (traffic.peak.max(traffic.now), traffic.now - 1);
        }
    }

    fn take_if(&self, is_wanted: impl FnOnce(Fault) -> bool) -> Option<Fault> {
        self.0.lock().0.take_if(|fault| is_wanted(*fault))
    }
}

impl FaultyStore {
    /// A new store, which `lake` reaches at `memory://bucket`.
    pub fn install(lake: &Lake) -> Arc<Self> {
        Self::default().register(lake)
    }

    /// Lets another session reach the same objects, when it is given its turn.
    pub fn share_with(&self, lake: &Lake, turns: Turns) -> Arc<Self> {
        let turns = Some(Arc::new(turns.into()));
        Self { inner: Arc::clone(&self.inner), turns, ..Self::default() }.register(lake)
    }

    fn register(self, lake: &Lake) -> Arc<Self> {
        let store = Arc::new(self);
        lake.context.register_object_store(&Url::parse("memory://bucket").unwrap(), store.clone());
        store
    }

    /// Sets the fault, and returns how many requests were made under the one before.
    pub fn set(&self, fault: Option<Fault>) -> usize {
        std::mem::replace(&mut *self.faults.0.lock(), (fault, 0)).1
    }

    /// Sets how long requests take, and returns the most that overlapped under the delay before.
    pub fn delay(&self, delay: Duration) -> usize {
        let mut traffic = self.faults.1.lock();
        traffic.delay = delay;
        std::mem::take(&mut traffic.peak)
    }

    /// A copy of every object.
    pub fn save(&self) -> InMemory {
        self.inner.fork()
    }

    /// Puts saved objects in the place of all that there are.
    pub async fn restore(&self, saved: &InMemory) {
        let all = self.inner.list(None).map_ok(|object| object.location).boxed();
        self.inner.delete_stream(all).try_collect::<Vec<_>>().await.unwrap();
        self.add(saved).await;
    }

    /// Adds the saved objects that are absent.
    pub async fn add(&self, saved: &InMemory) {
        for object in saved.list(None).try_collect::<Vec<_>>().await.unwrap() {
            let bytes = saved.get(&object.location).await.unwrap().bytes().await.unwrap();
            let _ =
                self.inner.put_opts(&object.location, bytes.into(), PutMode::Create.into()).await;
        }
    }

    /// Removes the notices that failed requests have left, as a wait for them to expire would.
    pub async fn expire_notices(&self) {
        let all = self.inner.list(None).map_ok(|object| object.location);
        let notices = all.try_filter(|path| std::future::ready(path.as_ref().contains("/.weir/")));
        self.inner.delete_stream(notices.boxed()).try_collect::<Vec<_>>().await.unwrap();
    }

    /// Makes a folder a copy of every object.
    pub async fn copy_to(&self, folder: &std::path::Path) {
        download(&*self.inner, &Path::default(), folder).await;
    }

    /// The name of every object, but for the temporary ones that a failed request can leave.
    pub async fn names(&self) -> Vec<String> {
        let names = self.inner.list(None).map_ok(|object| object.location.to_string());
        let mut names: Vec<_> = names.try_collect().await.unwrap();
        names.retain(|name| !name.ends_with(".tmp"));
        names
    }

    /// The notices by which statements on `t` ask others to wait.
    pub async fn notices(&self) -> Vec<String> {
        let notices = self.inner.list(Some(&"t/_delta_log/.weir".into()));
        let names = notices.map_ok(|object| object.location.filename().unwrap().to_owned());
        let mut names: Vec<String> = names.try_collect().await.unwrap();
        names.retain(|name| !name.starts_with("running-"));
        names
    }

    fn turn(&self) -> impl Future<Output = ()> + use<> {
        let turns = self.turns.clone();
        async move {
            if let Some(turns) = turns {
                let (turns, (grant, granted)) = (turns.lock().await, oneshot::channel());
                turns.send(Some(grant)).unwrap();
                granted.await.unwrap();
            }
        }
    }

    async fn put_commit(
        &self,
        path: &Path,
        payload: PutPayload,
        mode: PutMode,
    ) -> Result<PutResult> {
        self.turn().await;
        let late = self.late_commit.lock().take();
        if let Some((path, payload)) = late {
            let _ = self.inner.put_opts(&path, payload, PutMode::Create.into()).await;
        }
        let put = self.faults.request(self.inner.put_opts(path, payload.clone(), mode.into()));
        let taken = || Error::AlreadyExists { path: path.to_string(), source: "412".into() };
        let is_ours =
            |fault| matches!(fault, Fault::DenyOwnCommit | Fault::Busy | Fault::LateCommit);
        match self.faults.take_if(is_ours) {
            None => put.await,
            Some(Fault::DenyOwnCommit) => put.await.and(Err(taken())),
            Some(Fault::Busy) => Err(taken()),
            Some(_) => {
                *self.late_commit.lock() = Some((path.clone(), payload));
                Err(injected())
            }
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
        let is_checkpoint = path.as_ref().ends_with(".checkpoint.parquet");
        if is_checkpoint {
            drop(self.checkpoint_gate.lock().await);
        }
        let fault = self.faults.0.lock().0;
        let mode = match (fault, options.mode) {
            (Some(Fault::NoConditions), PutMode::Create) => {
                return Err(Error::NotImplemented {
                    operation: "create".into(),
                    implementer: "faulty".into(),
                });
            }
            (Some(Fault::NoCheckpoints), _) if is_checkpoint => return Err(injected()),
            (Some(Fault::IgnoreConditions), _) => PutMode::Overwrite,
            (_, mode) => mode,
        };
        match path.extension() {
            Some("json") => self.put_commit(path, payload, mode).await,
            _ => self.faults.request(self.inner.put_opts(path, payload, mode.into())).await,
        }
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let inner = self.faults.request(self.inner.put_multipart_opts(path, options)).await?;
        self.open_uploads.fetch_add(1, Ordering::Relaxed);
        let (faults, open) = (Arc::clone(&self.faults), Arc::clone(&self.open_uploads));
        Ok(Box::new(Parts { inner, faults, open, gate: Arc::clone(&self.part_gate) }))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.faults.request(self.inner.get_opts(path, options)).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let (inner, faults) = (Arc::clone(&self.inner), Arc::clone(&self.faults));
        let delete = move |path: Path| {
            let (inner, faults) = (inner.clone(), faults.clone());
            async move {
                if faults.0.lock().0 == Some(Fault::NoDeletes) {
                    return Err(injected());
                }
                faults.request(inner.delete(&path)).await.map(|()| path)
            }
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.list_with_offset(prefix, &Path::default())
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        let (inner, listed) = (Arc::clone(&self.inner), Arc::clone(&self.listed));
        let (prefix, offset, (_, fails)) = (prefix.cloned(), offset.clone(), self.faults.next());
        let hidden = match self.faults.take_if(|fault| matches!(fault, Fault::HideVersion(_))) {
            Some(Fault::HideVersion(version)) => Some(format!("{version:020}.json")),
            _ => None,
        };
        let faults = Arc::clone(&self.faults);
        let arrival = self.turn().then(|()| async move { faults.travel().await });
        let objects = arrival.map(move |()| inner.list_with_offset(prefix.as_ref(), &offset));
        let objects = objects.flatten_stream().try_filter(move |object| {
            listed.fetch_add(1, Ordering::Relaxed);
            std::future::ready(object.location.filename() != hidden.as_deref())
        });
        let is_timeless = self.is_timeless.load(Ordering::Relaxed);
        let coarsen = move |object: ObjectMeta| match is_timeless {
            true => ObjectMeta { last_modified: Default::default(), ..object },
            false => object,
        };
        match fails {
            false => objects.map_ok(coarsen).boxed(),
            true => objects.take(1).chain(stream::iter([Err(injected())])).boxed(),
        }
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.faults.request(self.inner.list_with_delimiter(prefix)).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        let is_ignored = self.faults.0.lock().0 == Some(Fault::IgnoreCopyConditions);
        let options = if is_ignored { CopyOptions::default() } else { options };
        self.faults.request(self.inner.copy_opts(from, to, options)).await
    }
}

impl fmt::Display for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FaultyStore")
    }
}

#[derive(Debug)]
struct Parts {
    inner: Box<dyn MultipartUpload>,
    faults: Arc<Faults>,
    open: Arc<AtomicUsize>,
    gate: Arc<tokio::sync::Mutex<()>>,
}

#[async_trait]
impl MultipartUpload for Parts {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        let (part, faults) = (self.inner.put_part(data), Arc::clone(&self.faults));
        let turn = Arc::clone(&self.gate).lock_owned().map(drop);
        turn.then(async move |()| faults.request(part).await).boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let result = self.faults.request(self.inner.complete()).await?;
        self.open.fetch_sub(1, Ordering::Relaxed);
        Ok(result)
    }

    async fn abort(&mut self) -> Result<()> {
        self.open.fetch_sub(1, Ordering::Relaxed);
        self.inner.abort().await
    }
}
