//! A table at one version, and the stream of its files.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::scalar::ScalarValue;
use roaring::RoaringTreemap;

use super::definition::TableDefinition;
use super::file::FileAction;
use super::file_rows;
use super::stats::{FileStats, Leaf};
use crate::engine::exec::{Batches, Emitter, Meter, Operator, Run, detail, produce};
use crate::engine::memory::Budget;
use crate::storage::Store;

/// The number of a commit. Each is greater than the one before.
pub(crate) type Version = u64;

/// A version of a table. Its `definition` may have more columns than the version itself has.
#[derive(Debug)]
pub(crate) struct TableSnapshot {
    pub store: Arc<Store>,
    pub version: Version,
    pub definition: Arc<dyn TableDefinition>,
    pub index: Arc<dyn FileIndex>,
}

impl TableSnapshot {
    /// This snapshot with the row tracking columns, if the table tracks rows.
    pub(crate) fn with_row_ids(self: &Arc<Self>) -> Result<Arc<Self>> {
        self.definition.tracked().map_or_else(|| Ok(Arc::clone(self)), |own| self.index.under(own))
    }

    /// The positions of a file's deleted rows.
    pub(crate) async fn deleted_rows(
        &self,
        file: &FileAction,
        budget: &Budget,
    ) -> Result<RoaringTreemap> {
        self.definition.deleted_rows(&self.store, file, budget).await
    }
}

/// A format's record of the files of one version. One that is only scanned needs only `list`.
#[async_trait]
pub(crate) trait FileIndex: Any + fmt::Debug + Send + Sync {
    /// Emits the file rows that `request` asks for, within the run's budget. Under a commit of the
    /// same table, it also records what was read.
    async fn list(
        self: Arc<Self>,
        request: Arc<ReplayExec>,
        run: Run,
        output: Emitter,
    ) -> Result<()>;

    /// What is known, at little cost, of the files that a filter keeps. If the query is hurried,
    /// as by a limit, this must not read the whole index.
    async fn summarize(
        self: Arc<Self>,
        _filter: Option<&dyn FileFilter>,
        _leaves: &[Leaf],
        _is_hurried: bool,
        _budget: &Budget,
    ) -> Option<FileSummary> {
        None
    }

    /// The same files, read under a definition that was derived from this version's.
    fn under(&self, _definition: Arc<dyn TableDefinition>) -> Result<Arc<TableSnapshot>> {
        internal_err!("these files can only be scanned")
    }

    /// A later version, which is known to have the same definition.
    async fn later(&self, _version: Version) -> Result<Arc<TableSnapshot>> {
        internal_err!("these files can only be scanned")
    }

    /// How many commits no checkpoint covers, and any reason to run the checkpoint step.
    async fn checkpoint_need(&self, _: &Budget) -> Result<(u64, Option<String>)> {
        internal_err!("these files can only be scanned")
    }

    /// The path in the table's folder of a file that only this version has.
    #[cfg(feature = "distributed")]
    fn landmark(&self) -> Option<String> {
        None
    }
}

/// Estimates for the optimizer.
pub(crate) struct FileSummary {
    pub live_rows: Option<f64>,
    /// The least and greatest value of each leaf that was asked for, or nulls. `None` if the summary
    /// is only extrapolated from some files, and so ignores the filter.
    pub bounds: Option<Vec<[ScalarValue; 2]>>,
}

/// Chooses among live files while they are listed.
pub(crate) trait FileFilter: fmt::Display + Send + Sync {
    /// The leaf columns whose statistics the filter needs, or `None` if it needs no statistics.
    fn leaves(&self) -> Option<&[Leaf]> {
        None
    }

    /// Leaves, each with the only values that the filter wants there, apart from null.
    fn wanted_values(&self) -> Vec<(Leaf, ArrayRef)> {
        vec![]
    }

    /// Which of `files` to keep.
    fn keep(&self, files: &RecordBatch) -> Result<BooleanBuffer>;

    /// The same, where calling `stats` gives the files' statistics for the filter's leaves.
    fn keep_by(
        &self,
        files: &RecordBatch,
        _stats: &dyn Fn() -> Result<FileStats>,
    ) -> Result<BooleanBuffer> {
        self.keep(files)
    }
}

/// Produces a row for each live file of a snapshot, in no fixed order. Its [`FileIndex`] does the
/// work, and dropping the stream stops that.
pub(crate) struct ReplayExec {
    pub snapshot: Arc<TableSnapshot>,
    /// Whether to output each file's full statistics. They are most of its bytes.
    pub stats: bool,
    /// Without `stats`, the leaves that the output's statistics must have, besides the row count.
    pub summary: Option<Vec<Leaf>>,
    /// Whether to produce the tombstones too.
    pub tombstones: bool,
    pub filter: Option<Arc<dyn FileFilter>>,
    /// Whether the replay finds a statement's target files, rather than serving a user's query.
    pub is_target: bool,
}

impl ReplayExec {
    /// The live files, with their statistics.
    pub(crate) fn of(snapshot: &Arc<TableSnapshot>) -> Self {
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
        Ok(vec![meter.counting(
            produce(|output| Arc::clone(&self.snapshot.index).list(self, run, output)),
            Meter::add_files,
        )])
    }

    fn details(&self) -> String {
        let prune = detail("prune", self.filter.as_ref().map(|filter| format!("[{filter}]")));
        format!("table={}, version={}{prune}", self.snapshot.store.name(), self.snapshot.version)
    }
}
