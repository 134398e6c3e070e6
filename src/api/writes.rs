//! Opening a table, and writing to it without SQL.

use std::fmt;
use std::num::NonZeroU32;
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{SchemaRef, UInt64Type};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::{TableReference, internal_datafusion_err};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::prelude::{DataFrame, SessionContext};
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use crate::delta::log::keyed;
use crate::dml::{Change, ChangeKind, Clause, MergeAction, When};
use crate::engine::memory::Budget;
use crate::error::in_table;
use crate::provider::{Table, Target, Write};
use crate::settings::{Attempts, Settings};
use crate::sql::open_table;
use crate::storage::StoreOptions;
use crate::table::{CommitOptions, Report};

impl Table {
    /// Opens the Delta table at a path or URL. A URL is reached through the session's object store
    /// for it, or else through one that is made from the environment.
    ///
    /// This reads the table's protocol and schema, and none of its list of files.
    pub async fn open(context: &SessionContext, location: &str) -> Result<Self> {
        Self::load(&context.state(), location).await
    }

    /// Like [`Self::open`], with options for the store, as `OPTIONS` gives them in SQL.
    pub async fn open_with(
        context: &SessionContext,
        location: &str,
        options: Vec<(String, String)>,
    ) -> Result<Self> {
        Self::load_with(&context.state(), location, &StoreOptions(options)).await
    }

    /// The session's table of this name or, if it has none, the table at this path or URL. The table
    /// functions find theirs in the same way.
    pub async fn find(context: &SessionContext, name: &str) -> Result<Self> {
        open_table(&context.state(), name).await
    }

    /// The table's path or URL.
    pub fn location(&self) -> &str {
        self.log.name()
    }

    /// The version that an application last recorded with a write, from which it can resume.
    pub async fn app_version(&self, context: &SessionContext, app_id: &str) -> Result<Option<i64>> {
        let budget = Budget::of_session(&context.copied_config(), &context.runtime_env());
        let snapshot = self.log.latest(&budget).await?;
        let found = keyed::app_versions(&snapshot, &[app_id], &budget).await;
        Ok(found.map_err(|error| in_table(error, self.location()))?.remove(app_id))
    }

    /// Appends a stream in one commit, when awaited.
    ///
    /// Columns are matched by name and cast to the table's types. One that the stream lacks gets
    /// its default, and one that the table lacks is an error unless the
    /// [schema is merged](Append::with_merge_schema). Rows keep their order within each file.
    ///
    /// ```
    /// use datafusion_weir::Table;
    /// use datafusion_weir::datafusion::prelude::SessionContext;
    ///
    /// # #[tokio::main]
    /// # async fn main() -> datafusion_weir::datafusion::error::Result<()> {
    /// # let folder = tempfile::tempdir()?;
    /// # let location = folder.path().to_str().unwrap();
    /// # let context = SessionContext::new();
    /// # datafusion_weir::register(&context)?;
    /// # let create = format!("CREATE TABLE t (id BIGINT) LOCATION '{location}'");
    /// # datafusion_weir::sql(&context, &create).await?;
    /// let table = Table::open(&context, location).await?;
    /// let rows = context.sql("SELECT value AS id FROM range(10)").await?.execute_stream().await?;
    /// let result = table.append(&context, rows).with_app_version("loader", 7).await?;
    /// assert_eq!((result.version, result.rows_inserted), (1, 10));
    /// assert_eq!(table.app_version(&context, "loader").await?, Some(7));
    /// # Ok(())
    /// # }
    /// ```
    pub fn append(&self, context: &SessionContext, rows: SendableRecordBatchStream) -> Append {
        Append::new(Target::Delta(self.clone()), context, rows)
    }

    /// Starts a merge of `source` into the table. Add its clauses, and then await it.
    ///
    /// Expressions call the table `target`, and the frame `source`.
    pub fn merge(&self, source: DataFrame, on: Expr) -> Merge {
        Merge::new(Target::Delta(self.clone()), source, on)
    }
}

