//! Recovering what was written from a plan that DataFusion's own SQL planner has made.
//!
//! Weir's entry repairs a statement before it is planned. A statement that comes through
//! `SessionContext::sql` arrives only as a plan, in which some different things look alike. Where
//! they cannot be told apart, the statement is refused.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinType};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, Join, JoinConstraint, LogicalPlan, Operator, Projection, Subquery,
    WriteOp, cast, lit,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, ExactNumberInfo, TimezoneInfo};
use parking_lot::Mutex;

use super::cast::instant_type;
use super::functions::{AtTimeZone, Kernel};
use super::plan::rewrite_expressions;
use super::sets::is_as_written;
use super::subquery::subquery_mut;
use super::{Semantics, has_subquery, untyped_values};
use crate::error::bail;

/// The fields of the casts that SQL has asked for, one for each type.
static WRITTEN: LazyLock<Mutex<HashMap<FieldRef, FieldRef>>> = LazyLock::new(Mutex::default);

/// Lets a CAST that was written be told from one that DataFusion adds, to fit a value to a column.
///
/// It plans each type just as the host's planner or DataFusion would, so that no other query can
/// change. But it always returns the same allocation, which [`is_written`] looks for.
#[derive(Debug)]
pub(crate) struct MarkWrittenCasts(pub Option<Arc<dyn TypePlanner>>);

impl TypePlanner for MarkWrittenCasts {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> Result<Option<FieldRef>> {
        let hosts = self.0.as_ref().map(|host| host.plan_type_field(sql_type)).transpose()?;
        let field =
            hosts.flatten().or_else(|| Some(Arc::new(Field::new("", fixed_type(sql_type)?, true))));
        Ok(field.map(|field| Arc::clone(WRITTEN.lock().entry(Arc::clone(&field)).or_insert(field))))
    }
}

/// DataFusion's type for one whose meaning depends on no setting.
fn fixed_type(sql_type: &ast::DataType) -> Option<DataType> {
    use ast::DataType as Sql;
    Some(match sql_type {
        Sql::Boolean | Sql::Bool => DataType::Boolean,
        Sql::TinyInt(_) => DataType::Int8,
        Sql::SmallInt(_) | Sql::Int2(_) => DataType::Int16,
        Sql::Int(_) | Sql::Integer(_) | Sql::Int4(_) => DataType::Int32,
        Sql::BigInt(_) | Sql::Int8(_) => DataType::Int64,
        Sql::Float(_) | Sql::Real | Sql::Float4 => DataType::Float32,
        Sql::Double(ExactNumberInfo::None) | Sql::DoublePrecision | Sql::Float8 => {
            DataType::Float64
        }
        &Sql::Decimal(ExactNumberInfo::PrecisionAndScale(precision @ 1..=38, scale @ 0..))
        | &Sql::Numeric(ExactNumberInfo::PrecisionAndScale(precision @ 1..=38, scale @ 0..))
            if scale as u64 <= precision =>
        {
            DataType::Decimal128(precision as u8, scale as i8)
        }
        &Sql::Decimal(ExactNumberInfo::Precision(precision @ 1..=38))
        | &Sql::Numeric(ExactNumberInfo::Precision(precision @ 1..=38)) => {
            DataType::Decimal128(precision as u8, 0)
        }
        Sql::Decimal(ExactNumberInfo::None) | Sql::Numeric(ExactNumberInfo::None) => {
            DataType::Decimal128(38, 10)
        }
        Sql::Date => DataType::Date32,
        Sql::Timestamp(None, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
            DataType::Timestamp(TimeUnit::Nanosecond, None)
        }
        _ => return None,
    })
}

fn is_written(cast: &Cast) -> bool {
    WRITTEN.lock().get(&cast.field).is_some_and(|written| Arc::ptr_eq(written, &cast.field))
}

