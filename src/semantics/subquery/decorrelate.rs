//! Decorrelation: turning a subquery into an uncorrelated plan and a join condition.

use datafusion::common::{Column, DFSchema};
use datafusion::error::Result;
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Aggregate, Expr, FetchType, LogicalPlan, LogicalPlanBuilder, Operator, SkipType, Subquery,
    binary_expr, lit, when,
};

use super::pull_up::{PullUp, results_or_defaults, unsupported};
use crate::semantics::utils::{columns_of, fresh_name, replace_columns};

/// A scalar, EXISTS, IN, ANY or ALL subquery expression, in one normal form.
#[derive(Debug, Clone)]
pub(crate) struct SubqueryTest {
    pub subquery: Subquery,
    pub usage: Usage,
    pub is_negated: bool,
}

/// How an expression uses its subquery.
#[derive(Debug, Clone)]
pub(crate) enum Usage {
    /// A scalar subquery: its one value, or null if it has no row.
    Value,
    Exists,
    /// The three-valued `operand op ANY (subquery)`. IN is `= ANY`, and ALL is a negated ANY with
    /// the opposite operator.
    Any {
        operand: Box<Expr>,
        op: Operator,
    },
}

/// The side of a join that a subquery becomes. Its expressions are over the joined rows.
pub(crate) struct Decorrelated {
    /// The uncorrelated plan, whose columns have a unique qualifier.
    pub plan: LogicalPlan,
    pub condition: Option<Expr>,
    pub answer: Answer,
}

/// How the result of a `SubqueryTest` is read from the joined rows.
pub(crate) enum Answer {
    /// An outer row may have any number of matches. The expression is the subquery's value in each
    /// match, and is null if an outer join found none.
    ValueOfEach(Expr),
    /// An outer row has at most one match. After an outer join, the expression is the result of the
    /// whole `SubqueryTest`.
    Result(Expr),
}

impl SubqueryTest {
    pub(crate) fn of(expr: &Expr) -> Result<Option<Self>> {
        let any = |operand: &Expr, op| Usage::Any { operand: Box::new(operand.clone()), op };
        let (subquery, usage, is_negated) = match expr {
            Expr::ScalarSubquery(subquery) => (subquery, Usage::Value, false),
            Expr::Exists(Exists { subquery, negated }) => (subquery, Usage::Exists, *negated),
            Expr::InSubquery(InSubquery { expr, subquery, negated }) => {
                (subquery, any(expr, Operator::Eq), *negated)
            }
            Expr::SetComparison(SetComparison { expr, subquery, op, quantifier }) => {
                let is_all = *quantifier == SetQuantifier::All;
                let op = if is_all { op.negate() } else { Some(*op) };
                let op = op.ok_or_else(|| unsupported("its operator has no opposite"))?;
                (subquery, any(expr, op), is_all)
            }
            _ => return Ok(None),
        };
        Ok(Some(Self { subquery: subquery.clone(), usage, is_negated }))
    }

    /// Whether the subquery uses no column of an outer query.
    pub(crate) fn is_uncorrelated(&self) -> bool {
        self.subquery.outer_ref_columns.is_empty()
    }

    /// For ANY, the comparison of the operand with one of the subquery's values.
    pub(crate) fn comparison(&self, value: Expr) -> Option<Expr> {
        let Usage::Any { operand, op } = &self.usage else { return None };
        Some(binary_expr(Expr::clone(operand), *op, value))
    }

    /// Applies `is_negated` to the result of the `usage`.
    pub(crate) fn result(&self, found: Expr) -> Expr {
        if self.is_negated { !found } else { found }
    }

    /// Decorrelates an analyzed subquery from the columns of `scope`. A few shapes need
    /// `outer_rows`, a plan that reads the outer rows again.
    pub(crate) fn decorrelate(
        &self,
        scope: &DFSchema,
        outer_rows: Option<&LogicalPlan>,
    ) -> Result<Decorrelated> {
        let mut plan = &*self.subquery.subquery;
        let pull_up = PullUp::new(plan, scope, outer_rows)?;
        let mut value = lit(true);
        if !matches!(self.usage, Usage::Exists) {
            value = plan.schema().qualified_field(0).into();
        } else if !self.is_uncorrelated() {
            plan = strip_for_exists(plan)?;
        }

        let mut columns =
            ExportedColumns { table: fresh_name("subquery"), exprs: vec![lit(true).alias(FOUND)] };
        let (pulled, answer) = match over_aggregate(plan, value.clone())? {
            Some((aggregate, value, having)) if !self.is_uncorrelated() => {
                let results = results_or_defaults(aggregate)?;
                let mut export = |expr| {
                    let expr = substitute(expr, &aggregate.schema, &results)?;
                    pull_up.over_outer_rows(columns.export(expr)?)
                };
                let (value, having) = (export(value)?, having.map(export).transpose()?);
                let groups = pull_up.grouped(aggregate)?;
                (groups, Answer::Result(self.result_of_one_row(value, having)?))
            }
            _ => {
                // A value that uses outer columns is computed after the join.
                while let LogicalPlan::Projection(projection) = plan
                    && projects_outer_columns(plan, &pull_up)
                    && !projection.expr.iter().any(Expr::is_volatile)
                {
                    value = substitute(value, &projection.schema, &projection.expr)?;
                    plan = &projection.input;
                }
                let mut value = pull_up.over_outer_rows(columns.export(value)?)?;
                if matches!(self.usage, Usage::Value) && value.try_as_col().is_none() {
                    value = when(columns.column(FOUND), value).end()?;
                }
                (pull_up.plan(plan)?, Answer::ValueOfEach(value))
            }
        };
        let condition =
            conjunction(pulled.conditions).map(|own| pull_up.over_outer_rows(columns.export(own)?));
        let condition = condition.transpose()?;
        let plan = LogicalPlanBuilder::from(pulled.plan).project(columns.exprs)?;
        let plan = match self.usage {
            Usage::Exists if self.is_uncorrelated() => plan.limit(0, Some(1))?,
            Usage::Value if self.is_uncorrelated() => plan.limit(0, Some(2))?,
            _ => plan,
        };
        Ok(Decorrelated { plan: plan.alias(columns.table)?.build()?, condition, answer })
    }

