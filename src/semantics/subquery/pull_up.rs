//! Moving a subquery's uses of outer columns up and out of its plan.
//!
//! # Algorithm
//!
//! Each node is rewritten to give the rows for every outer row at once, along with conditions that
//! pick out those of one outer row. A filter on an outer column simply becomes such a condition.
//! An aggregate, a limit or a window works within each value of the inner side of the conditions,
//! if they are equalities. Anything else is first joined with the *domain*, which is the distinct
//! values of the outer columns, after which the conditions are equalities with the domain's. This
//! is Neumann and Kemper's "Unnesting Arbitrary Queries".

use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, JoinType};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Expr, FetchType, Join, Limit, LogicalPlan, LogicalPlanBuilder, Operator,
    SkipType, SortExpr, Union, Window, binary_expr, ident, lit, when,
};
use itertools::Itertools;

use crate::error::error;
use crate::semantics::utils::{
    any_expression, columns_of, fresh_name, keeping_name, nodes_of, number_rows, replace_columns,
};
use crate::semantics::volatile::has_volatile_call;

/// A plan with its correlated conditions pulled out. It has the original plan's columns, and any
/// others that `conditions` and `order` need.
pub(super) struct PulledUp {
    pub plan: LogicalPlan,
    /// The conditions that select the rows which belong to one outer row.
    pub conditions: Vec<Expr>,
    /// The order of an outer row's rows, for a limit above.
    order: Vec<SortExpr>,
}

/// Pulls up the correlated conditions of one subquery.
pub(super) struct PullUp<'a> {
    /// The columns of the enclosing query. Columns of queries farther out count as constants.
    scope: &'a DFSchema,
    /// The enclosing query's rows, if they can be read again.
    outer_rows: Option<&'a LogicalPlan>,
    /// The columns of `scope` that the subquery uses.
    references: Vec<Expr>,
}

/// The column of the domain that stands for each outer column.
struct Binding(Vec<(Expr, Expr)>);

impl Binding {
    fn substitute(&self, expr: Expr) -> Result<Expr> {
        let substitute = |expr| {
            Ok(match self.0.iter().find(|(outer, _)| *outer == expr) {
                Some((_, inner)) => Transformed::yes(inner.clone()),
                None => Transformed::no(expr),
            })
        };
        expr.transform_up(substitute).data()
    }

    fn conditions(&self) -> Vec<Expr> {
        let same = |(outer, inner)| binary_expr(inner, Operator::IsNotDistinctFrom, outer);
        self.0.iter().cloned().map(same).collect()
    }
}

impl PulledUp {
    fn new(plan: LogicalPlan, conditions: Vec<Expr>) -> Self {
        Self { plan, conditions, order: vec![] }
    }

    fn map_columns(&mut self, mut map: impl FnMut(Column) -> Result<Expr>) -> Result<()> {
        let keys = self.order.iter_mut().map(|key| &mut key.expr);
        for expr in self.conditions.iter_mut().chain(keys) {
            *expr = replace_columns(std::mem::take(expr), &mut map)?;
        }
        Ok(())
    }

    /// Projects the plan to `exprs`, and to whatever else its conditions and order need.
    fn project(mut self, mut exprs: Vec<Expr>) -> Result<Self> {
        self.map_columns(|column| {
            let name = fresh_name("key");
            exprs.push(Expr::Column(column).alias(&name));
            Ok(ident(name))
        })?;
        Ok(Self { plan: LogicalPlanBuilder::from(self.plan).project(exprs)?.build()?, ..self })
    }
}

impl<'a> PullUp<'a> {
    pub(super) fn new(
        subquery: &LogicalPlan,
        scope: &'a DFSchema,
        outer_rows: Option<&'a LogicalPlan>,
    ) -> Result<Self> {
        let mut references = outer_references(subquery)?;
        references.retain(
            |own| matches!(own, Expr::OuterReferenceColumn(_, column) if scope.has_column(column)),
        );
        Ok(Self { scope, outer_rows, references })
    }