/// What a write did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct WriteResult {
    /// The version that it committed or, if it had nothing to change, the version that it read.
    pub version: u64,
    /// The rows that it added.
    pub rows_inserted: u64,
    /// The rows that it changed.
    pub rows_updated: u64,
    /// The rows that it removed.
    pub rows_deleted: u64,
    /// The rows that it wrote again, unchanged, because they shared a file with changed ones.
    pub rows_copied: u64,
    /// The data files that it wrote.
    pub files_added: u64,
    /// The data files that it took out of the table.
    pub files_removed: u64,
    /// Whether it did nothing, because the table already had its application versions.
    pub skipped: bool,
}

pub(super) const REPORT: Report = &[
    ("version", |done| done.version),
    ("rows_inserted", |done| done.rows.inserted),
    ("rows_updated", |done| done.rows.updated),
    ("rows_deleted", |done| done.rows.deleted),
    ("rows_copied", |done| done.rows.copied),
    ("files_added", |done| done.files.added),
    ("files_removed", |done| done.files.removed()),
    ("skipped", |done| done.is_skipped.into()),
];

impl WriteResult {
    /// Runs a write whose result is one row of [`REPORT`].
    pub(super) async fn of(write: DataFrame) -> Result<Self> {
        let batches = write.collect().await?;
        let row =
            batches.first().ok_or_else(|| internal_datafusion_err!("a write returned no row"))?;
        let count = |name: &str| row[name].as_primitive::<UInt64Type>().value(0);
        Ok(Self {
            version: count("version"),
            rows_inserted: count("rows_inserted"),
            rows_updated: count("rows_updated"),
            rows_deleted: count("rows_deleted"),
            rows_copied: count("rows_copied"),
            files_added: count("files_added"),
            files_removed: count("files_removed"),
            skipped: count("skipped") != 0,
        })
    }
}

/// What an append and a merge share: the table, and a session copy with this write's settings.
#[derive(Debug)]
struct WriteCall {
    table: Target,
    state: SessionState,
    options: CommitOptions,
}

impl WriteCall {
    fn new(table: Target, state: SessionState) -> Self {
        Self { table, state, options: CommitOptions::default() }
    }

    fn set(&mut self, change: impl FnOnce(&mut Settings)) {
        Settings::change(self.state.config_mut().options_mut(), change);
    }

    async fn run(self, write: impl FnOnce() -> Result<Write>) -> Result<WriteResult> {
        let table = match self.table {
            // An Iceberg table's provider keeps the columns that it was made with.
            table @ Target::Iceberg(..) => table.newest(&self.state).await?.fixed(),
            delta => delta,
        };
        let write = write().map_err(|error| in_table(error, table.name()))?;
        let plan = table.plan_with(write, REPORT, Some(self.options))?;
        WriteResult::of(DataFrame::new(self.state, plan)).await
    }
}

/// The options that every write takes, in place of the session's `lake.*` settings.
macro_rules! write_options {
    () => {
        /// Keeps this text in the table's history with the commit.
        pub fn with_commit_message(mut self, message: impl Into<String>) -> Self {
            self.call.set(|settings| settings.commit_message = message.into());
            self
        }

        /// Records an application's version with the commit, so that the write is safe to repeat.
        ///
        /// If the table has that version or a later one, the write is
        /// [skipped](WriteResult::skipped) and its rows are not read. Call this once for each of
        /// several ids; it is then an error if the table has some of their versions but not all.
        /// The session's `lake.app_version` is for SQL, and does not apply here.
        pub fn with_app_version(mut self, app_id: impl Into<String>, version: i64) -> Self {
            self.call.options.app_versions.0.insert(app_id.into(), version);
            self
        }

        /// Whether to add to the table the columns and nested fields that it lacks.
        pub fn with_merge_schema(mut self, enabled: bool) -> Self {
            self.call.set(|settings| settings.merge_schema = enabled);
            self
        }

        /// How many times to try to commit while other writers get there first.
        pub fn with_max_commit_attempts(mut self, attempts: NonZeroU32) -> Self {
            self.call.set(|settings| settings.max_commit_attempts = Attempts(attempts.get()));
            self
        }

        /// Whether to write a checkpoint after the commit, if the table's interval calls for one.
        pub fn with_auto_checkpoint(mut self, enabled: bool) -> Self {
            self.call.set(|settings| settings.auto_checkpoint = enabled);
            self
        }
    };
}

