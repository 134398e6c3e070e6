//! Splitting rows by the hash of their keys, so that each part can be worked on alone.

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use parking_lot::Mutex;

use super::batch::{self, next_batchful};
use super::budget::{Budget, Reservation};
use super::spool::{Spool, SpoolGroup};
use super::widths::Widths;

const BITS_PER_LEVEL: usize = 5;
const FAN_OUT: usize = 1 << BITS_PER_LEVEL;

/// Spillable hash partitions ("parts"), which any number of tasks may add rows to.
///
/// Rows are buffered until there are enough to give each part a block of a useful size.
pub(crate) struct Partitions {
    level: usize,
    block_bytes: usize,
    buffer: Mutex<Buffer>,
    parts: Mutex<Vec<Spool>>,
    budget: Budget,
}

struct Buffer {
    batches: Vec<RecordBatch>,
    widths: Vec<Widths>,
    /// For each part, its `(batch, row)` positions.
    rows: Vec<Vec<(usize, usize)>>,
    memory: Reservation,
}

impl Buffer {
    fn new(budget: &Budget) -> Self {
        let memory = budget.hold("Weir partitioning", 0);
        Self { batches: vec![], widths: vec![], rows: vec![vec![]; FAN_OUT], memory }
    }
}

impl Partitions {
    /// How many times rows may be split, each time by the next bits from the top of the hash.
    pub(crate) const MAX_LEVELS: usize = 4;
    /// The most tasks that should work on parts at once, since each may have spill files open.
    pub(crate) const MAX_WORKERS: usize = 16;

    /// Parts for rows that have been split `level` times already. Together they keep up to `cap`
    /// bytes in memory, and spill the rest.
    pub(crate) fn new(budget: &Budget, level: usize, cap: usize) -> Self {
        let spools = SpoolGroup::new(budget, "Weir partitions", cap);
        Self {
            level,
            block_bytes: budget.block_bytes(),
            buffer: Mutex::new(Buffer::new(budget)),
            parts: Mutex::new((0..FAN_OUT).map(|_| spools.spool()).collect()),
            budget: budget.clone(),
        }
    }

    pub(crate) fn push(&self, batch: RecordBatch, hashes: &[u64]) -> Result<()> {
        if hashes.is_empty() {
            return Ok(());
        }
        let batch = batch::compact(batch)?;
        let bytes = batch::held_bytes(&batch) + size_of::<(usize, usize)>() * hashes.len();
        let (widths, shift) = (Widths::of(&batch), 64 - BITS_PER_LEVEL * (self.level + 1));

        let mut buffer = self.buffer.lock();
        let at = buffer.batches.len();
        for (row, hash) in hashes.iter().enumerate() {
            buffer.rows[(hash >> shift) as usize % FAN_OUT].push((at, row));
        }
        buffer.batches.push(batch);
        buffer.widths.push(widths);
        buffer.memory.grow(bytes);
        let is_full = buffer.memory.size() >= FAN_OUT * self.block_bytes / 2;
        drop(buffer);
        if is_full { self.flush() } else { Ok(()) }
    }

    /// Moves the buffered rows to their parts.
    pub(crate) fn flush(&self) -> Result<()> {
        let buffer = std::mem::replace(&mut *self.buffer.lock(), Buffer::new(&self.budget));
        let width = |&(batch, row): &(usize, usize)| buffer.widths[batch].get(row);
        for (part, rows) in buffer.rows.iter().enumerate() {
            let mut rows = rows.iter().copied();
            while rows.len() > 0 {
                let rows: Vec<_> = next_batchful(&mut rows, self.block_bytes, width).collect();
                let block = batch::gather(&buffer.batches, &rows)?;
                self.parts.lock()[part].push(block)?;
            }
        }
        Ok(())
    }

    /// Takes the finished parts.
    pub(crate) fn take(&self) -> Result<Vec<Spool>> {
        self.flush()?;
        Ok(std::mem::take(&mut self.parts.lock()))
    }
}
