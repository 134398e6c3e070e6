//! The anti-join of a storage listing with the paths that the log needs, and deleting the rest.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, UInt8Array, UInt64Array,
};
use datafusion::arrow::datatypes::{Int64Type, UInt8Type, UInt64Type};
use datafusion::error::Result;
use futures::{StreamExt, stream};

use crate::engine::memory::{Budget, Share, Sorter, Spool};
use crate::maintain::context::{StepContext, is_past};
use crate::maintain::report::StepCounts;
use crate::storage::{DELETED_AT_ONCE, ObjectInfo};

/// What is known of one decoded path inside a table's folder. A folder's path ends in a slash.
#[derive(Debug, Clone)]
pub(crate) struct PathRecord {
    pub path: String,
    states: u8,
    pub size: u64,
    /// When the file was last modified or was removed from the table, in milliseconds.
    pub time: i64,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum PathState {
    /// The storage listing has the path.
    Listed,
    /// The log has a tombstone for the file, so it is not a running writer's uncommitted file.
    Removed,
    /// The file must be kept if it exists.
    Needed,
    /// The newest version needs the file, so it must exist.
    Live,
    /// The path is the folder of another table.
    Table,
}

impl PathRecord {
    pub(crate) fn new(path: String, mark: PathState, time: i64) -> Self {
        Self { path, states: 1 << mark as u8, size: 0, time }
    }

    pub(crate) fn listed(path: String, info: ObjectInfo) -> Self {
        Self {
            size: info.size,
            ..Self::new(path, PathState::Listed, info.modified.timestamp_millis())
        }
    }

    pub(crate) fn is(&self, mark: PathState) -> bool {
        self.states & 1 << mark as u8 != 0
    }

    /// Whether the file must be kept, because the log needs it or it was in use after `cutoff`.
    pub(crate) fn is_needed(&self, cutoff: i64) -> bool {
        self.is(PathState::Live) || self.is(PathState::Needed) || self.time > cutoff
    }

    pub(crate) fn is_expired(&self, cutoff: i64) -> bool {
        self.is(PathState::Listed) && !self.is_needed(cutoff)
    }

    /// Whether the file has been removed from the table, but is still in storage.
    pub(crate) fn is_former(&self) -> bool {
        self.is(PathState::Listed) && self.is(PathState::Removed) && !self.is_needed(i64::MAX)
    }

    pub(crate) fn is_folder(&self) -> bool {
        self.path.ends_with('/')
    }
}

fn encode(records: &[PathRecord]) -> Result<RecordBatch> {
    let each = || records.iter();
    let columns: [(_, ArrayRef); 4] = [
        ("path", Arc::new(StringArray::from_iter_values(each().map(|trace| &trace.path)))),
        ("size_bytes", Arc::new(UInt64Array::from_iter_values(each().map(|trace| trace.size)))),
        ("marks", Arc::new(UInt8Array::from_iter_values(each().map(|trace| trace.states)))),
        ("time", Arc::new(Int64Array::from_iter_values(each().map(|trace| trace.time)))),
    ];
    Ok(RecordBatch::try_from_iter(columns)?)
}

fn decode(batch: Result<RecordBatch>) -> Vec<Result<PathRecord>> {
    let batch = match batch {
        Ok(batch) => batch,
        Err(error) => return vec![Err(error)],
    };
    let trace = |row| PathRecord {
        path: batch.column(0).as_string::<i32>().value(row).to_owned(),
        size: batch.column(1).as_primitive::<UInt64Type>().value(row),
        states: batch.column(2).as_primitive::<UInt8Type>().value(row),
        time: batch.column(3).as_primitive::<Int64Type>().value(row),
    };
    (0..batch.num_rows()).map(trace).map(Ok).collect()
}

/// Records that are not yet encoded as a batch.
#[derive(Default)]
struct PendingRecords {
    records: Vec<PathRecord>,
    bytes: usize,
}

impl PendingRecords {
    fn push(&mut self, trace: PathRecord) -> Result<Option<RecordBatch>> {
        self.bytes += size_of::<PathRecord>() + trace.path.len();
        self.records.push(trace);
        (self.bytes >= 256 << 10).then(|| self.take()).transpose()
    }

