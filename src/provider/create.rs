//! A statement that makes a table, or gives one a new definition and new rows.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

use super::deferred::Deferred;
use super::inputs::Inputs;
use super::write::Write;
use crate::delta::commands::{CLONE_REPORT, plan_clone};
use crate::delta::commit::Work;
use crate::delta::log::{Log, Snapshot};
use crate::delta::protocol::definition::Definition;
use crate::dml::{COUNT, Insert};
use crate::error::in_table;
use crate::iceberg::TableFolder;
use crate::table::{CommitOptions, report_schema};

const HIDES_TABLE: &str =
    "vacuuming a Delta table there would delete its files; choose another location";

/// The plan that commits a definition, and any analyzed `rows`, in place of an `existing` table or as
/// a new one.
pub(crate) fn plan_creation(
    log: Arc<Log>,
    existing: Option<Arc<Snapshot>>,
    definition: Arc<Definition>,
    rows: Option<LogicalPlan>,
    options: Option<CommitOptions>,
) -> Result<LogicalPlan> {
    let report = options.as_ref().and_then(|options| options.report).unwrap_or(COUNT);
    let plan = move |state: SessionState| async move {
        if let Some(base) = existing {
            return Write::Replace(definition, rows)
                .plan(&log, &base, state, report, options)
                .await;
        }
        TableFolder::check_none(&log.store, HIDES_TABLE).await?;
        let options = options.or_else(|| CommitOptions::of(&state));
        let inputs = Inputs::try_new(state, &log.store, false)?;
        let planner = inputs.planner(None);
        let work = async {
            let insert = Insert::create(definition, None, rows.is_some(), planner)?;
            Work::of(insert.plan(rows, planner).await?, &log, None)
        };
        Ok(work.await.map_err(|error| in_table(error, log.name()))?.commit(report, None, options))
    };
    let names = report.iter().map(|(name, _)| Column::new_unqualified(*name)).collect();
    Deferred::new(report_schema(report), plan).into_plan("weir_write", names)
}

/// The plan that makes the table of `log` as a clone of `source`.
pub(crate) fn plan_cloning(
    source: Arc<Snapshot>,
    is_deep: bool,
    definition: Arc<Definition>,
    log: Arc<Log>,
) -> Result<LogicalPlan> {
    let plan = move |state: SessionState| async move {
        TableFolder::check_none(&log.store, HIDES_TABLE).await?;
        let work = plan_clone(source, is_deep, definition, &log)
            .map_err(|error| in_table(error, log.name()))?;
        Ok(work.commit(CLONE_REPORT, None, CommitOptions::of(&state)))
    };
    let names = CLONE_REPORT.iter().map(|(name, _)| Column::new_unqualified(*name)).collect();
    Deferred::new(report_schema(CLONE_REPORT), plan).into_plan("weir_write", names)
}
