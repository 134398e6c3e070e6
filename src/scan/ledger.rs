//! The files that a scan has numbered.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::internal_err;
use datafusion::error::Result;
use parking_lot::Mutex;

use crate::engine::memory::{Budget, Reservation, Share, Spool};
use crate::table::{FileAction, FileRows, Partitioner};

const NAME: &str = "Weir file ledger";

/// The file rows that a scan took, in order: a file's id is its position here.
///
/// Rows carry only that id through a join. The operator that changes files looks each up, in nearly
/// their order. It spills like any [`Spool`].
///
/// Each execution of that operator makes its own, and gives it to one execution of the scan.
pub(crate) struct Ledger {
    entries: Mutex<Option<Entries>>,
    partitioner: Arc<dyn Partitioner>,
}

struct Entries {
    spool: Spool,
    /// The id after the last of each batch.
    ends: Vec<u64>,
    memory: Reservation,
    /// The batch that was looked in last.
    latest: Option<(usize, RecordBatch)>,
}

impl Ledger {
    /// `partitioner` notes the partition values of the files that are recorded.
    pub(crate) fn new(partitioner: &Arc<dyn Partitioner>) -> Arc<Self> {
        Arc::new(Self { entries: Mutex::default(), partitioner: Arc::clone(partitioner) })
    }

    pub(super) fn record(&self, files: RecordBatch, budget: &Budget) -> Result<()> {
        self.partitioner.note_rewritten(&files)?;
        let new = || Entries {
            spool: Spool::new(budget, NAME, budget.share(Share::Spool)),
            ends: vec![],
            memory: budget.hold(NAME, 0),
            latest: None,
        };
        let mut entries = self.entries.lock();
        let Entries { spool, ends, memory, .. } = entries.get_or_insert_with(new);
        ends.extend((files.num_rows() > 0).then(|| (spool.rows() + files.num_rows()) as u64));
        memory.resize(size_of::<u64>() * ends.capacity());
        spool.push(files)
    }

    /// The `add` of the file that has this id.
    pub(crate) fn find(&self, id: u64) -> Result<FileAction> {
        let mut entries = self.entries.lock();
        let entries = entries.as_mut().filter(|entries| id < entries.spool.rows() as u64);
        let Some(Entries { spool, ends, latest, .. }) = entries else {
            return internal_err!("file {id} is not in the ledger");
        };
        let at = ends.partition_point(|&end| end <= id);
        let (_, files) = match latest.take().filter(|(latest, _)| *latest == at) {
            Some(same) => latest.insert(same),
            None => latest.insert((at, spool.get(at)?)),
        };
        Ok(FileRows(files).action(files.num_rows() - (ends[at] - id) as usize))
    }
}
