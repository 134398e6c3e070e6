//! Recovering what was written from a plan that DataFusion's own SQL planner has made.
//!
//! `datafusion_weir::sql` repairs a statement before it is planned. A statement that comes through
//! `SessionContext::sql` arrives only as a plan, in which some different SQL constructs look alike.
//! Where they cannot be told apart, the statement is refused.

mod casts;
mod quantified;

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, TimeUnit};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, JoinType};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, Join, JoinConstraint, LogicalPlan, Operator, WriteOp,
    cast, lit,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;

pub(crate) use self::casts::{MarkWrittenCasts, without_implicit_cast, without_insert_casts};
use self::casts::{is_written, mark_written, without_values_casts};
use self::quantified::recover_any;
pub(crate) use self::quantified::{as_condition, mark_written_array_has};
use super::context::Semantics;
use super::dependencies::check_added_keys;
use super::functions::{AtTimeZone, Kernel};
use super::sets::is_as_written;
use super::timestamps::{instant_type, is_instant};
use super::utils::{
    any_expression, has_subquery, is_and_or, nodes_of, rewrite_expressions, scope_of, subquery_mut,
};
use super::volatile::check_shared_queries;
use crate::error::bail;

/// Whether a plan has been through the optimizer, which gives every scan a projection.
pub(super) fn is_optimized(plan: &LogicalPlan) -> Result<bool> {
    let mut is_optimized = None;
    for node in nodes_of(plan)? {
        if let LogicalPlan::TableScan(scan) = node {
            *is_optimized.get_or_insert(true) &= scan.projection.is_some();
        }
    }
    Ok(is_optimized == Some(true))
}

impl Semantics {
    /// Recovers what was written in a plan, and refuses what is ambiguous.
    pub(super) fn recover(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        check_shared_queries([&plan])?;
        check_added_keys(&plan)?;
        for node in nodes_of(&plan)? {
            if let LogicalPlan::Join(join) = node
                && join.join_constraint == JoinConstraint::Using
            {
                check_using(join, node, &plan)?;
            }
        }
        let recover = |node| {
            let node = match node {
                LogicalPlan::Values(list) if !is_as_written(&list) => {
                    LogicalPlan::Values(without_values_casts(list)?)
                }
                other => recover_write(other)?,
            };
            let has_conditions = matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_));
            let scope = scope_of(&node)?;
            let recover = |expr, _| {
                self.recover_expr(if has_conditions { as_condition(expr)? } else { expr }, &scope)
            };
            rewrite_expressions(node, recover).map(Transformed::yes)
        };
        ResolveGroupingFunction::new()
            .analyze(plan.transform_down(recover)?.data, &ConfigOptions::default())
    }

    /// The Arrow type that DataFusion's planner gives `TIMESTAMPTZ`.
    fn planned_timestamptz(&self) -> DataType {
        DataType::Timestamp(TimeUnit::Nanosecond, Some(self.planned_zone.as_str().into()))
    }

    /// Whether the target of a cast was written in SQL, and not given to a DataFrame.
    pub(super) fn is_sql_type(&self, target: &FieldRef) -> bool {
        is_written(target)
            || self.is_parsed_by_weir && *target.data_type() == self.planned_timestamptz()
    }

    /// Marks the casts to `TIMESTAMPTZ` in a statement that is being prepared. If the session's
    /// zone changed, unmarked casts would look like `AT TIME ZONE` with the old zone.
    pub(super) fn mark_zoned_casts(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let mark = |expr| match expr {
            Expr::Cast(Cast { expr, field })
                if *field.data_type() == self.planned_timestamptz() =>
            {
                Ok(Transformed::yes(Expr::Cast(Cast { expr, field: mark_written(field) })))
            }
            other => Ok(Transformed::no(other)),
        };
        plan.transform_up_with_subqueries(|node| {
            node.map_expressions(|expr| expr.transform_up(mark))
        })
        .data()
    }

    /// Refuses a cast to `TIMESTAMPTZ` that could also be DataFusion's plan for `AT TIME ZONE` with
    /// the session's zone.
    pub(super) fn check_zoned_cast(&self, from: &DataType, to: &DataType) -> Result<()> {
        if !self.is_parsed_by_weir
            && !self.zone.is_utc()
            && is_instant(from)
            && *to == self.planned_timestamptz()
        {
            bail!(
                Unsupported,
                "DataFusion's planner does not tell AT TIME ZONE '{}' from a cast to TIMESTAMPTZ \
                 in that zone; cast the instant to TIMESTAMP, or use datafusion_weir::sql",
                self.planned_zone
            );
        }
        Ok(())
    }

    /// Like [`Self::recover`], for an expression over `scope`.
    pub(super) fn recover_expr(&self, expr: Expr, scope: &DFSchema) -> Result<Expr> {
        let recover = |mut expr: Expr| {
            if let Some(subquery) = subquery_mut(&mut expr) {
                subquery.subquery = Arc::new(self.recover(LogicalPlan::clone(&subquery.subquery))?);
            }
            Ok(Transformed::yes(match expr {
                Expr::BinaryExpr(BinaryExpr { op, ref right, .. })
                    if matches!(op, Operator::IsDistinctFrom | Operator::IsNotDistinctFrom)
                        && is_and_or(right) =>
                {
                    bail!(
                        Unsupported,
                        "DataFusion's parser takes an AND or OR after {op} for part of its right \
                         side; put the comparison in brackets, or use datafusion_weir::sql"
                    )
                }
                Expr::BinaryExpr(_) | Expr::Between(_) | Expr::InList(_)
                    if is_coerced_to_utc(&expr, scope)? =>
                {
                    let retarget = |operand| match operand {
                        Expr::Cast(Cast { expr, .. }) => {
                            Ok(Transformed::yes(cast(*expr, instant_type())))
                        }
                        other => Ok(Transformed::no(other)),
                    };
                    expr.map_children(retarget)?.data
                }
                Expr::Cast(Cast { expr, ref field })
                    if let DataType::Timestamp(TimeUnit::Nanosecond, Some(zone)) =
                        field.data_type()
                        && **zone != *self.planned_zone =>
                {
                    match is_written(field) {
                        false => AtTimeZone.call(vec![lit(&**zone), recover_timestamptz(*expr)?]),
                        true if self.is_parsed_by_weir => cast(*expr, self.planned_timestamptz()),
                        true => bail!(
                            Unsupported,
                            "this statement was prepared in the time zone '{zone}'; prepare it \
                             again"
                        ),
                    }
                }
                other => recover_any(other)?,
            }))
        };
        expr.transform_down(recover).data()
    }
}

