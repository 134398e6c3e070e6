//! Reaching the folders of a catalog's tables.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use parking_lot::Mutex;

use crate::engine::memory::Budget;
use crate::iceberg::metadata_file::{MetadataFile, MetadataText};
use crate::iceberg::paths::Paths;
use crate::storage::{Store, StoreOptions, is_url};

/// So many stores keep their clients and caches between statements.
const RECENT_STORES: usize = 8;

pub(super) struct Stores {
    /// Has the settings and the runtime of the session that attached the catalog, but none of its
    /// catalogs, which would then hold themselves.
    pub session: SessionState,
    /// Those that `ATTACH` gave for object stores.
    pub options: StoreOptions,
    pub budget: Budget,
    recent: Mutex<VecDeque<(String, Arc<Store>)>>,
}

impl Stores {
    pub(super) fn new(session: &SessionState, options: StoreOptions) -> Self {
        let (config, runtime) = (session.config().clone(), Arc::clone(session.runtime_env()));
        let budget = Budget::of_session(&config, &runtime);
        let session =
            SessionStateBuilder::new().with_config(config).with_runtime_env(runtime).build();
        Self { session, options, budget, recent: Mutex::default() }
    }

    /// The store of a recorded location, with the catalog's own options.
    pub(super) fn open(&self, location: &str) -> Result<Arc<Store>> {
        self.remembered(location.trim_end_matches('/'), || {
            let location = Paths::store_location(location);
            let options = if is_url(&location) { &self.options } else { &StoreOptions::default() };
            Store::try_new(&location, options, &self.session)
        })
    }

    /// The recent store of this key, or else a new one.
    pub(super) fn remembered(
        &self,
        key: &str,
        open: impl FnOnce() -> Result<Store>,
    ) -> Result<Arc<Store>> {
        let mut recent = self.recent.lock();
        let known = recent.iter().position(|(own, _)| own == key).and_then(|at| recent.remove(at));
        let store = known.map_or_else(|| open().map(Arc::new), |(_, store)| Ok(store))?;
        recent.push_front((key.to_owned(), Arc::clone(&store)));
        recent.truncate(RECENT_STORES);
        Ok(store)
    }
}

/// Metadata whose table is in `store`, and whose own `location` is none until it is committed.
pub(super) fn in_store(
    text: MetadataText,
    store: Arc<Store>,
    location: Option<String>,
) -> Arc<MetadataFile> {
    let paths = Paths::new(store, Some(&text.table.location));
    MetadataFile::new(text, paths, location)
}
