//! `ALTER TABLE`, in the forms that Spark has.

use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::ColumnDef;
use itertools::Itertools;

use super::columns::{to_column, to_delta_type};
use super::planner::SqlPlanner;
use crate::delta::protocol::alter::{Alteration, ColumnChange, FieldPath, NewColumn};
use crate::delta::protocol::features::DELETION_VECTORS;
use crate::delta::protocol::properties;
use crate::dml::COUNT;
use crate::error::{bail, in_table};
use crate::maintain::{Purge, Step};
use crate::provider::{Table, Write};
use crate::sql::functions::MaintenanceCall;
use crate::sql::parse::{AlterAction, AlterTable};

impl AlterTable {
    /// The plans to run, one after another.
    pub(crate) async fn plan(self, planner: &SqlPlanner) -> Result<Vec<LogicalPlan>> {
        let Some(table) = planner.table_or_path(&self.name).await? else {
            bail!(NotFound, "{} is not the name of a Delta table; attach it first", self.name);
        };
        let new_column = |(parent, column): (FieldPath, ColumnDef)| {
            let (field, checks) = to_column(column, planner)?;
            if !checks.is_empty() {
                bail!(InvalidInput, "add the column '{}', and then ADD CONSTRAINT", field.name);
            }
            Ok(NewColumn { parent, field })
        };
        let name_table = |error| in_table(error, table.log.name());
        let alteration = match self.action {
            AlterAction::Ready(alteration) => alteration,
            AlterAction::DropFeature { name, truncates_history } => {
                return drop_feature(&name, truncates_history, &table).map_err(name_table);
            }
            AlterAction::Add { columns, if_not_exists } => {
                let columns = columns.into_iter().map(new_column).try_collect();
                Alteration::AddColumns { columns: columns.map_err(name_table)?, if_not_exists }
            }
            AlterAction::Retype(path, kind) => {
                let kind = to_delta_type(&kind, &path.join("."), planner).map_err(name_table)?;
                Alteration::Change(path, ColumnChange::Type(kind))
            }
        };
        Ok(vec![Write::Alter(alteration).into_plan(&table, COUNT)?])
    }
}

/// Switches deletion vectors off, rewrites the files that have one, and lowers the protocol. The
/// checkpoints on each side of that spare older readers the commits that they would misread.
fn drop_feature(name: &str, truncates_history: bool, table: &Table) -> Result<Vec<LogicalPlan>> {
    if !name.eq_ignore_ascii_case(DELETION_VECTORS) {
        bail!(Unsupported, "Weir can drop only {DELETION_VECTORS}; drop {name} with Spark");
    } else if truncates_history {
        bail!(Unsupported, "leave out TRUNCATE HISTORY, and then call lake_erase for that");
    } else if !table.last_seen().definition.protocol.supports(DELETION_VECTORS) {
        bail!(NotFound, "it does not have {DELETION_VECTORS}; DESCRIBE DETAIL lists its features");
    }
    let off = vec![(properties::DELETION_VECTORS.to_owned(), "false".to_owned())];
    Ok(vec![
        Write::Alter(Alteration::Set(off)).into_plan(table, COUNT)?,
        MaintenanceCall::purging(Purge::Files, &[Step::Rewrite, Step::Checkpoint])
            .into_plan(table)?,
        Write::Alter(Alteration::DropDeletionVectors).into_plan(table, COUNT)?,
        MaintenanceCall::purging(Purge::No, &[Step::Checkpoint]).into_plan(table)?,
    ])
}
