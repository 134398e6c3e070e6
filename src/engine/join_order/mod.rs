//! Choosing the order of inner joins, which DataFusion leaves as they were written.

mod graph;
mod greedy;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;

use self::graph::JoinGraph;
use super::exec::Plan;

/// Plans each tree of inner joins again, as Weir's joins, if all of its inputs have estimates.
pub(crate) fn reorder_joins(plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    let reorder_inputs = |plan: Plan| {
        plan.map_children(|input| reorder_joins(input, config).map(Transformed::yes)).data()
    };
    let Some(mut graph) = JoinGraph::of(&plan)? else { return reorder_inputs(plan) };
    for relation in &mut graph.relations {
        *relation = reorder_joins(Arc::clone(relation), config)?;
    }
    match greedy::plan(&graph, &plan, config)? {
        Some(reordered) => Ok(reordered),
        None => graph.into_written_order(plan),
    }
}
