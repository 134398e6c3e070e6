//! Aggregating by a sort, for functions that need a group's rows in order, or all of them at once.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_plan::aggregates::{AggregateExec, PhysicalGroupBy};
use datafusion::scalar::ScalarValue;
use futures::TryStreamExt;
use itertools::Itertools;

use super::function::{Expr, needs_order, plain_call};
use super::keys::GroupKeys;
use super::percentile::is_percentile;
use super::sorted_pass::Pass;
use crate::engine::exec::{Batches, Emitter, Operator, Plan, Run, merge, produce_for};
use crate::engine::memory::{Budget, Share, Spool, SpoolGroup, batch, rows_per_evaluation};

/// Groups its input by sorting it.
///
/// # Algorithm
///
/// There is a [`Pass`] for each order that some function needs. It sorts the rows by their keys and
/// then in that order, and evaluates its functions on a few groups at a time. The passes have the
/// same groups in the same order, so their results are put side by side.
///
/// # When memory runs out
///
/// The sorts share a third of the limit, and spill. So do the results, and the values of a
/// percentile. A result such as `string_agg`'s must fit the limit on one group.
pub(super) struct SortAggregateExec {
    keys: GroupKeys,
    passes: Vec<Pass>,
    /// For each function, the position of its result among those of all the passes.
    positions: Vec<usize>,
    /// The original plan over an empty input, for which it may still have a row.
    without_input: Plan,
    partitions: usize,
}

/// Undoes DataFusion's reversal of a call, by which it shares an order that is the opposite of its own.
fn as_written(function: &Arc<AggregateFunctionExpr>) -> Arc<AggregateFunctionExpr> {
    let original = function.is_reversed().then(|| function.reverse_expr()).flatten();
    original.map_or_else(|| Arc::clone(function), Arc::new)
}

/// The order that a function needs within a group. Equal values of a `DISTINCT` one must be
/// neighbours, among the rows that pass its filter.
fn order_for(function: &AggregateFunctionExpr, filter: &Option<Expr>) -> Vec<PhysicalSortExpr> {
    let is_ordered = needs_order(function) && !is_percentile(function);
    let order = if is_ordered { function.order_bys().to_vec() } else { vec![] };
    if !function.is_distinct() {
        return order;
    }
    let ascending = |expr| PhysicalSortExpr::new(expr, SortOptions::default());
    let arguments = function.expressions().into_iter().map(ascending);
    let keys = filter.clone().map(ascending).into_iter().chain(order).chain(arguments);
    keys.unique_by(|key| Arc::clone(&key.expr)).collect()
}

/// Whether a function keeps its values if they come in any order, and not if they are sorted.
pub(crate) fn is_bounded_by_sort(function: &AggregateFunctionExpr) -> bool {
    (function.is_distinct() || is_percentile(function)) && function.order_bys().is_empty()
}

/// Evaluates a function that [is bounded by a sort](is_bounded_by_sort) on one group. Each batch
/// has a column for each argument.
pub(crate) async fn aggregate_by_sort(
    function: &AggregateFunctionExpr,
    mut arguments: impl Iterator<Item = Result<RecordBatch>> + Send,
    budget: &Budget,
) -> Result<ScalarValue> {
    let of_no_rows = || function.create_accumulator()?.evaluate();
    let Some(first) = arguments.next().transpose()? else { return of_no_rows() };
    let column = |(at, own): (usize, Expr)| match own.is::<Literal>() {
        true => own,
        false => Arc::new(Column::new("value", at)) as Expr,
    };
    let (columns, schema) = (function.expressions().into_iter().enumerate(), first.schema());
    let call = plain_call(function, columns.map(column).collect(), &schema);
    let call = Arc::new(call.with_distinct(function.is_distinct()).build()?);

    let keys = GroupKeys::try_new(PhysicalGroupBy::default(), &schema)?;
    let mut pass = Pass::new(&keys, &order_for(&call, &None), &schema);
    pass.add(&call, &None)?;
    let mut sort = pass.start(budget, budget.share(Share::Sort) / budget.threads())?;
    for rows in [Ok(first)].into_iter().chain(arguments) {
        let rows = rows?;
        sort.push(&keys.evaluate(&rows)?.concat(), &rows).await?;
    }
    let results = Spool::new(budget, "Weir aggregate", budget.share(Share::Spool));
    match sort.finish(results, budget).await?.into_batches().next() {
        Some(row) => ScalarValue::try_from_array(row?.column(keys.held_count()), 0),
        None => of_no_rows(),
    }
}