/// Whether DataFusion has coerced every operand to nanoseconds in UTC, as it does in a view if any
/// operand is an instant. Any other such cast is its plan of `AT TIME ZONE`.
fn is_coerced_to_utc(expr: &Expr, scope: &DFSchema) -> Result<bool> {
    let coerced = DataType::Timestamp(TimeUnit::Nanosecond, Some("UTC".into()));
    let mut has_instant = false;
    let last = expr.apply_children(|operand| {
        Ok(match operand {
            Expr::Cast(cast) if *cast.field.data_type() == coerced => {
                has_instant |= cast.expr.get_type(scope).is_ok_and(|kind| is_instant(&kind));
                TreeNodeRecursion::Continue
            }
            _ => TreeNodeRecursion::Stop,
        })
    })?;
    Ok(has_instant && last == TreeNodeRecursion::Continue)
}

/// Recovers a cast to `TIMESTAMPTZ` in the operand of `AT TIME ZONE`. In a session with no zone,
/// DataFusion plans `TIMESTAMPTZ` as it does `TIMESTAMP`.
fn recover_timestamptz(time: Expr) -> Result<Expr> {
    match time {
        Expr::Cast(own)
            if *own.field.data_type() == DataType::Timestamp(TimeUnit::Nanosecond, None)
                && !is_written(&own.field) =>
        {
            if own.expr.as_literal().is_none() {
                bail!(
                    Unsupported,
                    "AT TIME ZONE of a cast to TIMESTAMPTZ needs the setting \
                     datafusion.execution.time_zone, or datafusion_weir::sql"
                );
            }
            Ok(cast(*own.expr, instant_type()))
        }
        other => Ok(other),
    }
}

/// Prepares a statement that writes to a table which is not Weir's.
fn recover_write(plan: LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Dml(mut statement) = plan else { return Ok(plan) };
    let input = Arc::unwrap_or_clone(statement.input);
    let has_subqueries = || input.exists(|node| any_expression(node, has_subquery));
    statement.input = Arc::new(match statement.op {
        WriteOp::Insert(_) => without_insert_casts(input, &statement.target.schema())?,
        // DataFusion would give the table only those conditions that are left in a filter.
        WriteOp::Delete | WriteOp::Update if has_subqueries()? => bail!(
            Unsupported,
            "{} is not a Delta table, and only those take a subquery in DELETE or UPDATE",
            statement.table_name
        ),
        WriteOp::Update if matches!(input, LogicalPlan::Projection(_)) => {
            input.map_expressions(|value| without_implicit_cast(value).map(Transformed::yes))?.data
        }
        _ => input,
    });
    Ok(LogicalPlan::Dml(statement))
}

/// Refuses an outer join with USING if the query uses one side's key where it may mean the merged
/// column. DataFusion resolves a bare name to the left side, and `*` to the side whose table name
/// sorts first.
fn check_using(join: &Join, node: &LogicalPlan, query: &LogicalPlan) -> Result<()> {
    let keys = Vec::from_iter(
        join.on.iter().filter_map(|(left, right)| left.try_as_col().zip(right.try_as_col())),
    );
    let is_key =
        |column: &Column| keys.iter().any(|&(left, right)| column == left || column == right);
    for &(left, right) in &keys {
        let is_in_doubt = |node: &LogicalPlan| {
            let exprs = node.expressions();
            let names =
                |column: &Column| exprs.iter().any(|expr| expr.column_refs().contains(column));
            let is_wildcard =
                || join.schema.columns().iter().all(|column| is_key(column) || names(column));
            matches!(join.join_type, JoinType::Right | JoinType::Full) && names(left)
                || matches!(join.join_type, JoinType::Left | JoinType::Full)
                    && matches!(node, LogicalPlan::Projection(_))
                    && (right < left && names(right) && !names(left) && is_wildcard())
        };
        let count =
            |nodes: Vec<&LogicalPlan>| nodes.into_iter().filter(|own| is_in_doubt(own)).count();
        if count(nodes_of(query)?) > count(nodes_of(node)?) {
            bail!(
                Unsupported,
                "DataFusion's planner does not merge the column '{}' of an outer join with USING \
                 or NATURAL; join with ON, or use datafusion_weir::sql",
                left.name
            );
        }
    }
    Ok(())
}
