//! Two repairs to orders, which must come after the simplification of expressions.

use datafusion::arrow::array::ArrayRef;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator,
};
use datafusion::optimizer::ApplyOrder;
use itertools::Itertools;

use super::rule::{LogicalRule, rule_fn};
use crate::semantics::functions::Kernel;

/// Keeps the sort by a value such as `a > 2 OR b`, over rows that are in the order of `a`. DataFusion
/// takes that value to be in order too, though a null in either operand can put it anywhere.
pub(super) fn doubt_derived_orders(is_weirs: fn(&LogicalPlan) -> Result<bool>) -> LogicalRule {
    rule_fn("weir_doubt_derived_orders", Some(ApplyOrder::BottomUp), move |plan, _| {
        use LogicalPlan::{Aggregate, Projection, Sort, TableScan, Window};
        let (Aggregate(_) | Projection(_) | Sort(_) | Window(_), [input]) =
            (&plan, &plan.inputs()[..])
        else {
            return Ok(Transformed::no(plan));
        };
        // Weir's scans declare no order, but `range` and a host's tables may.
        let may_order = |node: &LogicalPlan| match node {
            TableScan(_) => Ok(!is_weirs(node)?),
            _ => Ok(matches!(node, Sort(_) | Window(_))),
        };
        if !input.exists(may_order)? {
            return Ok(Transformed::no(plan));
        }
        let schema = input.schema().clone();
        rewrite_keeping_names(plan, |expr| {
            Ok(match expr {
                Expr::AggregateFunction(ref call) if call.params.order_by.is_empty() => {
                    Transformed::new(expr, false, TreeNodeRecursion::Jump)
                }
                _ if Unordered::called_by(&expr).is_some() => {
                    Transformed::new(expr, false, TreeNodeRecursion::Jump)
                }
                _ if may_claim_an_order(&expr, &schema)? => {
                    Transformed::new(Unordered.call(vec![expr]), true, TreeNodeRecursion::Jump)
                }
                _ => Transformed::no(expr),
            })
        })
    })
}

/// Whether an operator combines the orders of its operands, one of which may be null.
fn may_claim_an_order(expr: &Expr, schema: &DFSchema) -> Result<bool> {
    use Operator::{And, Gt, GtEq, Lt, LtEq, Minus, Or, Plus};
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr else { return Ok(false) };
    let has_constant = left.as_literal().is_some() || right.as_literal().is_some();
    let combines = matches!(op, And | Or)
        || matches!(op, Gt | GtEq | Lt | LtEq | Minus | Plus) && !has_constant;
    Ok(combines && expr.nullable(schema)?)
}

/// Returns its argument. Like any function that does not say otherwise, it has no order.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Unordered;

impl Kernel for Unordered {
    fn name(&self) -> String {
        "weir_unordered".to_owned()
    }

    fn evaluate(&self, arguments: &[ColumnarValue]) -> Result<ArrayRef> {
        Ok(ColumnarValue::values_to_arrays(arguments)?.swap_remove(0))
    }
}

/// Drops the repeats of a key from the `ORDER BY` of an aggregate. `first_value` panics on one.
pub(super) fn drop_repeated_keys() -> LogicalRule {
    rule_fn("weir_drop_repeated_keys", Some(ApplyOrder::BottomUp), |plan, _| match plan {
        LogicalPlan::Aggregate(_) => rewrite_keeping_names(plan, |mut expr| {
            let Expr::AggregateFunction(call) = &mut expr else { return Ok(Transformed::no(expr)) };
            let keys = std::mem::take(&mut call.params.order_by);
            call.params.order_by = keys.iter().unique_by(|key| &key.expr).cloned().collect();
            let has_changed = call.params.order_by.len() < keys.len();
            Ok(Transformed::new_transformed(expr, has_changed))
        }),
        other => Ok(Transformed::no(other)),
    })
}

/// Rewrites the expressions of one node from the top down.
fn rewrite_keeping_names(
    plan: LogicalPlan,
    rewrite: impl Fn(Expr) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let names = NamePreserver::new(&plan);
    plan.map_expressions(|expr| {
        let name = names.save(&expr);
        Ok(expr.transform_down(&rewrite)?.update_data(|expr| name.restore(expr)))
    })
}
