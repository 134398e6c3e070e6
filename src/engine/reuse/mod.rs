//! Computing an aggregate once, if a query has it several times, as when it uses a `WITH` query twice.
//!
//! [`mark_repeats`] puts a [`ReuseExec`] above each copy, and every copy stays in the plan. At run
//! time the first to start executes its input and spools it, and the others read that spool. So a
//! copy that is executed apart from the rest of the plan still gives the right rows.

mod equality;
mod operator;

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::displayable;

use self::equality::is_same_plan;
use self::operator::{ReuseExec, ReuseScopeExec};
use super::exec::{NodeId, Operator, Plan, operator_of};

/// The distinct aggregates of a plan, by the hash of their text.
#[derive(Default)]
struct Aggregates(HashMap<u64, Vec<Aggregate>>);

struct Aggregate {
    plan: Plan,
    id: NodeId,
    is_repeated: bool,
}

impl Aggregates {
    /// The entry of a node that is a whole aggregate, and whether it had one already.
    fn entry(&mut self, plan: &Plan) -> Option<(&mut Aggregate, bool)> {
        final_aggregate(plan)?;
        let mut hasher = DefaultHasher::new();
        displayable(&**plan).indent(false).to_string().hash(&mut hasher);
        let alike = self.0.entry(hasher.finish()).or_default();
        let new =
            || Aggregate { plan: Arc::clone(plan), id: NodeId::default(), is_repeated: false };
        Some(match alike.iter().position(|known| is_same_plan(&known.plan, plan)) {
            Some(at) => (&mut alike[at], true),
            None => (alike.push_mut(new()), false),
        })
    }

    fn mark(&mut self, plan: Plan, partitions: usize) -> Result<Plan> {
        let repeated = self.entry(&plan).filter(|(entry, _)| entry.is_repeated);
        let id = repeated.map(|(entry, _)| entry.id.clone());
        let mark = |input| self.mark(input, partitions).map(Transformed::yes);
        let marked = Arc::clone(&plan).map_children(mark).data()?;
        let (Some(id), Some(aggregate)) = (id, final_aggregate(&plan)) else { return Ok(marked) };
        let partitions = if aggregate.group_expr().is_empty() { 1 } else { partitions };
        Ok(ReuseExec { id, schema: plan.schema(), partitions }.equal_to(&plan, vec![marked]))
    }
}

fn final_aggregate(plan: &Plan) -> Option<&AggregateExec> {
    plan.downcast_ref().filter(|own: &&AggregateExec| *own.mode() != AggregateMode::Partial)
}

/// Marks the aggregates that a plan has more than once. It must not yet have its stand-ins.
pub(super) fn mark_repeats(plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    let (mut aggregates, mut has_repeats) = (Aggregates::default(), false);
    plan.apply(|node| match aggregates.entry(node) {
        Some((entry, true)) => {
            (entry.is_repeated, has_repeats) = (true, true);
            // Only one copy will run, so what is inside this one is not repeated by it.
            Ok(TreeNodeRecursion::Jump)
        }
        _ => Ok(TreeNodeRecursion::Continue),
    })?;
    if has_repeats { aggregates.mark(plan, config.execution.target_partitions) } else { Ok(plan) }
}

/// Gives a finished plan that has marks the root by which they find each other.
pub(super) fn scope_repeats(plan: Plan) -> Result<Plan> {
    Ok(match plan.exists(|node| Ok(operator_of::<ReuseExec>(node).is_some()))? {
        true => ReuseScopeExec(plan.schema()).passing_on(&plan),
        false => plan,
    })
}