    pub(super) fn is_correlated(&self, expr: &Expr) -> bool {
        expr.exists(|expr| Ok(self.references.contains(expr))).unwrap_or(true)
    }

    fn uses_outer(&self, plan: &LogicalPlan) -> Result<bool> {
        plan.exists(|node| any_expression(node, |expr| Ok(self.is_correlated(expr))))
    }

    /// Turns outer references to `scope` into plain columns, for a join with the outer rows.
    pub(super) fn over_outer_rows(&self, expr: Expr) -> Result<Expr> {
        let unwrap = |expr| match expr {
            Expr::OuterReferenceColumn(_, column) if self.scope.has_column(&column) => {
                Ok(Transformed::yes(Expr::Column(column)))
            }
            other => Ok(Transformed::no(other)),
        };
        expr.transform_up(unwrap).data()
    }

    pub(super) fn plan(&self, plan: &LogicalPlan) -> Result<PulledUp> {
        if !self.uses_outer(plan)? {
            return Ok(PulledUp::new(plan.clone(), vec![]));
        }
        match plan {
            LogicalPlan::Filter(filter) => {
                let mut pulled = self.plan(&filter.input)?;
                let (outer, inner): (Vec<_>, Vec<_>) =
                    split_conjunction_owned(filter.predicate.clone())
                        .into_iter()
                        .partition(|own| self.is_correlated(own));
                if let Some(inner) = conjunction(inner) {
                    pulled.plan = LogicalPlanBuilder::from(pulled.plan).filter(inner)?.build()?;
                }
                pulled.conditions.extend(outer);
                Ok(pulled)
            }
            LogicalPlan::Projection(projection) => {
                let (pulled, exprs) = self.input_for(&projection.input, projection.expr.clone())?;
                pulled.project(exprs)
            }
            LogicalPlan::SubqueryAlias(alias) => {
                let mut pulled =
                    self.plan(&alias.input)?.project(columns_of(alias.input.schema()))?;
                pulled.map_columns(|column| {
                    Ok(Column::new(Some(alias.alias.clone()), column.name).into())
                })?;
                let plan =
                    LogicalPlanBuilder::from(pulled.plan).alias(alias.alias.clone())?.build()?;
                Ok(PulledUp { plan, ..pulled })
            }
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => {
                let keys = sort.expr.iter().map(|key| key.expr.clone()).collect();
                let (pulled, keys) = self.input_for(&sort.input, keys)?;
                let order =
                    sort.expr.iter().zip(keys).map(|(old, key)| old.with_expr(key.unalias()));
                Ok(PulledUp { order: order.collect(), ..pulled })
            }
            LogicalPlan::Unnest(unnest) => {
                let pulled = self.plan(&unnest.input)?;
                let unnested = LogicalPlanBuilder::from(pulled.plan).unnest_columns_with_options(
                    unnest.exec_columns.clone(),
                    unnest.options.clone(),
                )?;
                Ok(PulledUp { plan: unnested.build()?, ..pulled })
            }
            LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => {
                self.aggregate_of_all(aggregate)
            }
            LogicalPlan::Aggregate(aggregate) => self.grouped(aggregate),
            LogicalPlan::Limit(limit) => self.limit(limit),
            LogicalPlan::Window(window) => self.window(window),
            LogicalPlan::Union(union) => self.union(union),
            LogicalPlan::Join(join) => self.join(join.clone()),
            other => Err(unsupported(&format!("it uses outer columns in {}", other.display()))),
        }
    }

    /// Pulls up a node's input, so that its expressions can be evaluated with no outer column.
    fn input_for(&self, input: &LogicalPlan, exprs: Vec<Expr>) -> Result<(PulledUp, Vec<Expr>)> {
        let pulled = self.plan(input)?;
        if !exprs.iter().any(|expr| self.is_correlated(expr)) {
            return Ok((pulled, exprs));
        }
        let (pulled, binding) = self.bind(pulled)?;
        let substitute = |expr| keeping_name(expr, |expr| binding.substitute(expr));
        Ok((pulled, exprs.into_iter().map(substitute).try_collect()?))
    }

