//! INSERT, INSERT OVERWRITE and CREATE TABLE AS.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;

use crate::delta::commit::Work;
use crate::delta::log::{Log, ReplayExec, Snapshot};
use crate::delta::protocol::definition::Definition;
use crate::delta::protocol::features::Effect;
use crate::delta::transaction::{Footprint, Operation, Transaction};
use crate::dml::exec::{WriteExec, plan_removal};
use crate::dml::expr::{Planner, Rules, by_name, check_default};
use crate::engine::exec::Operator;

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
        planner: Planner,
    ) -> Result<Self> {
        (0..definition.schema.logical.fields().len())
            .try_for_each(|c| check_default(&definition, c, planner))?;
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

    /// Adds to the table the columns of analyzed `rows` that it lacks, if the session asks for that.
    pub(crate) fn making_room_for(self, rows: &LogicalPlan, planner: Planner) -> Result<Self> {
        if planner.merges_schema()
            && let Some(evolved) = self.transaction.definition.evolved(rows.schema().fields())?
        {
            return Ok(self.with_definition(Arc::new(evolved)));
        }
        Ok(self)
    }

    pub(crate) fn with_definition(self, definition: Arc<Definition>) -> Self {
        Self { transaction: self.transaction.with_definition(definition), ..self }
    }

    /// Plans `rows → rules → write`. The rows' columns are matched by name. They are *blind* if
    /// they did not come from the table, and so can never be stale.
    pub(crate) async fn plan(
        self,
        rows: Option<LogicalPlan>,
        planner: Planner<'_>,
    ) -> Result<Work> {
        let table = &self.transaction.definition;
        let rules = Rules::try_new(table, planner)?;
        let rows = match rows {
            Some(rows) => Some(planner.query(by_name(rows, table)?).await?),
            None => None,
        };
        let footprint = match (!planner.queries.read_target(), &self.replaces) {
            (false, _) => Footprint::Query,
            (true, Some(_)) => Footprint::BlindOverwrite,
            (true, None) if self.transaction.creates() => Footprint::Query,
            (true, None) => Footprint::BlindAppend,
        };
        let transaction = Arc::new(self.transaction.with_footprint(footprint));
        let write = WriteExec { definition: Arc::clone(&transaction.definition), has_feed: false };
        let write = rows.map(|rows| write.over(vec![rules.over(rows)]));
        let remove = self.replaces.map(|base| plan_removal(ReplayExec::of(&base), false));
        Ok(Work { transaction, inputs: write.into_iter().chain(remove).collect() })
    }
}

fn write_operation(name: &'static str, mode: &str, definition: &Definition) -> Operation {
    let partition_by = serde_json::json!(definition.metadata.partition_columns).to_string();
    Operation { name, parameters: vec![("mode", mode.to_owned()), ("partitionBy", partition_by)] }
}
