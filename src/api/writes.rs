//! Opening a table, and writing to it without SQL.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{SchemaRef, UInt64Type};
use datafusion::catalog::TableProvider;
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

use crate::dml::{Change, ChangeKind, Clause, When, by_name};
use crate::error::in_table;
use crate::settings::Settings;
use crate::sql::Write;
use crate::txn::Report;
use crate::{MergeAction, Table};

impl Table {
    /// Opens the Delta table at a path, or at a URL whose object store the session has.
    ///
    /// This reads the table's protocol and schema, and none of its list of files.
    pub async fn open(context: &SessionContext, location: &str) -> Result<Self> {
        Self::load(&context.state(), location).await
    }

    /// The table's path or URL.
    pub fn location(&self) -> &str {
        self.log.name()
    }

    /// Appends a stream in one commit, when awaited.
    ///
    /// Columns are matched by name and cast to the table's types. One that the stream lacks is
    /// null, and one that the table lacks is an error. Rows keep their order within each file.
    pub fn append(&self, context: &SessionContext, rows: SendableRecordBatchStream) -> Append {
        Append { call: Call { table: self.clone(), state: context.state() }, rows }
    }

    /// Starts a merge of `source` into the table. Add its clauses, and then await it.
    ///
    /// Expressions call the table `target`, and the frame `source`.
    pub fn merge(&self, source: DataFrame, on: Expr) -> Merge {
        let (state, source) = source.into_parts();
        Merge { call: Call { table: self.clone(), state }, source, on, clauses: vec![] }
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
}

const REPORT: Report = &[
    ("version", |done| done.version),
    ("rows_inserted", |done| done.rows_inserted),
    ("rows_updated", |done| done.rows_updated),
    ("rows_deleted", |done| done.rows_deleted),
];

/// A table, and a copy of the session whose settings are one write's alone.
struct Call {
    table: Table,
    state: SessionState,
}

impl Call {
    fn set(&mut self, change: impl FnOnce(&mut Settings)) {
        Settings::change(self.state.config_mut().options_mut(), change);
    }

    async fn run(self, write: impl FnOnce(&Table) -> Result<Write>) -> Result<WriteResult> {
        let table = &self.table;
        let write = write(table).map_err(|error| in_table(error, table.location()))?;
        let batches = DataFrame::new(self.state, write.into_plan(table, REPORT)?).collect().await?;
        let row =
            batches.first().ok_or_else(|| internal_datafusion_err!("a write returned no row"))?;
        let [version, rows_inserted, rows_updated, rows_deleted] =
            std::array::from_fn(|at| row.column(at).as_primitive::<UInt64Type>().value(0));
        Ok(WriteResult { version, rows_inserted, rows_updated, rows_deleted })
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
    call: Call,
    rows: SendableRecordBatchStream,
}

impl Append {
    write_options!();
}

impl IntoFuture for Append {
    type Output = Result<WriteResult>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let write = |table: &Table| {
            let schema = self.rows.schema();
            let rows =
                Arc::new(Once { schema: Arc::clone(&schema), rows: Mutex::new(Some(self.rows)) });
            let source = provider_as_source(Arc::new(StreamingTable::try_new(schema, vec![rows])?));
            let scan = LogicalPlanBuilder::scan("rows", source, None)?;
            let values = by_name(scan.schema(), &table.schema())?;
            Ok(Write::Append(scan.project(values)?.build()?))
        };
        let mut call = self.call;
        // Dealing the batches out among partitions would lose their order, and gain nothing.
        call.state.config_mut().options_mut().optimizer.enable_round_robin_repartition = false;
        call.run(write).boxed()
    }
}

/// A stream as a table that can be read once.
struct Once {
    schema: SchemaRef,
    rows: Mutex<Option<SendableRecordBatchStream>>,
}

impl PartitionStream for Once {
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

impl fmt::Debug for Once {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Once").field("schema", &self.schema).finish_non_exhaustive()
    }
}

/// A merge, from [`Table::merge`]. A row gets the first clause of its kind whose condition holds.
#[must_use = "a merge does nothing until it is awaited"]
pub struct Merge {
    call: Call,
    source: LogicalPlan,
    on: Expr,
    clauses: Vec<Clause>,
}

impl Merge {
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
        let write = |_: &Table| {
            let source = Some(LogicalPlanBuilder::from(source).alias("source")?.build()?);
            let target = TableReference::bare("target");
            Ok(Write::Change(Change { kind: ChangeKind::Merge, target, source, on, clauses }))
        };
        call.run(write).boxed()
    }
}
