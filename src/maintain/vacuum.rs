//! The anti-join of a storage listing with the paths that the log needs, and deleting the rest.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, UInt8Array, UInt64Array,
};
use datafusion::arrow::datatypes::{Int64Type, UInt8Type, UInt64Type};
use datafusion::error::Result;
use futures::{StreamExt, stream};
use itertools::Itertools;

use crate::engine::memory::{Budget, Share, Sorter, Spool};
use crate::maintain::context::{StepContext, is_past, out_of_time};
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
    pub(crate) fn new(path: String, state: PathState, time: i64) -> Self {
        Self { path, states: 1 << state as u8, size: 0, time }
    }

    pub(crate) fn listed(path: String, info: ObjectInfo) -> Self {
        Self {
            size: info.size,
            ..Self::new(path, PathState::Listed, info.modified.timestamp_millis())
        }
    }

    fn merge(self, other: &Self) -> Self {
        let (size, time) = (self.size.max(other.size), self.time.max(other.time));
        Self { states: self.states | other.states, size, time, ..self }
    }

    pub(crate) fn is(&self, state: PathState) -> bool {
        self.states & 1 << state as u8 != 0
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
        ("path", Arc::new(StringArray::from_iter_values(each().map(|record| &record.path)))),
        ("size_bytes", Arc::new(UInt64Array::from_iter_values(each().map(|record| record.size)))),
        ("states", Arc::new(UInt8Array::from_iter_values(each().map(|record| record.states)))),
        ("time", Arc::new(Int64Array::from_iter_values(each().map(|record| record.time)))),
    ];
    Ok(RecordBatch::try_from_iter(columns)?)
}

fn decode(batch: RecordBatch) -> Vec<PathRecord> {
    let record = |row| PathRecord {
        path: batch.column(0).as_string::<i32>().value(row).to_owned(),
        size: batch.column(1).as_primitive::<UInt64Type>().value(row),
        states: batch.column(2).as_primitive::<UInt8Type>().value(row),
        time: batch.column(3).as_primitive::<Int64Type>().value(row),
    };
    (0..batch.num_rows()).map(record).collect()
}

/// Records that are not yet encoded as a batch.
#[derive(Default)]
struct PendingRecords {
    records: Vec<PathRecord>,
    bytes: usize,
}

impl PendingRecords {
    fn push(&mut self, record: PathRecord) -> Result<Option<RecordBatch>> {
        self.bytes += size_of::<PathRecord>() + record.path.len();
        self.records.push(record);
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
        let schema = encode(&[])?.schema();
        let sorter = Sorter::try_new(budget, budget.share(Share::VacuumSort), &schema, vec![0])?;
        Ok(Self { pending: PendingRecords::default(), sorter })
    }

    pub(crate) fn push(&mut self, record: PathRecord) -> Result<()> {
        self.pending.push(record)?.into_iter().try_for_each(|batch| self.sorter.push(batch))
    }

    /// One merged record for each path, sorted by path. So a folder comes just before its contents.
    pub(crate) async fn finish(
        mut self,
    ) -> Result<impl Iterator<Item = Result<PathRecord>> + Send> {
        self.sorter.push(self.pending.take()?)?;
        let records = self.sorter.finish().await?.map_ok(decode).flatten_ok();
        Ok(records.coalesce(|all, next| match (all, next) {
            (Ok(all), Ok(next)) if all.path == next.path => Ok(Ok(all.merge(&next))),
            // The record so far may lack a state that would keep its file.
            (Ok(_), Err(error)) => Ok(Err(error)),
            apart => Err(apart),
        }))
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
    pub(crate) fn push(&mut self, record: PathRecord) -> Result<()> {
        if !record.is_folder() {
            (self.files, self.bytes) = (self.files + 1, self.bytes + record.size);
        }
        self.pending.push(record)?.into_iter().try_for_each(|batch| self.spool.push(batch))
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
            (self.into_batches()?.map_ok(decode).flatten_ok().peekable(), StepCounts::default());
        while records.peek().is_some() {
            if done.files > 0 && is_past(context.deadline) {
                done.note = Some(out_of_time(files - done.files));
                break;
            }
            let chunk: Vec<_> = records.by_ref().take(DELETED_AT_ONCE).collect::<Result<_>>()?;
            let chunk_files = || chunk.iter().filter(|record| !record.is_folder());
            let paths: Vec<_> = chunk_files().map(|record| record.path.clone()).collect();
            let (count, size) = (paths.len() as u64, chunk_files().map(|record| record.size).sum());
            store.delete(stream::iter(paths).boxed()).await?;
            let folders = chunk.iter().filter_map(|record| Some(record.path.rsplit_once('/')?.0));
            folders.dedup().for_each(|folder| store.remove_if_empty(folder));
            (done.files, done.bytes) = (done.files + count, done.bytes + size);
            context.meter.advance(count, size);
        }
        Ok(done)
    }
}
