//! Keeping a finished plan out of the physical optimizer's reach.
//!
//! A statement that writes is planned in parts: the session plans and optimizes the user's
//! queries, and Weir puts its operators on top. A second optimization would remove a sort that
//! no parent asks for, and the order of the rows written would be lost. So the plan passes
//! through the optimizer as a leaf, and the last rule opens it again for `EXPLAIN`.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use super::Plan;

/// Wraps `plan` in a leaf that executes it.
pub(crate) fn seal(plan: Plan) -> Plan {
    Arc::new(SealedExec(plan))
}

#[derive(Debug)]
pub(super) struct SealedExec(Plan);

impl ExecutionPlan for SealedExec {
    fn name(&self) -> &str {
        "WeirSealedExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.0.execute(partition, task)
    }
}

impl DisplayAs for SealedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.name(), self.0.name())
    }
}

/// The physical optimizer rule that undoes [`seal`].
#[derive(Debug)]
pub(crate) struct Unseal;

impl PhysicalOptimizerRule for Unseal {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        plan.transform_up(|plan| {
            Ok(match plan.downcast_ref::<SealedExec>() {
                Some(sealed) => Transformed::yes(Arc::clone(&sealed.0)),
                None => Transformed::no(plan),
            })
        })
        .data()
    }

    fn name(&self) -> &str {
        "weir_unseal"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
