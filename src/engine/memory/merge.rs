//! Merging sorted runs of batches, wherever they come from.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::error::Result;

use super::batch;
use super::widths::Widths;

/// The columns that rows are ordered by.
pub(crate) struct SortKeys {
    pub(super) columns: Vec<usize>,
    converter: RowConverter,
}

impl SortKeys {
    pub(crate) fn try_new(schema: &Schema, keys: Vec<(usize, SortOptions)>) -> Result<Arc<Self>> {
        let columns = keys.iter().map(|(column, _)| *column).collect();
        let fields = keys.into_iter().map(|(column, options)| {
            SortField::new_with_options(schema.field(column).data_type().clone(), options)
        });
        Ok(Arc::new(Self { columns, converter: RowConverter::new(fields.collect())? }))
    }

    pub(super) fn of(&self, batch: &RecordBatch) -> Result<Rows> {
        Ok(self.converter.convert_columns(batch.project(&self.columns)?.columns())?)
    }
}

/// A stable k-way merge that does no I/O: it asks its caller for each run's next batch. It holds
/// one batch of each run, and any earlier batches with rows in the output block being built.
pub(crate) struct SortedMerge {
    keys: Arc<SortKeys>,
    cursors: BinaryHeap<RunCursor>,
    /// The runs whose next batch must be requested before the merge can go on.
    waiting: Vec<usize>,
    batches: Vec<RecordBatch>,
    /// The `(batch, row)` positions of the next block, and their bytes.
    picks: Vec<(usize, usize)>,
    picked_bytes: usize,
    block_bytes: usize,
}

/// What a [`SortedMerge`] does next.
pub(crate) enum MergeStep {
    /// Pass this run's next batch to [`SortedMerge::feed`], unless it has ended.
    Need(usize),
    Rows(RecordBatch),
    Done,
}

/// The next row of a run.
struct RunCursor {
    run: usize,
    batch: usize,
    keys: Rows,
    row: usize,
    widths: Widths,
}

impl SortedMerge {
    pub(crate) fn new(keys: Arc<SortKeys>, runs: usize, block_bytes: usize) -> Self {
        let (cursors, waiting) = (BinaryHeap::new(), (0..runs).collect());
        Self {
            keys,
            cursors,
            waiting,
            batches: vec![],
            picks: vec![],
            picked_bytes: 0,
            block_bytes,
        }
    }

    pub(crate) fn feed(&mut self, run: usize, rows: RecordBatch) -> Result<()> {
        if rows.num_rows() == 0 {
            self.waiting.push(run);
            return Ok(());
        }
        let (keys, widths) = (self.keys.of(&rows)?, Widths::of(&rows));
        self.cursors.push(RunCursor { run, batch: self.batches.len(), keys, row: 0, widths });
        self.batches.push(rows);
        Ok(())
    }

    pub(crate) fn step(&mut self) -> Result<MergeStep> {
        while self.picks.len() < batch::MAX_ROWS && self.picked_bytes < self.block_bytes {
            if let Some(run) = self.waiting.pop() {
                return Ok(MergeStep::Need(run));
            }
            let Some(mut least) = self.cursors.peek_mut() else { break };
            self.picks.push((least.batch, least.row));
            self.picked_bytes += least.widths.get(least.row);
            if least.row + 1 < least.keys.num_rows() {
                least.row += 1;
            } else {
                self.waiting.push(PeekMut::pop(least).run);
            }
        }
        if self.picks.is_empty() {
            return Ok(MergeStep::Done);
        }
        let block = batch::gather(&self.batches, &self.picks)?;
        self.picks.clear();
        self.picked_bytes = 0;
        let batches = std::mem::take(&mut self.batches);
        for mut cursor in std::mem::take(&mut self.cursors) {
            self.batches.push(batches[cursor.batch].clone());
            cursor.batch = self.batches.len() - 1;
            self.cursors.push(cursor);
        }
        Ok(MergeStep::Rows(block))
    }
}

/// The heap is a max-heap, so the least key, and then the earliest run, is the greatest.
impl Ord for RunCursor {
    fn cmp(&self, other: &Self) -> Ordering {
        (other.keys.row(other.row), other.run).cmp(&(self.keys.row(self.row), self.run))
    }
}

impl PartialOrd for RunCursor {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for RunCursor {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for RunCursor {}
