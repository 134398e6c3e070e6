//! Keeping DataFusion from dropping a projection because it is spelled like the one below it.
//!
//! In `SELECT a + 1 AS a FROM (SELECT a + 1 AS a FROM …)` the two are equal, and both must run.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, lit};

use super::rule::{LogicalRule, rule_fn};

/// DataFusion's rule for projections, on a plan in which no two such projections are equal.
pub(super) fn merge_unequal_projections(rule: &LogicalRule) -> LogicalRule {
    let inner = Arc::clone(rule);
    rule_fn(rule.name(), None, move |plan, config| {
        let plan =
            plan.transform_down_with_subqueries(|node| mark_input(node, config.alias_generator()));
        plan?.transform_data(|plan| inner.rewrite(plan, config))
    })
}

/// Adds a column with a unique name to the projection below a projection, if repeating it could
/// change its values. Nothing reads that column, so the rule then removes it.
fn mark_input(plan: LogicalPlan, names: &AliasGenerator) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Projection(mut upper) = plan else { return Ok(Transformed::no(plan)) };
    let lower = match &*upper.input {
        LogicalPlan::Projection(lower) if redefines_an_input(lower) => lower,
        _ => return Ok(Transformed::no(LogicalPlan::Projection(upper))),
    };
    let mark = lit(true).alias(names.next("__weir_unequal"));
    let exprs = lower.expr.iter().cloned().chain([mark]).collect();
    let marked = Projection::try_new(exprs, Arc::clone(&lower.input))?;
    upper.input = Arc::new(LogicalPlan::Projection(marked));
    Ok(Transformed::yes(LogicalPlan::Projection(upper)))
}

/// Whether a projection computes a column that has the name of one in its input.
fn redefines_an_input(projection: &Projection) -> bool {
    let inputs: HashSet<_> =
        projection.input.schema().fields().iter().map(|own| own.name()).collect();
    let mut columns = projection.expr.iter().zip(projection.schema.fields());
    columns.any(|(expr, field)| !matches!(expr, Expr::Column(_)) && inputs.contains(field.name()))
}
