//! Planning VALUES with each cell as it was written.
//!
//! DataFusion casts the cells to a type of its own choosing, or to the types of the table that an
//! INSERT writes, however deep in its query the list is.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{Query, SetExpr, TableFactor};

use crate::semantics::untyped_values;

#[derive(Debug)]
pub(crate) struct ValuesLists;

impl RelationPlanner for ValuesLists {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let (mut subquery, alias) = match relation {
            TableFactor::Derived { subquery, alias, sample: None, .. } if is_list(&subquery) => {
                (subquery, alias)
            }
            other => return Ok(RelationPlanning::Original(Box::new(other))),
        };
        let (no_columns, mut rows) = (DFSchema::empty(), vec![]);
        if let SetExpr::Values(list) = &mut *subquery.body {
            for row in std::mem::take(&mut list.rows) {
                let cells =
                    row.content.into_iter().map(|cell| context.sql_to_expr(cell, &no_columns));
                rows.push(cells.collect::<Result<_>>()?);
            }
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(untyped_values(rows)?, alias))))
    }
}

/// The repairs leave every list bare, with any clauses on a SELECT around it.
fn is_list(query: &Query) -> bool {
    matches!(*query.body, SetExpr::Values(_))
}

/// Removes the SELECT that the repairs have put around a list, if the plan is no more than that.
pub(crate) fn unwrap_values(plan: LogicalPlan) -> LogicalPlan {
    match plan {
        LogicalPlan::Projection(select)
            if matches!(*select.input, LogicalPlan::Values(_))
                && select.expr.iter().cloned().eq(select.input.schema().iter().map(Expr::from)) =>
        {
            Arc::unwrap_or_clone(select.input)
        }
        other => other,
    }
}
