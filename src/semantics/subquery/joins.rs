//! Turning the subqueries of a query into joins with the input of the node that holds them.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinType, NullEquality, Spans};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::{bool_or, count, first_value, max, min};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    BinaryExpr, Expr, Filter, Join, JoinConstraint, LogicalPlan, LogicalPlanBuilder, Operator,
    Subquery, binary_expr, ident, lit, when,
};
use datafusion::scalar::ScalarValue;

use super::decorrelate::{Answer, Decorrelated};
use super::pull_up::PullUp;
use super::{SubqueryTest, Usage, subquery_of, unsupported};
use crate::error::bail;
use crate::semantics::fresh_name;
use crate::semantics::functions::{Kernel, OnlyRow};
use crate::semantics::plan::{Analyzer, columns_of, rewrite_expressions};
use crate::semantics::volatile::has_volatile_call;

/// Whether an expression is a subquery that DataFusion cannot run as it is.
fn needs_join(expr: &Expr) -> bool {
    match expr {
        Expr::ScalarSubquery(subquery) => !subquery.outer_ref_columns.is_empty(),
        other => subquery_of(other).is_some(),
    }
}

fn holds_join(expr: &Expr) -> bool {
    expr.exists(|expr| Ok(needs_join(expr))).unwrap_or(true)
}

pub(in crate::semantics) fn needs_joins(node: &LogicalPlan) -> Result<bool> {
    let visit = |expr: &Expr| {
        Ok(if holds_join(expr) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    Ok(node.apply_expressions(visit)? == TreeNodeRecursion::Stop)
}

/// Replaces an analyzed node's subqueries with joins. The result must be analyzed again.
pub(in crate::semantics) fn to_joins(node: LogicalPlan) -> Result<LogicalPlan> {
    let columns = columns_of(node.schema());
    let lowered = match (node.inputs().len(), node) {
        (_, LogicalPlan::Filter(filter)) => {
            filter_by(Arc::unwrap_or_clone(filter.input), filter.predicate)?
        }
        (_, LogicalPlan::Join(join)) => lower_join(join)?,
        (1, node) => {
            let mut rows = OuterRows::new(node.inputs()[0].clone());
            let node = rewrite_expressions(node, |expr, _| rows.lower(expr, false))?;
            node.map_children(|_| Ok(Transformed::yes(rows.plan.clone())))?
                .data
                .recompute_schema()?
        }
        (_, other) => return Err(unsupported(&format!("it is in {}", other.display()))),
    };
    keeping_only(lowered, columns)
}

fn keeping_only(plan: LogicalPlan, columns: Vec<Expr>) -> Result<LogicalPlan> {
    match columns_of(plan.schema()) == columns {
        true => Ok(plan),
        false => LogicalPlanBuilder::from(plan).project(columns)?.build(),
    }
}

fn filter(input: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    match conjunction(conditions) {
        Some(condition) => Filter::try_new(condition, Arc::new(input)).map(LogicalPlan::Filter),
        None => Ok(input),
    }
}

/// Filters first by the conditions that need no join, so that the joins have fewer rows.
fn filter_by(input: LogicalPlan, condition: Expr) -> Result<LogicalPlan> {
    let (joined, plain) =
        split_conjunction_owned(condition).into_iter().partition::<Vec<_>, _>(holds_join);
    let mut rows = OuterRows::new(filter(input, plain)?);
    let remaining =
        joined.into_iter().filter_map(|own| rows.keep(own).transpose()).collect::<Result<_>>()?;
    filter(rows.plan, remaining)
}

/// Rewrites the subqueries in a join's condition. In an outer join, each subquery must use only one
/// side, and is joined to that side.
fn lower_join(mut join: Join) -> Result<LogicalPlan> {
    let Some(mut condition) = join.filter.take() else {
        return Err(unsupported("it is a key of a join"));
    };
    if join.join_type == JoinType::Inner {
        return filter_by(LogicalPlan::Join(join).recompute_schema()?, condition);
    }
    let schemas = [Arc::clone(join.left.schema()), Arc::clone(join.right.schema())];
    for (side, other) in [&mut join.left, &mut join.right].into_iter().zip(schemas.iter().rev()) {
        let mut rows = OuterRows::new(LogicalPlan::clone(side));
        let lower = |expr: Expr| {
            let outer = subquery_of(&expr).into_iter().flat_map(|own| &own.outer_ref_columns);
            let uses_other = outer.into_iter().any(|own| matches!(own, Expr::OuterReferenceColumn(_, column) if other.has_column(column)));
            match needs_join(&expr)
                && !uses_other
                && !expr.column_refs().iter().any(|own| other.has_column(own))
            {
                true => rows.lower(expr, false).map(Transformed::yes),
                false => Ok(Transformed::no(expr)),
            }
        };
        condition = condition.transform_up(lower)?.data;
        *side = Arc::new(rows.plan);
    }
    if holds_join(&condition) {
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
            if operand.is_volatile() || !operand.any_column_refs() || super::has_subquery(operand)?
            {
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
    fn keep(&mut self, condition: Expr) -> Result<Option<Expr>> {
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
                self.join(
                    plan,
                    JoinType::LeftSemi,
                    test.comparison(value).into_iter().chain(condition),
                )?;
            }
            (Answer::ValueOfEach(value), Usage::Any { operand, .. }) if test.is_uncorrelated() => {
                let (left, on) =
                    (Arc::new(std::mem::take(&mut self.plan)), vec![(Expr::clone(operand), value)]);
                let (kind, nulls) = (JoinType::LeftAnti, NullEquality::NullEqualsNothing);
                let not_in = Join::try_new(
                    left,
                    Arc::new(plan),
                    on,
                    None,
                    kind,
                    JoinConstraint::On,
                    nulls,
                    true,
                )?;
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
                return self
                    .compare_with_summary(&test, operand, *op)
                    .map(|found| test.result(found));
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
            self.mark(plan.clone(), comparison.clone().into_iter().chain(condition.clone()))?;
        if let Some(comparison) = comparison.filter(|_| needs_unknown) {
            check_can_run_twice(&plan)?;
            found = found.or(unknown_if(
                self.mark(plan, condition.into_iter().chain([comparison.is_null()]))?,
            ));
        }
        Ok(test.result(found))
    }

    /// Adds a mark join, and returns the column that says whether each row has a match.
    fn mark(&mut self, side: LogicalPlan, on: impl IntoIterator<Item = Expr>) -> Result<Expr> {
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
                let mark = self.mark(plan.clone(), [operand.clone().eq(value)])?;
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
    matches!(super::decorrelate::over_aggregate(plan, lit(true)), Ok(Some(_)))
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
    pub(in crate::semantics) fn lateral(&self, join: Join) -> Result<LogicalPlan> {
        let left = self.plan(Arc::unwrap_or_clone(join.left))?;
        let right = self.within(left.schema(), Arc::unwrap_or_clone(join.right))?;
        let pull_up = PullUp::new(&right, left.schema(), Some(&left))?;
        let pulled = pull_up.plan(&right)?;
        let conditions = pulled.conditions.into_iter().map(|own| pull_up.over_outer_rows(own));
        let filter = conjunction(
            join.filter.into_iter().map(Ok).chain(conditions).collect::<Result<Vec<_>>>()?,
        );
        let columns = columns_of(&join.schema);
        let join = Join { left: Arc::new(left), right: Arc::new(pulled.plan), filter, ..join };
        keeping_only(LogicalPlan::Join(join).recompute_schema()?, columns)
    }
}
