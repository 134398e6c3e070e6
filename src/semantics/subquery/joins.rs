//! Turning the subqueries of a query into joins with the input of the node that holds them.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinType, NullEquality, Spans};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::{bool_or, count, first_value, max, min};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    BinaryExpr, Expr, Join, JoinConstraint, LogicalPlan, LogicalPlanBuilder, Operator, Subquery,
    binary_expr, ident, lit, when,
};
use datafusion::scalar::ScalarValue;
use itertools::Itertools;

use super::decorrelate::{Answer, Decorrelated, SubqueryTest, Usage, over_aggregate};
use super::pull_up::{PullUp, unsupported};
use crate::error::bail;
use crate::semantics::analyzer::Analyzer;
use crate::semantics::functions::{Kernel, OnlyRow};
use crate::semantics::utils::{
    any_expression, columns_of, filtered, fresh_name, has_subquery, rewrite_expressions,
    subquery_of,
};
use crate::semantics::volatile::has_volatile_call;

/// Whether an expression is a subquery that DataFusion cannot run as it is.
fn needs_join(expr: &Expr) -> bool {
    match expr {
        Expr::ScalarSubquery(subquery) => !subquery.outer_ref_columns.is_empty(),
        other => subquery_of(other).is_some(),
    }
}

fn any_needs_join(expr: &Expr) -> bool {
    expr.exists(|expr| Ok(needs_join(expr))).unwrap_or(true)
}

pub(crate) fn needs_joins(node: &LogicalPlan) -> Result<bool> {
    any_expression(node, |expr| Ok(any_needs_join(expr)))
}

/// Replaces an analyzed node's subqueries with joins. The result must be analyzed again.
pub(crate) fn to_joins(node: LogicalPlan) -> Result<LogicalPlan> {
    let columns = columns_of(node.schema());
    let lowered = match (node.inputs().len(), node) {
        (_, LogicalPlan::Filter(filter)) => filter_by(filter.input, filter.predicate)?,
        (_, LogicalPlan::Join(join)) => lower_join(join)?,
        (1, node) => {
            let mut rows = OuterRows::new(node.inputs()[0].clone());
            let node = rewrite_expressions(node, |expr, _| rows.lower(expr, false))?;
            let node = node.map_children(|_| Ok(Transformed::yes(rows.plan.clone())))?.data;
            node.recompute_schema()?
        }
        (_, other) => return Err(unsupported(&format!("it is in {}", other.display()))),
    };
    project_to(lowered, columns)
}

fn project_to(plan: LogicalPlan, columns: Vec<Expr>) -> Result<LogicalPlan> {
    match columns_of(plan.schema()) == columns {
        true => Ok(plan),
        false => LogicalPlanBuilder::from(plan).project(columns)?.build(),
    }
}

/// Filters first by the conditions that need no join, so that the joins have fewer rows.
fn filter_by(input: Arc<LogicalPlan>, condition: Expr) -> Result<LogicalPlan> {
    let (joined, plain) =
        split_conjunction_owned(condition).into_iter().partition::<Vec<_>, _>(any_needs_join);
    let mut rows = OuterRows::new(filtered(input, plain)?);
    let remaining = joined
        .into_iter()
        .filter_map(|own| rows.apply_condition(own).transpose())
        .collect::<Result<_>>()?;
    filtered(Arc::new(rows.plan), remaining)
}

/// Rewrites the subqueries in a join's condition. In an outer join, each subquery must use only one
/// side, and is joined to that side.
fn lower_join(mut join: Join) -> Result<LogicalPlan> {
    let Some(mut condition) = join.filter.take() else {
        return Err(unsupported("it is a key of a join"));
    };
    if join.join_type == JoinType::Inner {
        return filter_by(Arc::new(LogicalPlan::Join(join).recompute_schema()?), condition);
    }
    let schemas = [Arc::clone(join.left.schema()), Arc::clone(join.right.schema())];
    for (side, other) in [&mut join.left, &mut join.right].into_iter().zip(schemas.iter().rev()) {
        let mut rows = OuterRows::new(LogicalPlan::clone(side));
        let is_from_other = |reference: &Expr| match reference {
            Expr::OuterReferenceColumn(_, column) => other.has_column(column),
            _ => false,
        };
        let lower = |expr: Expr| {
            if !needs_join(&expr)
                || subquery_of(&expr)
                    .is_some_and(|own| own.outer_ref_columns.iter().any(is_from_other))
                || expr.column_refs().iter().any(|own| other.has_column(own))
            {
                return Ok(Transformed::no(expr));
            }
            rows.lower(expr, false).map(Transformed::yes)
        };
        condition = condition.transform_up(lower)?.data;
        *side = Arc::new(rows.plan);
    }
    if any_needs_join(&condition) {
        return Err(unsupported("it uses both sides of an outer join in its condition"));
    }
    LogicalPlan::Join(Join { filter: Some(condition), ..join }).recompute_schema()
}