/// An append, from [`Table::append`].
#[must_use = "an append does nothing until it is awaited"]
pub struct Append {
    call: WriteCall,
    rows: SendableRecordBatchStream,
}

impl Append {
    pub(super) fn new(
        table: Target,
        context: &SessionContext,
        rows: SendableRecordBatchStream,
    ) -> Self {
        Self { call: WriteCall::new(table, context.state()), rows }
    }

    write_options!();
}

impl fmt::Debug for Append {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Append").field("table", &self.call.table).finish_non_exhaustive()
    }
}

impl IntoFuture for Append {
    type Output = Result<WriteResult>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let write = || {
            let schema = self.rows.schema();
            let rows = Mutex::new(Some(self.rows));
            let rows = Arc::new(OneShotPartition { schema: Arc::clone(&schema), rows });
            let source = provider_as_source(Arc::new(StreamingTable::try_new(schema, vec![rows])?));
            Ok(Write::Append(LogicalPlanBuilder::scan("rows", source, None)?.build()?))
        };
        let mut call = self.call;
        // Round-robin repartitioning would lose the batches' order, and gain nothing.
        call.state.config_mut().options_mut().optimizer.enable_round_robin_repartition = false;
        call.run(write).boxed()
    }
}

/// The caller's stream, as the partition of a `StreamingTable` that can be executed only once.
struct OneShotPartition {
    schema: SchemaRef,
    rows: Mutex<Option<SendableRecordBatchStream>>,
}

impl PartitionStream for OneShotPartition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        self.rows.lock().take().unwrap_or_else(|| {
            let error =
                futures::stream::iter([Err(internal_datafusion_err!("a stream was read twice"))]);
            Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), error))
        })
    }
}

impl fmt::Debug for OneShotPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OneShotPartition").field("schema", &self.schema).finish_non_exhaustive()
    }
}

/// A merge, from [`Table::merge`]. A row gets the first clause of its kind whose condition holds.
#[derive(Debug)]
#[must_use = "a merge does nothing until it is awaited"]
pub struct Merge {
    call: WriteCall,
    source: LogicalPlan,
    on: Expr,
    clauses: Vec<Clause>,
}

impl Merge {
    pub(super) fn new(table: Target, source: DataFrame, on: Expr) -> Self {
        let (state, source) = source.into_parts();
        Self { call: WriteCall::new(table, state), source, on, clauses: vec![] }
    }

    /// Updates or deletes a target row that has a source row.
    pub fn when_matched(self, condition: Option<Expr>, action: MergeAction) -> Self {
        self.when(When::Matched, condition, action)
    }

    /// Inserts for a source row that has no target row.
    pub fn when_not_matched(self, condition: Option<Expr>, action: MergeAction) -> Self {
        self.when(When::NotMatched, condition, action)
    }

    /// Updates or deletes a target row that has no source row.
    pub fn when_not_matched_by_source(self, condition: Option<Expr>, action: MergeAction) -> Self {
        self.when(When::NotMatchedBySource, condition, action)
    }

    fn when(mut self, when: When, condition: Option<Expr>, action: MergeAction) -> Self {
        self.clauses.push(Clause { when, condition, action });
        self
    }

    write_options!();
}

impl IntoFuture for Merge {
    type Output = Result<WriteResult>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { call, source, on, clauses } = self;
        let write = || {
            let source = Some(LogicalPlanBuilder::from(source).alias("source")?.build()?);
            let target = TableReference::bare("target");
            Ok(Write::Change(Change { kind: ChangeKind::Merge, target, source, on, clauses }))
        };
        call.run(write).boxed()
    }
}
