//! The rows of a row group that a COPY has yet to encode.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::error::Result;
use itertools::Itertools;

use crate::engine::memory::{Budget, Spool, SpoolGroup, batch};
use crate::pause::pause;

/// The latest rows are held as they came. Any before them are on disk, by column.
#[derive(Default)]
pub(super) struct BufferedRowGroup {
    pub rows: usize,
    pub held_bytes: usize,
    held: Vec<RecordBatch>,
    spilled: Vec<Spool>,
}

impl BufferedRowGroup {
    pub(super) fn push(&mut self, rows: RecordBatch) -> Result<()> {
        let rows = batch::compact(rows)?;
        self.rows += rows.num_rows();
        self.held_bytes += batch::buffered_bytes(&rows);
        self.held.push(rows);
        Ok(())
    }

    /// The bytes of the largest column, which bound what it takes to encode one.
    pub(super) fn widest_bytes(&self) -> usize {
        let bytes = |column: usize| {
            let held = self.held.iter().map(|rows| batch::array_bytes(rows.column(column)));
            self.spilled.get(column).map_or(0, Spool::bytes) + held.sum::<usize>()
        };
        (0..self.width()).map(bytes).max().unwrap_or(0)
    }

    fn width(&self) -> usize {
        self.held.first().map_or(self.spilled.len(), RecordBatch::num_columns)
    }

    /// Moves the held rows to disk.
    pub(super) async fn spill(&mut self, budget: &Budget) -> Result<()> {
        let spools = SpoolGroup::new(budget, "Weir COPY", 0);
        self.spilled.resize_with(self.width(), || spools.spool());
        for (column, spool) in self.spilled.iter_mut().enumerate() {
            let pieces: Vec<_> =
                self.held.iter().map(|rows| rows.project(&[column])).try_collect()?;
            spool.push(concat_batches(pieces[0].schema_ref(), &pieces)?)?;
            pause().await;
        }
        (self.held, self.held_bytes) = (vec![], 0);
        Ok(())
    }

    pub(super) fn column(&self, column: usize) -> impl Iterator<Item = Result<ArrayRef>> + Send {
        let spilled = self.spilled.get(column).into_iter().flat_map(Spool::batches);
        let held = self.held.iter().map(move |rows| Ok(Arc::clone(rows.column(column))));
        spilled.map_ok(|rows| Arc::clone(rows.column(0))).chain(held)
    }
}
