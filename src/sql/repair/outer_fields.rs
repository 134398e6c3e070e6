//! A field of an outer query's struct, as in `EXISTS (… WHERE id = after.id)`, which DataFusion's
//! planner takes only as a call of `get_field`.

use datafusion::error::{DataFusionError, Result};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::Expr;

use super::item_names::RelationNames;
use crate::sql::syntax::{Node, call, string, walk_datafusion};

pub(crate) fn is_about_outer_field(error: &DataFusionError) -> bool {
    error.iter().any(|own| {
        matches!(own.find_root(), DataFusionError::NotImplemented(message)
        if message.contains("Nested identifiers") && message.contains("OuterReferenceColumn"))
    })
}

/// Respells the fields in all subqueries, since only the planner knows which of them are outer.
pub(crate) fn call_get_field(statement: &mut Statement, relations: &RelationNames) -> Result<()> {
    let mut depth = 0;
    walk_datafusion(statement, &mut |node| {
        match node {
            Node::Query(_) => depth += 1,
            Node::QueryEnd(_) => depth -= 1,
            Node::ExprEnd(expr)
                if depth > 1
                    && let Some(calls) = as_calls(expr, relations) =>
            {
                *expr = calls
            }
            _ => {}
        }
        Ok(())
    })
}

fn as_calls(expr: &Expr, relations: &RelationNames) -> Option<Expr> {
    let Expr::CompoundIdentifier(path) = expr else { return None };
    let table = path[..path.len() - 1].iter().position(|part| relations.contains(&part.value));
    let (column, fields) = path.split_at(table.map_or(1, |at| at + 2));
    let column = match column {
        [only] => Expr::Identifier(only.clone()),
        qualified => Expr::CompoundIdentifier(qualified.to_vec()),
    };
    Some(
        fields
            .iter()
            .fold(column, |value, field| call("get_field", [value, string(field.value.clone())])),
    )
}
