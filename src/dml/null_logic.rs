//! Keeping SQL's three-valued logic where DataFusion's rewrites lose it.
//!
//! Some of them turn an unknown into true or false. In a query that misleads; in a statement that
//! writes, it deletes or adds the wrong rows for good.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, Operator, ReturnFieldArgs,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Subquery, Volatility, binary_expr,
    lit, when,
};
use datafusion::scalar::ScalarValue;

use super::has_subquery;

/// Runs `simplify` with the operands of AND and OR hidden from each other, and patterns hidden
/// altogether. Otherwise `x IN (1, 2) AND x IN (3, 4)` becomes false, and `x ~ '.*'` becomes
/// `x IS NOT NULL`, which under NOT are true of a null.
pub(super) fn simplify_soundly(
    expr: Expr,
    simplify: impl FnOnce(Expr) -> Result<Expr>,
) -> Result<Expr> {
    let hidden = expr.transform_up(|expr| {
        Ok(match expr {
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Operator::And | Operator::Or),
                right,
            }) => Transformed::yes(binary_expr(
                hide(*left, Volatility::Immutable),
                op,
                hide(*right, Volatility::Immutable),
            )),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_regex(op) => {
                Transformed::yes(binary_expr(*left, op, hide(*right, Volatility::Volatile)))
            }
            other => Transformed::no(other),
        })
    });
    let reveal = |expr| match expr {
        Expr::ScalarFunction(mut call) if call.name() == Opaque::NAME => {
            Ok(Transformed::yes(call.args.remove(0)))
        }
        other => Ok(Transformed::no(other)),
    };
    simplify(hidden.data()?)?.transform_up(reveal).data()
}

fn hide(expr: Expr, volatility: Volatility) -> Expr {
    ScalarUDF::from(Opaque(Signature::any(1, volatility))).call(vec![expr])
}

/// The identity, which the simplifier cannot see through.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Opaque(Signature);

impl Opaque {
    const NAME: &str = "__weir_opaque";
}

impl ScalarUDFImpl for Opaque {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::clone(&call.arg_fields[0]))
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(call.args.remove(0))
    }
}

/// Guards a query, which must pass through the whole optimizer.
///
/// Only the few shapes that it gets wrong are hidden, since what is hidden cannot prune. The
/// unknown result of `IN (subquery)`, which it gets right only for a condition that stands alone or
/// under AND, is spelt out elsewhere.
pub(crate) fn keep_null_logic(query: LogicalPlan) -> Result<LogicalPlan> {
    let rewrite = |plan: LogicalPlan| {
        if !matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::Projection(_)) {
            return Ok(Transformed::no(plan));
        }
        let (names, is_filter) =
            (NamePreserver::new(&plan), matches!(plan, LogicalPlan::Filter(_)));
        plan.map_expressions(|expr| {
            let name = names.save(&expr);
            let guarded = match is_filter && has_subquery(&expr)? {
                true => Transformed::yes(conjunct(expr)?.transform_up(hide_misread)?.data),
                false => expr.transform_up(hide_misread)?,
            };
            Ok(guarded.update_data(|expr| name.restore(expr)))
        })
    };
    query.transform_up_with_subqueries(rewrite).data()
}

fn hide_misread(expr: Expr) -> Result<Transformed<Expr>> {
    /// Whether an expression tests for a list of values, and if so whether for their absence.
    fn list_test(expr: &Expr) -> Option<bool> {
        let is_member = |expr: &Expr| {
            list_test(expr) == Some(false)
                || matches!(expr, Expr::BinaryExpr(test) if test.op == Operator::Eq)
        };
        match expr {
            Expr::InList(list) => Some(list.negated),
            Expr::Not(inner) => list_test(inner).map(|negated| !negated),
            Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }) => {
                let members = split_binary(expr, Operator::Or);
                members.into_iter().all(is_member).then_some(false)
            }
            _ => None,
        }
    }
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr else {
        return Ok(Transformed::no(expr));
    };
    let volatility = match (op, &*right) {
        (Operator::And | Operator::Or, _)
            if let (Some(a), Some(b)) = (list_test(&left), list_test(&right))
                && (op == Operator::And || a || b)
                && left.column_refs() == right.column_refs() =>
        {
            Volatility::Immutable
        }
        (_, Expr::Literal(pattern, _))
            if is_regex(op) && pattern.try_as_str() == Some(Some(".*")) =>
        {
            Volatility::Volatile
        }
        _ => return Ok(Transformed::no(Expr::BinaryExpr(BinaryExpr { left, op, right }))),
    };
    Ok(Transformed::yes(binary_expr(*left, op, hide(*right, volatility))))
}

fn is_regex(op: Operator) -> bool {
    use Operator::{RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch};
    matches!(op, RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch)
}

fn conjunct(expr: Expr) -> Result<Expr> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            Ok(conjunct(*left)?.and(conjunct(*right)?))
        }
        Expr::InSubquery(_) => Ok(expr),
        Expr::Not(ref inner) if matches!(**inner, Expr::InSubquery(_)) => Ok(expr),
        other => alternative(other),
    }
}

/// Under only AND and OR, it makes no difference whether a plain IN is false or unknown.
fn alternative(expr: Expr) -> Result<Expr> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
            Ok(binary_expr(alternative(*left)?, op, alternative(*right)?))
        }
        Expr::InSubquery(InSubquery { negated: false, .. }) => Ok(expr),
        other => other.transform_up(spell_out).data(),
    }
}

fn spell_out(expr: Expr) -> Result<Transformed<Expr>> {
    let Expr::InSubquery(test) = expr else { return Ok(Transformed::no(expr)) };
    let exists_where = |condition: Expr| -> Result<Expr> {
        let rows =
            LogicalPlanBuilder::from(Arc::clone(&test.subquery.subquery)).filter(condition)?;
        let rows =
            if test.subquery.outer_ref_columns.is_empty() { rows.limit(0, Some(1))? } else { rows };
        let subquery = Subquery { subquery: Arc::new(rows.build()?), ..test.subquery.clone() };
        Ok(Expr::Exists(Exists::new(subquery, false)))
    };
    let value = Expr::from(test.subquery.subquery.schema().qualified_field(0));
    let is_unknown = exists_where(value.is_null())?.or(test
        .expr
        .clone()
        .is_null()
        .and(exists_where(lit(true))?));
    let is_found = Expr::InSubquery(InSubquery { negated: false, ..test.clone() });
    let mut result = when(is_found, lit(!test.negated));
    result
        .when(is_unknown, lit(ScalarValue::Boolean(None)))
        .otherwise(lit(test.negated))
        .map(Transformed::yes)
}
