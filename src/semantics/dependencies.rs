//! Clearing DataFusion's functional dependencies, some of which are false.
//!
//! DataFusion still treats a key as unique after `unnest`, and after a join that is then grouped.
//! It also treats a cast of a key as the key. Relying on these dependencies, its planner adds
//! columns to GROUP BY, and its optimizer drops columns from GROUP BY and ORDER BY.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Dependency, FunctionalDependence, FunctionalDependencies};
use datafusion::error::Result;
use datafusion::logical_expr::{
    Aggregate, Expr, Join, LogicalPlan, Projection, SubqueryAlias, Unnest, Window,
};

use super::view;
use crate::error::bail;

/// Removes all functional dependencies but the declared keys of scans. A node that is later built
/// on the plan derives new ones.
pub(crate) fn forget_dependencies(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(|mut node| {
        let (LogicalPlan::Aggregate(Aggregate { schema, .. })
        | LogicalPlan::Join(Join { schema, .. })
        | LogicalPlan::Projection(Projection { schema, .. })
        | LogicalPlan::SubqueryAlias(SubqueryAlias { schema, .. })
        | LogicalPlan::Unnest(Unnest { schema, .. })
        | LogicalPlan::Window(Window { schema, .. })) = &mut node
        else {
            return Ok(Transformed::no(node));
        };
        if schema.functional_dependencies().is_empty() {
            return Ok(Transformed::no(node));
        }
        let none = FunctionalDependencies::empty();
        *schema = Arc::new(DFSchema::clone(schema).with_functional_dependencies(none)?);
        Ok(Transformed::yes(node))
    })
    .data()
}

/// Refuses a DataFrame's aggregate to which a false dependency may have added keys. In SQL, each
/// relation's dependencies are cleared before it is grouped.
pub(super) fn check_added_keys(plan: &LogicalPlan) -> Result<()> {
    plan.apply(|node| match node {
        LogicalPlan::SubqueryAlias(own) if view::is_boundary(own) => Ok(TreeNodeRecursion::Jump),
        LogicalPlan::Aggregate(aggregate) if may_have_added_keys(aggregate)? => bail!(
            Unsupported,
            "DataFusion takes this aggregate's key for unique, and has grouped by the other \
             columns too; run the query with datafusion_weir::sql, or store its input first"
        ),
        _ => Ok(TreeNodeRecursion::Continue),
    })
    .map(drop)
}

/// Whether an aggregate groups by a key and all its dependants, by a dependency that may be false.
fn may_have_added_keys(Aggregate { input, group_expr, .. }: &Aggregate) -> Result<bool> {
    let dependencies = input.schema().functional_dependencies();
    if dependencies.is_empty() {
        return Ok(false);
    }
    let names = input.schema().field_names();
    let key =
        |&at: &usize| group_expr.iter().find(|key| key.schema_name().to_string() == names[at]);
    let is_doubtful = input.exists(|node| Ok(makes_false_dependencies(node)))?;
    let is_cast = |at| !matches!(key(at), Some(Expr::Column(_)));
    Ok(dependencies.iter().any(
        |FunctionalDependence { source_indices, target_indices, .. }| {
            target_indices.len() > source_indices.len()
                && source_indices.iter().chain(target_indices).all(|at| key(at).is_some())
                && (is_doubtful || source_indices.iter().any(is_cast))
        },
    ))
}

/// Whether a node claims that a key is unique although it, or a join below it, repeats rows.
fn makes_false_dependencies(node: &LogicalPlan) -> bool {
    match node {
        LogicalPlan::Unnest(unnest) => !unnest.schema.functional_dependencies().is_empty(),
        LogicalPlan::Aggregate(aggregate) => {
            let dependencies = aggregate.input.schema().functional_dependencies();
            dependencies.iter().any(|own| own.mode == Dependency::Multi)
        }
        _ => false,
    }
}