/// A value as it was before DataFusion's planner cast it to its column.
pub(crate) fn without_implicit_cast(value: Expr) -> Result<Expr> {
    Ok(match value {
        Expr::Alias(mut alias) => {
            *alias.expr = without_implicit_cast(std::mem::take(&mut alias.expr))?;
            Expr::Alias(alias)
        }
        Expr::Cast(cast) if !is_written(&cast) => *cast.expr,
        Expr::ScalarSubquery(ref subquery)
            if let LogicalPlan::Projection(Projection { expr, input, .. }) =
                &*subquery.subquery
                && let [only @ Expr::Cast(_)] = &expr[..] =>
        {
            let value = vec![without_implicit_cast(only.clone())?];
            let plan = LogicalPlan::Projection(Projection::try_new(value, Arc::clone(input))?);
            Expr::ScalarSubquery(Subquery { subquery: Arc::new(plan), ..subquery.clone() })
        }
        other => other,
    })
}

/// Takes the casts to the table's types out of the rows of an INSERT. DataFusion's planner puts
/// them above the query, and into every VALUES list anywhere inside it.
pub(crate) fn without_insert_casts(rows: LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Projection(Projection { expr: values, input, .. }) = &rows else {
        return Ok(rows);
    };
    let values = values.iter().cloned().map(without_implicit_cast).collect::<Result<Vec<_>>>()?;
    // The rows of a DataFrame have the user's own casts, in any other shape.
    let picked = Vec::from_iter(values.iter().filter_map(|value| match value {
        Expr::Alias(alias) => alias.expr.try_as_col(),
        _ => None,
    }));
    let is_query = !matches!(
        **input,
        LogicalPlan::TableScan(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::Aggregate(_)
    );
    if !is_query || !input.schema().columns().iter().all(|column| picked.contains(&column)) {
        return Ok(rows);
    }
    let cell = |cell| match cell {
        Expr::Literal(value, None) if value.is_null() => Ok(lit(ScalarValue::Null)),
        other => without_implicit_cast(other),
    };
    let untype = |plan| match plan {
        LogicalPlan::Values(list) if !is_as_written(&list) => {
            let rows = list.values.into_iter().map(|row| row.into_iter().map(cell).collect());
            untyped_values(rows.collect::<Result<_>>()?).map(Transformed::yes)
        }
        other => Ok(Transformed::no(other)),
    };
    let input = LogicalPlan::clone(input).transform_up_with_subqueries(untype)?.data;
    Projection::try_new(values, Arc::new(input)).map(LogicalPlan::Projection)
}

/// Whether a plan has been through the optimizer, which gives every scan a projection.
pub(super) fn is_optimized(plan: &LogicalPlan) -> Result<bool> {
    let mut is_optimized = None;
    plan.apply(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            *is_optimized.get_or_insert(true) &= scan.projection.is_some();
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(is_optimized == Some(true))
}

pub(super) fn is_and_or(expr: &Expr) -> bool {
    matches!(expr, Expr::BinaryExpr(BinaryExpr { op: Operator::And | Operator::Or, .. }))
}

impl Semantics {
    pub(super) fn recover(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        check_shared_queries(&plan)?;
        plan.apply(|node| {
            if let LogicalPlan::Join(join @ Join { join_constraint: JoinConstraint::Using, .. }) =
                node
            {
                check_using(join, node, &plan)?;
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        let recover = |node| {
            rewrite_expressions(recover_write(node)?, |expr, _| self.recover_expr(expr))
                .map(Transformed::yes)
        };
        ResolveGroupingFunction::new()
            .analyze(plan.transform_down(recover)?.data, &ConfigOptions::default())
    }

    /// Refuses a cast that DataFusion's planner also makes of `AT TIME ZONE` the session's zone.
    pub(super) fn check_zoned_cast(&self, from: &DataType, to: &DataType) -> Result<()> {
        if !self.is_parsed_by_weir
            && !self.zone.is_utc()
            && matches!(from, DataType::Timestamp(_, Some(_)))
            && matches!(to, DataType::Timestamp(TimeUnit::Nanosecond, Some(zone)) if **zone == *self.planned_zone)
        {
            bail!(
                Unsupported,
                "DataFusion's planner does not tell AT TIME ZONE '{}' from a cast to TIMESTAMPTZ in \
                 that zone; cast the instant to TIMESTAMP, or use datafusion_weir::sql",
                self.planned_zone
            );
        }
        Ok(())
    }

    pub(super) fn recover_expr(&self, expr: Expr) -> Result<Expr> {
        let recover = |mut expr: Expr| {
            if let Some(subquery) = subquery_mut(&mut expr) {
                subquery.subquery = Arc::new(self.recover(LogicalPlan::clone(&subquery.subquery))?);
            }
            Ok(Transformed::yes(match expr {
                Expr::BinaryExpr(BinaryExpr {
                    op: op @ (Operator::IsDistinctFrom | Operator::IsNotDistinctFrom),
                    ref right,
                    ..
                }) if is_and_or(right) => {
                    bail!(
                        Unsupported,
                        "DataFusion's parser takes an AND or OR after {op} for part of its right \
                         side; put the comparison in brackets, or use datafusion_weir::sql"
                    )
                }
                Expr::BinaryExpr(_) | Expr::Between(_) | Expr::InList(_)
                    if is_coerced_to_utc(&expr)? =>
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
                    AtTimeZone.call(vec![lit(&**zone), recover_timestamptz(*expr)?])
                }
                other => other,
            }))
        };
        expr.transform_down(recover).data()
    }
}

/// Whether DataFusion has coerced each operand to nanoseconds in UTC, as it does when it creates
/// a view. Any other such cast is its plan of `AT TIME ZONE`.
fn is_coerced_to_utc(expr: &Expr) -> Result<bool> {
    let coerced = DataType::Timestamp(TimeUnit::Nanosecond, Some("UTC".into()));
    let last = expr.apply_children(|operand| {
        Ok(match operand {
            Expr::Cast(cast) if *cast.field.data_type() == coerced => TreeNodeRecursion::Continue,
            _ => TreeNodeRecursion::Stop,
        })
    })?;
    Ok(last == TreeNodeRecursion::Continue)
}

/// The operand of `AT TIME ZONE`. In a session with no zone, DataFusion plans `TIMESTAMPTZ` as it
/// does `TIMESTAMP`.
fn recover_timestamptz(time: Expr) -> Result<Expr> {
    match time {
        Expr::Cast(own)
            if *own.field.data_type() == DataType::Timestamp(TimeUnit::Nanosecond, None)
                && !is_written(&own) =>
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

/// Refuses a volatile query of WITH that is used twice, since DataFusion would run it twice. Its
/// planner gives each use the same allocation of its schema.
fn check_shared_queries(plan: &LogicalPlan) -> Result<()> {
    let is_volatile = |node: &LogicalPlan| Ok(node.expressions().iter().any(Expr::is_volatile));
    let mut seen = HashSet::new();
    plan.apply_with_subqueries(|node| match node {
        LogicalPlan::SubqueryAlias(named) if !seen.insert(Arc::as_ptr(&named.schema)) => {
            if named.input.exists(is_volatile)? {
                bail!(
                    Unsupported,
                    "{} calls a volatile function, and is used more than once; store its rows \
                     with CREATE TABLE … AS first",
                    named.alias
                );
            }
            Ok(TreeNodeRecursion::Jump)
        }
        _ => Ok(TreeNodeRecursion::Continue),
    })
    .map(drop)
}

/// Prepares a statement that writes to a table which is not Weir's.
fn recover_write(plan: LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Dml(mut statement) = plan else { return Ok(plan) };
    let input = Arc::unwrap_or_clone(statement.input);
    let has_subqueries = || {
        input.exists(|node| {
            Ok(node.expressions().iter().any(|expr| has_subquery(expr).unwrap_or(true)))
        })
    };
    statement.input = Arc::new(match statement.op {
        WriteOp::Insert(_) => without_insert_casts(input)?,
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

/// Refuses an outer join if its query uses a column of USING that may stand for the merged one.
/// DataFusion takes the left side's for a bare name, and for `*` that whose table sorts first.
fn check_using(join: &Join, node: &LogicalPlan, query: &LogicalPlan) -> Result<()> {
    let count = |plan: &LogicalPlan, uses: &dyn Fn(&LogicalPlan) -> bool| -> Result<usize> {
        let mut count = 0;
        plan.apply(|node| {
            count += usize::from(uses(node));
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(count)
    };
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
        if count(query, &is_in_doubt)? > count(node, &is_in_doubt)? {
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
