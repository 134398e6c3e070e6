//! Keeping a name that is ambiguous in a subquery from meaning a column of the outer query.
//!
//! DataFusion's planner looks outward whenever it does not find exactly one column of a name.

use std::collections::HashSet;

use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr as LogicalExpr, LogicalPlan};
use datafusion::sql::parser::Statement as DataFusionStatement;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, Expr, Ident, OrderByKind, Query, SelectItem, SetExpr, TableFactor,
};
use itertools::Itertools;

use crate::error::bail;
use crate::sql::syntax::{Node, target_relation};

/// In `SELECT t.a FROM t, u ORDER BY a`, spells the key as `t.a`.
pub(crate) fn qualify_sort_keys(query: &mut Query) {
    let (SetExpr::Select(select), Some(OrderByKind::Expressions(keys))) =
        (&*query.body, query.order_by.as_mut().map(|order| &mut order.kind))
    else {
        return;
    };
    for key in keys {
        let Expr::Identifier(name) = &key.expr else { continue };
        let is_named = |item: &&SelectItem| match item {
            SelectItem::UnnamedExpr(Expr::CompoundIdentifier(path)) => {
                path.last().is_some_and(|own| own.value == name.value)
            }
            SelectItem::UnnamedExpr(Expr::Identifier(own))
            | SelectItem::ExprWithAlias { alias: own, .. } => own.value == name.value,
            _ => false,
        };
        let is_join =
            select.from.len() > 1 || select.from.iter().any(|from| !from.joins.is_empty());
        if let [SelectItem::UnnamedExpr(column)] =
            Vec::from_iter(select.projection.iter().filter(is_named))[..]
            && is_join
        {
            key.expr = column.clone();
        }
    }
}

/// The names in a statement's text, by which a plan's outer references can be traced to bare ones.
#[derive(Default)]
pub(crate) struct WrittenNames {
    depth: usize,
    /// The names in queries. Those of the outermost are left out, since it has no outer references.
    bare: HashSet<String>,
    qualified: HashSet<[String; 2]>,
    /// The aliases of relations. Any other in a plan is that of a view, which has a text of its own.
    aliases: HashSet<String>,
}

impl WrittenNames {
    pub(crate) fn new(statement: &DataFusionStatement) -> Self {
        // The subqueries of these are in no other query.
        let is_change = matches!(statement, DataFusionStatement::Statement(own) if target_relation(own).is_some());
        Self { depth: is_change.into(), ..Self::default() }
    }

    pub(crate) fn see(&mut self, node: &Node) {
        match node {
            Node::Query(_) => self.depth += 1,
            Node::QueryEnd(_) => self.depth -= 1,
            Node::With(with) => {
                self.aliases.extend(with.cte_tables.iter().map(|own| own.alias.name.value.clone()))
            }
            Node::Relation(
                TableFactor::Derived { alias: Some(alias), .. }
                | TableFactor::Table { alias: Some(alias), .. },
            ) => {
                self.aliases.insert(alias.name.value.clone());
            }
            Node::Expr(Expr::Identifier(name)) if self.depth > 1 => {
                _ = self.bare.insert(name.value.clone())
            }
            Node::Expr(expr) if self.depth > 1 => {
                let path = dotted_path(expr).into_iter().map(|name| name.value.clone());
                self.qualified.extend(path.tuple_windows::<(_, _)>().map(<[_; 2]>::from));
            }
            _ => {}
        }
    }

    /// Whether any subquery has a name with a dot.
    pub(crate) fn has_inner_path(&self) -> bool {
        !self.qualified.is_empty()
    }

    /// Refuses an outer reference that was written as a bare name of several inner columns.
    pub(crate) fn check(&self, plan: &LogicalPlan) -> Result<()> {
        let check_node = |node: &LogicalPlan| {
            if matches!(node, LogicalPlan::SubqueryAlias(own) if !self.aliases.contains(own.alias.table()))
            {
                return Ok(TreeNodeRecursion::Jump);
            }
            node.apply_expressions(|expr| {
                expr.apply(|expr| match expr {
                    LogicalExpr::OuterReferenceColumn(_, column) if self.is_ambiguous(column, node) => bail!(
                        InvalidInput,
                        "a subquery has several columns named '{0}'; say which is meant, as in t.{0}",
                        column.name
                    ),
                    _ => Ok(TreeNodeRecursion::Continue),
                })
            })
        };
        if !self.bare.is_empty() {
            plan.apply_with_subqueries(check_node)?;
        }
        Ok(())
    }

    fn is_ambiguous(&self, outer: &Column, node: &LogicalPlan) -> bool {
        // A sort sees the columns below its select list too.
        let inputs = match node {
            LogicalPlan::Sort(sort) if let LogicalPlan::Projection(list) = &*sort.input => {
                vec![&*list.input]
            }
            _ => node.inputs(),
        };
        let columns = inputs
            .iter()
            .flat_map(|input| input.schema().columns_with_unqualified_name(&outer.name));
        let (columns, table) =
            (Vec::from_iter(columns), outer.relation.as_ref().map(|own| own.table().to_owned()));
        let may_be_qualified = table
            .is_some_and(|table| self.qualified.contains(&[table, outer.name.clone()]))
            && !columns.contains(outer);
        columns.len() > 1 && self.bare.contains(&outer.name) && !may_be_qualified
    }
}

/// The names with which an expression such as `t.a` or `t.a[1]` begins.
fn dotted_path(expr: &Expr) -> Vec<&Ident> {
    match expr {
        Expr::Identifier(name) => vec![name],
        Expr::CompoundIdentifier(path) => path.iter().collect(),
        Expr::CompoundFieldAccess { root, access_chain } => {
            let dotted = access_chain.iter().map_while(|step| match step {
                AccessExpr::Dot(name) => Some(dotted_path(name)),
                AccessExpr::Subscript(_) => None,
            });
            dotted_path(root).into_iter().chain(dotted.flatten()).collect()
        }
        _ => vec![],
    }
}
