//! Names for the items of a select list that have no alias, where DataFusion's would not do.

use std::collections::HashSet;

use datafusion::error::Result;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, Expr, Ident, Query, Select, SelectItem, SetExpr, TableFactor,
};
use itertools::Itertools;

use crate::sql::syntax::{Node, last_part, quoted, walk, walk_datafusion};

/// The names and aliases of all of a statement's relations, in lower case. A name before a dot that
/// is none of them is a struct's.
pub(crate) struct RelationNames(HashSet<String>);

impl RelationNames {
    pub(crate) fn of(statement: &mut Statement) -> Result<Self> {
        let mut names = HashSet::new();
        walk_datafusion(statement, &mut |node| {
            let name = match &node {
                Node::Relation(
                    TableFactor::Table { alias: Some(alias), .. }
                    | TableFactor::Derived { alias: Some(alias), .. }
                    | TableFactor::Function { alias: Some(alias), .. }
                    | TableFactor::NestedJoin { alias: Some(alias), .. }
                    | TableFactor::UNNEST { alias: Some(alias), .. },
                ) => Some(&*alias.name.value),
                Node::Relation(TableFactor::Table { name, .. }) => last_part(name),
                _ => None,
            };
            names.extend(name.map(str::to_lowercase));
            Ok(())
        })?;
        Ok(Self(names))
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.0.contains(&name.to_lowercase())
    }

    /// The struct's field that an expression ends in.
    fn field_of(&self, expr: &Expr) -> Option<Ident> {
        match expr {
            Expr::CompoundIdentifier(path) if let [.., holder, field] = &path[..] => {
                (!self.contains(&holder.value)).then(|| field.clone())
            }
            Expr::CompoundFieldAccess { access_chain, .. } => match access_chain.last()? {
                AccessExpr::Dot(Expr::Value(field)) => {
                    field.value.clone().into_string().map(|own| quoted(&own))
                }
                _ => None,
            },
            _ => None,
        }
    }
}

/// Names the items of a query that may sort by a table's column. No field may take that name, which
/// would then mean the field.
pub(crate) fn name_sorted_items(
    query: &mut Query,
    relations: &RelationNames,
    is_column: &dyn Fn(&str) -> bool,
) -> Result<()> {
    let mut keys = HashSet::new();
    walk(&mut query.order_by, &mut |node| {
        let column = match node {
            Node::Expr(Expr::Identifier(name)) => {
                Some(&*name).filter(|own| is_column(&own.value.to_lowercase()))
            }
            Node::Expr(Expr::CompoundIdentifier(path)) => path
                .iter()
                .rev()
                .nth(1)
                .filter(|table| relations.contains(&table.value))
                .and(path.last()),
            _ => None,
        };
        keys.extend(column.map(|own| own.value.to_lowercase()));
        Ok(())
    })?;
    if let SetExpr::Select(select) = &mut *query.body {
        name_items(select, keys, relations, is_column);
    }
    Ok(())
}

/// Names `after.id` as `id`. If another item has that name, or it is `taken`, or a `*` may stand for
/// such a column, it is named by its text. So is a cast, which DataFusion would name after its operand,
/// and a JSON arrow.
pub(crate) fn name_items(
    select: &mut Select,
    mut taken: HashSet<String>,
    relations: &RelationNames,
    is_column: &dyn Fn(&str) -> bool,
) {
    let names = Vec::from_iter(select.projection.iter().map(usual_name));
    let has_wildcard = names.contains(&None);
    let shared = HashSet::<_>::from_iter(
        names.iter().flatten().filter(|name| !taken.insert(String::clone(name))),
    );
    for (item, name) in select.projection.iter_mut().zip(&names) {
        let (SelectItem::UnnamedExpr(expr), Some(name)) = (&*item, name) else { continue };
        let clashes = shared.contains(name) || has_wildcard && is_column(name);
        let alias = match (relations.field_of(expr), clashes) {
            (Some(field), false) => field,
            (Some(_), true) if let Expr::CompoundIdentifier(path) = expr => {
                quoted(&path.iter().map(|own| &own.value).join("."))
            }
            (Some(field), true) => {
                quoted(&expr.to_string().replace(&format!("'{}'", field.value), &field.value))
            }
            (None, _)
                if let Expr::BinaryOp {
                    op: BinaryOperator::Arrow | BinaryOperator::LongArrow,
                    ..
                } = expr =>
            {
                quoted(&expr.to_string())
            }
            (None, true) if matches!(expr, Expr::Cast { .. }) => quoted(&expr.to_string()),
            (None, _) => continue,
        };
        *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
    }
}

/// What tells an item from the others of its list, in lower case. A wildcard has nothing.
fn usual_name(item: &SelectItem) -> Option<String> {
    let mut expr = match item {
        SelectItem::ExprWithAlias { alias, .. } => return Some(alias.value.to_lowercase()),
        SelectItem::UnnamedExpr(expr) => expr,
        _ => return None,
    };
    while let Expr::Cast { expr: inner, .. } | Expr::Nested(inner) = expr {
        expr = inner;
    }
    let name = match expr {
        Expr::Identifier(name) => Some(name.clone()),
        Expr::CompoundIdentifier(path) => path.last().cloned(),
        other => RelationNames(HashSet::new()).field_of(other),
    };
    Some(name.map_or_else(|| expr.to_string(), |name| name.value).to_lowercase())
}
