//! The columns that expressions use.

use std::collections::HashSet;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::error::Result;
use datafusion::logical_expr::Expr;

use crate::semantics::subquery_of;

/// The columns that expressions use, directly or from inside their subqueries.
pub(crate) fn columns_of<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Result<HashSet<Column>> {
    let mut columns = HashSet::new();
    for expr in exprs {
        expr.apply(|expr| {
            let outer =
                subquery_of(expr).into_iter().flat_map(|subquery| &subquery.outer_ref_columns);
            for expr in outer.chain([expr]) {
                if let Expr::Column(column) | Expr::OuterReferenceColumn(_, column) = expr {
                    columns.insert(column.clone());
                }
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    Ok(columns)
}

/// The positions in `scope` of those of `used` that it has.
pub(crate) fn used_in(scope: &DFSchema, used: &HashSet<Column>) -> Vec<usize> {
    let columns = scope.columns().into_iter().enumerate();
    columns.filter(|(_, column)| used.contains(column)).map(|(at, _)| at).collect()
}

/// Whether an expression uses only the columns of `scope`.
pub(crate) fn is_within(expr: &Expr, scope: &DFSchema) -> Result<bool> {
    Ok(columns_of([expr])?.iter().all(|column| scope.has_column(column)))
}
