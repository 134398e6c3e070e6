//! `lake_health`: the maintenance that a table needs, judged from its log.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;

use super::compact::{Policy, Select};
use crate::engine::exec::{Batches, Emitter, Operator, Run, produce};
use crate::table::{ReplayExec, TableSnapshot};

const COUNTS: [&str; 8] = [
    "version",
    "files",
    "small_files",
    "live_rows",
    "deleted_rows",
    "size_bytes",
    "reclaimable_bytes",
    "commits_since_checkpoint",
];

/// Returns one row of counts and advice. It runs the same [`Select`] as maintenance, in the same
/// memory, so it advises a rewrite exactly when maintenance would find files to rewrite.
pub(crate) struct HealthExec {
    snapshot: Arc<TableSnapshot>,
    /// The table's name as the caller wrote it.
    name: String,
}

impl HealthExec {
    pub(crate) fn plan(snapshot: Arc<TableSnapshot>, name: &str) -> Arc<dyn ExecutionPlan> {
        let files = ReplayExec::of(&snapshot).over(vec![]);
        Self { snapshot, name: name.to_owned() }.over(vec![files])
    }

    pub(crate) fn report_schema() -> SchemaRef {
        let counts = COUNTS.map(|name| Field::new(name, DataType::UInt64, name == "live_rows"));
        Arc::new(Schema::new([&counts[..], &[Field::new("advice", DataType::Utf8, true)]].concat()))
    }

    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        let TableSnapshot { version, definition, index, .. } = &*self.snapshot;
        let policy = Policy::of(&**definition)?;
        let (totals, rewrite_plan) =
            Select::new(&policy, &self.snapshot, &run).run(run.input(0)?).await?;
        let (load, backlog) = (rewrite_plan.load(0..usize::MAX).await?, totals.backlog);
        let (commits, checkpoint_reason) = index.checkpoint_need(&run.budget).await?;

        let mut findings = vec![];
        let files_are =
            |count| if count == 1 { "1 file is".to_owned() } else { format!("{count} files are") };
        if load.due > 0 {
            let whose = if load.due == 1 { "its" } else { "their" };
            findings.push((
                "lake_rewrite_deletes",
                format!("{} due a rewrite for {whose} deleted rows", files_are(load.due)),
            ));
        }
        if load.compacted > 0 {
            let fault = if policy.order.is_some() { "small or not clustered" } else { "small" };
            findings.push(("lake_compact", format!("{} {fault}", files_are(load.compacted))));
        }
        findings.extend(checkpoint_reason.map(|reason| ("lake_checkpoint", reason)));
        let function = match &findings[..] {
            // Unlike `lake_rewrite_deletes`, `lake_maintain` uses the table's cap on deleted rows.
            [("lake_rewrite_deletes", _)] if policy.max_pending.is_some() => "lake_maintain",
            // Iceberg's checkpoint step covers no commits, and has no function of its own.
            [("lake_checkpoint", _)] if commits == 0 => "lake_maintain",
            [(function, _)] => function,
            _ => "lake_maintain",
        };
        let name = self.name.replace('\'', "''");
        let reasons: Vec<_> = findings.iter().map(|(_, reason)| &**reason).collect();
        let advice = format!("{}; run SELECT * FROM {function}('{name}')", reasons.join(", and "));

        let live_rows = totals.stored_rows.saturating_sub(backlog.deleted_rows);
        let counts = [
            Some(*version),
            Some(totals.files),
            Some(totals.small_files),
            (!totals.lacks_counts).then_some(live_rows),
            Some(backlog.deleted_rows),
            Some(backlog.bytes),
            Some(backlog.deleted_bytes),
            Some(commits),
        ];
        let mut columns =
            counts.map(|count| Arc::new(UInt64Array::from(vec![count])) as ArrayRef).to_vec();
        columns.push(Arc::new(StringArray::from(vec![(!findings.is_empty()).then_some(advice)])));
        output.emit(RecordBatch::try_new(Self::report_schema(), columns)?).await
    }
}

impl Operator for HealthExec {
    const NAME: &'static str = "WeirHealthExec";

    fn schema(&self) -> SchemaRef {
        Self::report_schema()
    }

    fn table(&self) -> Option<&str> {
        Some(self.snapshot.store.name())
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|output| self.run(run, output))])
    }

    fn details(&self) -> String {
        format!("table={}", self.snapshot.store.name())
    }
}
