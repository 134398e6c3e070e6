//! A field of an outer query's struct, as in `EXISTS (… WHERE id = after.id)`, which DataFusion's
//! planner takes only in quotes, as `(after).'id'`.

use datafusion::error::{DataFusionError, Result};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{AccessExpr, Expr, TableFactor};

use super::item_names::RelationNames;
use crate::sql::syntax::{Node, string, walk, walk_datafusion};

pub(crate) fn is_about_outer_field(error: &DataFusionError) -> bool {
    error.iter().any(|own| {
        matches!(own.find_root(), DataFusionError::NotImplemented(message)
        if message.contains("Nested identifiers") && message.contains("OuterReferenceColumn"))
    })
}

/// Respells the fields in all subqueries and in `FROM unnest(…)`, since only the planner knows which
/// of them are outer.
pub(crate) fn quote_outer_fields(
    statement: &mut Statement,
    relations: &RelationNames,
) -> Result<()> {
    let mut respell = |node: Node| {
        if let Node::ExprEnd(expr) = node
            && let Some(respelt) = with_quoted_fields(expr, relations)
        {
            *expr = respelt;
        }
        Ok(())
    };
    let mut depth = 0;
    walk_datafusion(statement, &mut |node| {
        match node {
            Node::Query(_) => depth += 1,
            Node::QueryEnd(_) => depth -= 1,
            Node::Relation(TableFactor::UNNEST { array_exprs, .. }) => {
                walk(array_exprs, &mut respell)?
            }
            other if depth > 1 => respell(other)?,
            _ => {}
        }
        Ok(())
    })
}

/// `t.after.items[1]` as `(t.after).'items'[1]`.
fn with_quoted_fields(expr: &Expr, relations: &RelationNames) -> Option<Expr> {
    let (mut path, chain) = match expr {
        Expr::CompoundIdentifier(path) => (path.clone(), &[][..]),
        Expr::CompoundFieldAccess { root, access_chain }
            if let Expr::Identifier(first) = &**root =>
        {
            (vec![first.clone()], &access_chain[..])
        }
        _ => return None,
    };
    let mut chain = chain.iter().peekable();
    while let Some(AccessExpr::Dot(Expr::Identifier(name))) = chain.peek() {
        path.push(name.clone());
        chain.next();
    }
    let table = path[..path.len() - 1].iter().position(|part| relations.contains(&part.value));
    let (column, fields) = path.split_at(table.map_or(1, |at| at + 2));
    let column = match column {
        [only] => Expr::Identifier(only.clone()),
        qualified => Expr::CompoundIdentifier(qualified.to_vec()),
    };
    let quoted = fields.iter().map(|field| AccessExpr::Dot(string(field.value.clone())));
    let (root, access_chain) =
        (Expr::Nested(column.into()).into(), quoted.chain(chain.cloned()).collect());
    (!fields.is_empty()).then_some(Expr::CompoundFieldAccess { root, access_chain })
}
