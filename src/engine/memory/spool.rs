//! A list of batches that moves to disk when memory runs out.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;

use super::batch;
use super::budget::{Budget, Reservation};
use super::spill::{SpillFile, SpilledBlock};

/// One reservation and one spill file, which any number of spools share.
#[derive(Clone)]
pub(crate) struct SpoolGroup {
    memory: Arc<Reservation>,
    file: Arc<SpillFile>,
}

impl SpoolGroup {
    /// A group whose spools together keep up to `cap` bytes in memory.
    pub(crate) fn new(budget: &Budget, name: &'static str, cap: usize) -> Self {
        Self { memory: Arc::new(budget.reserve(name, cap)), file: Arc::new(SpillFile::new(budget)) }
    }

    pub(crate) fn spool(&self) -> Spool {
        Spool { entries: vec![], group: self.clone(), reserved: 0, rows: 0, bytes: 0, largest: 0 }
    }
}

/// Batches in the order of their arrival, which can be read any number of times.
///
/// Batches stay in memory up to the group's cap. Those that the pool refuses are spilled, and only
/// their position in the spill file stays in memory, and is reserved.
pub(crate) struct Spool {
    entries: Vec<SpooledBatch>,
    group: SpoolGroup,
    reserved: usize,
    rows: usize,
    bytes: usize,
    largest: usize,
}

enum SpooledBatch {
    Held(RecordBatch),
    Spilled(SpilledBlock),
}

impl Spool {
    /// A spool with a group of its own.
    pub(crate) fn new(budget: &Budget, name: &'static str, cap: usize) -> Self {
        SpoolGroup::new(budget, name, cap).spool()
    }

    pub(crate) fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let batch = batch::compact(batch)?;
        let bytes = batch::held_bytes(&batch);
        self.rows += batch.num_rows();
        self.bytes += bytes;
        self.largest = self.largest.max(bytes);
        if self.group.memory.try_grow(bytes) {
            self.reserved += bytes;
            self.entries.push(SpooledBatch::Held(batch));
        } else {
            self.entries.push(SpooledBatch::Spilled(self.group.file.write(batch)?));
        }
        self.group.memory.grow(size_of::<SpooledBatch>());
        self.reserved += size_of::<SpooledBatch>();
        Ok(())
    }

    pub(crate) fn rows(&self) -> usize {
        self.rows
    }

    pub(crate) fn batch_count(&self) -> usize {
        self.entries.len()
    }

    /// The memory that all of its batches would take.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The memory that its largest batch takes.
    pub(crate) fn largest_batch(&self) -> usize {
        self.largest
    }

    /// The batch at `index`. Empty batches are never stored, so they have no index.
    pub(crate) fn get(&self, index: usize) -> Result<RecordBatch> {
        match &self.entries[index] {
            SpooledBatch::Held(batch) => Ok(batch.clone()),
            SpooledBatch::Spilled(block) => self.group.file.read(block),
        }
    }

    pub(crate) fn batches(&self) -> impl Iterator<Item = Result<RecordBatch>> + Send + '_ {
        (0..self.entries.len()).map(|index| self.get(index))
    }

    pub(crate) fn into_batches(self) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        (0..self.entries.len()).map(move |index| self.get(index))
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.group.memory.shrink(self.reserved);
    }
}
