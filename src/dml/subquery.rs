//! Turning the subqueries of a statement that changes rows into joins that spill.
//!
//! DataFusion's own rewrite is not used. Its joins cannot spill, and under OR it takes an unknown
//! `NOT IN` for true, which here would delete rows.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchemaRef, internal_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::type_coercion::binary::BinaryTypeCoercer;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprSchemable, FetchType, LogicalPlan, LogicalPlanBuilder, Operator,
    SkipType, Subquery, binary_expr, lit, when,
};
use datafusion::physical_plan::ExecutionPlan;

use super::change::is_within;
use super::rows::{Rows, nullable, without_dictionaries};
use crate::error::error;
use crate::join::JoinKind;

pub(crate) fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery)
        | Expr::Exists(Exists { subquery, .. })
        | Expr::InSubquery(InSubquery { subquery, .. })
        | Expr::SetComparison(SetComparison { subquery, .. }) => Some(subquery),
        _ => None,
    }
}

pub(crate) fn has_subquery(expr: &Expr) -> Result<bool> {
    expr.exists(|expr| Ok(subquery_of(expr).is_some()))
}

impl Rows<'_> {
    /// Lowers a condition that rows must pass. If it is itself a test for a match, rows that
    /// have none need never be read.
    pub(crate) async fn lower_condition(&mut self, condition: Expr) -> Result<Expr> {
        let (subquery, operand) = match &condition {
            Expr::Exists(Exists { subquery, negated: false }) => (subquery, None),
            Expr::InSubquery(InSubquery { expr, subquery, negated: false })
                if !has_subquery(expr)? =>
            {
                (subquery, Some((**expr).clone()))
            }
            _ => return self.lower_subqueries(condition).await,
        };
        let name = self.next_name();
        let usage = if operand.is_some() { Usage::Set } else { Usage::Existence };
        let side = self.build_side(subquery, usage).await?;
        let equality = operand.map(|operand| operand.eq(side.value));
        let on = conjunction(equality.into_iter().chain(side.correlation));
        self.join(side.plan, &side.schema, on, JoinKind::Exists, true)?;
        Ok(column(&name))
    }

    /// Replaces each subquery with columns that a join adds to the rows.
    pub(crate) async fn lower_subqueries(&mut self, expr: Expr) -> Result<Expr> {
        let expr = self.lower_subqueries_within(expr).await?;
        if has_subquery(&expr)? {
            Err(unsupported("it uses a column that is not in scope"))
        } else {
            Ok(expr)
        }
    }

    /// Does so for the subqueries that need no columns but these rows' own.
    pub(crate) async fn lower_subqueries_within(&mut self, mut expr: Expr) -> Result<Expr> {
        loop {
            let mut innermost = None;
            expr.apply(|node| {
                if subquery_of(node).is_some() && is_within(node, &self.schema)? {
                    innermost = Some(node.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
            let Some(node) = innermost else { return Ok(expr) };
            let lowered = self.lower(node.clone()).await?;
            let replace = |e| {
                Ok(if e == node { Transformed::yes(lowered.clone()) } else { Transformed::no(e) })
            };
            expr = expr.transform_up(replace).data()?;
        }
    }

    async fn lower(&mut self, node: Expr) -> Result<Expr> {
        let mark = column(&self.next_name());
        let negate_if = |negated: bool, expr: Expr| if negated { !expr } else { expr };
        match node {
            Expr::ScalarSubquery(subquery) => {
                let side = self.build_side(&subquery, Usage::Value).await?;
                self.join(side.plan, &side.schema, side.correlation, JoinKind::Single, false)?;
                Ok(side.value)
            }
            Expr::Exists(Exists { subquery, negated }) => {
                let side = self.build_side(&subquery, Usage::Existence).await?;
                self.join(side.plan, &side.schema, side.correlation, JoinKind::Exists, false)?;
                Ok(negate_if(negated, mark))
            }
            Expr::InSubquery(InSubquery { expr, subquery, negated }) => {
                self.any(*expr, Operator::Eq, &subquery).await?;
                Ok(negate_if(negated, mark))
            }
            Expr::SetComparison(SetComparison { expr, subquery, op, quantifier }) => {
                // All pass if none fails.
                let is_all = quantifier == SetQuantifier::All;
                let op = if is_all { op.negate() } else { Some(op) };
                self.any(
                    *expr,
                    op.ok_or_else(|| unsupported("its operator has no opposite"))?,
                    &subquery,
                )
                .await?;
                Ok(negate_if(is_all, mark))
            }
            _ => internal_err!("{node} is not a subquery"),
        }
    }

    /// Marks each row with the three-valued `operand op ANY (subquery)`.
    async fn any(&mut self, operand: Expr, op: Operator, subquery: &Subquery) -> Result<()> {
        let BuildSide { plan, schema, correlation, value } =
            self.build_side(subquery, Usage::Set).await?;
        if op == Operator::Eq && subquery.outer_ref_columns.is_empty() {
            let (ours, theirs) = (operand.get_type(&self.schema)?, value.get_type(&schema)?);
            let (common, _) = BinaryTypeCoercer::new(&ours, &op, &theirs).get_input_types()?;
            let (probe, build) =
                (operand.cast_to(&common, &self.schema)?, value.cast_to(&common, &schema)?);
            let key = self.key(probe, build, &schema, false, false)?;
            return self.push_join(plan, &schema, vec![key], None, JoinKind::In);
        }
        let pair = Arc::new(self.schema.join(&schema)?);
        let test = self.planner.predicate(binary_expr(operand, op, value), &pair)?;
        self.join(plan, &schema, correlation, JoinKind::Any(test), false)
    }

    async fn build_side(&self, subquery: &Subquery, usage: Usage) -> Result<BuildSide> {
        let columns = Columns { prefix: self.next_name(), exprs: vec![] };
        let (query, correlation, value) = decorrelate(subquery, usage, columns)?;
        let query = without_dictionaries(query)?;
        let schema = Arc::new(nullable(query.schema().iter())?);
        Ok(BuildSide { plan: self.planner.query(query).await?, schema, correlation, value })
    }
}

/// What is wanted of a subquery.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Usage {
    Existence,
    Set,
    Value,
}

/// A subquery as an independent query, and what ties it to the outer rows.
struct BuildSide {
    plan: Arc<dyn ExecutionPlan>,
    schema: DFSchemaRef,
    correlation: Option<Expr>,
    /// The subquery's one column, in terms of the joined rows.
    value: Expr,
}

/// The columns that a decorrelated query must produce.
struct Columns {
    prefix: String,
    exprs: Vec<Expr>,
}

impl Columns {
    /// Makes `expr` a column of the query, and returns a reference to it.
    fn add(&mut self, expr: Expr) -> Expr {
        let name = format!("{}_{}", self.prefix, self.exprs.len());
        self.exprs.push(expr.unalias().alias(&name));
        column(&name)
    }

    /// Rewrites an expression of the subquery in terms of the joined rows.
    fn lift(&mut self, expr: Expr) -> Result<Expr> {
        if has_subquery(&expr)? {
            return match is_correlated(&expr)? {
                true => Err(unsupported("it mixes outer columns with a subquery of its own")),
                false => Ok(self.add(expr)),
            };
        }
        let lift = |expr| match expr {
            Expr::Column(_) => Ok(Transformed::yes(self.add(expr))),
            Expr::OuterReferenceColumn(_, outer) => Ok(Transformed::yes(outer.into())),
            other => Ok(Transformed::no(other)),
        };
        expr.unalias().transform_up(lift).data()
    }
}

fn column(name: &str) -> Expr {
    Column::new_unqualified(name).into()
}

fn is_correlated(expr: &Expr) -> Result<bool> {
    expr.exists(|expr| Ok(matches!(expr, Expr::OuterReferenceColumn(..))))
}

fn unsupported(why: &str) -> DataFusionError {
    error!(
        Unsupported,
        "Weir cannot run this correlated subquery in a statement that changes rows, because \
         {why}; compute it in the source of a MERGE instead"
    )
}

/// Splits a subquery into a query, a join condition and a value.
///
/// A correlated one must be `SELECT value FROM rows WHERE conditions`, with outer columns only in
/// the value and the conditions. The value may be made of aggregates if it is used as a value.
fn decorrelate(
    subquery: &Subquery,
    usage: Usage,
    mut columns: Columns,
) -> Result<(LogicalPlan, Option<Expr>, Expr)> {
    let mut plan = &*subquery.subquery;
    let head = |plan: &LogicalPlan| match plan.schema().columns().as_slice() {
        _ if usage == Usage::Existence => Ok(lit(true)),
        [only] => Ok(Expr::from(only.clone())),
        _ => Err(error!(InvalidInput, "a subquery that gives values must have one column")),
    };
    let mut value = head(plan)?;
    if subquery.outer_ref_columns.is_empty() {
        let value = columns.add(value);
        let query = LogicalPlanBuilder::from(plan.clone()).project(columns.exprs)?;
        let query = match usage {
            Usage::Existence => query.limit(0, Some(1))?,
            Usage::Value => query.limit(0, Some(2))?,
            Usage::Set => query,
        };
        return Ok((query.build()?, None, value));
    }

    loop {
        plan = match plan {
            LogicalPlan::Distinct(Distinct::All(input)) if usage != Usage::Value => input,
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => &sort.input,
            LogicalPlan::Limit(limit)
                if usage == Usage::Existence
                    && matches!(limit.get_skip_type()?, SkipType::Literal(0))
                    && matches!(limit.get_fetch_type()?, FetchType::Literal(None | Some(1..))) =>
            {
                &limit.input
            }
            _ => break,
        };
    }
    if let LogicalPlan::Projection(projection) = plan {
        value = if usage == Usage::Existence { value } else { projection.expr[0].clone() };
        plan = &projection.input;
    }
    let mut aggregate = None;
    if let LogicalPlan::Aggregate(found) = plan
        && usage == Usage::Value
        && found.group_expr.is_empty()
    {
        (aggregate, plan) = (Some(found), &found.input);
    }
    let (mut outer, mut inner) = (vec![], vec![]);
    if let LogicalPlan::Filter(filter) = plan {
        for conjunct in split_conjunction_owned(filter.predicate.clone()) {
            if is_correlated(&conjunct)? { &mut outer } else { &mut inner }.push(conjunct);
        }
        plan = &filter.input;
    }
    if !plan.all_out_ref_exprs().is_empty() {
        return Err(unsupported(
            "it uses outer columns under a join, DISTINCT, aggregate, LIMIT or window",
        ));
    }
    let rows = inner
        .into_iter()
        .try_fold(LogicalPlanBuilder::from(plan.clone()), |rows, c| rows.filter(c))?;

    if let Some(aggregate) = aggregate {
        return decorrelate_aggregate(rows, aggregate, outer, value, columns);
    }
    let correlation =
        outer.into_iter().map(|conjunct| columns.lift(conjunct)).collect::<Result<Vec<_>>>()?;
    let (found, mut value) = (columns.add(lit(true)), columns.lift(value)?);
    if usage == Usage::Value {
        value = when(found, value).end()?;
    }
    Ok((rows.project(columns.exprs)?.build()?, conjunction(correlation), value))
}

/// Groups by the inner side of each correlated equality. An outer row that finds no group gets
/// what the aggregates give for no rows, which for `count` is not null.
fn decorrelate_aggregate(
    rows: LogicalPlanBuilder,
    aggregate: &Aggregate,
    conditions: Vec<Expr>,
    value: Expr,
    mut columns: Columns,
) -> Result<(LogicalPlan, Option<Expr>, Expr)> {
    let mut correlation = vec![];
    for condition in conditions {
        let sides = match condition {
            Expr::BinaryExpr(equality) if equality.op == Operator::Eq => {
                let (left, right) = (*equality.left, *equality.right);
                Some(if is_correlated(&left)? { (left, right) } else { (right, left) })
            }
            _ => None,
        };
        match sides {
            Some((outer, inner)) if !outer.any_column_refs() && !is_correlated(&inner)? => {
                // Values that differ may be equal once coerced, and must then share a group.
                let (ours, theirs) =
                    (outer.get_type(rows.schema())?, inner.get_type(rows.schema())?);
                let (_, common) =
                    BinaryTypeCoercer::new(&ours, &Operator::Eq, &theirs).get_input_types()?;
                let group = columns.add(inner.cast_to(&common, rows.schema())?);
                correlation.push(columns.lift(outer)?.eq(group));
            }
            _ => return Err(unsupported("it aggregates rows that are not chosen by equality")),
        }
    }
    let groups = columns.exprs.len();
    let found = match correlation.first() {
        Some(Expr::BinaryExpr(equality)) => equality.right.clone().is_not_null(),
        _ => lit(true),
    };
    let mut results = vec![];
    for (expr, field) in aggregate.aggr_expr.iter().zip(aggregate.schema.fields()) {
        let (Expr::AggregateFunction(call), false) =
            (expr.clone().unalias_nested().data, is_correlated(expr)?)
        else {
            return Err(unsupported("it aggregates outer columns"));
        };
        let of_no_rows = lit(call.func.default_value(field.data_type())?);
        results.push(when(found.clone(), columns.add(expr.clone())).otherwise(of_no_rows)?);
    }
    let substitute = |expr| match expr {
        Expr::Column(column) => {
            Ok(Transformed::yes(results[aggregate.schema.index_of_column(&column)?].clone()))
        }
        Expr::OuterReferenceColumn(_, outer) => Ok(Transformed::yes(outer.into())),
        other => Ok(Transformed::no(other)),
    };
    let value = value.unalias().transform_up(substitute).data()?;
    let aggregates = columns.exprs.split_off(groups);
    Ok((rows.aggregate(columns.exprs, aggregates)?.build()?, conjunction(correlation), value))
}
