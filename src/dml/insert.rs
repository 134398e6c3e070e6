//! INSERT, INSERT OVERWRITE and CREATE TABLE AS.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;

use super::remove::Remove;
use crate::exec::{Batches, Operator, Run, produce};
use crate::log::{Log, Replay, Snapshot};
use crate::protocol::definition::Definition;
use crate::protocol::features::Effect;
use crate::protocol::file_rows;
use crate::txn::{Operation, Report, Transaction};
use crate::write::{Arrival, Writer};

/// A statement that adds rows, and perhaps takes the place of all that were there.
pub(crate) struct Insert {
    transaction: Transaction,
    replaces: Option<Arc<Snapshot>>,
}

impl Insert {
    /// An append is *blind* if its rows did not come from the table, and so can never be stale.
    pub(crate) fn append(log: &Arc<Log>, base: &Arc<Snapshot>, is_blind: bool) -> Result<Self> {
        let operation = write_operation("WRITE", "Append", &base.definition);
        let transaction = Transaction::begin(log, base, operation, Effect::APPEND)?;
        Ok(Self { transaction: transaction.with_blind_append(is_blind), replaces: None })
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
        Ok(Self { transaction, replaces })
    }

    /// Plans `rows → write → commit`. The rows have the table's columns and logical types.
    pub(crate) fn plan(
        self,
        rows: Option<Arc<dyn ExecutionPlan>>,
        report: Report,
    ) -> Arc<dyn ExecutionPlan> {
        let transaction = Arc::new(self.transaction);
        let write =
            rows.map(|rows| Write { transaction: Arc::clone(&transaction) }.over(vec![rows]));
        let remove = self.replaces.map(|base| {
            let files = Replay { stats: false, ..Replay::of(&base) }.over(vec![]);
            Remove { counted_in: None }.over(vec![files])
        });
        transaction.commit(write.into_iter().chain(remove).collect(), report)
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
            let Transaction { log, definition, .. } = &*self.transaction;
            let writer =
                Writer::try_new(&log.store, definition, Arrival::Changes, &run.budget, actions)?;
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
