//! What a statement has read of the table that it writes.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::engine::exec::{InSpool, Run};
use crate::storage::Store;
use crate::table::ReplayExec;

/// Past this many listings, as of a recursive query, the whole table counts as read.
const MAX_LISTINGS: usize = 64;

/// The listings of one table's files under a commit. A change to a file that the filter of one keeps
/// is a change to what the statement read.
pub(super) struct ReadSet {
    store: Arc<Store>,
    pub listings: Mutex<Vec<Arc<ReplayExec>>>,
}

impl ReadSet {
    pub(super) fn new(store: &Arc<Store>) -> Self {
        Self { store: Arc::clone(store), listings: Mutex::default() }
    }

    /// Records a listing, if it runs under a commit of its table.
    pub(super) fn note(listing: &Arc<ReplayExec>, run: &Run) {
        let is_of_table = |own: &Arc<Self>| own.store.may_be_same(&listing.snapshot.store);
        let Some(this) = run.extension::<Self>().filter(is_of_table) else { return };
        if let Some(spool) = run.extension::<InSpool>() {
            spool.note_read_of_target(listing.snapshot.version);
        }
        let mut listings = this.listings.lock();
        match listings.len() < MAX_LISTINGS {
            true => listings.push(Arc::clone(listing)),
            false => listings[0] = Arc::new(ReplayExec::of(&listing.snapshot)),
        }
    }

    /// Whether a query has read the table, and not only the search for the rows to change.
    pub(super) fn has_query(&self) -> bool {
        self.listings.lock().iter().any(|listing| !listing.is_target)
    }
}
