//! A statement that writes to an existing table.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::Column;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::ExecutionPlan;

use super::deferred::Deferred;
use super::inputs::Inputs;
use super::table::Table;
use crate::delta::commands::{plan_adoption, plan_alteration, plan_restore};
use crate::delta::commit::{Replan, Work};
use crate::delta::log::{Log, Snapshot};
use crate::delta::protocol::alter::Alteration;
use crate::delta::protocol::definition::Definition;
use crate::dml::{Change, Insert, Planner, plan_truncate};
use crate::error::in_table;
use crate::maintain::with_upkeep;
use crate::storage::FileSet;
use crate::table::{CommitOptions, Footprint, Report, report_schema};

/// A statement that writes to an existing table. Its query's columns match the table's by name.
#[derive(Debug, Clone)]
pub(crate) enum Write {
    Append(LogicalPlan),
    Overwrite(LogicalPlan),
    Replace(Arc<Definition>, Option<LogicalPlan>),
    Change(Change),
    Truncate,
    Alter(Alteration),
    Restore(Arc<Snapshot>),
    Adopt(Arc<FileSet>),
}

impl Write {
    /// The logical plan of this statement, which returns one row of `report`.
    pub(crate) fn into_plan(self, table: &Table, report: Report) -> Result<LogicalPlan> {
        self.into_plan_with(table, report, None)
    }

    /// Like [`Self::into_plan`]. Any `options` take the place of the statement's.
    pub(crate) fn into_plan_with(
        self,
        table: &Table,
        report: Report,
        options: Option<CommitOptions>,
    ) -> Result<LogicalPlan> {
        let names = report.iter().map(|(name, _)| Column::new_unqualified(*name)).collect();
        let (table, planned) = (table.clone(), table.schema());
        let plan = move |state: SessionState| async move {
            table.check_schema(&planned, &table.schema())?;
            self.plan(&table.log, &table.snapshot(&state).await?, state, report, options).await
        };
        Deferred::new(report_schema(report), plan).into_plan("weir_write", names)
    }

    /// Plans the statement against `base`, with the means to do so again against a later version.
    pub(crate) async fn plan(
        self,
        log: &Arc<Log>,
        base: &Arc<Snapshot>,
        state: SessionState,
        report: Report,
        options: Option<CommitOptions>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let base = &base.in_zone(state.config_options())?;
        let options = options.or_else(|| CommitOptions::of(&state));
        let changes_rows = !matches!(self, Self::Alter(_) | Self::Restore(_) | Self::Adopt(_));
        let inputs = Inputs::try_new(state, &log.store, matches!(self, Self::Change(_)))?;
        let work = self.clone().work(log, base, inputs.planner(Some(base)), None).await;
        let work = work.map_err(|error| in_table(error, log.name()))?;
        let definition = Arc::clone(&work.transaction.definition);
        // The commit keeps the files of a blind overwrite, so it must keep their new columns too.
        let is_blind_overwrite = work.transaction.footprint == Footprint::BlindOverwrite;
        let written = is_blind_overwrite.then(|| Arc::clone(&definition));
        // Two executions of this plan may each lose a race, and `inputs` serves one planner at a time.
        let (own_log, inputs) = (Arc::clone(log), Arc::new(tokio::sync::Mutex::new(inputs)));
        let replan = Replan::new(move |base| async move {
            let inputs = inputs.lock().await;
            self.work(&own_log, &base, inputs.planner(Some(&base)), written).await
        });
        let commit = work.commit(report, Some(replan), options);
        Ok(match changes_rows {
            true => with_upkeep(commit, Arc::clone(log) as _, &*definition, log.name()),
            false => commit,
        })
    }

    /// Plans one attempt. If an earlier attempt's files are kept, `written` is their definition.
    async fn work(
        self,
        log: &Arc<Log>,
        base: &Arc<Snapshot>,
        planner: Planner<'_>,
        written: Option<Arc<Definition>>,
    ) -> Result<Work> {
        let (table, work) = (&base.to_table(), |write| Work::of(write, log, Some(base)));
        let (mut insert, rows) = match self {
            Self::Append(rows) => {
                let rows = planner.semantics.analyze(rows)?;
                (Insert::append(table)?.making_room_for(&rows, planner)?, Some(rows))
            }
            Self::Overwrite(rows) => {
                let rows = planner.semantics.analyze(rows)?;
                (Insert::overwrite(table)?.making_room_for(&rows, planner)?, Some(rows))
            }
            Self::Replace(definition, rows) => {
                let old = Some(Arc::clone(table));
                (Insert::create(definition, old, rows.is_some(), planner)?, rows)
            }
            Self::Change(change) => {
                let provider = Table::new(Arc::clone(log), Arc::clone(base));
                let source = provider_as_source(Arc::new(provider));
                let whole_table =
                    LogicalPlanBuilder::scan(change.target.clone(), source, None)?.build()?;
                return work(change.plan(whole_table, table, planner).await?);
            }
            Self::Truncate => return work(plan_truncate(table)?),
            Self::Alter(alteration) => return plan_alteration(alteration, log, base, planner),
            Self::Restore(earlier) => return plan_restore(earlier, log, base),
            Self::Adopt(files) => return plan_adoption(files, log, base),
        };
        let rows = rows.filter(|_| written.is_none());
        insert.definition = written.map_or(insert.definition, |own| own as _);
        work(insert.plan(rows, planner).await?)
    }
}
