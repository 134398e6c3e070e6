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
use crate::provider::{Table, Target, Write};
use crate::sql::functions::MaintenanceCall;
use crate::sql::parse::{AlterAction, AlterTable};

impl AlterTable {
    /// The plans to run on a Delta table, one after another.
    pub(crate) fn plan(self, table: &Table, planner: &SqlPlanner) -> Result<Vec<LogicalPlan>> {
        let plans = match &self.action {
            AlterAction::DropFeature { name, truncates_history } => {
                drop_feature(name, *truncates_history, table)
            }
            _ => self
                .into_alteration(planner)
                .and_then(|own| Ok(vec![Write::Alter(own).into_plan(table, COUNT)?])),
        };
        plans.map_err(|error| in_table(error, table.log.name()))
    }

    /// Plans the types of its columns.
    pub(super) fn into_alteration(self, planner: &SqlPlanner) -> Result<Alteration> {
        let new_column = |(parent, column): (FieldPath, ColumnDef)| {
            let (field, checks) = to_column(column, planner)?;
            if !checks.is_empty() {
                bail!(InvalidInput, "add the column '{}', and then ADD CONSTRAINT", field.name);
            }
            Ok(NewColumn { parent, field })
        };
        Ok(match self.action {
            AlterAction::Ready(alteration) => alteration,
            AlterAction::DropFeature { .. } => {
                bail!(Unsupported, "only a Delta table has features to drop")
            }
            AlterAction::Add { columns, if_not_exists } => Alteration::AddColumns {
                columns: columns.into_iter().map(new_column).try_collect()?,
                if_not_exists,
            },
            AlterAction::Retype(path, kind) => {
                let kind = to_delta_type(&kind, &path.join("."), planner)?;
                Alteration::Change(path, ColumnChange::Type(kind))
            }
        })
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
            .into_plan(Target::Delta(table.clone()))?,
        Write::Alter(Alteration::DropDeletionVectors).into_plan(table, COUNT)?,
        MaintenanceCall::purging(Purge::No, &[Step::Checkpoint])
            .into_plan(Target::Delta(table.clone()))?,
    ])
}
