//! Repairs to a statement's tokens and syntax tree, where DataFusion would misread or reject them.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::error::Result;
use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, Ident, ObjectName, SelectItem, SetExpr, TableObject, VisitMut,
    VisitorMut, WildcardAdditionalOptions,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::shorthand;
use crate::dml::default_function;
use crate::settings::Settings;
use crate::sql::repair::call;

/// Drops spaces and comments, and returns how many leading tokens define a table or its columns.
///
/// Among those, Spark's `MAP<K, V>`, `STRUCT<a: T>` and options of an identity column are put as
/// the parser reads them.
pub(crate) fn prepare(mut tokens: Vec<TokenWithSpan>) -> Result<(Vec<TokenWithSpan>, usize)> {
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let mut tokens = shorthand::expand(tokens)?;
    let is = |token: &TokenWithSpan, keyword| matches!(&token.token, Token::Word(word) if word.keyword == keyword);
    let starts_with = |keyword| tokens.iter().take(6).any(|token| is(token, keyword));
    if !(starts_with(Keyword::CREATE) || starts_with(Keyword::ALTER))
        || !starts_with(Keyword::TABLE)
    {
        return Ok((tokens, 0));
    }
    let mut depth = 0;
    let opens_query = |token: &TokenWithSpan| {
        depth += i32::from(*token == Token::LParen) - i32::from(*token == Token::RParen);
        depth == 0 && is(token, Keyword::AS)
    };
    let query = tokens.iter().position(opens_query).filter(|_| !starts_with(Keyword::EXTERNAL));
    let query = tokens.split_off(query.unwrap_or(tokens.len()));
    let (mut head, mut closers) = (Vec::<TokenWithSpan>::new(), vec![]);
    // How many brackets of a constraint or a generated column are open. It is stored as written.
    let mut in_expression = 0;
    for TokenWithSpan { token, span } in tokens {
        let follows = |keywords: &[Keyword]| {
            head.last().is_some_and(|before| keywords.iter().any(|&keyword| is(before, keyword)))
        };
        if in_expression > 0 || token == Token::LParen && follows(&[Keyword::CHECK, Keyword::AS]) {
            in_expression += i32::from(token == Token::LParen) - i32::from(token == Token::RParen);
        }
        let replacements = match token {
            Token::Lt
                if in_expression == 0
                    && follows(&[Keyword::ARRAY, Keyword::MAP, Keyword::STRUCT]) =>
            {
                let is_map = follows(&[Keyword::MAP]);
                closers.push(if is_map { Token::RParen } else { Token::Gt });
                vec![if is_map { Token::LParen } else { Token::Lt }]
            }
            Token::Gt | Token::ShiftRight if !closers.is_empty() => {
                (0..if token == Token::Gt { 1 } else { 2 }).filter_map(|_| closers.pop()).collect()
            }
            Token::Colon if !closers.is_empty() => vec![],
            other => vec![other],
        };
        head.extend(replacements.into_iter().map(|token| TokenWithSpan::new(token, span)));
    }
    for at in 0..head.len() {
        if let [before, identity, open, options @ ..] = &mut head[at..]
            && is(before, Keyword::AS)
            && *open == Token::LParen
            && is(identity, Keyword::IDENTITY)
            && let Some(end) = options.iter().position(|token| *token == Token::RParen)
            && let Some(step) =
                options[..end].iter().position(|token| is(token, Keyword::INCREMENT))
        {
            options[..end].rotate_left(step);
        }
    }
    let defining = head.len();
    head.extend(query);
    Ok((head, defining))
}

