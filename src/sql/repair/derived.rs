//! Repairs to the relations of a plain `ctx.sql`, whose statement Weir does not see.

use std::cell::Cell;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::sql::sqlparser::ast::TableFactor;

use super::shadowed::qualify;
use crate::provider::names_weir_table;
use crate::semantics::forget_dependencies;
use crate::settings::Settings;

/// Clears the dependencies of a subquery, view or query of WITH that reads one of Weir's tables.
/// In [`crate::sql()`], [`Scope`](crate::sql::resolve::Scope) does that. It also
/// [qualifies](super::shadowed) every column of such a subquery, since any may be shadowed.
#[derive(Debug)]
pub(crate) struct DerivedRelations;

thread_local! {
    /// Whether the next relation is the one that has just been handed back to the planner.
    static IS_DELEGATING: Cell<bool> = const { Cell::new(false) };
}

impl RelationPlanner for DerivedRelations {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let provider = context.context_provider();
        // A planner before this one would be given the relation twice.
        let is_first = provider
            .get_relation_planners()
            .first()
            .is_some_and(|first| std::ptr::addr_eq(Arc::as_ptr(first), self));
        let is_strict = Settings::of(provider.options()).strict_all_queries;
        let may_be_query =
            matches!(relation, TableFactor::Table { args: None, .. } | TableFactor::Derived { .. });
        if IS_DELEGATING.replace(false) || !is_first || !may_be_query {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        }
        let lacks_alias = matches!(relation, TableFactor::Derived { alias: None, .. });
        IS_DELEGATING.set(true);
        let mut plan = context.plan(relation)?;
        if lacks_alias && (is_strict || names_weir_table(&plan)?) {
            plan = qualify(plan, |_| true)?;
        }
        if !plan.schema().functional_dependencies().is_empty()
            && (is_strict || names_weir_table(&plan)?)
        {
            plan = forget_dependencies(plan)?;
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}
