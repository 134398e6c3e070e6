//! Telling a select item from the input column that has its name.
//!
//! DataFusion's planner knows a column by its qualifier and name. The computed columns of a subquery
//! that has no alias have no qualifier, as select items have none. So in `ORDER BY`, `HAVING`,
//! `QUALIFY` and beside `unnest`, it takes one for the other. Such a column is given a qualifier here.

use std::collections::HashSet;

use datafusion::common::Column;
use datafusion::error::Result;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr as LogicalExpr, LogicalPlan, Projection};
use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, Ident, Select, SelectItem, TableAlias, TableAliasColumnDef, TableFactor,
    TableWithJoins, VisitMut,
};

use crate::sql::syntax::{Node, last_part, quoted, table_alias, walk};

/// The qualifier, which shows in the names of unnamed results, as in `max(subquery.a)`.
const QUALIFIER: &str = "subquery";
/// The alias by which a relation is handed to [`ShadowedColumns`]. Its columns are the names at risk.
const MARK: &str = "__weir_shadowed";

/// Marks the relations of a `SELECT` whose columns the planner could take for its items.
pub(crate) fn mark_shadowed(select: &mut Select) -> Result<()> {
    let mut has_unnest = false;
    walk_exprs(&mut select.projection, &mut |expr| {
        has_unnest |= matches!(expr, Expr::Function(call)
            if last_part(&call.name).is_some_and(|name| name.eq_ignore_ascii_case("unnest")));
    })?;
    if has_unnest {
        select.projection.iter_mut().for_each(name_cast);
    }
    let names = names_at_risk(select, has_unnest)?;
    if !names.is_empty() {
        let columns = names.iter().map(TableAliasColumnDef::from_name).collect();
        let mark = TableAlias { columns, ..table_alias(Ident::new(MARK)) };
        select.from.iter_mut().for_each(|from| mark_relations(from, &mark));
    }
    Ok(())
}

/// The name of `x::INT` is that of `x`, so beside `unnest` the cast would be dropped.
fn name_cast(item: &mut SelectItem) {
    fn operand(expr: &Expr, is_cast: bool) -> Option<&Expr> {
        match expr {
            Expr::Cast { expr, .. } => operand(expr, true),
            Expr::Nested(expr) => operand(expr, is_cast),
            other => is_cast.then_some(other),
        }
    }
    if let SelectItem::UnnamedExpr(expr) = item
        && let Some(Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::Function(_)) =
            operand(expr, false)
    {
        *item = SelectItem::ExprWithAlias { alias: quoted(&expr.to_string()), expr: expr.clone() };
    }
}

/// The aliases of a `SELECT` that it also uses where an input column of that name would be meant.
fn names_at_risk(select: &mut Select, has_unnest: bool) -> Result<Vec<String>> {
    let (mut aliases, mut used) = (vec![], HashSet::new());
    for item in &select.projection {
        match item {
            SelectItem::ExprWithAlias { expr: Expr::Identifier(name), alias }
                if name.value == alias.value => {}
            SelectItem::ExprWithAlias { expr, alias } => {
                aliases.push(alias.value.clone());
                // A sort by the name of a renamed column would go by that column.
                used.extend(bare_name(expr));
            }
            _ => {}
        }
    }
    if aliases.is_empty() {
        return Ok(aliases);
    }
    if has_unnest {
        walk_exprs(&mut select.projection, &mut |expr| used.extend(bare_name(expr)))?;
    }
    walk_exprs(&mut select.qualify, &mut |expr| used.extend(bare_name(expr)))?;
    // In HAVING, a column can be meant only if it is a key, or is inside a call.
    let keys = match &select.group_by {
        GroupByExpr::Expressions(keys, _) => &mut keys.clone(),
        GroupByExpr::All(_) => &mut vec![],
    };
    let (mut in_having, mut may_be_columns) = (HashSet::new(), HashSet::new());
    walk_exprs(keys, &mut |expr| may_be_columns.extend(bare_name(expr)))?;
    let mut calls = 0;
    walk(&mut select.having, &mut |node| {
        match node {
            Node::Expr(Expr::Function(_)) => calls += 1,
            Node::ExprEnd(Expr::Function(_)) => calls -= 1,
            Node::Expr(expr) if calls > 0 => used.extend(bare_name(expr)),
            Node::Expr(expr) => in_having.extend(bare_name(expr)),
            _ => {}
        }
        Ok(())
    })?;
    used.extend(in_having.intersection(&may_be_columns).cloned());
    aliases.retain(|alias| used.contains(alias));
    Ok(aliases)
}

fn bare_name(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Identifier(name) => Some(name.value.clone()),
        Expr::Nested(inner) => bare_name(inner),
        _ => None,
    }
}

fn walk_exprs(tree: &mut impl VisitMut, visit: &mut dyn FnMut(&Expr)) -> Result<()> {
    walk(tree, &mut |node| {
        if let Node::Expr(expr) = node {
            visit(expr);
        }
        Ok(())
    })
}

fn mark_relations(from: &mut TableWithJoins, mark: &TableAlias) {
    let joined = from.joins.iter_mut().map(|join| &mut join.relation);
    for relation in [&mut from.relation].into_iter().chain(joined) {
        match relation {
            TableFactor::Derived { alias, .. } => _ = alias.get_or_insert_with(|| mark.clone()),
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                mark_relations(table_with_joins, mark)
            }
            _ => {}
        }
    }
}

/// Plans the relations that [`mark_shadowed`] has marked.
#[derive(Debug)]
pub(crate) struct ShadowedColumns;

impl RelationPlanner for ShadowedColumns {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let mark = match &mut relation {
            TableFactor::Derived { alias, .. } => alias.take_if(|alias| alias.name.value == MARK),
            _ => None,
        };
        let Some(mark) = mark else { return Ok(RelationPlanning::Original(Box::new(relation))) };
        let is_at_risk = |name: &str| mark.columns.iter().any(|own| own.name.value == name);
        let plan = qualify(context.plan(relation)?, is_at_risk)?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}

/// Gives a qualifier to those of the `wanted` columns that have none.
pub(super) fn qualify(plan: LogicalPlan, wanted: impl Fn(&str) -> bool) -> Result<LogicalPlan> {
    let needs_one = |column: &Column| column.relation.is_none() && wanted(&column.name);
    let columns = plan.schema().columns();
    if !columns.iter().any(needs_one) {
        return Ok(plan);
    }
    let item = |column: Column| match needs_one(&column) {
        true => LogicalExpr::from(column.clone()).alias_qualified(Some(QUALIFIER), column.name),
        false => column.into(),
    };
    Projection::try_new(columns.into_iter().map(item).collect(), plan.into())
        .map(LogicalPlan::Projection)
}
