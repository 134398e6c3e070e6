//! The place where a table lives.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::catalog::Session;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::parquet::bloom_filter::Sbbf;
use futures::TryStreamExt;
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;
use url::Url;

use super::chunk_cache::ChunkCache;
#[cfg(feature = "cloud")]
use super::cloud::Service;
use super::confinement::Confinement;
use super::disk::sync_folder;
use super::location;
use super::location::{
    StoreOptions, bucket_name, container, origin, registry_key, without_links, without_secrets,
};
use super::object::Object;
use super::paths::encode_path;
use super::scratch::{Scratch, ScratchSpace};
use super::upload::{Publish, Upload, check_create_if_absent};
use crate::engine::memory::{Budget, Cache, Charge};
use crate::error::{bail, error};
use crate::settings::Settings;

/// Where a file that the log names may be, as unencoded paths relative to the table's root.
pub(crate) enum CandidatePaths {
    At(String),
    /// At one of these paths, or outside the table. Other engines have their own names for buckets
    /// and mounts, so a different prefix does not prove that a file is outside.
    AnyOf(Vec<String>),
}

/// A table's root folder.
pub(crate) struct Store {
    /// The location as errors and plans show it, without credentials.
    name: String,
    url: Url,
    /// The location in canonical form, with links resolved and scheme aliases normalised.
    canonical: String,
    /// Identifies the bucket's server. `None` if the client came from the session's registry.
    server: Option<String>,
    bucket: Arc<dyn ObjectStore>,
    root: Object,
    registry: Arc<dyn ObjectStoreRegistry>,
    /// Set once a probe has shown that the store honours put-if-absent, which commits need.
    is_writable: OnceCell<()>,
    pub(super) cache: Cache<CachedObjects>,
    pub bloom_filters: ChunkCache<Sbbf>,
    /// A hash of each row's value, for the columns that rows are looked up by.
    pub key_hashes: ChunkCache<Vec<u32>>,
    /// Whether its credentials come from a catalog, which lends them to this process alone.
    is_vended: bool,
    /// For a temporary table, the guard that removes its folder on drop.
    scratch: Option<Scratch>,
    fence: Option<Fence>,
    confinement: Option<Confinement>,
}

/// The contents of cached files, keyed by their paths in the table.
pub(super) type CachedObjects = HashMap<String, Arc<(Bytes, Charge)>>;

/// A check that must pass just before each delete, copy or move, such as that a lease still holds.
pub(crate) type Fence = Arc<dyn Fn() -> Result<()> + Send + Sync>;

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.name).finish()
    }
}

impl Store {
    /// Resolves a path or URL. The client is built from `options` if there are any. Otherwise it is
    /// the session's registered store for the bucket, or failing that is built from the
    /// environment.
    pub(crate) fn try_new(
        location: &str,
        options: &StoreOptions,
        session: &dyn Session,
    ) -> Result<Self> {
        let url = location::parse(location)?;
        let registry = Arc::clone(&session.runtime_env().object_store_registry);
        location::check_no_secrets(&url)?;
        let known = registry.get_store(&registry_key(&url)).or_else(|_| registry.get_store(&url));
        let is_vended = has_vendor(session);
        let (bucket, server) = match known {
            Ok(bucket) if options.0.is_empty() && !is_vended => (bucket, None),
            _ => connect(&url, options, session).map(|(bucket, server)| (bucket, Some(server)))?,
        };
        Ok(Self { is_vended, ..Self::at(url, bucket, server, registry)? })
    }

    /// A new folder for a temporary table, which is removed when the `Store` is dropped.
    pub(crate) fn temporary(runtime: &RuntimeEnv, space: Arc<ScratchSpace>) -> Result<Self> {
        let scratch = Scratch::try_new(&runtime.disk_manager, space)?;
        let url = location::parse(&scratch.path.to_string_lossy())?;
        // The session may have put a store of its own behind file://.
        let (disk, registry) = (Arc::new(LocalFileSystem::new()), &runtime.object_store_registry);
        Ok(Self { scratch: Some(scratch), ..Self::at(url, disk, None, Arc::clone(registry))? })
    }

    pub(crate) fn is_temporary(&self) -> bool {
        self.scratch.is_some()
    }

    /// Counts bytes of data that are being written, if the table is temporary.
    pub(crate) fn charge(&self, bytes: u64) -> Result<()> {
        self.scratch.iter().try_for_each(|scratch| scratch.charge(bytes))
    }

    /// Refuses a write in a session that is read-only, unless the table is temporary.
    pub(crate) fn check_writes(&self, settings: &Settings) -> Result<()> {
        if self.is_temporary() { Ok(()) } else { settings.check_writes() }
    }

