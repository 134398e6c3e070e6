//! Grouping sets as two hash aggregates, so that each row is hashed once and not once for each set.
//!
//! The first groups by all the keys. The second merges its states into each of the sets.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::aggregates::{AggregateExec, PhysicalGroupBy};

use super::function::{Expr, Function};
use super::groups::Grouping;
use super::hash::HashAggregateExec;
use crate::engine::exec::{Operator, Plan};

/// Whether one of several sets has all the keys, as in `ROLLUP` and `CUBE`. The first aggregate then
/// has no more groups than the result does.
pub(super) fn has_finest_set(group_by: &PhysicalGroupBy) -> bool {
    group_by.groups().len() > 1
        && group_by.groups().iter().any(|left_out| !left_out.contains(&true))
}

/// Returns the second aggregate and its input.
pub(super) fn plan(
    partial: &AggregateExec,
    schema: SchemaRef,
    partitions: usize,
) -> Result<(Grouping, Plan)> {
    let (sets, input) = (partial.group_expr(), partial.input());
    let all_keys = PhysicalGroupBy::new_single(sets.expr().to_vec());
    let first = Grouping::try_new(all_keys, Function::all_of(partial)?, &input.schema())?;

    let column = |at: usize| Arc::new(Column::new(first.schema.field(at).name(), at)) as Expr;
    let keys = sets.expr().iter().enumerate().map(|(at, (_, name))| (column(at), name.clone()));
    let (nulls, left_out) = (sets.null_expr().to_vec(), sets.groups().to_vec());
    let group_by = PhysicalGroupBy::new(keys.collect(), nulls, left_out, true);
    let mut states = (sets.expr().len()..).map(column);
    let functions = partial.aggr_expr().iter().map(|own| Function::over_states(own, &mut states));
    let second = Grouping::try_new(group_by, functions.collect::<Result<_>>()?, &first.schema)?;
    let first = HashAggregateExec::new(first, partitions).over(vec![Arc::clone(input)]);
    Ok((second.giving_results(schema), first))
}
