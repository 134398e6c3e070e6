//! The plans of statements that create an Iceberg table, or change its rows.

use std::sync::Arc;

use datafusion::common::{Column, internal_datafusion_err, internal_err};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use futures::FutureExt;

use super::deferred::Deferred;
use super::iceberg::{IcebergProvider, Origin};
use super::inputs::Inputs;
use super::write::Write;
use crate::dml::{COUNT, ChangeKind, Insert, plan_truncate};
use crate::engine::exec::Plan;
use crate::error::in_table;
use crate::iceberg::{AsOf, CatalogTable, CommitExec, MetadataFile, Replan, for_statement};
use crate::table::{CommitOptions, Effect, PlannedWrite, Report, TableSnapshot, report_schema};

impl IcebergProvider {
    /// The logical plan of a write to this table, which returns one row of `report`.
    pub(super) fn plan_write(
        self,
        write: Write,
        report: Report,
        options: Option<CommitOptions>,
    ) -> Result<LogicalPlan> {
        let names = report.iter().map(|(name, _)| Column::new_unqualified(*name)).collect();
        let plan = move |state| self.plan_commit(write, state, report, options);
        Deferred::new(report_schema(report), plan).into_plan("weir_write", names)
    }

    /// Plans a write against the current snapshot, with the means to do so again against a later one.
    pub(crate) async fn plan_commit(
        self,
        write: Write,
        state: SessionState,
        report: Report,
        options: Option<CommitOptions>,
    ) -> Result<Plan> {
        let table = self
            .in_catalog()
            .cloned()
            .ok_or_else(|| internal_datafusion_err!("it has no catalog"))?;
        let (current, options) =
            (self.current(&state).await?, options.or_else(|| CommitOptions::of(&state)));
        // Two executions of this plan may each lose a race, and `inputs` serves one planner at a time.
        let inputs = Inputs::try_new(state, current.store(), matches!(write, Write::Change(_)))?;
        let shared = Arc::new((self, write, tokio::sync::Mutex::new(inputs)));
        let replan: Replan = Box::new(move |current| {
            let shared = Arc::clone(&shared);
            async move {
                let (table, write, inputs) = &*shared;
                let planned =
                    table.plan_against(current, write.clone(), &*inputs.lock().await).await;
                planned.map_err(|error| in_table(error, table.store().name()))
            }
            .boxed()
        });
        CommitExec::plan(&table, replan(current).await?, report, Some(replan), options)
    }

    async fn plan_against(
        &self,
        current: Arc<MetadataFile>,
        write: Write,
        inputs: &Inputs,
    ) -> Result<(PlannedWrite, Arc<TableSnapshot>)> {
        let (base, planner) = (self.snapshot_in(&current)?, inputs.planner_at(&current));
        let (insert, rows) = match write {
            Write::Append(rows) => (Insert::append(&base)?, rows),
            Write::Overwrite(rows) => (Insert::overwrite(&base)?, rows),
            Write::Truncate => return Ok((plan_truncate(&base)?, base)),
            Write::Change(change) => {
                let statement = match change.kind {
                    ChangeKind::Delete | ChangeKind::Replace => "delete",
                    ChangeKind::Update => "update",
                    ChangeKind::Merge => "merge",
                };
                let (base, source) = (
                    for_statement(&base, statement)?,
                    provider_as_source(Arc::new(self.clone().unpinned())),
                );
                let whole_table =
                    LogicalPlanBuilder::scan(change.target.clone(), source, None)?.build()?;
                return Ok((change.plan(whole_table, &base, planner).await?, base));
            }
            _ => return internal_err!("only a Delta table takes this write"),
        };
        let rows = planner.semantics.analyze(rows)?;
        Ok((insert.making_room_for(&rows, planner)?.plan(Some(rows), planner).await?, base))
    }
}

/// The plan that commits a table which its catalog has staged, with any analyzed `rows`.
pub(crate) async fn plan_iceberg_creation(
    table: &Arc<CatalogTable>,
    rows: Option<LogicalPlan>,
    state: SessionState,
) -> Result<Plan> {
    let staged = IcebergProvider::try_new(
        Origin::Catalog(Arc::clone(table)),
        table.last_seen(),
        AsOf::Current,
    )?;
    let (base, options) = (staged.planned, CommitOptions::of(&state));
    base.definition.check_write(Effect::APPEND)?;
    let inputs = Inputs::try_new(state, &base.store, false)?;
    let planner = inputs.planner(None);
    let insert = Insert::create(Arc::clone(&base.definition), None, rows.is_some(), planner)?;
    CommitExec::plan(table, (insert.plan(rows, planner).await?, base), COUNT, None, options)
}
