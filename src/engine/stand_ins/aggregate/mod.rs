//! The stand-ins for `AggregateExec`, which takes all of the pool and as much again when it spills,
//! and whose accumulators hold a group's distinct or ordered values whole.
//!
//! | Functions | Plan |
//! |---|---|
//! | Any with `ORDER BY`, or an exact percentile | A [sort](sorted) |
//! | Otherwise, any with `DISTINCT` | [Two hash aggregates](distinct) |
//! | Otherwise, under `ROLLUP` or `CUBE` | [Two hash aggregates](rollup) |
//! | Otherwise | One [hash aggregate](hash) |

mod distinct;
mod first_row;
mod function;
mod groups;
mod hash;
mod keys;
mod partial;
mod percentile;
mod rollup;
mod sorted;
mod sorted_pass;

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};

pub(super) use self::first_row::stand_in as first_row_stand_in;
pub(super) use self::function::has_small_state;
use self::function::{Function, needs_order, plain_call};
use self::groups::Grouping;
use self::hash::HashAggregateExec;
pub(super) use self::hash::distinct_rows;
pub(crate) use self::partial::{PartialAggregate, split_aggregate};
use self::percentile::is_percentile;
use self::sorted::SortAggregateExec;
pub(super) use self::sorted::{aggregate_by_sort, is_bounded_by_sort};
use crate::engine::exec::{Batches, Operator, Plan, Run};
use crate::engine::memory::may_copy_much;

pub(super) fn stand_in(plan: &Plan, config: &ConfigOptions) -> Result<Option<Plan>> {
    let Some(last) = plan.downcast_ref::<AggregateExec>() else { return Ok(None) };
    let Some(partial) = last.input().downcast_ref::<AggregateExec>() else {
        return Ok(None);
    };
    let (functions, input) = (partial.aggr_expr(), partial.input());
    if !matches!(last.mode(), AggregateMode::Final | AggregateMode::FinalPartitioned)
        || *partial.mode() != AggregateMode::Partial
        || is_bounded(partial)
    {
        return Ok(None);
    }
    let without_input = over_no_rows(partial)?;
    let partitions = config.execution.target_partitions;

    let hashed = if functions.iter().any(|f| needs_order(f) || is_percentile(f)) {
        None
    } else if functions.iter().any(|function| function.is_distinct()) {
        distinct::plan(partial, plan.schema(), partitions)?
    } else if rollup::has_finest_set(partial.group_expr()) {
        Some(rollup::plan(partial, plan.schema(), partitions)?)
    } else {
        let (group_by, functions) = (partial.group_expr().clone(), Function::all_of(partial)?);
        let grouping = Grouping::try_new(group_by, functions, &input.schema())?;
        Some((grouping.giving_results(plan.schema()), Arc::clone(input)))
    };
    Ok(Some(match hashed {
        Some((grouping, input)) => HashAggregateExec {
            without_input: Some(without_input),
            enough_groups: last.limit_options().map(|options| options.limit()),
            ..HashAggregateExec::new(grouping, partitions)
        }
        .equal_to(plan, vec![input]),
        None => SortAggregateExec::try_new(partial, without_input, partitions)?
            .equal_to(plan, vec![Arc::clone(input)]),
    }))
}

/// Whether DataFusion's own aggregate takes little memory, whatever its input.
fn is_bounded(partial: &AggregateExec) -> bool {
    let arguments = partial.aggr_expr().iter().flat_map(|function| function.expressions());
    let orders = partial.aggr_expr().iter().flat_map(|function| function.order_bys());
    let mut exprs = arguments
        .chain(orders.map(|key| Arc::clone(&key.expr)))
        .chain(partial.filter_expr().iter().flatten().cloned());
    partial.group_expr().expr().is_empty()
        && partial.aggr_expr().iter().all(|function| has_small_state(function))
        && !exprs.any(|expr| may_copy_much(&expr))
}

/// The whole aggregate that `partial` begins, over an empty input, for which it may still have a row.
fn over_no_rows(partial: &AggregateExec) -> Result<Plan> {
    let (input, schema) = (partial.input(), partial.input_schema());
    // The functions' orders may agree only by the input's equivalences.
    let equivalences = input.equivalence_properties().clone();
    let no_rows = NoRowsExec(input.schema()).described_by(equivalences, None, vec![]);
    // DataFusion would refuse to order a distinct text by the value that it was cast from.
    let call = |own: &Arc<AggregateFunctionExpr>| match own.is_distinct() && needs_order(own) {
        true => plain_call(own, own.expressions(), &schema).build().map(Arc::new),
        false => Ok(Arc::clone(own)),
    };
    let calls = partial.aggr_expr().iter().map(call).collect::<Result<_>>()?;
    let (keys, filters) = (partial.group_expr().clone(), partial.filter_expr().to_vec());
    Ok(Arc::new(AggregateExec::try_new(
        AggregateMode::Single,
        keys,
        calls,
        filters,
        no_rows,
        schema,
    )?))
}

struct NoRowsExec(SchemaRef);

impl Operator for NoRowsExec {
    const NAME: &'static str = "WeirNoRowsExec";

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.0)
    }

    fn start(self: Arc<Self>, _: Run) -> Result<Vec<Batches>> {
        Ok(vec![])
    }

    fn details(&self) -> String {
        String::new()
    }
}
