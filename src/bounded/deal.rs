//! In place of a round-robin repartition, which fills the pool and then spills whenever one of
//! its consumers falls behind.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};

use crate::exec::{Batches, Operator, Run, produce, share};

pub(super) fn stand_in(plan: &Arc<dyn ExecutionPlan>) -> Option<Arc<dyn ExecutionPlan>> {
    let repartition = plan.downcast_ref::<RepartitionExec>()?;
    let Partitioning::RoundRobinBatch(partitions) = *repartition.partitioning() else {
        return None;
    };
    // Each output's share of one ordered input is in order. Of several it would not be.
    let is_safe = !repartition.preserve_order() && !plan.boundedness().is_unbounded();
    is_safe.then(|| Deal { schema: plan.schema(), partitions }.in_place_of(plan))
}

/// Gives each batch to whichever partition is ready for one. It holds a few for each.
struct Deal {
    schema: SchemaRef,
    partitions: usize,
}

impl Operator for Deal {
    const NAME: &'static str = "WeirDealExec";

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn partitions(&self) -> usize {
        self.partitions
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        let in_own_task = |turns| produce(|output| async move { output.forward(turns).await });
        Ok(share(run.input(0)?, self.partitions).into_iter().map(in_own_task).collect())
    }
}

impl fmt::Display for Deal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "partitions={}", self.partitions)
    }
}
