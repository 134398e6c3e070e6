//! Maintaining a table without SQL.

use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::time::Duration;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{Float64Type, UInt64Type};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::prelude::{DataFrame, SessionContext};
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::error::{error, in_table};
use crate::maintain::Step;
use crate::provider::{Table, Target};
use crate::sql::{Filter, MaintenanceCall};

impl Table {
    /// Runs maintenance when awaited, as `lake_maintain` does. It changes none of the table's rows.
    ///
    /// ```
    /// use datafusion_weir::datafusion::prelude::SessionContext;
    /// use datafusion_weir::{Step, Table};
    ///
    /// # #[tokio::main]
    /// # async fn main() -> datafusion_weir::datafusion::error::Result<()> {
    /// # let folder = tempfile::tempdir()?;
    /// # let location = folder.path().to_str().unwrap();
    /// # let context = SessionContext::new();
    /// # datafusion_weir::register(&context)?;
    /// # let create = format!("CREATE TABLE t LOCATION '{location}' AS SELECT 1 AS id");
    /// # datafusion_weir::sql(&context, &create).await?;
    /// # context.sql("INSERT INTO t VALUES (2)").await?.collect().await?;
    /// let table = Table::open(&context, location).await?;
    /// let done = table.maintain(&context).with_steps([Step::Compact, Step::Vacuum]).await?;
    /// assert_eq!((done[0].step, done[0].files, done[0].files_written), (Step::Compact, 2, 1));
    /// # Ok(())
    /// # }
    /// ```
    pub fn maintain(&self, context: &SessionContext) -> Maintain {
        Maintain::new(Target::Delta(self.clone()), context)
    }
}

/// Maintenance, from [`Table::maintain`]. It gives a result for each step.
#[derive(Debug)]
#[must_use = "maintenance does nothing until it is awaited"]
pub struct Maintain {
    table: Target,
    state: SessionState,
    call: MaintenanceCall,
}

/// What one step of maintenance did, or in a dry run would do.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepResult {
    /// Which step it was.
    pub step: Step,
    /// How long it took.
    pub time: Duration,
    /// The files that it rewrote or deleted.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// The files that it wrote: none in a dry run.
    pub files_written: u64,
    /// Their size.
    pub bytes_written: u64,
    /// The deleted rows that the table's files held before it.
    pub deleted_rows_before: u64,
    /// The deleted rows that the table's files hold after it.
    pub deleted_rows_after: u64,
    /// What it left undone and why, or that there was nothing to do.
    pub note: Option<String>,
}

impl Maintain {
    pub(super) fn new(table: Target, context: &SessionContext) -> Self {
        Self { table, state: context.state(), call: MaintenanceCall::of_all() }
    }

    /// Runs only these steps, in the usual order.
    pub fn with_steps(mut self, steps: impl IntoIterator<Item = Step>) -> Self {
        self.call.steps = BTreeSet::from_iter(steps).into_iter().collect();
        self
    }

    /// The size of the files to write, in place of the table's `delta.targetFileSize`.
    pub fn with_target_size(mut self, bytes: NonZeroU64) -> Self {
        self.call.target_size = Some(bytes.get());
        self
    }

    /// The share of a file's rows, from 0 to 1, that must be deleted for it to be rewritten.
    pub fn with_threshold(mut self, share: f64) -> Self {
        self.call.threshold = Some(share);
        self
    }

    /// Rewrites and compacts only the partitions that a condition in SQL chooses.
    pub fn with_filter(mut self, condition: impl Into<String>) -> Self {
        self.call.filter = Some(Filter::Text(condition.into()));
        self
    }

    /// Rewrites at most so many files.
    pub fn with_max_files(mut self, files: NonZeroU64) -> Self {
        self.call.max_files = Some(files.get());
        self
    }

    /// Commits what is done and stops, once this has passed.
    pub fn with_max_time(mut self, time: Duration) -> Self {
        self.call.max_time = Some(time);
        self
    }

    /// Has vacuum keep files for this long. Less than the table's own retention is an error.
    pub fn with_retention(mut self, time: Duration) -> Self {
        self.call.retention.asked = Some(time);
        self
    }

    /// Whether only to say what would be done.
    pub fn with_dry_run(mut self, is_dry: bool) -> Self {
        self.call.is_dry = is_dry;
        self
    }

    async fn run(self) -> Result<Vec<StepResult>> {
        let Self { table, state, call } = self;
        if let Some(share) = call.threshold.filter(|share| !(0.0..=1.0).contains(share)) {
            let cause = error!(InvalidInput, "the threshold must be between 0 and 1, not {share}");
            return Err(in_table(cause, table.name()));
        }
        let steps = call.steps.clone();
        if steps.is_empty() {
            return Ok(vec![]);
        }
        let batches = DataFrame::new(state, call.into_plan(table)?).collect().await?;
        let rows = batches
            .iter()
            .flat_map(|batch| (0..batch.num_rows()).map(move |at| batch.slice(at, 1)));
        Ok(steps.into_iter().zip(rows).map(|(step, row)| StepResult::new(step, &row)).collect())
    }
}

impl IntoFuture for Maintain {
    type Output = Result<Vec<StepResult>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.run().boxed()
    }
}

impl StepResult {
    fn new(step: Step, row: &RecordBatch) -> Self {
        let count = |name: &str| row[name].as_primitive::<UInt64Type>().iter().flatten().sum();
        Self {
            step,
            time: Duration::from_secs_f64(row["seconds"].as_primitive::<Float64Type>().value(0)),
            files: count("files"),
            bytes: count("bytes"),
            files_written: count("files_written"),
            bytes_written: count("bytes_written"),
            deleted_rows_before: count("deleted_rows_before"),
            deleted_rows_after: count("deleted_rows_after"),
            note: row["note"].as_string::<i32>().iter().flatten().next().map(str::to_owned),
        }
    }
}