impl SortAggregateExec {
    pub(super) fn try_new(
        partial: &AggregateExec,
        without_input: Plan,
        partitions: usize,
    ) -> Result<Self> {
        let input = partial.input().schema();
        let keys = GroupKeys::try_new(partial.group_expr().clone(), &input)?;
        let functions = partial.aggr_expr().iter().map(as_written).collect_vec();
        let calls = || functions.iter().zip(partial.filter_expr());
        let needed = calls().map(|(function, filter)| order_for(function, filter)).collect_vec();
        let mut orders = needed.iter().filter(|order| !order.is_empty()).unique().collect_vec();
        orders.extend(needed.first().filter(|_| orders.is_empty()));
        let mut passes = orders.iter().map(|order| Pass::new(&keys, order, &input)).collect_vec();
        let mut places = vec![];
        for ((function, filter), order) in calls().zip(&needed) {
            let pass = orders.iter().position(|own| *own == order).unwrap_or(0);
            places.push((pass, passes[pass].add(function, filter)?));
        }
        let position = |(pass, at): (usize, usize)| {
            passes[..pass].iter().map(Pass::width).sum::<usize>() + keys.held_count() + at
        };
        let positions = places.into_iter().map(position).collect();
        Ok(Self { keys, passes, positions, without_input, partitions })
    }

    async fn run(self: Arc<Self>, run: Run, output: Emitter) -> Result<()> {
        let budget = &run.budget;
        let cap = budget.share(Share::Sort) / self.passes.len();
        let mut sorts: Vec<_> =
            self.passes.iter().map(|pass| pass.start(budget, cap)).try_collect()?;
        let (mut input, mut is_empty) = (run.input(0)?, true);
        while let Some(rows) = input.try_next().await? {
            is_empty &= rows.num_rows() == 0;
            for rows in batch::in_steps(rows, self.rows_at_a_time()) {
                for keys in self.keys.evaluate(&rows)? {
                    for sort in &mut sorts {
                        sort.push(&keys, &rows).await?;
                    }
                }
            }
        }
        drop(input);
        if is_empty {
            return output.forward(merge(run.partitions_of(&self.without_input)?)).await;
        }
        let spools = SpoolGroup::new(budget, "Weir aggregate", budget.share(Share::Partitions));
        let mut results = vec![];
        for sort in sorts {
            results.push(sort.finish(spools.spool(), budget).await?.into_batches());
        }
        for rows in batch::side_by_side(results) {
            output.emit(self.arrange(&rows?)?).await?;
        }
        Ok(())
    }

    fn rows_at_a_time(&self) -> usize {
        rows_per_evaluation(
            self.keys.exprs().chain(self.passes.iter().flat_map(|pass| &pass.values)),
        )
    }

    /// Picks the aggregate's columns from the results of all the passes.
    fn arrange(&self, results: &RecordBatch) -> Result<RecordBatch> {
        let mut columns = self.keys.to_columns(&results.columns()[..self.keys.held_count()])?;
        columns.extend(self.positions.iter().map(|&at| Arc::clone(results.column(at))));
        batch::assemble(self.schema(), columns, results.num_rows())
    }
}

impl Operator for SortAggregateExec {
    const NAME: &'static str = "WeirSortAggregateExec";
    const SHARES_WORK: bool = true;

    fn schema(&self) -> SchemaRef {
        self.without_input.schema()
    }

    fn partitions(&self) -> usize {
        self.partitions
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(produce_for(self.partitions, &run.budget.clone(), |output| self.run(run, output)))
    }

    fn details(&self) -> String {
        let keys = self.keys.group_by.expr().iter().map(|(key, _)| key).join(", ");
        format!("gby=[{keys}], aggr=[{}]", self.passes.iter().flat_map(Pass::names).join(", "))
    }
}
