//! A list of batches that moves to disk when memory runs out.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;

use super::spill::Block;
use super::{Budget, Reservation, SpillFile, batch};

/// Batches in the order of their arrival, which can be read any number of times.
///
/// It holds batches in memory up to its cap. Those that the pool refuses go to disk, and cost
/// only their position, which is also reserved.
pub(crate) struct Spool {
    entries: Vec<Entry>,
    memory: Reservation,
    file: Arc<SpillFile>,
    rows: usize,
    bytes: usize,
}

enum Entry {
    Held(RecordBatch),
    Spilled(Block),
}

impl Spool {
    pub(crate) fn new(budget: &Budget, name: &'static str, cap: usize) -> Self {
        Self::over(budget.reserve(name, cap), SpillFile::new(budget))
    }

    /// A spool that writes every batch straight to `file`.
    pub(crate) fn on_disk(budget: &Budget, file: &Arc<SpillFile>) -> Self {
        Self::over(budget.reserve("Weir spill index", 0), Arc::clone(file))
    }

    fn over(memory: Reservation, file: Arc<SpillFile>) -> Self {
        Self { entries: vec![], memory, file, rows: 0, bytes: 0 }
    }

    pub(crate) fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let batch = batch::compact(batch)?;
        let bytes = batch::held_bytes(&batch);
        self.rows += batch.num_rows();
        self.bytes += bytes;
        self.entries.push(match self.memory.try_grow(bytes) {
            true => Entry::Held(batch),
            false => Entry::Spilled(self.file.write(batch)?),
        });
        self.memory.grow(size_of::<Entry>());
        Ok(())
    }

    pub(crate) fn rows(&self) -> usize {
        self.rows
    }

    /// The memory that all of its batches would take.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    fn get(&self, index: usize) -> Result<RecordBatch> {
        match &self.entries[index] {
            Entry::Held(batch) => Ok(batch.clone()),
            Entry::Spilled(block) => self.file.read(*block),
        }
    }

    pub(crate) fn batches(&self) -> impl Iterator<Item = Result<RecordBatch>> + Send + '_ {
        (0..self.entries.len()).map(|index| self.get(index))
    }

    pub(crate) fn into_batches(self) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        (0..self.entries.len()).map(move |index| self.get(index))
    }
}
