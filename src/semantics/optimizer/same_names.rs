//! Skipping physical pushdown when two columns under a filter have the same name.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_optimizer::projection_pushdown::ProjectionPushdown;
use datafusion::physical_plan::filter::FilterExec;
use itertools::Itertools;

use crate::engine::exec::{Plan, has_weir_operator};
use crate::settings::Settings;

type PhysicalRule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// Wraps a physical pushdown rule of DataFusion's, which confuses columns that have the same name.
#[derive(Debug)]
pub(crate) struct PushDownDistinctNames {
    rule: PhysicalRule,
    /// Whether the rule could go wrong at a filter.
    is_at_risk: fn(&FilterExec) -> Result<bool>,
}

impl PushDownDistinctNames {
    pub(crate) fn install(rules: &mut [PhysicalRule]) {
        let filters = [FilterPushdown::new(), FilterPushdown::new_post_optimization()];
        for rule in rules {
            let is_at_risk: fn(&FilterExec) -> Result<bool> = match rule.name() {
                // Over a join, filter pushdown would turn `a.x = b.x` into `b.x = b.x`.
                name if filters.iter().any(|own| own.name() == name) => {
                    |filter| filter.input().exists(repeats_a_name)
                }
                // Projection pushdown would use an index into the filter's output on its input.
                name if name == ProjectionPushdown::new().name() => {
                    |filter| Ok(filter.projection().is_some() && repeats_a_name(filter.input())?)
                }
                _ => continue,
            };
            *rule = Arc::new(Self { rule: Arc::clone(rule), is_at_risk });
        }
    }
}

fn repeats_a_name(plan: &Plan) -> Result<bool> {
    Ok(!plan.schema().fields().iter().map(|field| field.name()).all_unique())
}

impl PhysicalOptimizerRule for PushDownDistinctNames {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let is_weirs = Settings::of(config).strict_all_queries || has_weir_operator(&plan)?;
        let is_at_risk = |node: &Plan| node.downcast_ref().map_or(Ok(false), self.is_at_risk);
        if is_weirs && plan.exists(is_at_risk)? {
            Ok(plan)
        } else {
            self.rule.optimize(plan, config)
        }
    }

    fn name(&self) -> &str {
        self.rule.name()
    }

    fn schema_check(&self) -> bool {
        self.rule.schema_check()
    }
}