    /// The plan of the distinct values of the outer columns.
    fn domain(&self) -> Result<(LogicalPlanBuilder, Binding)> {
        let columns = self.references.iter().map(|outer| self.over_outer_rows(outer.clone()));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let has_all =
            |rows: &&LogicalPlan| columns.iter().all(|own| columns_of(rows.schema()).contains(own));
        let Some(rows) = self.outer_rows.filter(has_all) else {
            return Err(unsupported(
                "an aggregate, limit, window or outer join may use the columns of new rows or of \
                 a source only in equalities in WHERE",
            ));
        };
        let names = Vec::from_iter(columns.iter().map(|_| fresh_name("outer")));
        let rows = LogicalPlanBuilder::from(repeatable_source(rows, &columns)?.clone());
        let domain =
            rows.project(columns.into_iter().zip(&names).map(|(own, name)| own.alias(name)))?;
        let keys = Vec::from_iter(names.into_iter().map(ident));
        let binding = Binding(self.references.iter().cloned().zip(keys.clone()).collect());
        Ok((domain.aggregate(keys, Vec::<Expr>::new())?, binding))
    }

    /// Joins rows with the domain, so that each has the outer values that it is for.
    fn bind(&self, pulled: PulledUp) -> Result<(PulledUp, Binding)> {
        let (domain, binding) = self.domain()?;
        let on = conjunction(pulled.conditions).map(|on| binding.substitute(on)).transpose()?;
        let plan = domain.join_on(pulled.plan, JoinType::Inner, on)?.build()?;
        Ok((PulledUp { plan, conditions: binding.conditions(), order: pulled.order }, binding))
    }

    /// Adds the key columns that partition the rows by outer row, and returns them.
    fn keyed(&self, mut pulled: PulledUp) -> Result<(PulledUp, Vec<Expr>)> {
        let is_outer = |side: &Expr| !side.any_column_refs() && !side.is_volatile();
        let (mut columns, mut keys, mut conditions) =
            (columns_of(pulled.plan.schema()), vec![], vec![]);
        for condition in pulled.conditions.clone() {
            match condition {
                _ if is_outer(&condition) => conditions.push(condition),
                Expr::BinaryExpr(BinaryExpr {
                    ref left,
                    op: op @ (Operator::Eq | Operator::IsNotDistinctFrom),
                    ref right,
                }) if let Some((inner, outer)) = [(&**left, &**right), (&**right, &**left)]
                    .into_iter()
                    .find(|(inner, outer)| !self.is_correlated(inner) && is_outer(outer)) =>
                {
                    let name = fresh_name("key");
                    columns.push(inner.clone().alias(&name));
                    conditions.push(binary_expr(ident(&name), op, outer.clone()));
                    keys.push(ident(name));
                }
                _ => return self.keyed(self.bind(pulled)?.0),
            }
        }
        pulled.plan = LogicalPlanBuilder::from(pulled.plan).project(columns)?.build()?;
        Ok((PulledUp { conditions, ..pulled }, keys))
    }