pub(crate) fn repair(statement: &mut Statement) {
    match statement {
        Statement::Explain(explain) => repair(&mut explain.statement),
        // DataFusion lowers the name of a table that is copied whole, whatever the settings.
        Statement::CopyTo(CopyToStatement { source, .. }) => {
            if let CopyToSource::Relation(table) = source {
                let parser =
                    Parser::new(&GenericDialect).try_with_sql(&format!("SELECT * FROM {table}"));
                if let Ok(query) = parser.and_then(|mut parser| parser.parse_query()) {
                    *source = CopyToSource::Query(query);
                }
            }
        }
        Statement::Statement(statement) => {
            // DataFusion lists an extension's settings without their prefix.
            if let ast::Statement::ShowVariable { variable } = &mut **statement
                && matches!(&variable[..], [prefix, _] if prefix.value == Settings::PREFIX)
            {
                variable.remove(0);
            }
            // `WITH … INSERT INTO t query` is `INSERT INTO t WITH … query`.
            if let ast::Statement::Query(query) = &mut **statement
                && let SetExpr::Insert(ast::Statement::Insert(insert)) = &mut *query.body
                && let Some(source) = insert.source.as_mut().filter(|source| source.with.is_none())
            {
                source.with = query.with.take();
                **statement = ast::Statement::Insert(insert.clone());
            }
            if let ast::Statement::Insert(ast::Insert { source: Some(source), .. }) =
                &mut **statement
            {
                repair_new_rows(source);
            }
        }
        _ => {}
    }
}

/// Repairs the query of an INSERT.
pub(crate) fn repair_new_rows(query: &mut ast::Query) {
    alias_repeats(&mut query.body);
    if let SetExpr::Query(inner) = &mut *query.body {
        repair_new_rows(inner);
    } else if let SetExpr::Values(list) = &mut *query.body {
        let values = list.rows.iter_mut().flat_map(|row| &mut row.content);
        values.filter(|value| is_default(value)).for_each(mark_default);
    }
}

/// The parser takes the keyword for a column's name.
pub(crate) fn is_default(value: &Expr) -> bool {
    matches!(value, Expr::Identifier(Ident { value, quote_style: None, .. }) if value.eq_ignore_ascii_case("default"))
}

pub(crate) fn mark_default(value: &mut Expr) {
    *value = call(default_function().name(), []);
}

/// The table of an INSERT.
pub(crate) fn target(statement: &Statement) -> Option<&ObjectName> {
    fn of_sql(statement: &ast::Statement) -> Option<&ObjectName> {
        match statement {
            ast::Statement::Insert(ast::Insert { table: TableObject::TableName(name), .. }) => {
                Some(name)
            }
            ast::Statement::Prepare { statement, .. } => of_sql(statement),
            _ => None,
        }
    }
    match statement {
        Statement::Explain(explain) => target(&explain.statement),
        Statement::Statement(statement) => of_sql(statement),
        _ => None,
    }
}

/// Visits every query and expression of a statement.
pub(crate) fn visit<V: VisitorMut>(
    statement: &mut Statement,
    visitor: &mut V,
) -> ControlFlow<V::Break> {
    match statement {
        Statement::Explain(explain) => visit(&mut explain.statement, visitor),
        Statement::CopyTo(CopyToStatement { source: CopyToSource::Query(query), .. }) => {
            query.visit(visitor)
        }
        Statement::Statement(statement) => statement.visit(visitor),
        _ => ControlFlow::Continue(()),
    }
}

/// A wildcard's options, with these columns left out too.
pub(crate) fn excluding(
    mut options: WildcardAdditionalOptions,
    columns: &[String],
) -> WildcardAdditionalOptions {
    let mut names = match options.opt_exclude.take() {
        Some(ExcludeSelectItem::Single(name)) => vec![name],
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => vec![],
    };
    for column in columns {
        let is_it = |name: &ObjectName| {
            name.0.iter().any(|part| part.as_ident().is_some_and(|own| own.value == *column))
        };
        if !names.iter().any(is_it) {
            names.push(Ident::with_quote('"', column).into());
        }
    }
    options.opt_exclude = (!names.is_empty()).then_some(ExcludeSelectItem::Multiple(names));
    options
}

/// Names the repeats in `SELECT NULL, NULL`, which DataFusion forbids though INSERT needs no names.
fn alias_repeats(query: &mut SetExpr) {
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
                        *item = SelectItem::ExprWithAlias {
                            expr: expr.clone(),
                            alias: Ident::new(format!("__weir_{at}")),
                        };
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