/// The input of a node, and the joins that have been put on it so far.
struct OuterRows {
    input: LogicalPlan,
    plan: LogicalPlan,
}

impl OuterRows {
    fn new(input: LogicalPlan) -> Self {
        Self { plan: input.clone(), input }
    }

    fn extend(
        &mut self,
        add: impl FnOnce(LogicalPlanBuilder) -> Result<LogicalPlanBuilder>,
    ) -> Result<()> {
        self.plan = add(LogicalPlanBuilder::from(std::mem::take(&mut self.plan)))?.build()?;
        Ok(())
    }

    fn join(
        &mut self,
        side: LogicalPlan,
        kind: JoinType,
        on: impl IntoIterator<Item = Expr>,
    ) -> Result<()> {
        self.extend(|rows| rows.join_on(side, kind, [conjunction(on).unwrap_or(lit(true))]))
    }

    /// Adds a column, and returns it.
    fn add_column(&mut self, value: Expr) -> Result<Expr> {
        let (mut columns, name) = (columns_of(self.plan.schema()), fresh_name("value"));
        columns.push(value.alias(&name));
        self.extend(|rows| rows.project(columns)).map(|()| ident(name))
    }

    /// The `SubqueryTest` for an expression that needs a join, with an operand that is safe to
    /// evaluate more than once.
    fn test(&mut self, expr: &Expr) -> Result<Option<SubqueryTest>> {
        let mut test = SubqueryTest::of(expr)?.filter(|_| needs_join(expr));
        if let Some(SubqueryTest { usage: Usage::Any { operand, .. }, .. }) = &mut test {
            **operand = self.lower(std::mem::take(operand), false)?;
            if operand.is_volatile() || !operand.any_column_refs() || has_subquery(operand)? {
                **operand = self.add_column(std::mem::take(operand))?;
            }
        }
        Ok(test)
    }

    fn decorrelate(&self, test: &SubqueryTest) -> Result<Decorrelated> {
        test.decorrelate(self.input.schema(), Some(&self.input))
    }

    /// Applies a filter condition as a semi or anti join if possible. Returns any condition that is
    /// still to be applied.
    fn apply_condition(&mut self, condition: Expr) -> Result<Option<Expr>> {
        let (inner, is_negated) = match &condition {
            Expr::Not(inner) => (&**inner, true),
            other => (other, false),
        };
        let test = if matches!(inner, Expr::ScalarSubquery(_)) { None } else { self.test(inner)? };
        let Some(mut test) = test else {
            return self.lower(condition, true).map(Some);
        };
        test.is_negated ^= is_negated;
        if test.is_uncorrelated() && !matches!(test.usage, Usage::Any { op: Operator::Eq, .. }) {
            return self.evaluate(test, true).map(Some);
        }
        let Decorrelated { plan, condition, answer } = self.decorrelate(&test)?;
        match (answer, &test.usage) {
            (Answer::Result(result), _) => {
                return self.join(plan, JoinType::Left, condition).map(|()| Some(result));
            }
            (Answer::ValueOfEach(value), _) if !test.is_negated => {
                let on = test.comparison(value).into_iter().chain(condition);
                self.join(plan, JoinType::LeftSemi, on)?;
            }
            (Answer::ValueOfEach(value), Usage::Any { operand, .. }) if test.is_uncorrelated() => {
                // `NOT IN`, as a null-aware anti join.
                let (left, right) = (Arc::new(std::mem::take(&mut self.plan)), Arc::new(plan));
                let on = vec![(Expr::clone(operand), value)];
                let (kind, nulls) = (JoinType::LeftAnti, NullEquality::NullEqualsNothing);
                let not_in =
                    Join::try_new(left, right, on, None, kind, JoinConstraint::On, nulls, true)?;
                self.plan = LogicalPlan::Join(not_in);
            }
            (Answer::ValueOfEach(value), _) => {
                let may_pass = test.comparison(value).map(Expr::is_not_false);
                self.join(plan, JoinType::LeftAnti, condition.into_iter().chain(may_pass))?;
            }
        }
        Ok(None)
    }

