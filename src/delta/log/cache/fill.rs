//! Filling the file cache from a log replay, which stops once the table is seen not to fit.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::resources_err;
use datafusion::error::Result;
use parking_lot::Mutex;

use super::chunk::Chunk;
use super::{FileTotals, weight};
use crate::delta::log::checkpoint::StatsRequest;
use crate::delta::log::pass::ReplaySink;
use crate::delta::protocol::definition::Definition;
use crate::engine::memory::{Budget, Reservation, batch};
use crate::pause::pause;
use crate::table::{FileRows, Leaf};

/// The fewest files in a batch from which the weight of the remaining files is extrapolated.
const SAMPLE_FILES: usize = 256;

pub(super) struct CacheFill {
    /// The leaves whose statistics must be cached. `leaves` has every leaf of the table.
    needed: Vec<Leaf>,
    leaves: Vec<Arc<Leaf>>,
    allowance: usize,
    pub memory: Arc<Reservation>,
    pub found: Mutex<PackedFiles>,
}

#[derive(Default)]
pub(super) struct PackedFiles {
    pub chunks: Vec<Chunk>,
    bytes: [usize; 2],
    extent: FileTotals,
    /// How many files of the checkpoint are yet to come.
    expected: u64,
    /// Set once the table is seen not to fit: its least cache weight, and its estimated totals.
    pub excess: Option<(usize, FileTotals)>,
}

impl CacheFill {
    pub(super) fn new(definition: &Definition, needed: &[Leaf], budget: &Budget) -> Self {
        Self {
            needed: needed.to_vec(),
            leaves: Leaf::all(definition.schema.physical.fields())
                .into_iter()
                .map(Arc::new)
                .collect(),
            allowance: budget.cache_allowance(),
            memory: Arc::new(budget.reserve("Weir file cache", usize::MAX)),
            found: Mutex::default(),
        }
    }
}

impl ReplaySink for CacheFill {
    fn stats(&self) -> StatsRequest<'_> {
        StatsRequest { json: false, leaves: Some(&self.needed), others: true }
    }

    fn expect(&self, files: u64) {
        self.found.lock().expected += files;
    }

    async fn take(&self, files: RecordBatch) -> Result<()> {
        pause().await;
        let files = batch::select(&files, !FileRows(&files).removed().values())?;
        let count = files.num_rows();
        if count == 0 {
            return Ok(());
        }
        let chunk = Chunk::try_new(&files, &self.leaves, &self.memory).ok();
        let stats = chunk
            .as_ref()
            .map_or_else(|| Ok(FileRows(&files).stats_of(&[])), |chunk| chunk.stats(&[]));
        let extent = FileTotals::of(&files, &stats?.num_records, 0..count);

        let mut found = self.found.lock();
        found.expected = found.expected.saturating_sub(count as u64);
        found.extent.add(extent, 1.0);
        let (to_come, bytes) =
            (found.expected as f64 / count as f64, chunk.as_ref().map_or([0; 2], Chunk::bytes));
        found.bytes = [0, 1].map(|at| found.bytes[at] + bytes[at]);
        let foreseen = if count < SAMPLE_FILES { 0.0 } else { to_come };
        let whole = weight(found.bytes) + (weight(bytes) as f64 * foreseen) as usize;
        if let Some(chunk) = chunk.filter(|_| whole <= self.allowance) {
            found.chunks.push(chunk);
            return Ok(());
        }
        let mut all = found.extent;
        all.add(extent, to_come);
        found.excess = Some((whole, all));
        resources_err!("a table's files are too many to cache")
    }
}
