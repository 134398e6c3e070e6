//! Greedy operator ordering: of the subplans that a key connects, join the two whose result is
//! smallest, and repeat.
//!
//! The order of a fact table's own joins matters little, since each join's keys filter its scan.
//! What matters is that no large result is made or built on, and this method finds that cheaply.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::{PhysicalExpr, conjunction_opt};
use itertools::Itertools;

use super::graph::{Condition, Equality, JoinGraph, RelationSet};
use crate::engine::exec::{Operator, Plan, equivalences_in_any_order, estimates_of};
use crate::engine::join::{JoinExec, JoinKey, JoinKind, OutputColumns, renumber};
use crate::engine::memory::batch;

/// The share of pairs that are guessed to pass a condition that is not a key.
const CONDITION_SHARE: f64 = 0.5;
/// What a row of a join's table costs beside its values, in bytes.
const ROW_COST: usize = 32;

/// A plan that joins some of the relations.
struct Subplan {
    plan: Plan,
    relations: RelationSet,
    /// The numbers of its columns.
    columns: Vec<usize>,
    size: Size,
}

/// An estimate of a subplan's rows.
#[derive(Clone, Copy)]
struct Size {
    rows: f64,
    /// The rows that it would have if its scans had no filters.
    unfiltered: f64,
}

struct GreedyOrder<'a> {
    graph: &'a JoinGraph,
    /// By column number.
    statistics: Vec<ColumnStatistics>,
    /// For each of the graph's keys, how many values a pair of rows has to differ among.
    domains: Vec<f64>,
    config: &'a ConfigOptions,
}

/// Another plan of the graph that `tree` has, or `None` if some relation's size is unknown.
pub(super) fn plan(graph: &JoinGraph, tree: &Plan, config: &ConfigOptions) -> Result<Option<Plan>> {
    let (mut subplans, mut statistics) = (vec![], vec![]);
    for (at, plan) in graph.relations.iter().enumerate() {
        let Some(estimates) = estimates_of(plan) else { return Ok(None) };
        let Some(&rows) = estimates.num_rows.get_value() else { return Ok(None) };
        let counts =
            estimates.column_statistics.iter().filter_map(|c| c.distinct_count.get_value());
        let unfiltered = counts.fold(rows, |most, &count| most.max(count));
        let size = Size { rows: rows.max(1) as f64, unfiltered: unfiltered.max(1) as f64 };
        let first = statistics.len();
        statistics.extend(estimates.column_statistics);
        let columns = (first..statistics.len()).collect();
        subplans.push(Subplan { plan: Arc::clone(plan), relations: 1 << at, columns, size });
    }
    let domain =
        |key: &Equality| {
            domain(key.sides.each_ref().map(|&(column, _)| {
                (&statistics[column], subplans[graph.columns[column].0].size.rows)
            }))
        };
    let planner =
        GreedyOrder { graph, domains: graph.keys.iter().map(domain).collect(), statistics, config };
    while let Some((one, other)) = planner.cheapest_pair(&subplans) {
        let pair = [subplans.remove(other), subplans.remove(one)];
        subplans.push(planner.join(pair, subplans.is_empty().then_some(tree))?);
    }
    Ok(subplans.pop().map(|whole| whole.plan))
}

/// The inverse of a key's selectivity, given each side's column and the rows of its relation.
///
/// The side with fewer distinct values is taken to have all of them in the other. But a dimension
/// that keeps more rows than a fact table has keys cannot match with all of them.
fn domain(sides: [(&ColumnStatistics, f64); 2]) -> f64 {
    let [left, right] = sides.map(|(column, rows)| {
        column.distinct_count.get_value().map_or(rows, |&count| count.max(1) as f64)
    });
    left.min(right).max(left.max(right).min(sides[0].1).min(sides[1].1))
}