    fn take(&mut self) -> Result<RecordBatch> {
        encode(&std::mem::take(self).records)
    }
}

/// Merges the records of each path, in an external sort that holds a quarter of the memory limit.
pub(crate) struct PathAntiJoin {
    pending: PendingRecords,
    sorter: Sorter,
}

impl PathAntiJoin {
    pub(crate) fn try_new(budget: &Budget) -> Result<Self> {
        let sorter = Sorter::try_new(
            budget,
            budget.share(Share::VacuumSort),
            encode(&[])?.schema_ref(),
            vec![0],
        )?;
        Ok(Self { pending: PendingRecords::default(), sorter })
    }

    pub(crate) fn push(&mut self, trace: PathRecord) -> Result<()> {
        self.pending.push(trace)?.into_iter().try_for_each(|batch| self.sorter.push(batch))
    }

    /// One merged record for each path, sorted by path. So a folder comes just before its contents.
    pub(crate) async fn finish(
        mut self,
    ) -> Result<impl Iterator<Item = Result<PathRecord>> + Send> {
        self.sorter.push(self.pending.take()?)?;
        let mut records = self.sorter.finish().await?.flat_map(decode).peekable();
        let mut next = move || {
            let Some(mut all) = records.next().transpose()? else { return Ok(None) };
            while let Some(trace) = records.next_if(|t| !matches!(t, Ok(t) if t.path != all.path)) {
                let PathRecord { states, size, time, .. } = trace?;
                (all.states, all.size, all.time) =
                    (all.states | states, all.size.max(size), all.time.max(time));
            }
            Ok(Some(all))
        };
        Ok(std::iter::from_fn(move || next().transpose()))
    }
}

/// The paths to delete, in order. The list holds a thirty-second of the memory limit, and spills.
pub(crate) struct DeletionList {
    pending: PendingRecords,
    spool: Spool,
    files: u64,
    bytes: u64,
}

impl DeletionList {
    pub(crate) fn new(budget: &Budget) -> Self {
        let spool = Spool::new(budget, "Weir files to delete", budget.share(Share::List));
        Self { pending: PendingRecords::default(), spool, files: 0, bytes: 0 }
    }

    /// Adds a path. A folder will be removed only if it is empty.
    pub(crate) fn push(&mut self, trace: PathRecord) -> Result<()> {
        if !trace.is_folder() {
            (self.files, self.bytes) = (self.files + 1, self.bytes + trace.size);
        }
        self.pending.push(trace)?.into_iter().try_for_each(|batch| self.spool.push(batch))
    }

    /// Batches whose first columns are the path and the size.
    pub(crate) fn into_batches(
        mut self,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send> {
        self.spool.push(self.pending.take()?)?;
        Ok(self.spool.into_batches())
    }

    /// Deletes the files, and the local folders that this leaves empty.
    pub(crate) async fn delete(self, context: &StepContext<'_>) -> Result<StepCounts> {
        let (files, bytes, store) = (self.files, self.bytes, &context.store);
        context.meter.plan((0, 0), (files, bytes));
        if context.is_dry {
            return Ok(StepCounts { files, bytes, ..StepCounts::default() });
        }
        let (mut records, mut done) =
            (self.into_batches()?.flat_map(decode).peekable(), StepCounts::default());
        while records.peek().is_some() {
            if done.files > 0 && is_past(context.deadline) {
                done.note = Some(format!(
                    "max_seconds has passed, with {} files left; call it again",
                    files - done.files
                ));
                break;
            }
            let lot: Vec<_> = records.by_ref().take(DELETED_AT_ONCE).collect::<Result<_>>()?;
            let lot_files = || lot.iter().filter(|trace| !trace.is_folder());
            let paths: Vec<_> = lot_files().map(|trace| trace.path.clone()).collect();
            let (count, size) = (paths.len() as u64, lot_files().map(|trace| trace.size).sum());
            store.delete(stream::iter(paths).boxed()).await?;
            let mut folders: Vec<_> =
                lot.iter().filter_map(|t| Some(t.path.rsplit_once('/')?.0)).collect();
            folders.dedup();
            folders.into_iter().for_each(|folder| store.remove_if_empty(folder));
            (done.files, done.bytes) = (done.files + count, done.bytes + size);
            context.meter.advance(count, size);
        }
        Ok(done)
    }
}
