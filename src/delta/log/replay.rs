//! Replaying the log as a stream of file rows.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_plan::metrics::Count;

use super::cache::CachedFiles;
use super::checkpoint::StatsRequest;
use super::pass::{ReplayPass, ReplaySink};
use super::reads::ReadSet;
use super::snapshot::Snapshot;
use crate::delta::protocol::file_rows;
use crate::delta::protocol::file_rows::FileRows;
use crate::delta::protocol::stats::{FileStats, Leaf, ParsedStats};
use crate::engine::exec::{Batches, Emitter, InSpool, Meter, Operator, Run, produce};
use crate::engine::memory::batch;

/// Chooses among live files while the log is replayed.
pub(crate) trait FileFilter: fmt::Display + Send + Sync {
    /// The leaf columns whose statistics the filter needs, or `None` if it needs no statistics.
    fn leaves(&self) -> Option<&[Leaf]> {
        None
    }

    /// Which of `files` to keep. Calling `stats` gives their statistics for the filter's leaves.
    fn keep_by(
        &self,
        files: &RecordBatch,
        stats: &dyn Fn() -> Result<FileStats>,
    ) -> Result<BooleanBuffer>;

    fn keep(&self, files: &RecordBatch) -> Result<BooleanBuffer> {
        self.keep_by(files, &|| Ok(FileRows(files).stats_of(self.leaves().unwrap_or_default())))
    }
}

/// Produces a row for each live file of a snapshot, in no fixed order.
///
/// # Algorithm
///
/// Commits are read newest first. The first action seen for a `(path, deletion vector)` key
/// decides it, and the key goes into a set. Then the checkpoint's row groups stream past that set
/// in parallel, each filtered in the task that decoded it. Dropping the stream stops the replay.
///
/// Only the statistics that are needed are read, from the checkpoint's `stats_parsed` if possible.
/// Unless full statistics are needed, the log of a [cached](CachedFiles) table is not read at all.
///
/// # When memory runs out
///
/// The set holds at most a quarter of the memory limit. When it is refused memory, it stops
/// growing. Every later action that it does not decide goes through a stable external sort by key,
/// which leaves the newest action of each key first.
pub(crate) struct ReplayExec {
    pub snapshot: Arc<Snapshot>,
    /// Whether to output each file's full statistics. They are most of a checkpoint's bytes.
    pub stats: bool,
    /// Without `stats`, the leaves that the output's statistics must have, besides `numRecords`.
    pub summary: Option<Vec<Leaf>>,
    /// Whether to produce the tombstones too.
    pub tombstones: bool,
    pub filter: Option<Arc<dyn FileFilter>>,
    /// Whether the replay finds a statement's target files, rather than serving a user's query.
    pub is_target: bool,
}

impl ReplayExec {
    /// The live files, with their statistics.
    pub(crate) fn of(snapshot: &Arc<Snapshot>) -> Self {
        let snapshot = Arc::clone(snapshot);
        Self {
            snapshot,
            stats: true,
            summary: None,
            tombstones: false,
            filter: None,
            is_target: false,
        }
    }

    async fn run(self: Arc<Self>, run: Run, emitter: Emitter) -> Result<()> {
        let filter = self.filter.as_ref().and_then(|filter| filter.leaves());
        let leaves = [filter, self.summary.as_deref()].into_iter().flatten().map(<[_]>::to_vec);
        // A target's replay always has a read set. A query has one only if it runs under a commit.
        let reads = if self.is_target { Some(run.given::<ReadSet>()?) } else { run.extension() };
        if let Some(spool) = run.extension::<InSpool>()
            && reads.as_ref().is_some_and(|reads| reads.base_of(&self).is_some())
        {
            spool.note_read_of_target(self.snapshot.version());
        }
        let reads = reads.filter(|reads| reads.watch(&self));
        let output = ReplayOutput {
            leaves: leaves.reduce(|some, more| [some, more].concat()),
            reads,
            files_seen: run.counter("files_seen"),
            files_pruned: run.counter("files_pruned"),
            replay: Arc::clone(&self),
            emitter,
        };
        let leaves = output.leaves.as_deref().unwrap_or_default();
        let may_use_cache = !self.stats && !self.tombstones && output.reads.is_none();
        match may_use_cache.then(|| self.snapshot.cached_files(leaves, &run.budget)).flatten() {
            Some(cached) => output.take_cached(cached, run.counter("files_cached")).await,
            None => ReplayPass::new(&self.snapshot, output, &run.budget).run().await,
        }
    }
}

