//! The analysis of a plan, one node at a time from its leaves up.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::error::Result;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::expr_rewriter::{NamePreserver, SavedName};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Aggregate, Distinct, DistinctOn, DmlStatement, Expr, FetchType, Join, JoinConstraint,
    LogicalPlan, LogicalPlanBuilder, Projection, SortExpr, Unnest, Window, WriteOp, ident, lit,
};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;

use super::assign::convert_to;
use super::coercion::Purpose;
use super::expr::ExprAnalyzer;
use super::functions::{Kernel, SpreadNulls};
use super::{Semantics, fresh_name, sets, subquery, view};

#[derive(Clone, Copy)]
pub(super) struct Analyzer<'a> {
    pub semantics: &'a Semantics,
    /// The schemas of the enclosing queries, outermost first.
    pub outer: &'a [DFSchemaRef],
    /// Whether the plan has been through the optimizer, and so no longer has the shapes of SQL.
    pub is_optimized: bool,
}

impl<'a> Analyzer<'a> {
    pub(super) fn over(self, schema: &'a DFSchema) -> ExprAnalyzer<'a> {
        ExprAnalyzer { plans: self, schema }
    }

    pub(super) fn plan(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let leave = |node| self.node(node).map(Transformed::yes);
        plan.transform_down_up(|node| self.enter(node), leave).data()
    }

    /// Analyzes a plan that may use the columns of `scope`.
    pub(super) fn within(&self, scope: &DFSchema, plan: LogicalPlan) -> Result<LogicalPlan> {
        let outer = [self.outer, &[Arc::new(scope.clone())]].concat();
        Analyzer { outer: &outer, ..*self }.plan(plan)
    }

    /// Handles what must be done before a node's inputs are analyzed.
    fn enter(&self, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        Ok(Transformed::yes(match plan {
            LogicalPlan::Union(union) => sets::flatten(union),
            LogicalPlan::Distinct(Distinct::On(distinct)) => rewrite_distinct_on(distinct)?,
            LogicalPlan::Join(join) if subquery::is_lateral(&join.right) => self.lateral(join)?,
            LogicalPlan::RecursiveQuery(query) => self.settle_recursion(query)?,
            LogicalPlan::SubqueryAlias(view) if view::is_boundary(&view) => {
                return Ok(Transformed::new(self.view(view)?, true, TreeNodeRecursion::Jump));
            }
            LogicalPlan::Explain(_) => {
                return Ok(Transformed::new(plan, false, TreeNodeRecursion::Jump));
            }
            other => other,
        }))
    }

    /// Analyzes one node, whose inputs have been analyzed.
    fn node(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        match plan {
            LogicalPlan::Values(list) => self.values(list),
            LogicalPlan::Union(union) => self.union(union),
            LogicalPlan::Join(join)
                if !self.is_optimized && sets::is_intersect_or_except(&join) =>
            {
                self.intersect_or_except(join)
            }
            LogicalPlan::Distinct(Distinct::All(input)) => {
                self.distinct(Arc::unwrap_or_clone(input))
            }
            // `FROM t`, with no SELECT.
            LogicalPlan::Projection(projection)
                if projection.expr.is_empty() && !self.is_optimized =>
            {
                let columns = columns_of(projection.input.schema());
                Projection::try_new(columns, projection.input).map(LogicalPlan::Projection)
            }
            LogicalPlan::Subquery(lateral) => Ok(Arc::unwrap_or_clone(lateral.subquery)),
            LogicalPlan::RecursiveQuery(mut query) => {
                let term = Arc::unwrap_or_clone(query.recursive_term);
                let types = types_of(&query.static_term);
                query.recursive_term = Arc::new(self.with_types(term, &types)?);
                LogicalPlan::RecursiveQuery(query).recompute_schema()
            }
            // DataFusion's TopK panics on `LIMIT 0`.
            LogicalPlan::Limit(limit)
                if matches!(limit.get_fetch_type(), Ok(FetchType::Literal(Some(0)))) =>
            {
                LogicalPlanBuilder::from(limit.input).filter(lit(false))?.build()
            }
            LogicalPlan::Unnest(unnest) => with_null_fields(unnest),
            LogicalPlan::Dml(statement) => self.fit_to_target(statement),
            other => match self.expressions(other)? {
                node if subquery::needs_joins(&node)? => self.plan(subquery::to_joins(node)?),
                LogicalPlan::Window(window) => split_by_keys(window),
                node => node.recompute_schema(),
            },
        }
    }

    fn expressions(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let schema = scope_of(&plan)?;
        let exprs = self.over(&schema);
        let key_count = match &plan {
            LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.len(),
            LogicalPlan::Sort(sort) => sort.expr.len(),
            _ => 0,
        };
        let is_sort = matches!(plan, LogicalPlan::Sort(_));
        let analyze = |expr, position| {
            let mut expr = exprs.expr(expr)?;
            if is_sort && matches!(exprs.type_of(&expr)?, DataType::Interval(_)) {
                expr = exprs.cast(expr, &DataType::Duration(TimeUnit::Microsecond))?;
            }
            if position < key_count {
                exprs.make_key(&mut expr)?;
            }
            Ok(expr)
        };
        match rewrite_expressions(plan, analyze)? {
            LogicalPlan::Filter(mut filter) => {
                filter.predicate = exprs.cast(filter.predicate, &DataType::Boolean)?;
                Ok(LogicalPlan::Filter(filter))
            }
            LogicalPlan::Join(mut join) => {
                for (left, right) in &mut join.on {
                    let operands = [exprs.operand(left)?, exprs.operand(right)?];
                    let common = self.semantics.common_type(&operands, Purpose::Compare)?;
                    for key in [left, right] {
                        *key = exprs.cast(std::mem::take(key), &common)?;
                        exprs.make_key(key)?;
                    }
                }
                TypeCoercionRewriter::new(&schema)
                    .coerce_join(Join { join_constraint: JoinConstraint::On, ..join })
            }
            other => TypeCoercionRewriter::new(&schema).coerce_plan(other),
        }
    }

    pub(super) fn distinct(&self, input: LogicalPlan) -> Result<LogicalPlan> {
        match columns_of(input.schema()) {
            none if none.is_empty() => LogicalPlanBuilder::from(input).limit(0, Some(1))?.build(),
            keys => self.node(LogicalPlan::Aggregate(Aggregate::try_new(
                Arc::new(input),
                keys,
                vec![],
            )?)),
        }
    }

    /// Converts a plan's columns to these types, and keeps their names.
    pub(super) fn with_types(&self, plan: LogicalPlan, types: &[DataType]) -> Result<LogicalPlan> {
        let schema = Arc::clone(plan.schema());
        if schema.fields().iter().map(|field| field.data_type()).eq(types) {
            return Ok(plan);
        }
        let convert = |(column, to): (Expr, &DataType)| {
            let name = NamePreserver::new_for_projection().save(&column);
            Ok(name.restore(self.over(&schema).cast(column, to)?))
        };
        let columns =
            columns_of(&schema).into_iter().zip(types).map(convert).collect::<Result<_>>()?;
        Projection::try_new(columns, Arc::new(plan)).map(LogicalPlan::Projection)
    }

    /// Converts the rows that a statement writes to a table which is not Weir's.
    fn fit_to_target(&self, mut statement: DmlStatement) -> Result<LogicalPlan> {
        if matches!(statement.op, WriteOp::Insert(_) | WriteOp::Update) {
            let (values, input) = match Arc::unwrap_or_clone(statement.input) {
                LogicalPlan::Projection(projection) => (projection.expr, projection.input),
                other => (columns_of(other.schema()), Arc::new(other)),
            };
            let fit = |(value, column): (Expr, &Arc<Field>)| {
                let name = NamePreserver::new_for_projection().save(&value);
                Ok(name
                    .restore(self.over(input.schema()).node(convert_to(value.unalias(), column))?))
            };
            let target = statement.target.schema();
            let values = values.into_iter().zip(target.fields()).map(fit).collect::<Result<_>>()?;
            statement.input =
                Arc::new(LogicalPlan::Projection(Projection::try_new(values, input)?));
        }
        Ok(LogicalPlan::Dml(statement))
    }
}

/// The schema against which a node's expressions are resolved.
pub(super) fn scope_of(plan: &LogicalPlan) -> Result<DFSchemaRef> {
    Ok(match (plan, &plan.inputs()[..]) {
        (LogicalPlan::TableScan(scan), _) if !scan.filters.is_empty() => Arc::new(
            DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?,
        ),
        (_, [only]) => Arc::clone(only.schema()),
        (_, inputs) => Arc::new(merge_schema(inputs)),
    })
}

/// Rewrites each of a node's expressions, given its position, and keeps the names of its columns.
/// The keys of a grouping set are rewritten one by one.
pub(super) fn rewrite_expressions(
    plan: LogicalPlan,
    mut rewrite: impl FnMut(Expr, usize) -> Result<Expr>,
) -> Result<LogicalPlan> {
    let has_names = !matches!(plan, LogicalPlan::Values(_) | LogicalPlan::Sort(_));
    let (names, mut count) = (NamePreserver::new(&plan), 0);
    let rewritten = plan.map_expressions(|expr| {
        count += 1;
        let mut rewrite = |expr| {
            let name = if has_names { names.save(&expr) } else { SavedName::None };
            Ok(Transformed::yes(name.restore(rewrite(expr, count - 1)?)))
        };
        if matches!(expr, Expr::GroupingSet(_)) {
            expr.map_children(rewrite)
        } else {
            rewrite(expr)
        }
    });
    rewritten.data()
}

pub(super) fn columns_of(schema: &DFSchema) -> Vec<Expr> {
    schema.iter().map(Expr::from).collect()
}

pub(super) fn types_of(plan: &LogicalPlan) -> Vec<DataType> {
    plan.schema().fields().iter().map(|field| field.data_type().clone()).collect()
}

/// Adds `row_number()` to a plan, and returns its column too.
pub(super) fn number_rows(
    plan: LogicalPlan,
    partition_by: Vec<Expr>,
    order_by: Vec<SortExpr>,
) -> Result<(LogicalPlanBuilder, Expr)> {
    let (mut number, name) = (WindowFunction::new(row_number_udwf(), vec![]), fresh_name("row"));
    (number.params.partition_by, number.params.order_by) = (partition_by, order_by);
    Ok((LogicalPlanBuilder::from(plan).window([Expr::from(number).alias(&name)])?, ident(name)))
}

/// Splits a window node whose functions no longer have the same keys after analysis. DataFusion
/// sorts for all of a node's functions by the keys of the first.
fn split_by_keys(window: Window) -> Result<LogicalPlan> {
    fn keys(function: &Expr) -> Option<(&[Expr], &[SortExpr])> {
        match function {
            Expr::Alias(alias) => keys(&alias.expr),
            Expr::WindowFunction(call) => Some((&call.params.partition_by, &call.params.order_by)),
            _ => None,
        }
    }
    let mut groups = window.window_expr.chunk_by(|first, second| keys(first) == keys(second));
    groups.try_fold(Arc::unwrap_or_clone(window.input), |input, functions| {
        Window::try_new(functions.to_vec(), Arc::new(input)).map(LogicalPlan::Window)
    })
}

/// Makes `unnest` give nulls for the fields of a null struct, whatever its child arrays hold.
fn with_null_fields(unnest: Unnest) -> Result<LogicalPlan> {
    let Unnest { mut input, exec_columns, struct_type_columns, options, .. } = unnest;
    let mut columns = columns_of(input.schema());
    for &position in &struct_type_columns {
        let name = NamePreserver::new_for_projection().save(&columns[position]);
        columns[position] = name.restore(SpreadNulls.call(vec![columns[position].clone()]));
    }
    if !struct_type_columns.is_empty() {
        input = Arc::new(LogicalPlan::Projection(Projection::try_new(columns, input)?));
    }
    Unnest::try_new(input, exec_columns, options).map(LogicalPlan::Unnest)
}

/// Rewrites `DISTINCT ON` as a filter on `row_number() = 1`.
fn rewrite_distinct_on(distinct: DistinctOn) -> Result<LogicalPlan> {
    let DistinctOn { on_expr, select_expr, sort_expr, input, .. } = distinct;
    let order = sort_expr.unwrap_or_default();
    let (numbered, number) = number_rows(Arc::unwrap_or_clone(input), on_expr, order.clone())?;
    let firsts = numbered.filter(number.eq(lit(1_u64)))?;
    if order.is_empty() { firsts } else { firsts.sort(order)? }.project(select_expr)?.build()
}
