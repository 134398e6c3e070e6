//! Helpers that inspect, rewrite and build plans and expressions.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, DFSchemaRef};
use datafusion::error::Result;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, WindowFunction};
use datafusion::logical_expr::expr_rewriter::{NamePreserver, SavedName};
use datafusion::logical_expr::utils::{conjunction, merge_schema};
use datafusion::logical_expr::{
    BinaryExpr, Expr, Filter, LogicalPlan, LogicalPlanBuilder, Operator, SortExpr, Subquery, ident,
};

/// A name that no other column or relation has, even in a view that was analyzed earlier.
pub(super) fn fresh_name(purpose: &str) -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    format!("__weir_{purpose}_{}", COUNT.fetch_add(1, Ordering::Relaxed))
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

/// Filters a plan by all of `conditions`, of which there may be none.
pub(super) fn filtered(input: Arc<LogicalPlan>, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    match conjunction(conditions) {
        Some(condition) => Filter::try_new(condition, input).map(LogicalPlan::Filter),
        None => Ok(Arc::unwrap_or_clone(input)),
    }
}

/// The nodes of a plan in pre-order, without those of its subqueries.
pub(super) fn nodes_of(plan: &LogicalPlan) -> Result<Vec<&LogicalPlan>> {
    let mut nodes = vec![];
    plan.apply(|node| {
        nodes.push(node);
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(nodes)
}

/// Whether any of one node's expressions passes `test`.
pub(super) fn any_expression(
    node: &LogicalPlan,
    test: impl Fn(&Expr) -> Result<bool>,
) -> Result<bool> {
    let last = node.apply_expressions(|expr| {
        Ok(if test(expr)? { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    Ok(last == TreeNodeRecursion::Stop)
}

/// Rewrites an expression, and keeps its output name.
pub(super) fn keeping_name(expr: Expr, rewrite: impl FnOnce(Expr) -> Result<Expr>) -> Result<Expr> {
    let name = NamePreserver::new_for_projection().save(&expr);
    Ok(name.restore(rewrite(expr)?))
}

/// Replaces each column of an expression.
pub(super) fn replace_columns(
    expr: Expr,
    mut replace: impl FnMut(Column) -> Result<Expr>,
) -> Result<Expr> {
    let replace = |expr| match expr {
        Expr::Column(column) => replace(column).map(Transformed::yes),
        other => Ok(Transformed::no(other)),
    };
    expr.transform_up(replace).data()
}

/// The text of a string literal that is not null.
pub(super) fn literal_text(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

pub(super) fn has_case(expr: &Expr) -> bool {
    expr.exists(|own| Ok(matches!(own, Expr::Case(_)))).unwrap_or(true)
}

pub(super) fn is_and_or(expr: &Expr) -> bool {
    matches!(expr, Expr::BinaryExpr(BinaryExpr { op: Operator::And | Operator::Or, .. }))
}

pub(crate) fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery)
        | Expr::Exists(Exists { subquery, .. })
        | Expr::InSubquery(InSubquery { subquery, .. })
        | Expr::SetComparison(SetComparison { subquery, .. }) => Some(subquery),
        _ => None,
    }
}

pub(super) fn subquery_mut(expr: &mut Expr) -> Option<&mut Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery)
        | Expr::Exists(Exists { subquery, .. })
        | Expr::InSubquery(InSubquery { subquery, .. })
        | Expr::SetComparison(SetComparison { subquery, .. }) => Some(subquery),
        _ => None,
    }
}

pub(crate) fn has_subquery(expr: &Expr) -> Result<bool> {
    expr.exists(|expr| Ok(subquery_of(expr).is_some()))
}
