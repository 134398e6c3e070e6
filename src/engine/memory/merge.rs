//! Merging sorted runs of batches, wherever they come from.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::row::{OwnedRow, RowConverter, Rows, SortField};
use datafusion::error::Result;
use itertools::Itertools;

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

/// Finds where the keys change in a stream of sorted batches.
pub(crate) struct KeyChanges {
    keys: Arc<SortKeys>,
    last: Option<OwnedRow>,
}

impl KeyChanges {
    pub(crate) fn new(keys: Arc<SortKeys>) -> Self {
        Self { keys, last: None }
    }

    /// The rows of the next batch whose key differs from the one before.
    pub(crate) fn within(&mut self, rows: &RecordBatch) -> Result<BooleanBuffer> {
        Ok(batch::key_changes(&self.keys.of(rows)?, &mut self.last))
    }

    /// Splits the next batch into pieces of one key. Each comes with whether its key is new.
    pub(crate) fn split(&mut self, rows: &RecordBatch) -> Result<Vec<(bool, RecordBatch)>> {
        let changes = self.within(rows)?;
        let ends = [0].into_iter().chain(changes.set_indices()).chain([rows.num_rows()]).dedup();
        let piece = |(start, end)| (changes.value(start), rows.slice(start, end - start));
        Ok(ends.tuple_windows().map(piece).collect())
    }
}

/// A stable k-way merge that does no I/O: it asks its caller for each run's next batch. It holds
/// one batch of each run, and any earlier batches with rows in the output block being built.
pub(crate) struct SortedMerge {
    keys: Arc<SortKeys>,
    cursors: BinaryHeap<RunCursor>,
    /// The runs whose next batch must be requested before the merge can go on.
    waiting: Vec<usize>,
    batches: Vec<Arc<RecordBatch>>,
    /// The `(batch, row)` positions of the next block, and their bytes.
    picks: Vec<(usize, usize)>,
    picked_bytes: usize,
    block_bytes: usize,
}

/// What a [`SortedMerge`] does next.
pub(crate) enum MergeStep {
    /// Pass this run's next batch to [`SortedMerge::feed`], unless it has ended.
    Need(usize),
    Rows(Picks),
    Done,
}

/// The next block of a merge, whose rows have not been copied yet.
pub(crate) struct Picks {
    batches: Vec<Arc<RecordBatch>>,
    rows: Vec<(usize, usize)>,
}

impl Picks {
    pub(crate) fn gather(self) -> Result<RecordBatch> {
        batch::gather(&self.batches, &self.rows)
    }
}

/// The next row of a run.
struct RunCursor {
    run: usize,
    batch: usize,
    keys: Rows,
    row: usize,
    /// The start of the row's key, which decides most comparisons.
    prefix: [u64; 2],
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
        let (batch, prefix) = (self.batches.len(), batch::key_prefix(keys.row(0).data()));
        self.cursors.push(RunCursor { run, batch, keys, row: 0, prefix, widths });
        self.batches.push(Arc::new(rows));
        Ok(())
    }

    pub(crate) fn step(&mut self) -> Result<MergeStep> {
        while self.picks.len() < batch::MAX_ROWS && self.picked_bytes < self.block_bytes {
            if let Some(run) = self.waiting.pop() {
                return Ok(MergeStep::Need(run));
            }
            let Some(mut least) = self.cursors.peek_mut() else { break };
            // The rest of a run's rows with the least key come before those of any later run.
            let RunCursor { batch, keys, row: first, prefix, widths, .. } = &*least;
            let (mut row, mut next_prefix) = (*first, *prefix);
            while row < keys.num_rows() {
                next_prefix = batch::key_prefix(keys.row(row).data());
                let is_tied = next_prefix == *prefix && keys.row(row) == keys.row(*first);
                if !is_tied
                    || self.picks.len() == batch::MAX_ROWS
                    || self.picked_bytes >= self.block_bytes
                {
                    break;
                }
                self.picks.push((*batch, row));
                self.picked_bytes += widths.get(row);
                row += 1;
            }
            if row < keys.num_rows() {
                (least.row, least.prefix) = (row, next_prefix);
            } else {
                self.waiting.push(PeekMut::pop(least).run);
            }
        }
        if self.picks.is_empty() {
            return Ok(MergeStep::Done);
        }
        self.picked_bytes = 0;
        let batches = std::mem::take(&mut self.batches);
        let mut cursors = std::mem::take(&mut self.cursors).into_vec();
        for cursor in &mut cursors {
            self.batches.push(Arc::clone(&batches[cursor.batch]));
            cursor.batch = self.batches.len() - 1;
        }
        self.cursors = cursors.into();
        Ok(MergeStep::Rows(Picks { batches, rows: std::mem::take(&mut self.picks) }))
    }
}

/// The heap is a max-heap, so the least key, and then the earliest run, is the greatest.
impl Ord for RunCursor {
    fn cmp(&self, other: &Self) -> Ordering {
        let whole =
            || (other.keys.row(other.row), other.run).cmp(&(self.keys.row(self.row), self.run));
        other.prefix.cmp(&self.prefix).then_with(whole)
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