impl GreedyOrder<'_> {
    /// The positions of the two subplans to join next, in order.
    fn cheapest_pair(&self, subplans: &[Subplan]) -> Option<(usize, usize)> {
        let cost = |(one, other): (usize, usize)| {
            let pair = [&subplans[one], &subplans[other]];
            let is_cross = self.keys_between(pair).next().is_none();
            ((is_cross, self.size_of(pair).rows), (one, other))
        };
        let costs = (0..subplans.len()).tuple_combinations().map(cost);
        let cheapest = costs.min_by(|(a, _), (b, _)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        cheapest.map(|(_, pair)| pair)
    }

    fn relations_of(&self, key: &Equality) -> RelationSet {
        self.graph.relation_of(key.sides[0].0) | self.graph.relation_of(key.sides[1].0)
    }

    /// The keys that join two subplans, each with its domain.
    fn keys_between(&self, pair: [&Subplan; 2]) -> impl Iterator<Item = (&Equality, f64)> {
        let pair = pair.map(|side| side.relations);
        let keys = self.graph.keys.iter().zip(self.domains.iter().copied());
        keys.filter(move |(key, _)| is_first_met(self.relations_of(key), pair))
    }

    fn conditions_between(&self, pair: [&Subplan; 2]) -> impl Iterator<Item = &Condition> {
        let pair = pair.map(|side| side.relations);
        self.graph.conditions.iter().filter(move |condition| is_first_met(condition.needs, pair))
    }

    fn size_of(&self, pair: [&Subplan; 2]) -> Size {
        let [left, right] = pair.map(|side| side.size);
        let domains = || self.keys_between(pair).map(|(_, domain)| domain);
        // Several keys are seldom independent. Together they at most identify a row of one side.
        let most = domains().fold(left.unfiltered.min(right.unfiltered), f64::max);
        let domain = domains().product::<f64>().min(most);
        let passing = CONDITION_SHARE.powi(self.conditions_between(pair).count() as i32);
        let rows = (left.rows * right.rows / domain * passing).max(1.0);
        let largest = left.unfiltered.max(right.unfiltered);
        Size {
            rows,
            unfiltered: (left.unfiltered * right.unfiltered / domain).min(largest).max(rows),
        }
    }

    /// Joins two subplans, building on the smaller. The last join is given the `tree` that it replaces.
    fn join(&self, pair: [Subplan; 2], tree: Option<&Plan>) -> Result<Subplan> {
        let bytes =
            |side: &Subplan| side.size.rows * (ROW_COST + row_bytes(&side.plan.schema())) as f64;
        let [one, other] = &pair;
        let pair @ [probe, build] =
            if bytes(one) < bytes(other) { [other, one] } else { [one, other] };
        let (relations, size) = (probe.relations | build.relations, self.size_of(pair));
        let both = [&probe.columns[..], &build.columns].concat();
        let position = |columns: &[usize], column| columns.iter().position(|&own| own == column);
        let over = |expr: &Arc<dyn PhysicalExpr>, columns: &[usize]| {
            renumber(expr, |column| position(columns, column).unwrap_or(usize::MAX))
        };

        let key = |(key, _): (&Equality, f64)| {
            let probe_side = usize::from(!probe.columns.contains(&key.sides[0].0));
            Ok(JoinKey {
                probe: over(&key.sides[probe_side].1, &probe.columns)?,
                build: over(&key.sides[1 - probe_side].1, &build.columns)?,
                nulls_equal: key.nulls_equal,
            })
        };
        let keys = self.keys_between(pair).map(key).collect::<Result<_>>()?;
        let tests = self.conditions_between(pair).map(|condition| Arc::clone(&condition.test));
        let filter = conjunction_opt(tests).map(|test| over(&test, &both)).transpose()?;

        let columns = match tree {
            Some(_) => self.graph.output.clone(),
            None => both.iter().copied().filter(|&own| self.is_needed(own, relations)).collect(),
        };
        let schema = tree.map(|tree| tree.schema()).unwrap_or_else(|| {
            let origins = columns.iter().map(|&column| self.graph.columns[column]);
            let field = |(relation, at): (usize, usize)| {
                Arc::clone(&self.graph.relations[relation].schema().fields()[at])
            };
            Arc::new(Schema::new(origins.map(field).collect_vec()))
        });
        let estimates = Statistics {
            num_rows: Precision::Inexact(size.rows as usize),
            total_byte_size: Precision::Inexact((size.rows * row_bytes(&schema) as f64) as usize),
            column_statistics: columns.iter().map(|&own| self.statistics[own].clone()).collect(),
        };
        let positions = columns.iter().filter_map(|&column| position(&both, column)).collect();
        let join = JoinExec {
            kind: JoinKind::Pairs { keep_probe: false, keep_build: false },
            keys,
            filter,
            probe_schema: probe.plan.schema(),
            build_schema: build.plan.schema(),
            output: Some(OutputColumns { columns: positions, schema }),
            partitions: self.config.execution.target_partitions,
            dynamic_filters: self.config.optimizer.enable_join_dynamic_filter_pushdown,
        };
        let inputs = pair.map(|side| Arc::clone(&side.plan)).into();
        // The operators above were planned on the tree's equivalences.
        let plan = match tree {
            Some(tree) => {
                join.described_by(equivalences_in_any_order(tree), Some(estimates), inputs)
            }
            None => join.estimated_as(estimates, inputs),
        };
        Ok(Subplan { plan, relations, columns, size })
    }

    /// Whether a column is still of use once these relations have been joined.
    fn is_needed(&self, column: usize, joined: RelationSet) -> bool {
        let JoinGraph { keys, conditions, output, .. } = self.graph;
        let is_in_key = |key: &Equality| key.sides.iter().any(|(own, _)| *own == column);
        output.contains(&column)
            || keys.iter().any(|key| self.relations_of(key) & !joined != 0 && is_in_key(key))
            || conditions
                .iter()
                .any(|own| own.needs & !joined != 0 && own.columns.contains(&column))
    }
}

/// Whether a pair of subplans has all the `needed` relations, and neither has by itself.
fn is_first_met(needed: RelationSet, [one, other]: [RelationSet; 2]) -> bool {
    needed & !(one | other) == 0 && needed & one != 0 && needed & other != 0
}

fn row_bytes(schema: &Schema) -> usize {
    schema.fields().iter().map(|field| batch::typical_bytes(field.data_type())).sum()
}
