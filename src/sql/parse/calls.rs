//! Parsing the statements that are Spark's spellings of table functions, such as `VACUUM t`.

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArgOperator, Ident, Value,
};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::keywords::Keyword::{
    APPLY, BY, DESC, DESCRIBE, HOUR, HOURS, LIMIT, PURGE, TABLE, TO, WHERE,
};
use datafusion::sql::sqlparser::parser::Parser;

use super::parts::{expect_end, list, parenthesized, parse_word, path, table_argument};
use super::statement::{Body, Rewrite, RewriteKind};
use super::time_travel::as_of;
use crate::error::error;
use crate::sql::syntax::{select, string, table, unnamed, without_joins};

const HISTORY: &str = r#"SELECT version, "timestamp", operation, parameters AS "operationParameters",
    metrics AS "operationMetrics", message AS "userMetadata", engine AS "engineInfo""#;

/// Parses the rest of a statement, given the table argument of its function.
type ParseRest = fn(&mut Parser, String) -> Result<Body>;

/// Each statement's first word, its parser, and its form.
const STATEMENTS: [(&str, ParseRest, &str); 4] = [
    ("optimize", optimize, "OPTIMIZE t [WHERE ...] [ZORDER BY (a, b)]"),
    ("reorg", reorg, "REORG TABLE t [WHERE ...] APPLY (PURGE)"),
    ("vacuum", vacuum, "VACUUM t [RETAIN n HOURS] [DRY RUN]"),
    ("restore", restore, "RESTORE TABLE t TO VERSION AS OF n, or TO TIMESTAMP AS OF 'time'"),
];

/// `None` for any other statement.
pub(super) fn parse(parser: &mut Parser) -> Result<Option<Body>> {
    if parser.parse_one_of_keywords(&[DESCRIBE, DESC]).is_some() {
        return describe(parser);
    }
    let Some((_, rest, form)) = STATEMENTS.iter().find(|(word, ..)| parse_word(parser, word))
    else {
        return Ok(None);
    };
    let mut whole = || -> Result<Body> {
        let _ = parser.parse_keyword(TABLE);
        let table = table_argument(&parser.parse_object_name(false)?);
        let body = rest(parser, table)?;
        Ok(expect_end(parser).map(|()| body)?)
    };
    whole().map(Some).map_err(|_| error!(InvalidInput, "expected {form}"))
}

fn describe(parser: &mut Parser) -> Result<Option<Body>> {
    let forms = [("history", "lake_history", HISTORY), ("detail", "lake_detail", "SELECT *")];
    let Some((_, function, columns)) =
        forms.into_iter().find(|(word, ..)| parse_word(parser, word))
    else {
        return Ok(None);
    };
    let Some(name) = parser.maybe_parse(|parser| parser.parse_object_name(false))? else {
        return Ok(None);
    };
    let mut query = query(columns, function, table_argument(&name), vec![])?;
    if parser.parse_keyword(LIMIT) {
        let limit = parser.parse_limit()?;
        query.limit_clause =
            Some(ast::LimitClause::LimitOffset { limit, offset: None, limit_by: vec![] });
    }
    Ok(Some(ast::Statement::Query(query).into()))
}

fn optimize(parser: &mut Parser, table: String) -> Result<Body> {
    let filter = parser.parse_keyword(WHERE).then(|| parser.parse_expr()).transpose()?;
    let zorder_by = match parse_word(parser, "zorder") {
        true => parser.expect_keyword_is(BY).and_then(|()| list(parser, path))?,
        false => vec![],
    };
    Ok(Body::Rewrite(Box::new(Rewrite { table, filter, kind: RewriteKind::Compact { zorder_by } })))
}

fn reorg(parser: &mut Parser, table: String) -> Result<Body> {
    let filter = parser.parse_keyword(WHERE).then(|| parser.parse_expr()).transpose()?;
    parser.expect_keyword_is(APPLY)?;
    parenthesized(parser, |parser| parser.expect_keyword_is(PURGE))?;
    Ok(Body::Rewrite(Box::new(Rewrite { table, filter, kind: RewriteKind::Purge })))
}

fn vacuum(parser: &mut Parser, table: String) -> Result<Body> {
    let mut options = vec![];
    loop {
        if parse_word(parser, "retain") {
            options.push(("retain_hours", parser.parse_prefix()?));
            parser.expect_one_of_keywords(&[HOURS, HOUR])?;
        } else if parser.parse_keywords(&[Keyword::DRY, Keyword::RUN]) {
            options.push(("dry_run", Expr::value(Value::Boolean(true))));
        } else {
            let query = query("SELECT *", "lake_vacuum", table, options)?;
            return Ok(ast::Statement::Query(query).into());
        }
    }
}

fn restore(parser: &mut Parser, table: String) -> Result<Body> {
    let _ = parser.parse_keyword(TO);
    let options = vec![(as_of(parser)?, parser.parse_expr()?)];
    Ok(ast::Statement::Query(query("SELECT *", "lake_restore", table, options)?).into())
}

/// `columns`, a SELECT with no FROM, over a call of a table function.
fn query(
    columns: &str,
    function: &str,
    name: String,
    options: Vec<(&str, Expr)>,
) -> Result<Box<ast::Query>> {
    let named = |(name, value)| FunctionArg::Named {
        name: Ident::new(name),
        arg: FunctionArgExpr::Expr(value),
        operator: FunctionArgOperator::RightArrow,
    };
    let mut arguments = vec![unnamed(string(name))];
    arguments.extend(options.into_iter().map(named));
    let call = table(Ident::new(function).into(), Some(arguments));
    select(columns, |select| select.from.push(without_joins(call)))
}
