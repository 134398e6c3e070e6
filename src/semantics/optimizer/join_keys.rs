//! Finding the keys of a join in its condition.
//!
//! One flag says whether nulls match in all of a join's keys, and DataFusion's rules move keys
//! between joins without it. So a null-safe key stays in the condition while those rules run.

use datafusion::common::NullEquality;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::utils::{
    can_hash, conjunction, find_valid_equijoin_key_pair, split_conjunction_owned,
};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, Join, LogicalPlan, Operator, binary_expr,
};
use datafusion::optimizer::ApplyOrder;

use super::rule::{LogicalRule, rule_fn};

/// Makes keys of `=`, after putting any null-safe keys back in the condition.
pub(super) fn extract_keys() -> LogicalRule {
    rule_fn("weir_extract_keys", Some(ApplyOrder::BottomUp), |plan, _| {
        let LogicalPlan::Join(join) = plan else { return Ok(Transformed::no(plan)) };
        let join = with_keys(join, NullEquality::NullEqualsNothing)?;
        Ok(Transformed::yes(without_clashing_keys(join)))
    })
}

/// At the end of each pass, makes keys of `IS NOT DISTINCT FROM` in a join that has no others.
pub(super) fn extract_null_safe_keys() -> LogicalRule {
    rule_fn("weir_extract_null_safe_keys", Some(ApplyOrder::BottomUp), |plan, _| {
        let LogicalPlan::Join(mut join) = plan else { return Ok(Transformed::no(plan)) };
        if join.on.is_empty() {
            join = with_keys(join, NullEquality::NullEqualsNull)?;
        }
        Ok(Transformed::yes(without_clashing_keys(join)))
    })
}

fn key_operator(nulls: NullEquality) -> Operator {
    match nulls {
        NullEquality::NullEqualsNothing => Operator::Eq,
        NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
    }
}

/// Makes keys of the equalities that treat nulls as `nulls` does.
fn with_keys(mut join: Join, nulls: NullEquality) -> Result<Join> {
    let (mut conditions, mut rest) = (vec![], vec![]);
    if join.null_equality == NullEquality::NullEqualsNull {
        let same = |(left, right)| binary_expr(left, Operator::IsNotDistinctFrom, right);
        conditions.extend(join.on.drain(..).map(same));
    }
    conditions.extend(join.filter.take().into_iter().flat_map(split_conjunction_owned));
    let (left_schema, right_schema) = (join.left.schema(), join.right.schema());
    for condition in conditions {
        if let Expr::BinaryExpr(BinaryExpr { left, op, right }) = &condition
            && *op == key_operator(nulls)
            && !condition.is_volatile()
            && let Some(key) = find_valid_equijoin_key_pair(left, right, left_schema, right_schema)?
            && can_hash(&key.0.get_type(left_schema)?)
        {
            join.on.push(key);
        } else {
            rest.push(condition);
        }
    }
    join.filter = conjunction(rest);
    join.null_equality = if join.on.is_empty() { NullEquality::NullEqualsNothing } else { nulls };
    Ok(join)
}

/// Puts a key back in the condition if it differs from an earlier one only in its casts. DataFusion
/// computes keys as columns, whose names leave casts out and would be the same.
fn without_clashing_keys(mut join: Join) -> LogicalPlan {
    let clashes = |ours: &Expr, theirs: &Expr| {
        let is_cast = |key: &Expr| matches!(key, Expr::Cast(_) | Expr::TryCast(_));
        ours != theirs
            && !is_cast(ours)
            && !is_cast(theirs)
            && ours.schema_name().to_string() == theirs.schema_name().to_string()
    };
    let op = key_operator(join.null_equality);
    for (left, right) in std::mem::take(&mut join.on) {
        if join.on.iter().any(|earlier| clashes(&earlier.0, &left) || clashes(&earlier.1, &right)) {
            join.filter =
                conjunction(join.filter.take().into_iter().chain([binary_expr(left, op, right)]));
        } else {
            join.on.push((left, right));
        }
    }
    LogicalPlan::Join(join)
}
