//! Subqueries: their types, and how they become joins.
//!
//! DataFusion's decorrelation rules are not used. They take an unknown `NOT IN` for true, drop an
//! OFFSET, and lose the row that an aggregate gives for empty input.

mod decorrelate;
mod joins;
mod pull_up;

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, binary_expr, try_cast,
};

pub(crate) use self::decorrelate::{Answer, Decorrelated};
pub(crate) use self::joins::is_lateral;
pub(super) use self::joins::{needs_joins, to_joins};
use super::coercion::{Operand, Purpose};
use super::expr::ExprAnalyzer;
use super::fresh_name;
use crate::error::{bail, error};

pub(crate) fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery)
        | Expr::Exists(Exists { subquery, .. })
        | Expr::InSubquery(InSubquery { subquery, .. })
        | Expr::SetComparison(SetComparison { subquery, .. }) => Some(subquery),
        _ => None,
    }
}

pub(super) fn subquery_mut(expr: &mut Expr) -> Option<&mut Subquery> {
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

    /// Whether the subquery is uncorrelated.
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
}

fn unsupported(why: &str) -> DataFusionError {
    error!(
        Unsupported,
        "Weir cannot run this correlated subquery, because {why}; write it as a join"
    )
}

/// The columns of outer queries that an analyzed plan uses.
fn outer_references(plan: &LogicalPlan) -> Result<Vec<Expr>> {
    let mut references = vec![];
    plan.apply(|node| {
        node.apply_expressions(|expr| {
            expr.apply(|expr| {
                if matches!(expr, Expr::OuterReferenceColumn(..)) && !references.contains(expr) {
                    references.push(expr.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(references)
}

/// Whether a plan's one column has been made nullable in a way that no constant folding undoes.
fn stays_nullable(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Projection(top)
        if matches!(&top.expr[..], [Expr::Alias(only)] if matches!(*only.expr, Expr::TryCast(_))))
}

impl ExprAnalyzer<'_> {
    /// Analyzes a subquery, and gives it and its operand one type.
    pub(super) fn subquery(&self, mut expr: Expr) -> Result<Expr> {
        let Some(planned) = subquery_of(&expr) else { return Ok(expr) };
        let is_uncorrelated = planned.outer_ref_columns.is_empty();
        let mut plan = self.plans.within(self.schema, LogicalPlan::clone(&planned.subquery))?;
        let schema = Arc::clone(plan.schema());
        if !matches!(expr, Expr::Exists(_)) {
            let [field] = &schema.fields()[..] else {
                bail!(InvalidInput, "a subquery that gives values must have one column");
            };
            let mut value = Expr::from(schema.qualified_field(0));
            if let Expr::InSubquery(InSubquery { expr: operand, .. })
            | Expr::SetComparison(SetComparison { expr: operand, .. }) = &mut expr
            {
                let operands = [self.operand(operand)?, Operand::of_column(&plan, 0)];
                let common = self.plans.semantics.common_type(&operands, Purpose::Compare)?;
                **operand = self.cast(std::mem::take(operand), &common)?;
                self.make_key(operand)?;
                let inner = self.plans.over(&schema);
                value = inner.cast(value, &common)?;
                inner.make_key(&mut value)?;
            } else if !field.is_nullable() || is_uncorrelated && !stays_nullable(&plan) {
                // A subquery with no row gives null, but DataFusion would trust a non-nullable
                // field.
                value = try_cast(value, field.data_type().clone());
            }
            if value.try_as_col().is_none() {
                plan = LogicalPlanBuilder::from(plan)
                    .project([value.alias(fresh_name("value"))])?
                    .build()?;
            }
        }
        if let Some(subquery) = subquery_mut(&mut expr) {
            subquery.outer_ref_columns = outer_references(&plan)?;
            subquery.subquery = Arc::new(plan);
        }
        Ok(expr)
    }
}
