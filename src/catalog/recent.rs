//! Bounding the snapshots that a warehouse keeps of the tables that it has opened.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::delta::log::Log;
use crate::engine::memory::{Budget, Share};

/// About what a snapshot takes, and what it takes for each column or nested field.
const SNAPSHOT_BYTES: usize = 8 << 10;
const FIELD_BYTES: usize = 1 << 10;
/// So many tables keep their snapshots however large, since one query may join them all.
const MIN_TABLES: usize = 16;

/// The tables that were used last, oldest first, each with the size of its snapshot. Together those
/// take at most a thirty-second of the limit. Any other table reads its log again when it is used.
pub(crate) struct RecentTables {
    tables: Mutex<VecDeque<(Weak<Log>, usize)>>,
    max_bytes: usize,
}

impl RecentTables {
    pub(crate) fn new(budget: &Budget) -> Self {
        Self { tables: Mutex::default(), max_bytes: budget.share(Share::Snapshots) }
    }

    pub(crate) fn note_use(&self, log: &Arc<Log>) {
        let fields =
            log.last_seen().map(|own| own.definition.schema.logical.flattened_fields().len());
        let (log, mut tables) = (Arc::downgrade(log), self.tables.lock());
        tables.retain(|(known, _)| known.strong_count() > 0 && !known.ptr_eq(&log));
        tables.push_back((log, SNAPSHOT_BYTES + FIELD_BYTES * fields.unwrap_or(0)));
        let mut bytes: usize = tables.iter().map(|(_, bytes)| bytes).sum();
        while bytes > self.max_bytes
            && tables.len() > MIN_TABLES
            && let Some((oldest, freed)) = tables.pop_front()
        {
            oldest.upgrade().inspect(|log| log.forget_snapshot());
            bytes -= freed;
        }
    }
}
