//! `DISTINCT` functions beside others, as two hash aggregates, so that each can spill.
//!
//! For `SELECT k, count(DISTINCT a), count(DISTINCT b), sum(x) … GROUP BY k`:
//!
//! 1. The first groups by the sets `(k, a)` and `(k, b)`, and makes the state of `sum(x)` in the
//!    first set.
//! 2. The second groups by `k`. It merges the states, and counts `a` and `b` in their own sets.
//!
//! Each set has one more key, its function's `FILTER`, which is null in the other sets.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::{Column, Literal, lit};
use datafusion::physical_plan::aggregates::{AggregateExec, PhysicalGroupBy};
use datafusion::scalar::ScalarValue;
use itertools::Itertools;

use super::function::{Expr, Function, as_column, plain_call};
use super::groups::Grouping;
use super::hash::HashAggregateExec;
use crate::engine::exec::{Operator, Plan};

/// DataFusion numbers grouping sets by a bit for each key.
const MAX_KEYS: usize = 63;

/// The keys that one grouping set adds: a filter, and then the arguments that are not constants.
fn set_keys(arguments: &[Expr], filter: &Option<Expr>) -> Vec<Expr> {
    let values = arguments.iter().filter(|argument| !argument.is::<Literal>()).cloned().unique();
    [filter.clone().unwrap_or_else(|| lit(true))].into_iter().chain(values).collect()
}

/// Returns the second aggregate and its input, unless the query has grouping sets of its own.
pub(super) fn plan(
    partial: &AggregateExec,
    schema: SchemaRef,
    partitions: usize,
) -> Result<Option<(Grouping, Plan)>> {
    let (keys, input) = (partial.group_expr().expr(), partial.input());
    let calls = || partial.aggr_expr().iter().zip(partial.filter_expr());
    let sets = calls().filter(|(function, _)| function.is_distinct());
    let sets = sets.map(|(function, filter)| set_keys(&function.expressions(), filter));
    let sets = sets.unique().collect_vec();
    if partial.group_expr().has_grouping_set() || keys.len() + sets.concat().len() > MAX_KEYS {
        return Ok(None);
    }
    let plain = calls().filter(|(function, _)| !function.is_distinct());
    let plain = plain.map(|(function, filter)| Function::over_rows(function, filter));
    let group_by = group_by_sets(keys, &sets, &input.schema())?;
    let mut first = Grouping::try_new(group_by, plain.collect::<Result<_>>()?, &input.schema())?;
    first.counts_rows_once = true;

    let column = |at: usize| Arc::new(Column::new(first.schema.field(at).name(), at)) as Expr;
    let (mut states, mut functions) = ((first.keys.schema.fields().len()..).map(column), vec![]);
    for (function, filter) in calls() {
        if !function.is_distinct() {
            functions.push(Function::over_states(function, &mut states)?);
            continue;
        }
        let set = set_keys(&function.expressions(), filter);
        let earlier = sets.iter().take_while(|own| **own != set);
        let start = keys.len() + earlier.map(Vec::len).sum::<usize>();
        let mut values = set[1..].to_vec();
        let argument = |value: Expr| as_column(&value, &mut values, start + 1);
        let arguments = function.expressions().into_iter().map(argument).collect();
        let call = Arc::new(plain_call(function, function.expressions(), &input.schema()).build()?);
        functions.push(Function { arguments, ..Function::over_rows(&call, &Some(column(start)))? });
    }
    let keys = keys.iter().enumerate().map(|(at, (_, name))| (column(at), name.clone()));
    let group_by = PhysicalGroupBy::new_single(keys.collect());
    let second = Grouping::try_new(group_by, functions, &first.schema)?.giving_results(schema);
    Ok(Some((second, HashAggregateExec::new(first, partitions).over(vec![Arc::clone(input)]))))
}

/// Groups by `keys` together with each of `sets` in turn.
fn group_by_sets(
    keys: &[(Expr, String)],
    sets: &[Vec<Expr>],
    input: &SchemaRef,
) -> Result<PhysicalGroupBy> {
    let added = sets.iter().flatten().map(|key| (Arc::clone(key), key.to_string()));
    let all = keys.iter().cloned().chain(added).collect_vec();
    if sets.len() == 1 {
        return Ok(PhysicalGroupBy::new_single(all));
    }
    let null = |(key, name): &(Expr, String)| {
        Ok((lit(ScalarValue::try_new_null(&key.data_type(input)?)?), name.clone()))
    };
    let nulls = all.iter().map(null).collect::<Result<_>>()?;
    let left_out = |set: usize| {
        let others = sets.iter().enumerate().flat_map(|(at, own)| vec![at != set; own.len()]);
        keys.iter().map(|_| false).chain(others).collect()
    };
    Ok(PhysicalGroupBy::new(all, nulls, (0..sets.len()).map(left_out).collect(), true))
}