    /// Another handle on this folder, with an empty log file cache and no writability check done.
    pub(crate) fn same(&self) -> Self {
        Self {
            name: self.name.clone(),
            url: self.url.clone(),
            canonical: self.canonical.clone(),
            server: self.server.clone(),
            bucket: Arc::clone(&self.bucket),
            root: self.root.clone(),
            registry: Arc::clone(&self.registry),
            is_writable: OnceCell::new(),
            cache: Cache::default(),
            bloom_filters: ChunkCache::default(),
            key_hashes: ChunkCache::default(),
            is_vended: self.is_vended,
            scratch: None,
            fence: self.fence.clone(),
            confinement: self.confinement.clone(),
        }
    }

    /// Makes deletes, copies and moves in this folder and its children check `fence` first.
    pub(crate) fn fenced(self, fence: Fence) -> Self {
        Self { fence: Some(fence), ..self }
    }

    /// Refuses every object outside `confinement`, wherever a link or the log may lead.
    pub(crate) fn confined(self, confinement: Option<Confinement>) -> Self {
        Self { confinement, ..self }
    }

    fn admit(&self, url: &Url, object: Object) -> Result<Object> {
        self.confinement.iter().try_for_each(|own| own.check(url, &object)).map(|()| object)
    }

    /// The URL by which another process may reach this folder. There is none for a temporary table,
    /// if it would hold credentials, or if a catalog vends them.
    pub(crate) fn shared_url(&self) -> Option<&str> {
        let is_private = location::has_user(&self.url) || self.is_temporary() || self.is_vended;
        (!is_private).then_some(self.url.as_str())
    }

    pub(crate) fn check_fence(&self) -> Result<()> {
        self.fence.as_ref().map_or(Ok(()), |fence| fence())
    }

    /// The subfolder of this name, with the same client and fence.
    pub(crate) fn child(&self, name: &str) -> Result<Self> {
        let mut url = self.url.clone();
        if let Ok(mut parts) = url.path_segments_mut() {
            parts.pop_if_empty().extend([name, ""]);
        }
        let (bucket, registry) = (Arc::clone(&self.bucket), Arc::clone(&self.registry));
        let child = Self::at(url, bucket, self.server.clone(), registry)?;
        Ok(Self { fence: self.fence.clone(), confinement: self.confinement.clone(), ..child })
    }

    fn at(
        url: Url,
        bucket: Arc<dyn ObjectStore>,
        server: Option<String>,
        registry: Arc<dyn ObjectStoreRegistry>,
    ) -> Result<Self> {
        let root = locate(&url, Arc::clone(&bucket))?;
        let (name, canonical) = match &root {
            Object::Local(path) => {
                (path.display().to_string(), without_links(path).display().to_string())
            }
            Object::Remote { path, .. } => {
                (format!("{}/{path}", origin(&url)), format!("{}/{path}", bucket_name(&url)))
            }
        };
        Ok(Self {
            name,
            url,
            canonical,
            server,
            bucket,
            root,
            registry,
            is_writable: OnceCell::new(),
            cache: Cache::default(),
            bloom_filters: ChunkCache::default(),
            key_hashes: ChunkCache::default(),
            is_vended: false,
            scratch: None,
            fence: None,
            confinement: None,
        })
    }