    /// Replaces each subquery with columns that joins add. `is_condition` means that the caller
    /// treats false and unknown alike.
    fn lower(&mut self, expr: Expr, is_condition: bool) -> Result<Expr> {
        let lower = |expr: Expr| {
            let lowered = match expr {
                Expr::BinaryExpr(BinaryExpr { op: Operator::And | Operator::Or, .. }) => {
                    return Ok(Transformed::no(expr));
                }
                _ if let Some(test) = self.test(&expr)? => self.evaluate(test, is_condition)?,
                _ if is_condition => self.lower(expr, false)?,
                _ => return Ok(Transformed::no(expr)),
            };
            Ok(Transformed::new(lowered, true, TreeNodeRecursion::Jump))
        };
        expr.transform_down(lower).data()
    }

    /// Adds the joins that a subquery needs, and returns its result over their columns.
    fn evaluate(&mut self, mut test: SubqueryTest, is_condition: bool) -> Result<Expr> {
        let needs_unknown = !is_condition || test.is_negated;
        match &test.usage {
            Usage::Exists if test.is_uncorrelated() => {
                let first = LogicalPlanBuilder::from(self.decorrelate(&test)?.plan);
                let counted = first.aggregate(Vec::<Expr>::new(), [count(lit(1))])?.build()?;
                let subquery = Subquery {
                    subquery: Arc::new(counted),
                    outer_ref_columns: vec![],
                    spans: Spans::new(),
                };
                return Ok(test.result(Expr::ScalarSubquery(subquery).gt(lit(0))));
            }
            Usage::Any { operand, op }
                if test.is_uncorrelated() && (needs_unknown || *op != Operator::Eq) =>
            {
                return Ok(test.result(self.compare_with_summary(&test, operand, *op)?));
            }
            Usage::Value if !aggregates_all(&test.subquery.subquery) => {
                test.subquery.subquery = Arc::new(only_row(Arc::clone(&test.subquery.subquery))?);
            }
            _ => {}
        }
        let Decorrelated { plan, condition, answer } = self.decorrelate(&test)?;
        let value = match answer {
            Answer::Result(result) => {
                return self.join(plan, JoinType::Left, condition).map(|()| result);
            }
            Answer::ValueOfEach(value) => value,
        };
        let comparison = test.comparison(value);
        let mut found =
            self.mark_join(plan.clone(), comparison.clone().into_iter().chain(condition.clone()))?;
        if let Some(comparison) = comparison.filter(|_| needs_unknown) {
            check_can_run_twice(&plan)?;
            let is_unknown =
                self.mark_join(plan, condition.into_iter().chain([comparison.is_null()]))?;
            found = found.or(unknown_if(is_unknown));
        }
        Ok(test.result(found))
    }

    /// Adds a mark join, and returns the column that says whether each row has a match.
    fn mark_join(&mut self, side: LogicalPlan, on: impl IntoIterator<Item = Expr>) -> Result<Expr> {
        let (mut columns, name) = (columns_of(self.plan.schema()), fresh_name("mark"));
        let mark = Column::new(side.schema().qualified_field(0).0.cloned(), "mark");
        columns.push(Expr::from(mark).alias(&name));
        self.join(side, JoinType::LeftMark, on)?;
        self.extend(|rows| rows.project(columns)).map(|()| ident(name))
    }

