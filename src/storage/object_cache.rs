//! A cache of a remote table's small, immutable objects, so that each is requested once.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use object_store::ObjectStoreExt;

use super::object::Object;
use super::store::Store;
use crate::engine::memory::{Budget, Charge, Reservation, Share};

/// How many files are requested at once.
const REQUESTS: usize = 64;
/// The memory that a cached file takes beyond its contents.
const OVERHEAD: usize = 256;

/// The contents of cached files, keyed by their paths in the table.
pub(super) type CachedObjects = HashMap<String, Arc<(Bytes, Charge)>>;

impl Store {
    /// Prefetches files from a remote store into the cache, until one is missing or does not fit.
    /// The cached files take at most a thirty-second of the memory limit.
    pub(crate) async fn hold(&self, paths: BoxStream<'static, String>, budget: &Budget) {
        if self.is_local() {
            return;
        }
        let bytes =
            |held: &CachedObjects| held.values().map(|object| object.1.bytes()).sum::<usize>();
        let taken = self.held.get().map_or(0, |held| bytes(&held));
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
        let held = self.held.get();
        self.held.clear();
        let mut held = held.map(Arc::unwrap_or_clone).unwrap_or_default();
        held.extend(new);
        let bytes = bytes(&held);
        self.held.put(Arc::new(held), bytes, bytes, budget);
    }

    async fn fetch(&self, path: &str, memory: &Arc<Reservation>) -> Option<(Bytes, Charge)> {
        let Object::Remote { store, path } = self.object(path).ok()? else { return None };
        let reply = store.get(&path).await.ok()?;
        let size = usize::try_from(reply.meta.size).ok().filter(|&size| size > 0)?;
        let charge = Charge::try_new(memory, size + OVERHEAD)?;
        // A reply's bytes may keep a larger buffer alive.
        Some((Bytes::copy_from_slice(&reply.bytes().await.ok()?), charge))
    }

    pub(crate) fn recall(&self, path: &str) -> Option<Bytes> {
        Some(self.held.get()?.get(path)?.0.clone())
    }

    /// Clears the cache, for when other files may have replaced those at the cached paths.
    pub(crate) fn forget(&self) {
        self.held.clear();
    }
}
