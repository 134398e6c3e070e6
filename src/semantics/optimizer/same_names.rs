//! Keeping a physical filter above an operator that has two columns of one name.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;

use crate::exec::has_weir_operator;
use crate::settings::Settings;

type Plan = Arc<dyn ExecutionPlan>;
type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// Wraps DataFusion's physical filter pushdown, which finds columns by name. Over a join, it would
/// make `a.x = b.x` into `b.x = b.x`.
#[derive(Debug)]
pub(crate) struct PushDownDistinctNames(Rule);

impl PushDownDistinctNames {
    pub(crate) fn install(rules: &mut [Rule]) {
        let stock = [FilterPushdown::new(), FilterPushdown::new_post_optimization()];
        for rule in
            rules.iter_mut().filter(|rule| stock.iter().any(|own| own.name() == rule.name()))
        {
            *rule = Arc::new(Self(Arc::clone(rule)));
        }
    }
}

fn repeats_a_name(plan: &Plan) -> Result<bool> {
    let (schema, mut seen) = (plan.schema(), HashSet::new());
    Ok(!schema.fields().iter().all(|field| seen.insert(field.name())))
}

impl PhysicalOptimizerRule for PushDownDistinctNames {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let is_weirs = Settings::of(config).strict_all_queries || has_weir_operator(&plan)?;
        let is_at_risk = |node: &Plan| Ok(node.is::<FilterExec>() && node.exists(repeats_a_name)?);
        if is_weirs && plan.exists(is_at_risk)? { Ok(plan) } else { self.0.optimize(plan, config) }
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}
