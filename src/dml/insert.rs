//! INSERT, INSERT OVERWRITE and CREATE TABLE AS.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;

use super::Planner;
use super::remove::Remove;
use crate::exec::{Batches, Operator, Run, produce};
use crate::log::{Log, Replay, Snapshot};
use crate::protocol::definition::Definition;
use crate::protocol::features::Effect;
use crate::protocol::file_rows;
use crate::txn::{Footprint, Operation, Transaction, Work};
use crate::write::{Arrival, Writer};

/// A statement that adds rows, and perhaps takes the place of all that were there.
pub(crate) struct Insert {
    transaction: Transaction,
    replaces: Option<Arc<Snapshot>>,
}

impl Insert {
    pub(crate) fn append(log: &Arc<Log>, base: &Arc<Snapshot>) -> Result<Self> {
        let operation = write_operation("WRITE", "Append", &base.definition);
        let transaction = Transaction::begin(log, base, operation, Effect::APPEND)?;
        Ok(Self { transaction, replaces: None })
    }

    pub(crate) fn overwrite(log: &Arc<Log>, base: &Arc<Snapshot>) -> Result<Self> {
        let operation = write_operation("WRITE", "Overwrite", &base.definition);
        let transaction = Transaction::begin(log, base, operation, Effect::REPLACE)?;
        Ok(Self { transaction, replaces: Some(Arc::clone(base)) })
    }

    /// Defines a table, in place of the snapshot that it `replaces` if there is one.
    pub(crate) fn create(
        log: &Arc<Log>,
        definition: Arc<Definition>,
        replaces: Option<Arc<Snapshot>>,
        has_query: bool,
    ) -> Result<Self> {
        let (name, mode) = match (&replaces, has_query) {
            (None, false) => ("CREATE TABLE", "ErrorIfExists"),
            (None, true) => ("CREATE TABLE AS SELECT", "ErrorIfExists"),
            (Some(_), false) => ("CREATE OR REPLACE TABLE", "Overwrite"),
            (Some(_), true) => ("CREATE OR REPLACE TABLE AS SELECT", "Overwrite"),
        };
        let operation = write_operation(name, mode, &definition);
        let transaction = match &replaces {
            None => Transaction::create(log, definition, operation),
            Some(base) => Transaction::begin(log, base, operation, Effect::DELETE)?
                .with_definition(definition),
        };
        let transaction = if has_query { transaction } else { transaction.without_app_versions() };
        Ok(Self { transaction, replaces })
    }

    /// Plans `rows → write`. The rows have the table's columns and logical types. They are *blind*
    /// if they did not come from the table, and so can never be stale.
    pub(crate) async fn plan(
        self,
        rows: Option<LogicalPlan>,
        planner: Planner<'_>,
    ) -> Result<Work> {
        let rows = match rows {
            Some(rows) => Some(planner.query(rows).await?),
            None => None,
        };
        let footprint = match (!planner.queries.read_target(), &self.replaces) {
            (false, _) => Footprint::Query,
            (true, Some(_)) => Footprint::BlindOverwrite,
            (true, None) if self.transaction.creates() => Footprint::Query,
            (true, None) => Footprint::BlindAppend,
        };
        let transaction = Arc::new(self.transaction.with_footprint(footprint));
        let write =
            rows.map(|rows| Write { transaction: Arc::clone(&transaction) }.over(vec![rows]));
        let remove = self.replaces.map(|base| {
            let files = Replay { stats: false, ..Replay::of(&base) }.over(vec![]);
            Remove { counted_in: None }.over(vec![files])
        });
        Ok(Work { transaction, inputs: write.into_iter().chain(remove).collect() })
    }
}

fn write_operation(name: &'static str, mode: &str, definition: &Definition) -> Operation {
    let partition_by = serde_json::json!(definition.metadata.partition_columns).to_string();
    Operation { name, parameters: vec![("mode", mode.to_owned()), ("partitionBy", partition_by)] }
}

/// Writes its input to new data files, and produces their `add` actions. See [`Writer`] for what
/// it holds. An input with one partition keeps its order in each file.
struct Write {
    transaction: Arc<Transaction>,
}

impl Operator for Write {
    const NAME: &'static str = "WeirWriteExec";

    fn schema(&self) -> SchemaRef {
        file_rows::schema()
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![produce(|actions| async move {
            let definition = &self.transaction.definition;
            let writer = Writer::try_new(definition, Arrival::Changes, &run, actions)?;
            let rows = writer.write_all(run.input(0)?).await?;
            self.transaction.count(|done| done.rows_inserted += rows);
            Ok(())
        })])
    }
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns = &self.transaction.definition.metadata.partition_columns;
        write!(f, "partition_by=[{}]", columns.join(", "))
    }
}
