//! The analysis of a plan, one node at a time from its leaves up.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{
    Aggregate, Distinct, DistinctOn, DmlStatement, Expr, FetchType, Join, JoinConstraint,
    LogicalPlan, LogicalPlanBuilder, Projection, SortExpr, Unnest, Window, WriteOp, lit,
};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use itertools::Itertools;

use super::analyzer::Analyzer;
use super::assign::convert_to;
use super::coercion::Purpose;
use super::functions::{Kernel, SpreadNulls};
use super::utils::{
    columns_of, keeping_name, number_rows, rewrite_expressions, scope_of, types_of,
};
use super::{sets, subquery, view};

impl Analyzer<'_> {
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
            LogicalPlan::RecursiveQuery(query) => self.recursive_query(query)?,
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
                if query.is_distinct {
                    query.static_term = self.with_keys(query.static_term)?;
                    query.recursive_term = self.with_keys(query.recursive_term)?;
                }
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

    /// Analyzes the expressions of one node.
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
            if is_sort {
                exprs.check_has_order(&expr)?;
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
                        exprs.cast_in_place(key, &common)?;
                        exprs.make_key(key)?;
                    }
                }
                TypeCoercionRewriter::new(&schema)
                    .coerce_join(Join { join_constraint: JoinConstraint::On, ..join })
            }
            other => TypeCoercionRewriter::new(&schema).coerce_plan(other),
        }
    }

    /// Plans `DISTINCT` as a grouping by every column.
    pub(super) fn distinct(&self, input: LogicalPlan) -> Result<LogicalPlan> {
        let keys = columns_of(input.schema());
        if keys.is_empty() {
            return LogicalPlanBuilder::from(input).limit(0, Some(1))?.build();
        }
        self.node(LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(input), keys, vec![])?))
    }

    /// Converts a plan's columns to these types, and keeps their names.
    pub(super) fn with_types(&self, plan: LogicalPlan, types: &[DataType]) -> Result<LogicalPlan> {
        let schema = Arc::clone(plan.schema());
        if schema.fields().iter().map(|field| field.data_type()).eq(types) {
            return Ok(plan);
        }
        let exprs = self.over(&schema);
        let convert = |(column, to)| keeping_name(column, |column| exprs.cast(column, to));
        let columns = columns_of(&schema).into_iter().zip(types).map(convert).try_collect()?;
        Projection::try_new(columns, Arc::new(plan)).map(LogicalPlan::Projection)
    }

    /// Prepares a plan's rows to be compared whole, and keeps their names.
    fn with_keys(&self, plan: Arc<LogicalPlan>) -> Result<Arc<LogicalPlan>> {
        let (exprs, columns) = (self.over(plan.schema()), columns_of(plan.schema()));
        let key = |column| keeping_name(column, |mut own| exprs.make_key(&mut own).map(|()| own));
        let keys: Vec<_> = columns.iter().cloned().map(key).try_collect()?;
        if keys == columns {
            return Ok(plan);
        }
        Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(keys, plan)?)))
    }

    /// Converts the rows that a statement writes to a table which is not Weir's.
    fn fit_to_target(&self, mut statement: DmlStatement) -> Result<LogicalPlan> {
        if matches!(statement.op, WriteOp::Insert(_) | WriteOp::Update) {
            let (values, input) = match Arc::unwrap_or_clone(statement.input) {
                LogicalPlan::Projection(projection) => (projection.expr, projection.input),
                other => (columns_of(other.schema()), Arc::new(other)),
            };
            let exprs = self.over(input.schema());
            let fit = |(value, column): (Expr, &FieldRef)| {
                keeping_name(value, |value| exprs.node(convert_to(value.unalias(), column)))
            };
            let target = statement.target.schema();
            let values = values.into_iter().zip(target.fields()).map(fit).collect::<Result<_>>()?;
            statement.input =
                Arc::new(LogicalPlan::Projection(Projection::try_new(values, input)?));
        }
        Ok(LogicalPlan::Dml(statement))
    }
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
        let column = std::mem::take(&mut columns[position]);
        columns[position] = keeping_name(column, |column| Ok(SpreadNulls.call(vec![column])))?;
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
