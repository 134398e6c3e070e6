//! Whether two physical plans are sure to give the same rows.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::UnionExec;

use crate::engine::exec::{Plan, give_same_rows, operator_of};
use crate::engine::join::{JoinExec, JoinKey, JoinKind};

/// False for a plan with a limit, a volatile function, or a kind of node that is not known here.
pub(super) fn is_same_plan(a: &Plan, b: &Plan) -> bool {
    let (ours, theirs) = (a.children(), b.children());
    give_same_rows(a, b)
        || a.schema() == b.schema()
            && (a.fetch(), b.fetch()) == (None, None)
            && is_same_node(a, b)
            && !has_volatile_expression(a)
            && ours.len() == theirs.len()
            && ours.into_iter().zip(theirs).all(|(a, b)| is_same_plan(a, b))
}

fn is_same_node(a: &Plan, b: &Plan) -> bool {
    fn both<'a, T: ExecutionPlan>(a: &'a Plan, b: &'a Plan) -> Option<(&'a T, &'a T)> {
        a.downcast_ref().zip(b.downcast_ref())
    }
    if let Some((a, b)) = both::<ProjectionExec>(a, b) {
        a.expr() == b.expr()
    } else if let Some((a, b)) = both::<FilterExec>(a, b) {
        (a.predicate(), a.projection()) == (b.predicate(), b.projection())
    } else if let Some((a, b)) = both::<HashJoinExec>(a, b) {
        (a.join_type, a.null_equality, a.null_aware) == (b.join_type, b.null_equality, b.null_aware)
            && (&a.on, &a.projection) == (&b.on, &b.projection)
            && is_same_filter(a.filter(), b.filter())
    } else if let Some((a, b)) = both::<AggregateExec>(a, b) {
        let (ours, theirs) = (a.aggr_expr(), b.aggr_expr());
        (a.mode(), a.group_expr(), a.filter_expr()) == (b.mode(), b.group_expr(), b.filter_expr())
            && a.limit_options().or(b.limit_options()).is_none()
            && ours == theirs
            && ours.iter().zip(theirs).all(|(a, b)| has_same_modifiers(a, b))
    } else if let Some((a, b)) = operator_of(a).zip(operator_of(b)) {
        is_same_inner_join(a, b)
    } else {
        both::<UnionExec>(a, b).is_some() || both::<CrossJoinExec>(a, b).is_some()
    }
}

/// Compares two of the joins that choosing an order for joins has already made Weir's.
fn is_same_inner_join<'a>(a: &'a JoinExec, b: &'a JoinExec) -> bool {
    let is_inner = |join: &JoinExec| {
        matches!(join.kind, JoinKind::Pairs { keep_probe: false, keep_build: false })
    };
    let key = |key: &'a JoinKey| (&key.probe, &key.build, key.nulls_equal);
    let columns = |join: &'a JoinExec| join.output.as_ref().map(|output| &output.columns);
    let mut exprs = a.keys.iter().flat_map(|key| [&key.probe, &key.build]).chain(&a.filter);
    is_inner(a)
        && is_inner(b)
        && a.keys.iter().map(key).eq(b.keys.iter().map(key))
        && (&a.filter, columns(a)) == (&b.filter, columns(b))
        && !exprs.any(is_volatile)
}

fn is_same_filter<'a>(a: Option<&'a JoinFilter>, b: Option<&'a JoinFilter>) -> bool {
    let parts = |filter: &'a JoinFilter| (filter.expression(), filter.column_indices());
    a.map(parts) == b.map(parts)
}

/// Compares what the equality of [`AggregateFunctionExpr`] leaves out.
fn has_same_modifiers(a: &AggregateFunctionExpr, b: &AggregateFunctionExpr) -> bool {
    (a.is_distinct(), a.ignore_nulls(), a.order_bys())
        == (b.is_distinct(), b.ignore_nulls(), b.order_bys())
}

fn has_volatile_expression(plan: &Plan) -> bool {
    let search = plan.apply_expressions(&mut |expr: &Arc<_>| {
        Ok(if is_volatile(expr) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    !matches!(search, Ok(TreeNodeRecursion::Continue))
}
