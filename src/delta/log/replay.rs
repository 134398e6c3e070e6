//! Replaying the log as a stream of file rows.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::physical_plan::metrics::Count;

use super::cache::CachedFiles;
use super::checkpoint::StatsRequest;
use super::pass::{ReplayPass, ReplaySink};
use super::reads::ReadSet;
use super::snapshot::Snapshot;
use crate::delta::protocol::stats::ParsedStats;
use crate::engine::exec::{Emitter, InSpool, Run};
use crate::engine::memory::batch;
use crate::table::{FileRows, FileStats, Leaf, ReplayExec, file_rows};

/// Emits the file rows that a [`ReplayExec`] asks for.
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
pub(super) async fn run(
    snapshot: &Arc<Snapshot>,
    replay: Arc<ReplayExec>,
    run: Run,
    emitter: Emitter,
) -> Result<()> {
    let filter = replay.filter.as_ref().and_then(|filter| filter.leaves());
    let leaves = [filter, replay.summary.as_deref()].into_iter().flatten().map(<[_]>::to_vec);
    // A target's replay always has a read set. A query has one only if it runs under a commit.
    let reads = if replay.is_target { Some(run.given::<ReadSet>()?) } else { run.extension() };
    if let Some(spool) = run.extension::<InSpool>()
        && reads.as_ref().is_some_and(|reads| reads.base_of(&replay).is_some())
    {
        spool.note_read_of_target(snapshot.version());
    }
    let reads = reads.filter(|reads| reads.register(&replay));
    let output = ReplayOutput {
        leaves: leaves.reduce(|some, more| [some, more].concat()),
        reads,
        files_seen: run.counter("files_seen"),
        files_pruned: run.counter("files_pruned"),
        replay: Arc::clone(&replay),
        emitter,
    };
    let leaves = output.leaves.as_deref().unwrap_or_default();
    let may_use_cache = !replay.stats && !replay.tombstones && output.reads.is_none();
    let cached = || snapshot.cache.get(snapshot.version(), leaves, &run.budget);
    match may_use_cache.then(cached).flatten() {
        Some(cached) => output.take_cached(cached, run.counter("files_cached")).await,
        None => ReplayPass::new(snapshot, output, &run.budget).run_checked().await,
    }
}

/// Prunes the files that a replay finds, records them in the read set, and emits them.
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
        for chunk in cached.chunks {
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
        let physical = self.replay.snapshot.definition.schema().physical.fields();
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
        self.reads.iter().for_each(|reads| reads.count_backlog(&self.replay, &files));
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
