//! Repairs to whole statements: SHOW, PREPARE and INSERT.

use std::collections::HashSet;

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Insert, Query, SelectItem, SetExpr, Statement, Value, ValueWithSpan,
};

use crate::dml::default_function;
use crate::settings::Settings;
use crate::sql::syntax::{Node, call, cast, walk};

pub(super) fn repair_statement(statement: &mut Statement) -> Result<()> {
    match statement {
        // DataFusion lists an extension's settings without their prefix.
        Statement::ShowVariable { variable }
            if variable.len() == 2 && variable[0].value == Settings::PREFIX =>
        {
            _ = variable.remove(0)
        }
        // Declared types become casts of the parameters, or EXECUTE would use Arrow's casts.
        Statement::Prepare { data_types, statement, .. } => walk(statement, &mut |node| {
            if let Node::ExprEnd(expr) = node
                && let Expr::Value(ValueWithSpan { value: Value::Placeholder(name), .. }) = expr
                && let Ok(number @ 1..) = name.trim_start_matches('$').parse::<usize>()
                && let Some(declared) = data_types.get(number - 1)
            {
                *expr = cast(expr.clone(), declared.clone());
            }
            Ok(())
        })?,
        Statement::Insert(Insert { source: Some(source), .. }) => repair_new_rows(source),
        _ => {}
    }
    Ok(())
}

/// Repairs the query of an INSERT.
fn repair_new_rows(query: &mut Query) {
    alias_repeats(&mut query.body);
    if let SetExpr::Query(inner) = &mut *query.body {
        repair_new_rows(inner);
    } else if let SetExpr::Values(list) = &mut *query.body {
        let values = list.rows.iter_mut().flat_map(|row| &mut row.content);
        values.filter(|value| is_default(value)).for_each(mark_default);
    }
}

/// Whether a value is the keyword `DEFAULT`, which the parser takes for a column's name.
pub(crate) fn is_default(value: &Expr) -> bool {
    matches!(value, Expr::Identifier(Ident { value, quote_style: None, .. })
        if value.eq_ignore_ascii_case("default"))
}

pub(crate) fn mark_default(value: &mut Expr) {
    *value = call(default_function().name(), []);
}

/// Aliases the repeats in `SELECT NULL, NULL`, which DataFusion refuses even in an INSERT.
pub(super) fn alias_repeats(query: &mut SetExpr) {
    match query {
        SetExpr::Select(select) => {
            let mut seen = HashSet::new();
            for (at, item) in select.projection.iter_mut().enumerate() {
                if let SelectItem::UnnamedExpr(expr) = item {
                    let mut inner = &*expr;
                    // A cast has the name of what it casts.
                    while let Expr::Cast { expr, .. } | Expr::Nested(expr) = inner {
                        inner = expr;
                    }
                    if !seen.insert(inner.to_string().to_lowercase()) {
                        let alias = Ident::new(format!("__weir_{at}"));
                        *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
                    }
                }
            }
        }
        SetExpr::Query(query) => alias_repeats(&mut query.body),
        SetExpr::SetOperation { left, right, .. } => {
            [left, right].into_iter().for_each(|side| alias_repeats(side))
        }
        _ => {}
    }
}