    /// The result for a subquery that has one row if `having` is true, and else has none.
    fn result_of_one_row(&self, value: Expr, having: Option<Expr>) -> Result<Expr> {
        let found = self.comparison(value.clone()).unwrap_or(value);
        Ok(self.result(match (having, &self.usage) {
            (None, _) => found,
            (Some(having), Usage::Value) => when(having, found).end()?,
            (Some(having), _) => when(having, found).otherwise(lit(false))?,
        }))
    }
}

/// A column that is true in every row of a decorrelated plan.
const FOUND: &str = "found";

/// The columns that a decorrelated plan must produce.
struct ExportedColumns {
    table: String,
    exprs: Vec<Expr>,
}

impl ExportedColumns {
    fn column(&self, name: &str) -> Expr {
        Column::new(Some(&*self.table), name).into()
    }

    /// Rewrites an expression of the subquery over the plan's columns, and adds any it needs.
    fn export(&mut self, expr: Expr) -> Result<Expr> {
        replace_columns(expr, |column| {
            let column = Expr::Column(column);
            let exports = |own: &Expr| matches!(own, Expr::Alias(own) if *own.expr == column);
            let known = self.exprs.iter().position(exports);
            let name = format!("c{}", known.unwrap_or(self.exprs.len()));
            if known.is_none() {
                self.exprs.push(column.alias(&name));
            }
            Ok(self.column(&name))
        })
    }
}

/// Replaces each column of `schema` with the expression at its position.
fn substitute(expr: Expr, schema: &DFSchema, exprs: &[Expr]) -> Result<Expr> {
    replace_columns(expr, |column| {
        Ok(exprs[schema.index_of_column(&column)?].clone().unalias_nested().data)
    })
}

/// Whether any of the projections at the top of a plan uses outer columns.
fn projects_outer_columns(plan: &LogicalPlan, pull_up: &PullUp) -> bool {
    let LogicalPlan::Projection(top) = plan else { return false };
    top.expr.iter().any(|expr| pull_up.is_correlated(expr))
        || projects_outer_columns(&top.input, pull_up)
}

/// Strips the top nodes that cannot change whether a plan has any rows, for EXISTS.
fn strip_for_exists(mut plan: &LogicalPlan) -> Result<&LogicalPlan> {
    loop {
        plan = match plan {
            LogicalPlan::Projection(projection) => &projection.input,
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => &sort.input,
            LogicalPlan::Limit(limit)
                if matches!(limit.get_skip_type()?, SkipType::Literal(0))
                    && matches!(limit.get_fetch_type()?, FetchType::Literal(None | Some(1..))) =>
            {
                &limit.input
            }
            _ => return Ok(plan),
        };
    }
}

/// If a plan only projects, filters or sorts an aggregate with no GROUP BY, returns that aggregate,
/// with `value` and the HAVING condition rewritten over its columns.
pub(super) fn over_aggregate(
    mut plan: &LogicalPlan,
    mut value: Expr,
) -> Result<Option<(&Aggregate, Expr, Option<Expr>)>> {
    let mut having = None;
    loop {
        let (input, exprs) = match plan {
            LogicalPlan::Aggregate(own) if own.group_expr.is_empty() => {
                return Ok(Some((own, value, having)));
            }
            LogicalPlan::Projection(own) if !own.expr.iter().any(Expr::is_volatile) => {
                (&own.input, own.expr.clone())
            }
            LogicalPlan::SubqueryAlias(own) => (&own.input, columns_of(own.input.schema())),
            LogicalPlan::Sort(own) if own.fetch.is_none() => {
                (&own.input, columns_of(own.input.schema()))
            }
            LogicalPlan::Filter(own) => {
                having = conjunction([own.predicate.clone()].into_iter().chain(having));
                (&own.input, columns_of(own.input.schema()))
            }
            _ => return Ok(None),
        };
        value = substitute(value, plan.schema(), &exprs)?;
        having = having.map(|own| substitute(own, plan.schema(), &exprs)).transpose()?;
        plan = input;
    }
}
