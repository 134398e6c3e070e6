//! The new rows of `INSERT … REPLACE WHERE`, which must be among those that it replaces.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;

use super::pipeline::{Pipeline, nullable};
use crate::dml::exec::WriteExec;
use crate::dml::expr::{Check, Planner, Rules, Scopes, by_name, columns_of, used_in};
use crate::engine::exec::Operator;
use crate::table::{Rule, TableDefinition};

pub(super) struct Replacement<'a> {
    source: Arc<dyn ExecutionPlan>,
    rules: Rules,
    /// Adds the answers to the condition's subqueries.
    joins: Pipeline<'a>,
    condition: Rules,
}

impl<'a> Replacement<'a> {
    pub(crate) async fn plan(
        rows: LogicalPlan,
        condition: &Expr,
        as_written: &str,
        scopes: &Scopes,
        planner: Planner<'a>,
    ) -> Result<Self> {
        let source = planner.query(by_name(rows, &*scopes.table)?).await?;
        let own = scopes.target.iter().take(scopes.table.schema().logical.fields().len());
        let mut joins = Pipeline::new(planner, &nullable(own)?, "source")?;
        let rule = Rule { name: "REPLACE WHERE".to_owned(), sql: as_written.to_owned() };
        let shown = used_in(&scopes.target, &columns_of([condition])?);
        let condition = joins.lower_subqueries(condition.clone()).await?;
        let check = Check { rule, condition: planner.predicate(condition, &joins.schema)?, shown };
        let condition = Rules::only(Some(check), scopes.table.schema().unchecked());
        Ok(Self { source, rules: Rules::try_new(&*scopes.table, planner)?, joins, condition })
    }

    /// Plans `rows → rules → join → check → write`.
    pub(crate) fn write(
        self,
        definition: &Arc<dyn TableDefinition>,
        has_feed: bool,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let rows = self.joins.plan(self.rules.always_over(self.source))?;
        let rows = self.condition.over(rows);
        Ok(WriteExec { definition: Arc::clone(definition), has_feed }.over(vec![rows]))
    }
}