    /// `operand op ANY (subquery)` for an uncorrelated subquery, from its minimum, its maximum and
    /// whether it has a null. Only an equality needs the individual values.
    fn compare_with_summary(
        &mut self,
        test: &SubqueryTest,
        operand: &Expr,
        op: Operator,
    ) -> Result<Expr> {
        let plan = self.decorrelate(test)?.plan;
        let value = columns_of(plan.schema()).remove(1);
        let mut summary = vec![];
        let mut summarize = |function: Expr| {
            let name = fresh_name("summary");
            summary.push(function.alias(&name));
            ident(name)
        };
        let has_null = summarize(bool_or(value.clone().is_null()));
        let mut compare = |bound: fn(Expr) -> Expr| {
            binary_expr(operand.clone(), op, summarize(bound(value.clone())))
        };
        let found = match op {
            Operator::Eq => {
                check_can_run_twice(&plan)?;
                let mark = self.mark_join(plan.clone(), [operand.clone().eq(value)])?;
                mark.or(unknown_if(operand.clone().is_null()))
            }
            Operator::Gt | Operator::GtEq => compare(min),
            Operator::Lt | Operator::LtEq => compare(max),
            Operator::NotEq => compare(min).or(compare(max)),
            _ => return Err(unsupported(&format!("it compares by {op}"))),
        };
        // The summary goes on the left, which is the side that a cross join holds in memory.
        let summary = LogicalPlanBuilder::from(plan).aggregate(Vec::<Expr>::new(), summary)?;
        self.extend(|rows| summary.cross_join(rows.build()?))?;
        when(has_null.clone().is_null(), lit(false)).otherwise(found.or(unknown_if(has_null)))
    }
}

/// Refuses a volatile subquery, which would run twice: once to find a row's match, and again to
/// find whether a null makes the result unknown.
fn check_can_run_twice(subquery: &LogicalPlan) -> Result<()> {
    if subquery.exists(has_volatile_call)? {
        bail!(
            Unsupported,
            "this subquery of IN, ANY or ALL calls a volatile function, and would have to be run \
             twice; store its rows with CREATE TABLE … AS first, or write it as a join"
        );
    }
    Ok(())
}

/// Null if a condition is true, and false if it is false.
fn unknown_if(condition: Expr) -> Expr {
    condition.and(lit(ScalarValue::Boolean(None)))
}

/// Whether a plan computes from one aggregate with no GROUP BY, and so has one row at most.
fn aggregates_all(plan: &LogicalPlan) -> bool {
    matches!(over_aggregate(plan, lit(true)), Ok(Some(_)))
}

/// Rewrites a scalar subquery as an aggregate, whose value is an error if the subquery has several
/// rows. The error is raised only if the value is evaluated.
fn only_row(subquery: Arc<LogicalPlan>) -> Result<LogicalPlan> {
    let (value, first, rows) =
        (subquery.schema().qualified_field(0).into(), fresh_name("first"), fresh_name("rows"));
    let functions = [first_value(value, vec![]).alias(&first), count(lit(1)).alias(&rows)];
    let counted = LogicalPlanBuilder::from(subquery).aggregate(Vec::<Expr>::new(), functions)?;
    counted.project([OnlyRow.call(vec![ident(first), ident(rows)])])?.build()
}

/// Whether the right side of a join uses columns of the left.
pub(crate) fn is_lateral(side: &LogicalPlan) -> bool {
    match side {
        LogicalPlan::SubqueryAlias(alias) => is_lateral(&alias.input),
        LogicalPlan::Projection(renaming) => is_lateral(&renaming.input),
        other => matches!(other, LogicalPlan::Subquery(_)),
    }
}

impl Analyzer<'_> {
    /// Makes a LATERAL join an ordinary one.
    pub(crate) fn lateral(&self, join: Join) -> Result<LogicalPlan> {
        let left = self.plan(Arc::unwrap_or_clone(join.left))?;
        let right = self.within(left.schema(), Arc::unwrap_or_clone(join.right))?;
        let pull_up = PullUp::new(&right, left.schema(), Some(&left))?;
        let pulled = pull_up.plan(&right)?;
        let conditions = pulled.conditions.into_iter().map(|own| pull_up.over_outer_rows(own));
        let conditions: Vec<_> = conditions.try_collect()?;
        let filter = conjunction(join.filter.into_iter().chain(conditions));
        let columns = columns_of(&join.schema);
        let join = Join { left: Arc::new(left), right: Arc::new(pulled.plan), filter, ..join };
        project_to(LogicalPlan::Join(join).recompute_schema()?, columns)
    }
}