struct ReplayOutput {
    replay: Arc<ReplayExec>,
    /// The leaves that the replay's filter and its `summary` need.
    leaves: Option<Vec<Leaf>>,
    emitter: Emitter,
    reads: Option<Arc<ReadSet>>,
    files_seen: Count,
    files_pruned: Count,
}

impl ReplayOutput {
    async fn take_cached(&self, cached: CachedFiles, files_cached: Count) -> Result<()> {
        for chunk in cached.0 {
            let (files, filter) = (chunk.files()?, self.replay.filter.as_deref());
            let keep = chunk.keep(&files, filter)?;
            files_cached.add(keep.len());
            self.files_seen.add(keep.len());
            self.files_pruned.add(keep.len() - keep.count_set_bits());
            let mut kept = batch::select(&files, keep.clone())?;
            if let Some(summary) = self.replay.summary.as_ref().filter(|_| kept.num_rows() > 0) {
                kept = self.summarize(&kept, chunk.stats(summary)?.select(keep)?)?;
            }
            self.emitter.emit(kept).await?;
        }
        Ok(())
    }

    /// Sets the files' `stats` column to JSON of only `numRecords` and the `summary` leaves.
    fn summarize(&self, files: &RecordBatch, stats: FileStats) -> Result<RecordBatch> {
        let leaves = ParsedStats(self.replay.summary.clone().unwrap_or_default());
        let physical = self.replay.snapshot.definition.schema.physical.fields();
        let mut columns = files.columns().to_vec();
        columns[file_rows::STATS] = Arc::new(leaves.to_json(stats, physical)?);
        Ok(RecordBatch::try_new(files.schema(), columns)?)
    }
}

impl ReplaySink for ReplayOutput {
    fn stats(&self) -> StatsRequest<'_> {
        // A read set needs `numRecords` from the JSON, to estimate the bytes of deleted rows.
        let json = self.replay.stats || (self.reads.is_some() && self.leaves.is_some());
        StatsRequest { json, leaves: self.leaves.as_deref(), others: false }
    }

    fn wants_tombstones(&self) -> bool {
        self.replay.tombstones
    }

    fn prune(&self, files: RecordBatch) -> Result<RecordBatch> {
        let Some(filter) = self.replay.filter.as_ref().filter(|_| files.num_rows() > 0) else {
            return Ok(files);
        };
        let kept = batch::select(&files, filter.keep(&files)?)?;
        self.files_seen.add(files.num_rows() - kept.num_rows());
        self.files_pruned.add(files.num_rows() - kept.num_rows());
        // A few survivors would otherwise keep whole pages of statistics alive.
        batch::compact(kept)
    }

    async fn take(&self, mut files: RecordBatch) -> Result<()> {
        if !self.replay.tombstones {
            files = batch::select(&files, !FileRows(&files).removed().values())?;
        }
        self.reads.iter().for_each(|reads| reads.meet(&self.replay, &files));
        let mut files = self.prune(files)?;
        self.files_seen.add(files.num_rows());
        self.reads.iter().try_for_each(|reads| reads.record(&files))?;
        if FileRows(&files).typed_stats().is_some() {
            if let Some(summary) = self.replay.summary.as_ref().filter(|_| !self.stats().json) {
                files = self.summarize(&files, FileRows(&files).stats_of(summary))?;
            }
            files.remove_column(files.num_columns() - 1);
        }
        self.emitter.emit(files).await
    }
}

impl Operator for ReplayExec {
    const NAME: &'static str = "WeirReplayExec";

    fn schema(&self) -> SchemaRef {
        file_rows::schema()
    }

    fn table(&self) -> Option<&str> {
        Some(self.snapshot.store.name())
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let meter = run.meter("replay", self.snapshot.store.name());
        Ok(vec![meter.counting(produce(|output| self.run(run, output)), Meter::add_files)])
    }
}

impl fmt::Display for ReplayExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "table={}, version={}", self.snapshot.store.name(), self.snapshot.version())?;
        self.filter.iter().try_for_each(|filter| write!(f, ", prune=[{filter}]"))
    }
}