    /// Aggregates separately for each outer row. An outer row with no inner rows gets no group.
    pub(super) fn grouped(&self, aggregate: &Aggregate) -> Result<PulledUp> {
        if matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]) {
            return Err(unsupported("it has ROLLUP, CUBE or GROUPING SETS"));
        }
        let exprs = [&aggregate.group_expr[..], &aggregate.aggr_expr[..]].concat();
        let (pulled, mut groups) = self.input_for(&aggregate.input, exprs)?;
        let functions = groups.split_off(aggregate.group_expr.len());
        let (pulled, keys) = self.keyed(pulled)?;
        let grouped =
            Aggregate::try_new(Arc::new(pulled.plan), [groups, keys].concat(), functions)?;
        Ok(PulledUp::new(LogicalPlan::Aggregate(grouped), pulled.conditions))
    }

    /// An aggregate with no GROUP BY, which has a row for every outer row.
    fn aggregate_of_all(&self, aggregate: &Aggregate) -> Result<PulledUp> {
        let (groups, (domain, binding)) = (self.grouped(aggregate)?, self.domain()?);
        let on = conjunction(groups.conditions).map(|on| binding.substitute(on)).transpose()?;
        let plan =
            domain.join_on(groups.plan, JoinType::Left, [on.unwrap_or(lit(true))])?.build()?;
        let results = results_or_defaults(aggregate)?.into_iter().zip(aggregate.schema.iter());
        let results = results
            .map(|(result, (table, field))| result.alias_qualified(table.cloned(), field.name()));
        PulledUp::new(plan, binding.conditions()).project(results.collect())
    }

    fn limit(&self, limit: &Limit) -> Result<PulledUp> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return Err(unsupported("its LIMIT or OFFSET is not a number"));
        };
        let (pulled, keys) = self.keyed(self.plan(&limit.input)?)?;
        let (numbered, number) = number_rows(pulled.plan, keys, pulled.order.clone())?;
        let last = fetch.map_or(usize::MAX, |fetch| skip.saturating_add(fetch));
        let is_kept = number.clone().gt(lit(skip as u64)).and(number.lt_eq(lit(last as u64)));
        Ok(PulledUp { plan: numbered.filter(is_kept)?.build()?, ..pulled })
    }

    fn window(&self, window: &Window) -> Result<PulledUp> {
        let (pulled, functions) = self.input_for(&window.input, window.window_expr.clone())?;
        let (pulled, keys) = self.keyed(pulled)?;
        let within_keys = |function: Expr| {
            let mut function = function.unalias_nested().data;
            if let Expr::WindowFunction(call) = &mut function {
                call.params.partition_by.extend(keys.iter().cloned());
            }
            Ok(function)
        };
        let functions = functions.into_iter().map(|own| keeping_name(own, within_keys));
        let functions: Vec<_> = functions.try_collect()?;
        let plan = LogicalPlanBuilder::from(pulled.plan).window(functions)?;
        Ok(PulledUp::new(plan.build()?, pulled.conditions))
    }

    fn union(&self, union: &Union) -> Result<PulledUp> {
        let names = Vec::from_iter(self.references.iter().map(|_| fresh_name("outer")));
        let branch = |input: &Arc<LogicalPlan>| {
            let (pulled, Binding(bound)) = self.bind(self.plan(input)?)?;
            let own = columns_of(input.schema()).into_iter().zip(union.schema.fields());
            let own = own.map(|(column, field)| column.alias(field.name()));
            let outer = bound.into_iter().zip(&names).map(|((_, column), name)| column.alias(name));
            LogicalPlanBuilder::from(pulled.plan).project(own.chain(outer))?.build().map(Arc::new)
        };
        let branches = union.inputs.iter().map(branch).collect::<Result<_>>()?;
        let binding =
            Binding(self.references.iter().cloned().zip(names.iter().map(ident)).collect());
        let union = Union::try_new_with_loose_types(branches)?;
        Ok(PulledUp::new(LogicalPlan::Union(union), binding.conditions()))
    }

    fn join(&self, mut join: Join) -> Result<PulledUp> {
        use JoinType::*;
        if matches!(join.join_type, Right | RightSemi | RightAnti) {
            std::mem::swap(&mut join.left, &mut join.right);
            join.on.iter_mut().for_each(|(left, right)| std::mem::swap(left, right));
            join.join_type = join.join_type.swap();
        }
        let (mut left, right) = (self.plan(&join.left)?, self.plan(&join.right)?);
        let written = join.filter.take().into_iter().flat_map(split_conjunction_owned);
        let (mut outer, mut filter): (Vec<_>, Vec<_>) =
            written.partition(|own| self.is_correlated(own));
        outer.extend(right.conditions);
        let has_outer_key = join.on.iter().any(|(key, _)| self.is_correlated(key));
        if matches!(join.join_type, Full | RightMark) {
            return Err(unsupported("it uses outer columns in a FULL JOIN"));
        } else if join.join_type == Inner {
            left.conditions.extend(outer);
        } else if has_outer_key || !outer.is_empty() {
            // Whether a left row has a match depends on the outer row, so it needs a copy for each.
            let binding;
            (left, binding) = self.bind(left)?;
            filter.extend(conjunction(outer).map(|own| binding.substitute(own)).transpose()?);
            for (key, _) in &mut join.on {
                *key = binding.substitute(std::mem::take(key))?;
            }
        }
        (join.left, join.right) = (Arc::new(left.plan), Arc::new(right.plan));
        join.filter = conjunction(filter);
        let joined = LogicalPlan::Join(join).recompute_schema()?;
        Ok(PulledUp::new(joined, left.conditions))
    }
}

