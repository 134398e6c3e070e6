//! INSERT, INSERT OVERWRITE and CREATE TABLE AS.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;

use crate::dml::exec::{WriteExec, plan_removal};
use crate::dml::expr::{Planner, Rules, by_name, check_default};
use crate::engine::exec::{Operator, distributed};
use crate::table::{
    Effect, Footprint, Operation, PlannedWrite, ReplayExec, TableDefinition, TableSnapshot,
};

/// A statement that adds rows, and perhaps takes the place of all that were there.
pub(crate) struct Insert {
    /// What the new files conform to.
    pub definition: Arc<dyn TableDefinition>,
    operation: Operation,
    replaces: Option<Arc<TableSnapshot>>,
    creates: bool,
    has_query: bool,
}

impl Insert {
    pub(crate) fn append(base: &Arc<TableSnapshot>) -> Result<Self> {
        base.definition.check_write(Effect::APPEND)?;
        Ok(Self::new("WRITE", "Append", Arc::clone(&base.definition), None))
    }

    pub(crate) fn overwrite(base: &Arc<TableSnapshot>) -> Result<Self> {
        base.definition.check_write(Effect::REPLACE)?;
        Ok(Self::new("WRITE", "Overwrite", Arc::clone(&base.definition), Some(Arc::clone(base))))
    }

    fn new(
        name: &'static str,
        mode: &str,
        definition: Arc<dyn TableDefinition>,
        replaces: Option<Arc<TableSnapshot>>,
    ) -> Self {
        let partition_by = serde_json::json!(definition.schema().partition_names()).to_string();
        let parameters = vec![("mode", mode.to_owned()), ("partitionBy", partition_by)];
        Self {
            definition,
            operation: Operation { name, parameters },
            replaces,
            creates: false,
            has_query: true,
        }
    }

    /// Defines a table, in place of the snapshot that it `replaces` if there is one.
    pub(crate) fn create(
        definition: Arc<dyn TableDefinition>,
        replaces: Option<Arc<TableSnapshot>>,
        has_query: bool,
        planner: Planner,
    ) -> Result<Self> {
        (0..definition.schema().logical.fields().len())
            .try_for_each(|c| check_default(&*definition, c, planner))?;
        let (name, mode) = match (&replaces, has_query) {
            (None, false) => ("CREATE TABLE", "ErrorIfExists"),
            (None, true) => ("CREATE TABLE AS SELECT", "ErrorIfExists"),
            (Some(_), false) => ("CREATE OR REPLACE TABLE", "Overwrite"),
            (Some(_), true) => ("CREATE OR REPLACE TABLE AS SELECT", "Overwrite"),
        };
        replaces.iter().try_for_each(|base| base.definition.check_write(Effect::DELETE))?;
        Ok(Self {
            creates: replaces.is_none(),
            has_query,
            ..Self::new(name, mode, definition, replaces)
        })
    }

    /// Adds to the table the columns of analyzed `rows` that it lacks, if the session asks for that.
    pub(crate) fn making_room_for(self, rows: &LogicalPlan, planner: Planner) -> Result<Self> {
        let evolved =
            planner.merges_schema().then(|| self.definition.evolved(rows.schema().fields()));
        Ok(Self { definition: evolved.transpose()?.flatten().unwrap_or(self.definition), ..self })
    }

    /// Plans `rows → rules → write`. The rows' columns are matched by name. They are *blind* if
    /// they did not come from the table, and so can never be stale.
    pub(crate) async fn plan(
        self,
        rows: Option<LogicalPlan>,
        planner: Planner<'_>,
    ) -> Result<PlannedWrite> {
        let table = &*self.definition;
        let rules = Rules::try_new(table, planner)?;
        let rows = match rows {
            Some(rows) => Some(planner.query(by_name(rows, table)?).await?),
            None => None,
        };
        let footprint = match (!planner.queries.read_target(), &self.replaces) {
            (false, _) => Footprint::Query,
            (true, Some(_)) => Footprint::BlindOverwrite,
            (true, None) if self.creates => Footprint::Query,
            (true, None) => Footprint::BlindAppend,
        };
        let takes_app_versions = self.has_query;
        let write = WriteExec { definition: Arc::clone(&self.definition), has_feed: false };
        let write = rows.map(|rows| write.over(vec![rules.over(rows)]));
        let write = write.map(|write| distributed(write, planner.state.config())).transpose()?;
        let Self { definition, operation, replaces, .. } = self;
        let remove = replaces.map(|base| plan_removal(ReplayExec::of(&base), false));
        let inputs = write.into_iter().chain(remove).collect();
        Ok(PlannedWrite { definition, operation, footprint, takes_app_versions, inputs })
    }
}
