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
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

#[derive(Debug)]
pub(super) enum JoinKeys {
    /// Makes keys of `=`, after putting any null-safe keys back in the condition.
    Equalities,
    /// At the end of each pass, makes keys of `IS NOT DISTINCT FROM` in a join that has no others.
    NullSafe,
}

impl OptimizerRule for JoinKeys {
    fn name(&self) -> &str {
        match self {
            Self::Equalities => "weir_extract_keys",
            Self::NullSafe => "weir_extract_null_safe_keys",
        }
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Join(mut join) = plan else { return Ok(Transformed::no(plan)) };
        let (wanted, nulls) = match self {
            Self::Equalities => (Operator::Eq, NullEquality::NullEqualsNothing),
            Self::NullSafe if join.on.is_empty() => {
                (Operator::IsNotDistinctFrom, NullEquality::NullEqualsNull)
            }
            Self::NullSafe => return Ok(Transformed::yes(without_clashing_keys(join))),
        };
        let (mut conditions, mut rest) = (vec![], vec![]);
        if join.null_equality == NullEquality::NullEqualsNull {
            let same = |(left, right)| binary_expr(left, Operator::IsNotDistinctFrom, right);
            conditions.extend(join.on.drain(..).map(same));
        }
        conditions.extend(join.filter.take().into_iter().flat_map(split_conjunction_owned));
        let (left_schema, right_schema) = (join.left.schema(), join.right.schema());
        for condition in conditions {
            if let Expr::BinaryExpr(BinaryExpr { left, op, right }) = &condition
                && *op == wanted
                && !condition.is_volatile()
                && let Some(key) =
                    find_valid_equijoin_key_pair(left, right, left_schema, right_schema)?
                && can_hash(&key.0.get_type(left_schema)?)
            {
                join.on.push(key);
            } else {
                rest.push(condition);
            }
        }
        join.filter = conjunction(rest);
        join.null_equality =
            if join.on.is_empty() { NullEquality::NullEqualsNothing } else { nulls };
        Ok(Transformed::yes(without_clashing_keys(join)))
    }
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
    let op = match join.null_equality {
        NullEquality::NullEqualsNothing => Operator::Eq,
        NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
    };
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
