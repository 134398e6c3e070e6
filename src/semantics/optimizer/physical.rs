//! Guards on those of DataFusion's physical rules that can change a result.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::aggregate_statistics::AggregateStatistics;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_optimizer::projection_pushdown::ProjectionPushdown;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use itertools::Itertools;

use crate::engine::exec::{Plan, has_weir_operator, seal};
use crate::settings::Settings;

type PhysicalRule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// One of DataFusion's physical rules, with a guard for the plans of Weir's statements.
#[derive(Debug)]
pub(crate) struct GuardedRule {
    rule: PhysicalRule,
    guard: Guard,
}

#[derive(Debug, Clone, Copy)]
enum Guard {
    /// The rule is skipped if this is true of any node.
    SkipIf(fn(&Plan) -> Result<bool>),
    /// The rule sees what is above an `OFFSET`, and what is below it, as separate plans. Otherwise it
    /// moves a sort or a limit past the `OFFSET`, which then skips other rows.
    StopAtOffsets,
}

impl GuardedRule {
    pub(crate) fn install(rules: &mut [PhysicalRule]) {
        let guards = [
            (FilterPushdown::new().name().to_owned(), Guard::SkipIf(filters_equal_names)),
            (
                FilterPushdown::new_post_optimization().name().to_owned(),
                Guard::SkipIf(filters_equal_names),
            ),
            (ProjectionPushdown::new().name().to_owned(), Guard::SkipIf(projects_equal_names)),
            (AggregateStatistics::new().name().to_owned(), Guard::SkipIf(is_distinct_or_filtered)),
            (EnsureRequirements::new().name().to_owned(), Guard::StopAtOffsets),
        ];
        for rule in rules {
            if let Some(&(_, guard)) = guards.iter().find(|(name, _)| name == rule.name()) {
                *rule = Arc::new(Self { rule: Arc::clone(rule), guard });
            }
        }
    }

    /// Runs the rule on each `OFFSET` with its input, from the bottom up, and then on the rest.
    fn optimize_in_parts(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        // Each finished part, and the leaf that stands for it.
        let mut parts = Vec::<(Plan, Plan)>::new();
        let finish_part = |node: Plan| {
            if node.downcast_ref().map_or(0, GlobalLimitExec::skip) == 0 {
                return Ok(Transformed::no(node));
            }
            let part = self.rule.optimize(node, config)?;
            Ok(Transformed::yes(Arc::clone(&parts.push_mut((Arc::clone(&part), seal(part))).1)))
        };
        let plan = self.rule.optimize(plan.transform_up(finish_part).data()?, config)?;
        let open_part = |node: Plan| {
            let found = parts.iter().find(|(_, leaf)| Arc::ptr_eq(leaf, &node));
            Ok(found.map_or(Transformed::no(node), |(part, _)| Transformed::yes(Arc::clone(part))))
        };
        plan.transform_down(open_part).data()
    }
}

/// Over a join, filter pushdown would turn `a.x = b.x` into `b.x = b.x`.
fn filters_equal_names(plan: &Plan) -> Result<bool> {
    plan.downcast_ref()
        .map_or(Ok(false), |filter: &FilterExec| filter.input().exists(repeats_a_name))
}

/// Projection pushdown would use an index into a filter's output on its input.
fn projects_equal_names(plan: &Plan) -> Result<bool> {
    let filter = plan.downcast_ref::<FilterExec>().filter(|filter| filter.projection().is_some());
    filter.map_or(Ok(false), |filter| repeats_a_name(filter.input()))
}

fn repeats_a_name(plan: &Plan) -> Result<bool> {
    Ok(!plan.schema().fields().iter().map(|field| field.name()).all_unique())
}

/// Statistics say that a constant has exactly one distinct value, even if it is null or has no rows.
/// And for an aggregate with a `FILTER`, the rule gives the results of another one below it.
fn is_distinct_or_filtered(plan: &Plan) -> Result<bool> {
    Ok(plan.downcast_ref().is_some_and(|aggregate: &AggregateExec| {
        aggregate.aggr_expr().iter().any(|function| function.is_distinct())
            || aggregate.filter_expr().iter().any(Option::is_some)
    }))
}

impl PhysicalOptimizerRule for GuardedRule {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let is_weirs = Settings::of(config).strict_all_queries || has_weir_operator(&plan)?;
        match self.guard {
            Guard::SkipIf(is_at_risk) if is_weirs && plan.exists(is_at_risk)? => Ok(plan),
            Guard::StopAtOffsets if is_weirs => self.optimize_in_parts(plan, config),
            _ => self.rule.optimize(plan, config),
        }
    }

    fn name(&self) -> &str {
        self.rule.name()
    }

    fn schema_check(&self) -> bool {
        self.rule.schema_check()
    }
}
