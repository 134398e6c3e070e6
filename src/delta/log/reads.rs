//! What a statement has read of the table that it writes to.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::error::Result;
use parking_lot::{Mutex, MutexGuard};

use super::snapshot::Snapshot;
use crate::engine::memory::{Budget, Share, TextSpool};
use crate::table::{Backlog, FileRows, ReplayExec};

/// The filters and the files of every [`ReplayExec`] of a table under one commit, which passes the
/// read set to them as an extension. A read that bypassed the replay would not be recorded.
///
/// The paths take at most a thirty-second of the memory limit, and the rest spill to disk.
pub(crate) struct ReadSet {
    /// The snapshot that the statement started from. `None` if its reads cannot go stale.
    base: Option<Arc<Snapshot>>,
    replays: Mutex<Vec<Arc<ReplayExec>>>,
    paths: Mutex<TextSpool>,
    /// The deleted rows of all the live files that the first replay saw, pruned or not.
    backlog: Mutex<Backlog>,
}

impl ReadSet {
    pub(crate) fn new(base: Option<Arc<Snapshot>>, budget: &Budget) -> Self {
        let paths = Mutex::new(TextSpool::new(budget, "Weir read set", budget.share(Share::List)));
        Self { base, replays: Mutex::default(), paths, backlog: Mutex::default() }
    }

    /// The snapshot that the statement is changing, if a replay is of the same table.
    pub(super) fn base_of(&self, replay: &ReplayExec) -> Option<&Snapshot> {
        self.base.as_deref().filter(|base| base.store.may_be_same(&replay.snapshot.store))
    }

    /// Registers a replay's filter, and returns whether to record its files. A version older than
    /// `base` is read by time travel and can never change, so it is not recorded.
    pub(super) fn register(&self, replay: &Arc<ReplayExec>) -> bool {
        if self.base_of(replay).is_none_or(|base| replay.snapshot.version < base.version()) {
            return false;
        }
        let mut replays = self.replays.lock();
        if !replays.iter().any(|known| Arc::ptr_eq(known, replay)) {
            replays.push(Arc::clone(replay));
        }
        true
    }

    pub(super) fn record(&self, files: &RecordBatch) -> Result<()> {
        let mut paths = self.paths.lock();
        (0..files.num_rows()).try_for_each(|row| paths.push(FileRows(files).path(row)))
    }

    /// Adds live files to the backlog, if `replay` is the first that was registered.
    pub(super) fn count_backlog(&self, replay: &Arc<ReplayExec>, files: &RecordBatch) {
        if self.replays.lock().first().is_some_and(|first| Arc::ptr_eq(first, replay)) {
            self.backlog.lock().add_files(files);
        }
    }

    /// Whether one of the statement's queries has read the table, by whatever view or provider.
    pub(crate) fn has_query(&self) -> bool {
        self.replays.lock().iter().any(|replay| !replay.is_target)
    }

    /// The table's bytes and deleted rows, as the first replay saw them. Zero if none ran.
    pub(crate) fn backlog(&self) -> Backlog {
        *self.backlog.lock()
    }

    /// The paths of the files that were read.
    pub(crate) fn paths(&self) -> MutexGuard<'_, TextSpool> {
        self.paths.lock()
    }

    /// Which of these files would have been read, had they been in the table.
    pub(crate) fn wants(&self, files: &RecordBatch) -> Result<BooleanBuffer> {
        let mut wanted = BooleanBuffer::new_unset(files.num_rows());
        for replay in &*self.replays.lock() {
            match &replay.filter {
                Some(filter) => wanted = &wanted | &filter.keep(files)?,
                None => return Ok(BooleanBuffer::new_set(files.num_rows())),
            }
        }
        Ok(wanted)
    }
}
