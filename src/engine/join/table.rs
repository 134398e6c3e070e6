//! The hash table of a join's build rows.

use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;

use super::definition::{JoinExec, Side};
use super::index::KeyIndex;
use crate::engine::memory::{Budget, Reservation, Spool, Widths, batch};
use crate::pause::pause;

/// A build row's bytes beyond its values: its place in the index, its width and matched flag, and its
/// hash while the table is built.
const ROW_OVERHEAD: usize = 36;
/// Keeps row numbers and string offsets within 32 bits.
const MAX_TABLE_BYTES: usize = 1 << 30;

/// Collects the rows of a [`JoinTable`].
pub(crate) struct TableBuilder {
    batches: Vec<RecordBatch>,
    memory: Reservation,
}

impl TableBuilder {
    pub(crate) fn new(budget: &Budget, cap: usize) -> Self {
        let memory = budget.reserve("Weir join table", cap.min(MAX_TABLE_BYTES));
        Self { batches: vec![], memory }
    }

    /// The memory that a table of these rows would take.
    pub(crate) fn size_for(rows: &Spool) -> usize {
        rows.bytes() + ROW_OVERHEAD * rows.rows()
    }

    /// Adds a batch, even past the cap, and returns whether there is room for more.
    pub(crate) fn push_has_room(&mut self, batch: RecordBatch, join: &JoinExec) -> Result<bool> {
        let batch = batch::compact(batch)?;
        let bytes = batch::held_bytes(&batch)
            + ROW_OVERHEAD * batch.num_rows()
            + copied_bytes(&batch, join)?;
        self.batches.push(batch);
        let granted = self.memory.try_grow(bytes);
        if !granted {
            self.memory.grow(bytes);
        }
        Ok(granted)
    }

    /// Removes and returns the batches collected so far.
    pub(crate) fn drain(&mut self) -> impl Iterator<Item = RecordBatch> {
        self.batches.drain(..)
    }

    pub(crate) async fn finish(self, join: &JoinExec, budget: &Budget) -> Result<JoinTable> {
        let rows = concat_by_column(self.batches, join)?;
        pause().await;
        let keys = join.keys_of(Side::Build, &rows)?;
        Ok(JoinTable {
            index: KeyIndex::build(&keys, budget).await?,
            widths: Widths::of(&rows),
            matched: (0..rows.num_rows()).map(|_| AtomicBool::new(false)).collect(),
            keys: keys.columns,
            rows,
            _memory: self.memory,
        })
    }
}

/// The extra bytes that a batch needs while the table is built: a copy of its largest column, since
/// columns are concatenated one at a time, and any keys that are not plain columns.
fn copied_bytes(batch: &RecordBatch, join: &JoinExec) -> Result<usize> {
    let copy = |column: &ArrayRef| match column.data_type() {
        DataType::Utf8View | DataType::BinaryView => size_of::<u128>() * column.len(),
        _ => batch::array_bytes(column),
    };
    let mut bytes = batch.columns().iter().map(copy).max().unwrap_or(0);
    for key in join.keys.iter().filter(|key| !key.build.is::<Column>()) {
        bytes += batch::array_bytes(&batch::evaluate(&key.build, batch)?);
    }
    Ok(bytes)
}

/// Concatenates batches, freeing each column's pieces before it copies the next.
fn concat_by_column(batches: Vec<RecordBatch>, join: &JoinExec) -> Result<RecordBatch> {
    let schema = join.build_schema.clone();
    if batches.is_empty() {
        return Ok(RecordBatch::new_empty(schema));
    }
    let rows = batches.iter().map(RecordBatch::num_rows).sum();
    let pieces = |column| batches.iter().map(|batch| batch.column(column).clone()).collect();
    let pieces: Vec<Vec<ArrayRef>> = (0..schema.fields().len()).map(pieces).collect();
    drop(batches);
    let join =
        |pieces: Vec<ArrayRef>| concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>());
    batch::assemble(schema, pieces.into_iter().map(join).collect::<Result<_, _>>()?, rows)
}

/// Build rows, and an index of their keys.
pub(crate) struct JoinTable {
    pub rows: RecordBatch,
    pub widths: Widths,
    pub keys: Vec<ArrayRef>,
    pub(super) index: KeyIndex,
    matched: Vec<AtomicBool>,
    _memory: Reservation,
}

impl JoinTable {
    pub(crate) fn mark_matched(&self, rows: &[u32]) {
        rows.iter().for_each(|&row| self.matched[row as usize].store(true, Ordering::Relaxed));
    }

    pub(crate) fn is_matched(&self, row: usize) -> bool {
        self.matched[row].load(Ordering::Relaxed)
    }

    pub(crate) fn unmatched(&self) -> impl Iterator<Item = u32> + Send {
        let rows = 0..self.matched.len() as u32;
        rows.filter(|&row| !self.is_matched(row as usize))
    }
}