    /// Whether two stores are one folder. Two servers can have a bucket of the same name.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        let is_same_server = self.is_local()
            || Arc::ptr_eq(&self.bucket, &other.bucket)
            || self.server.is_some() && self.server == other.server;
        is_same_server && self.canonical == other.canonical
    }

    /// Like `is_same`, but also true if a server is unknown, as for a store from the session.
    pub(crate) fn may_be_same(&self, other: &Self) -> bool {
        let servers = self.server.as_ref().zip(other.server.as_ref());
        servers.is_none_or(|(ours, theirs)| ours == theirs) && self.canonical == other.canonical
    }

    /// Registers this bucket's client with the session, unless the session already has one for it.
    pub(crate) fn share(&self) {
        let key = registry_key(&self.url);
        if self.registry.get_store(&key).is_err() {
            self.registry.register_store(&key, Arc::clone(&self.bucket));
        }
    }

    pub(super) fn root(&self) -> &Object {
        &self.root
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn is_local(&self) -> bool {
        matches!(self.root, Object::Local(_))
    }

    /// The object at an unencoded path relative to the table's root.
    pub(crate) fn object(&self, path: &str) -> Result<Object> {
        self.admit(&self.url, self.root.join(path)?)
    }

    /// The object that the log names: a URI, either absolute or relative to the table.
    ///
    /// The log is untrusted. Its paths cannot use the environment's credentials for another bucket,
    /// which is read only through a store that the session has for it. Nor can a remote table's
    /// paths name local files.
    pub(crate) fn resolve(&self, logged: &str) -> Result<Object> {
        let shown = || without_secrets(logged);
        let malformed = || error!(Damaged, "the log holds the malformed path '{}'", shown());
        if !location::is_absolute(logged) {
            let path = percent_decode_str(logged).decode_utf8().map_err(|_| malformed())?;
            if self.is_local() || !path.split('/').any(|part| part == ".." || part == ".") {
                return self.object(&path);
            }
        }
        let url = self.url.join(logged).map_err(|_| malformed())?;
        if bucket_name(&url) == bucket_name(&self.url) {
            return self.admit(&url, locate(&url, Arc::clone(&self.bucket))?);
        }
        if url.scheme() == "file" && self.url.scheme() != "file" {
            bail!(
                Unsupported,
                "its log names the local file '{}', which a table in an object store may not \
                 read; copy the file into the table",
                shown()
            );
        }
        let is_sibling = container(&url).is_some() && url.host() == self.url.host();
        let of_account = || self.registry.get_store(&url).ok().filter(|_| !is_sibling);
        match self.registry.get_store(&registry_key(&url)).ok().or_else(of_account) {
            Some(bucket) => self.admit(&url, locate(&url, bucket)?),
            None => bail!(
                Unsupported,
                "its log names '{}', and no object store is registered with the session for {}; \
                 to allow that, first attach a table that is there, or register a store",
                shown(),
                origin(&url)
            ),
        }
    }

    /// The URI for this table's log of the file at the unencoded `path` under `folder`. It is
    /// relative if the file is inside the table, and otherwise absolute.
    pub(crate) fn name_for(&self, folder: &Self, path: &str) -> String {
        let whole = format!("{}/{path}", folder.canonical.trim_end_matches('/'));
        let in_bucket = whole.strip_prefix(&bucket_name(&folder.url));
        match (self.strip_root(&whole), in_bucket.filter(|_| !folder.is_local())) {
            (Some(inside), _) => encode_path(inside),
            (None, Some(in_bucket)) => origin(&folder.url) + &encode_path(in_bucket),
            (None, None) => format!("file://{}", encode_path(&whole)),
        }
    }

    /// A path of this table's log, as a URI by which another table's log can name the same file.
    pub(crate) fn absolute(&self, logged: &str) -> Result<String> {
        if location::is_absolute(logged) && !logged.starts_with('/') {
            return Ok(logged.to_owned());
        }
        let whole = self.identify(logged);
        match whole.strip_prefix(&bucket_name(&self.url)).filter(|_| !self.is_local()) {
            Some(in_bucket) => Ok(origin(&self.url) + &encode_path(in_bucket)),
            None if self.is_local() => Ok(format!("file://{}", encode_path(&whole))),
            None => {
                bail!(Damaged, "the log holds the malformed path '{}'", without_secrets(logged))
            }
        }
    }

    /// A canonical form of a path in the log, which is equal for different spellings of one file.
    pub(crate) fn identify(&self, logged: &str) -> String {
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        match self.url.join(logged).ok().filter(|_| location::is_absolute(logged)) {
            None => format!("{}/{}", self.canonical.trim_end_matches('/'), decoded(logged)),
            Some(url) if url.scheme() == "file" => {
                without_links(decoded(url.path()).as_ref()).display().to_string()
            }
            Some(url) => bucket_name(&url) + &decoded(url.path()),
        }
    }

    /// The unencoded relative path of a file that the log names, if it is surely inside the table.
    pub(crate) fn path_inside(&self, logged: &str) -> Option<String> {
        let whole = self.identify(logged);
        let inside = self.strip_root(&whole)?;
        inside.split('/').all(|part| part != "..").then(|| inside.to_owned())
    }

    fn strip_root<'a>(&self, canonical: &'a str) -> Option<&'a str> {
        canonical.strip_prefix(self.canonical.trim_end_matches('/'))?.strip_prefix('/')
    }

    /// Where inside the table's folder a file that the log names may be.
    pub(crate) fn whereabouts(&self, logged: &str) -> CandidatePaths {
        let decoded = percent_decode_str(logged).decode_utf8_lossy();
        let is_plain = decoded.split('/').all(|part| !["", ".", ".."].contains(&part));
        if is_plain && !location::is_absolute(logged) {
            return CandidatePaths::At(decoded.into_owned());
        }
        let whole = self.identify(logged);
        let mut parts = vec![];
        for part in whole.split('/') {
            match part {
                "" | "." => {}
                ".." => _ = parts.pop(),
                _ => parts.push(part),
            }
        }
        let endings = (0..parts.len()).map(|start| parts[start..].join("/"));
        CandidatePaths::AnyOf(endings.chain(self.behind_links(&decoded)).collect())
    }

    /// Resolves the links in a local path, and returns its relative path if it is inside the table.
    pub(crate) fn behind_links(&self, path: &str) -> Option<String> {
        let Object::Local(root) = &self.root else { return None };
        let real = root.join(path).canonicalize().ok()?;
        let inside = real.strip_prefix(&self.canonical).ok()?.to_str()?;
        Some(inside.replace(std::path::MAIN_SEPARATOR, "/"))
    }

    /// Reads a small object that is only a hint, unless it is absent, damaged or too large.
    pub(crate) async fn read_json<T: DeserializeOwned>(
        &self,
        path: &str,
        max_bytes: usize,
    ) -> Option<T> {
        let (mut chunks, mut text) = (self.object(path).ok()?.stream(64 << 10).await.ok()?, vec![]);
        while let Some(chunk) = chunks.try_next().await.ok()?.filter(|_| text.len() < max_bytes) {
            text.extend_from_slice(&chunk);
        }
        serde_json::from_slice(&text).ok()
    }

    /// Writes a small object durably. Returns false if it is `IfAbsent` and the name is taken.
    pub(crate) async fn put(
        &self,
        path: &str,
        bytes: &[u8],
        publish: Publish,
        budget: &Budget,
    ) -> Result<bool> {
        let mut upload = Upload::start(self.object(path)?, publish, budget)?;
        upload.send(bytes).await?;
        let is_made = upload.finish().await?;
        self.sync_root().await.map(|()| is_made)
    }

    /// Fails if a commit in `folder` could overwrite another writer's. Probes the store only until
    /// one probe succeeds.
    pub(crate) async fn check_writable(&self, folder: &str) -> Result<()> {
        let Object::Remote { store, path } = self.object(&format!("{folder}/probe"))? else {
            return Ok(());
        };
        self.is_writable.get_or_try_init(|| check_create_if_absent(&store, &path)).await.copied()
    }

    /// Makes a new table's path durable, by syncing its folder and every ancestor that allows it.
    pub(crate) async fn sync_root(&self) -> Result<()> {
        let Object::Local(root) = self.root.clone() else { return Ok(()) };
        let sync = move || {
            use std::io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
            root.ancestors().try_for_each(sync_folder).or_else(|error| match error.kind() {
                // Such a folder was not made for the table, nor were its ancestors.
                InvalidInput | PermissionDenied | ReadOnlyFilesystem => Ok(()),
                _ => Err(error),
            })
        };
        self.root.on_disk(sync).await
    }
}