/// The columns of an aggregate after an outer join. Where the join found no group, each has its
/// function's result for empty input, which for `count` is not null.
pub(super) fn results_or_defaults(aggregate: &Aggregate) -> Result<Vec<Expr>> {
    let result = |(function, field): (&Expr, (_, &FieldRef))| {
        let column = Expr::from(field);
        let Expr::AggregateFunction(call) = function.clone().unalias_nested().data else {
            return Ok(column);
        };
        match call.func.default_value(field.1.data_type())? {
            default if default.is_null() => Ok(column),
            default => when(column.clone().is_null(), lit(default)).otherwise(column),
        }
    };
    aggregate.aggr_expr.iter().zip(aggregate.schema.iter()).map(result).collect()
}

/// The columns of outer queries that an analyzed plan uses.
pub(super) fn outer_references(plan: &LogicalPlan) -> Result<Vec<Expr>> {
    let mut references = vec![];
    for node in nodes_of(plan)? {
        node.apply_expressions(|expr| {
            expr.apply(|expr| {
                if matches!(expr, Expr::OuterReferenceColumn(..)) && !references.contains(expr) {
                    references.push(expr.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })?;
    }
    Ok(references)
}

pub(super) fn unsupported(why: &str) -> DataFusionError {
    error!(
        Unsupported,
        "Weir cannot run this correlated subquery, because {why}; write it as a join"
    )
}

/// A subplan that gives every value of `columns`, and gives the same values on every run.
fn repeatable_source<'a>(mut plan: &'a LogicalPlan, columns: &[Expr]) -> Result<&'a LogicalPlan> {
    while plan.exists(may_vary)? {
        let has_all = |exprs: &[Expr]| columns.iter().all(|column| exprs.contains(column));
        let inputs = match plan {
            LogicalPlan::Filter(_)
            | LogicalPlan::Limit(_)
            | LogicalPlan::Sort(_)
            | LogicalPlan::Window(_) => plan.inputs(),
            LogicalPlan::Projection(own) if has_all(&own.expr) => plan.inputs(),
            LogicalPlan::Aggregate(own) if has_all(&own.group_expr) => plan.inputs(),
            LogicalPlan::Join(own) => match own.join_type {
                JoinType::Inner => plan.inputs(),
                JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => {
                    vec![&*own.left]
                }
                _ => vec![],
            },
            _ => vec![],
        };
        let why = "it needs the outer rows twice, and a limit, window, aggregate or volatile \
                   function may change them";
        let source = inputs.into_iter().find(|input| has_all(&columns_of(input.schema())));
        plan = source.ok_or_else(|| unsupported(why))?;
    }
    Ok(plan)
}

/// Whether one node may give other rows when it is run again.
fn may_vary(node: &LogicalPlan) -> Result<bool> {
    // A sum of floats, or a first value, depends on the order in which rows arrive.
    let depends_on_order = |(function, field): (&Expr, &FieldRef)| {
        let Expr::AggregateFunction(call) = function.clone().unalias_nested().data else {
            return true;
        };
        match call.func.name() {
            "count" | "max" | "min" => false,
            "avg" | "sum" => field.data_type().is_floating(),
            _ => true,
        }
    };
    match node {
        LogicalPlan::Limit(_) | LogicalPlan::Window(_) => Ok(true),
        LogicalPlan::Aggregate(Aggregate { aggr_expr, schema, .. }) => {
            let mut results = aggr_expr.iter().rev().zip(schema.fields().iter().rev());
            Ok(results.any(depends_on_order) || has_volatile_call(node)?)
        }
        _ => has_volatile_call(node),
    }
}
