//! Following a column down a plan, to the scans that it comes from.
//!
//! DataFusion's filter pushdown finds columns by name, and the two sides of a join may share one.

use std::sync::Arc;

use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::CastExpr;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::projection::ProjectionExec;

use super::Plan;
use super::operator::{ColumnSource, OperatorExec};
use super::run::NodeId;

fn id_of(plan: &Plan) -> Option<&NodeId> {
    Some(&plan.downcast_ref::<OperatorExec>()?.id)
}

fn occurrences(node: &NodeId, plan: &Plan) -> usize {
    let below: usize = plan.children().into_iter().map(|child| occurrences(node, child)).sum();
    below + usize::from(id_of(plan) == Some(node))
}

/// The scans and aggregates that a column of `plan` comes from, each with its own number for it.
/// A filter on that column may be applied in these scans. A scan that the plan reads twice is left
/// out, since its other reader may need the rows.
pub(crate) fn scans_of(plan: &Plan, column: usize) -> Vec<(NodeId, usize)> {
    let mut scans = trace(plan, column);
    scans.retain(|(scan, _)| occurrences(scan, plan) == 1);
    scans
}

fn trace(plan: &Plan, column: usize) -> Vec<(NodeId, usize)> {
    let passes_on = plan.is::<CoalescePartitionsExec>() || plan.is::<CooperativeExec>();
    let source = match plan.downcast_ref::<ProjectionExec>() {
        Some(projection) => {
            let (expr, input) = (&projection.expr()[column].expr, projection.input().schema());
            let is_integer = |expr: &Arc<dyn PhysicalExpr>| {
                expr.data_type(&input).is_ok_and(|kind| kind.is_integer())
            };
            // A cast from one integer to another keeps its value, or fails.
            let uncast = expr.downcast_ref::<CastExpr>().map(CastExpr::expr);
            let uncast = uncast.filter(|uncast| is_integer(expr) && is_integer(uncast));
            ColumnSource::of(uncast.unwrap_or(expr))
        }
        None if passes_on && plan.fetch().is_none() => Some(ColumnSource::EveryInput { column }),
        None => plan.downcast_ref::<OperatorExec>().and_then(|own| own.operator.source_of(column)),
    };
    match source {
        Some(ColumnSource::Input { input, column }) => trace(plan.children()[input], column),
        Some(ColumnSource::EveryInput { column }) => {
            plan.children().into_iter().flat_map(|input| trace(input, column)).collect()
        }
        Some(ColumnSource::Here { column }) => {
            Vec::from_iter(id_of(plan).cloned().map(|scan| (scan, column)))
        }
        None => vec![],
    }
}
