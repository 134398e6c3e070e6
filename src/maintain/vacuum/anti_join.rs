//! The anti-join of a listing with what the log needs, and the deletion of what is left.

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

/// What is known of one plain path inside a table. A folder's ends in a slash.
#[derive(Debug, Clone)]
pub(super) struct PathRecord {
    pub path: String,
    marks: u8,
    pub size: u64,
    /// When it was last written, or left the table.
    pub time: i64,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum PathState {
    /// It is in storage.
    Listed,
    /// The log has it as removed, so it is no running writer's.
    Removed,
    /// It must stay, if it is there.
    Needed,
    /// The newest version needs it, so it must be there.
    Live,
    /// It is the folder of another table.
    Table,
}

impl PathRecord {
    pub(crate) fn new(path: String, mark: PathState, time: i64) -> Self {
        Self { path, marks: 1 << mark as u8, size: 0, time }
    }

    pub(super) fn listed(path: String, info: ObjectInfo) -> Self {
        Self {
            size: info.size,
            ..Self::new(path, PathState::Listed, info.modified.timestamp_millis())
        }
    }

    pub(crate) fn is(&self, mark: PathState) -> bool {
        self.marks & 1 << mark as u8 != 0
    }

    /// Whether something needs it, if what was in use after `cutoff` is kept.
    pub(super) fn is_needed(&self, cutoff: i64) -> bool {
        self.is(PathState::Live) || self.is(PathState::Needed) || self.time > cutoff
    }

    pub(super) fn is_expired(&self, cutoff: i64) -> bool {
        self.is(PathState::Listed) && !self.is_needed(cutoff)
    }

    /// Whether it is in storage, and was in the table but is no longer.
    pub(super) fn is_former(&self) -> bool {
        self.is(PathState::Listed) && self.is(PathState::Removed) && !self.is_needed(i64::MAX)
    }

    pub(super) fn is_folder(&self) -> bool {
        self.path.ends_with('/')
    }
}

fn encode(traces: &[PathRecord]) -> Result<RecordBatch> {
    let each = || traces.iter();
    let columns: [(_, ArrayRef); 4] = [
        ("path", Arc::new(StringArray::from_iter_values(each().map(|trace| &trace.path)))),
        ("size_bytes", Arc::new(UInt64Array::from_iter_values(each().map(|trace| trace.size)))),
        ("marks", Arc::new(UInt8Array::from_iter_values(each().map(|trace| trace.marks)))),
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
        marks: batch.column(2).as_primitive::<UInt8Type>().value(row),
        time: batch.column(3).as_primitive::<Int64Type>().value(row),
    };
    (0..batch.num_rows()).map(trace).map(Ok).collect()
}

/// Traces that are not yet a batch.
#[derive(Default)]
struct PendingRecords {
    traces: Vec<PathRecord>,
    bytes: usize,
}

impl PendingRecords {
    fn push(&mut self, trace: PathRecord) -> Result<Option<RecordBatch>> {
        self.bytes += size_of::<PathRecord>() + trace.path.len();
        self.traces.push(trace);
        (self.bytes >= 256 << 10).then(|| self.take()).transpose()
    }

    fn take(&mut self) -> Result<RecordBatch> {
        encode(&std::mem::take(self).traces)
    }
}

/// Brings together the traces of each path, in an external sort that holds a quarter of the limit.
pub(super) struct PathAntiJoin {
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

    /// One trace for each path, in order. So a folder comes just before what is in it.
    pub(crate) async fn finish(
        mut self,
    ) -> Result<impl Iterator<Item = Result<PathRecord>> + Send> {
        self.sorter.push(self.pending.take()?)?;
        let mut traces = self.sorter.finish().await?.flat_map(decode).peekable();
        let mut next = move || {
            let Some(mut all) = traces.next().transpose()? else { return Ok(None) };
            while let Some(trace) = traces.next_if(|t| !matches!(t, Ok(t) if t.path != all.path)) {
                let PathRecord { marks, size, time, .. } = trace?;
                (all.marks, all.size, all.time) =
                    (all.marks | marks, all.size.max(size), all.time.max(time));
            }
            Ok(Some(all))
        };
        Ok(std::iter::from_fn(move || next().transpose()))
    }
}

/// The whole of what is to be deleted, in order. It holds a thirty-second of the limit, and spills.
pub(super) struct DeletionList {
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

    /// A folder is removed only if it is empty.
    pub(crate) fn push(&mut self, trace: PathRecord) -> Result<()> {
        if !trace.is_folder() {
            (self.files, self.bytes) = (self.files + 1, self.bytes + trace.size);
        }
        self.pending.push(trace)?.into_iter().try_for_each(|batch| self.spool.push(batch))
    }

    /// Batches whose first columns are the path and the size.
    pub(super) fn into_batches(
        mut self,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send> {
        self.spool.push(self.pending.take()?)?;
        Ok(self.spool.into_batches())
    }

    /// Deletes the files, and the local folders that this leaves empty.
    pub(super) async fn delete(self, context: &StepContext<'_>) -> Result<StepCounts> {
        let (files, bytes, store) = (self.files, self.bytes, &context.log.store);
        context.meter.plan((0, 0), (files, bytes));
        if context.is_dry {
            return Ok(StepCounts { files, bytes, ..StepCounts::default() });
        }
        let (mut traces, mut done) =
            (self.into_batches()?.flat_map(decode).peekable(), StepCounts::default());
        while traces.peek().is_some() {
            if done.files > 0 && is_past(context.deadline) {
                done.note = Some(format!(
                    "max_seconds has passed, with {} files left; call it again",
                    files - done.files
                ));
                break;
            }
            let lot: Vec<_> = traces.by_ref().take(DELETED_AT_ONCE).collect::<Result<_>>()?;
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