#[cfg_attr(not(feature = "cloud"), expect(unused_variables))]
fn connect(
    url: &Url,
    options: &StoreOptions,
    session: &dyn Session,
) -> Result<(Arc<dyn ObjectStore>, String)> {
    #[cfg(feature = "cloud")]
    if let Some(service) = Service::of(url) {
        return service.connect(url, options, session);
    }
    if !options.0.is_empty() {
        bail!(
            InvalidInput,
            "OPTIONS say how to reach S3, Google Cloud Storage or Azure, and {} takes no options",
            origin(url)
        );
    }
    bail!(Unsupported, "no object store is registered with the session for {}", origin(url))
}

/// Whether the session asks for a client with a catalog's credentials.
#[cfg_attr(not(feature = "cloud"), expect(unused_variables))]
fn has_vendor(session: &dyn Session) -> bool {
    #[cfg(feature = "cloud")]
    if session.config().get_extension::<super::cloud::Vendor>().is_some() {
        return true;
    }
    false
}

/// Refuses an option that no object store has. The caller has taken out its `own`.
#[cfg(any(feature = "cloud", feature = "sqlite"))]
pub(crate) fn check_store_options(options: &StoreOptions, own: &str) -> Result<()> {
    #[cfg(feature = "cloud")]
    let is_known = |name: &str| {
        [Service::S3, Service::Google, Service::Azure].iter().any(|own| own.option(name).is_some())
    };
    #[cfg(not(feature = "cloud"))]
    let is_known = |_: &str| false;
    match options.0.iter().find(|(name, _)| !is_known(name)) {
        Some((name, _)) => bail!(
            InvalidInput,
            "there is no option {name}; this catalog takes {own}, and those in docs/storage.md"
        ),
        None => Ok(()),
    }
}

fn locate(url: &Url, bucket: Arc<dyn ObjectStore>) -> Result<Object> {
    if url.scheme() == "file" && url.has_host() {
        bail!(InvalidInput, "'{url}' names a host; a local URL starts with file:///");
    }
    Ok(Object::in_store(bucket, Path::from_url_path(url.path())?))
}
