//! Making an `OptimizerRule` of a closure.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

pub(super) type LogicalRule = Arc<dyn OptimizerRule + Send + Sync>;

/// The rule that calls `rewrite` on each node in `order`, or with no order, once on the whole plan.
pub(super) fn rule_fn<F>(name: &str, order: Option<ApplyOrder>, rewrite: F) -> LogicalRule
where
    F: Fn(LogicalPlan, &dyn OptimizerConfig) -> Rewritten + Send + Sync + 'static,
{
    Arc::new(RuleFn { name: name.to_owned(), order, rewrite })
}

type Rewritten = Result<Transformed<LogicalPlan>>;

struct RuleFn<F> {
    name: String,
    order: Option<ApplyOrder>,
    rewrite: F,
}

impl<F> fmt::Debug for RuleFn<F> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl<F: Fn(LogicalPlan, &dyn OptimizerConfig) -> Rewritten> OptimizerRule for RuleFn<F> {
    fn name(&self) -> &str {
        &self.name
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.order
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
        (self.rewrite)(plan, config)
    }
}
