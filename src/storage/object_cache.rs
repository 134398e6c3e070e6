//! A cache of a remote table's small, immutable objects, so that each is requested once.

use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use object_store::ObjectStoreExt;

use super::object::Object;
use super::store::{CachedObjects, Store};
use crate::engine::memory::{Budget, Charge, Reservation, Share};

/// How many files are requested at once.
const REQUESTS: usize = 64;
/// The memory that a cached file takes beyond its contents.
const OVERHEAD: usize = 256;

impl Store {
    /// Prefetches files from a remote store into the cache, until one is missing or does not fit.
    /// The cached files take at most a thirty-second of the memory limit.
    pub(crate) async fn hold(&self, paths: BoxStream<'static, String>, budget: &Budget) {
        if self.is_local() {
            return;
        }
        let bytes =
            |cached: &CachedObjects| cached.values().map(|object| object.1.bytes()).sum::<usize>();
        let taken = self.cache.get().map_or(0, |cached| bytes(&cached));
        let room =
            budget.share(Share::CachedObjects).min(budget.cache_allowance()).saturating_sub(taken);
        let memory = &Arc::new(budget.reserve("Weir log files", room));
        let fetch = |path: String| async move { Some((self.fetch(&path, memory).await?, path)) };
        let mut fetched = paths.map(fetch).buffered(REQUESTS.min(room / OVERHEAD).max(1)).boxed();
        let mut new = vec![];
        while room > 0
            && let Some(Some((object, path))) = fetched.next().await
        {
            new.push((path, Arc::new(object)));
        }
        // Taking the map out of the cache first lets it be extended without a copy.
        let cached = self.cache.get();
        self.cache.clear();
        let mut cached = cached.map(Arc::unwrap_or_clone).unwrap_or_default();
        cached.extend(new);
        let bytes = bytes(&cached);
        self.cache.put(Arc::new(cached), bytes, bytes, budget);
    }

    async fn fetch(&self, path: &str, memory: &Arc<Reservation>) -> Option<(Bytes, Charge)> {
        let Object::Remote { store, path } = self.object(path).ok()? else { return None };
        let reply = store.get(&path).await.ok()?;
        let size = usize::try_from(reply.meta.size).ok().filter(|&size| size > 0)?;
        let charge = Charge::try_new(memory, size + OVERHEAD)?;
        // A reply's bytes may keep a larger buffer alive.
        Some((Bytes::copy_from_slice(&reply.bytes().await.ok()?), charge))
    }

    /// The contents of a file, if it is in the cache.
    pub(crate) fn recall(&self, path: &str) -> Option<Bytes> {
        Some(self.cache.get()?.get(path)?.0.clone())
    }

    /// Clears the caches, for when other files may have replaced those at the cached paths.
    pub(crate) fn forget(&self) {
        self.cache.clear();
        self.bloom_filters.clear();
        self.key_hashes.clear();
    }
}
