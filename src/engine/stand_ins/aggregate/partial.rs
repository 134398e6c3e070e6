//! Splitting an aggregate in two: a partial one, which can run on any share of the rows, and a
//! final one, which merges the states that those give.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};

use super::function::{Expr, Function, has_small_state};
use super::groups::Grouping;
use super::hash::{HashAggregateExec, Stage};
use crate::engine::exec::{Operator, Plan, operator_of, with_inputs};

/// All that defines a partial aggregate.
pub(crate) struct PartialAggregate {
    pub group_by: PhysicalGroupBy,
    /// Each function, and its `FILTER`.
    pub calls: Vec<(Arc<AggregateFunctionExpr>, Option<Expr>)>,
    pub counts_rows_once: bool,
    /// Whether it is DataFusion's own operator, which has no keys and small states.
    pub is_stock: bool,
}

impl PartialAggregate {
    /// The partial aggregate at the root of a plan, if there is one.
    pub(crate) fn of(plan: &Plan) -> Option<Self> {
        if let Some(stock) = small_aggregate(plan, AggregateMode::Partial) {
            let filters = stock.filter_expr().iter().cloned();
            let calls = stock.aggr_expr().iter().cloned().zip(filters).collect();
            let group_by = stock.group_expr().clone();
            return Some(Self { group_by, calls, counts_rows_once: false, is_stock: true });
        }
        let own =
            operator_of::<HashAggregateExec>(plan).filter(|own| own.stage == Stage::Partial)?;
        let Grouping { keys, functions, counts_rows_once, .. } = &*own.grouping;
        let call = |function: &Function| {
            let call = function.call.clone()?;
            let is_as_planned = !function.merges_states && function.arguments == call.expressions();
            is_as_planned.then(|| (call, function.filter.clone()))
        };
        Some(Self {
            group_by: keys.group_by.clone(),
            calls: functions.iter().map(call).collect::<Option<_>>()?,
            counts_rows_once: *counts_rows_once,
            is_stock: false,
        })
    }

    /// Undoes [`Self::of`].
    pub(crate) fn over(self, input: Plan) -> Result<Plan> {
        let (schema, partitions) = (input.schema(), input.output_partitioning().partition_count());
        if self.is_stock {
            let (mode, (calls, filters)) = (AggregateMode::Partial, self.calls.into_iter().unzip());
            let stock = AggregateExec::try_new(mode, self.group_by, calls, filters, input, schema);
            return Ok(Arc::new(stock?));
        }
        let functions = self.calls.iter().map(|(call, filter)| Function::over_rows(call, filter));
        let mut grouping =
            Grouping::try_new(self.group_by, functions.collect::<Result<_>>()?, &schema)?;
        grouping.counts_rows_once = self.counts_rows_once;
        let whole = HashAggregateExec::new(grouping, partitions);
        Ok(HashAggregateExec { stage: Stage::Partial, ..whole }.over(vec![input]))
    }
}

/// A whole aggregate as a final one over a partial one. `None` for any other plan.
pub(crate) fn split_aggregate(plan: &Plan) -> Result<Option<Plan>> {
    if let Some(whole) = small_aggregate(plan, AggregateMode::Single) {
        let with_mode = |mode, input| {
            let (calls, filters) = (whole.aggr_expr().to_vec(), whole.filter_expr().to_vec());
            let (keys, schema) = (whole.group_expr().clone(), whole.input_schema());
            AggregateExec::try_new(mode, keys, calls, filters, input, schema).map(Arc::new)
        };
        let partial = with_mode(AggregateMode::Partial, Arc::clone(whole.input()))?;
        return Ok(Some(with_mode(AggregateMode::Final, partial)?));
    }
    let is_whole =
        |own: &&HashAggregateExec| own.stage == Stage::Whole && own.enough_groups.is_none();
    let Some(whole) = operator_of(plan).filter(is_whole) else { return Ok(None) };
    let partial = HashAggregateExec { stage: Stage::Partial, without_input: None, ..whole.clone() };
    let partial = partial.over(vec![Arc::clone(plan.children()[0])]);
    let last = HashAggregateExec { stage: Stage::Final, ..whole.clone() };
    with_inputs(&last.in_place_of(plan), vec![partial]).map(Some)
}

/// DataFusion's aggregate in this mode, if it has no keys and small states.
fn small_aggregate(plan: &Plan, mode: AggregateMode) -> Option<&AggregateExec> {
    plan.downcast_ref().filter(|own: &&AggregateExec| {
        *own.mode() == mode
            && own.group_expr().is_true_no_grouping()
            && own.aggr_expr().iter().all(|function| has_small_state(function))
    })
}
