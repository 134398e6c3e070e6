//! Repairs to a statement's tokens and syntax tree, where DataFusion would misread or reject them.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, CastKind, DataType, ExactNumberInfo, Expr, Ident, ObjectName, SelectItem,
    SetExpr, TableObject, UnaryOperator, Value, VisitMut, visit_expressions_mut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

const DECIMAL_DIGITS: usize = 38;

/// Drops spaces and comments, and returns how many leading tokens define a new table.
///
/// Among those, Spark's `MAP<K, V>` and `STRUCT<a: T>` are put as the parser reads them.
pub(super) fn prepare(mut tokens: Vec<TokenWithSpan>) -> (Vec<TokenWithSpan>, usize) {
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let is = |token: &TokenWithSpan, keyword| matches!(&token.token, Token::Word(word) if word.keyword == keyword);
    let starts_with = |keyword| tokens.iter().take(6).any(|token| is(token, keyword));
    if !starts_with(Keyword::CREATE) || !starts_with(Keyword::TABLE) {
        return (tokens, 0);
    }
    let query = tokens
        .iter()
        .position(|token| is(token, Keyword::AS))
        .filter(|_| !starts_with(Keyword::EXTERNAL));
    let query = tokens.split_off(query.unwrap_or(tokens.len()));
    let (mut head, mut closers) = (Vec::<TokenWithSpan>::new(), vec![]);
    for TokenWithSpan { token, span } in tokens {
        let replacements = match token {
            Token::Lt => {
                let is_map = head.last().is_some_and(|before| is(before, Keyword::MAP));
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
    let defining = head.len();
    head.extend(query);
    (head, defining)
}

pub(super) fn repair(statement: &mut Statement) {
    match statement {
        Statement::Explain(explain) => repair(&mut explain.statement),
        Statement::CopyTo(CopyToStatement { source, .. }) => match source {
            CopyToSource::Query(query) => repair_exprs(query),
            // DataFusion lowers the name of a table that is copied whole, whatever the settings.
            CopyToSource::Relation(table) => {
                let parser =
                    Parser::new(&GenericDialect).try_with_sql(&format!("SELECT * FROM {table}"));
                if let Ok(query) = parser.and_then(|mut parser| parser.parse_query()) {
                    *source = CopyToSource::Query(query);
                }
            }
        },
        Statement::Statement(statement) => {
            repair_exprs(statement);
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
                alias_repeats(&mut source.body);
            }
        }
        _ => {}
    }
}

/// The table of an INSERT.
pub(super) fn target(statement: &Statement) -> Option<&ObjectName> {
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

fn repair_exprs(node: &mut impl VisitMut) {
    let _ = visit_expressions_mut(node, |expr| {
        keep_digits(expr);
        *expr = reassociate(std::mem::replace(expr, Expr::value(Value::Null)));
        ControlFlow::<()>::Continue(())
    });
}

/// Makes a number a decimal if the double that DataFusion would read has other digits.
fn keep_digits(expr: &mut Expr) {
    let Expr::Value(ast::ValueWithSpan { value: Value::Number(text, _), .. }) = expr else {
        return;
    };
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = format!("{whole}{fraction}");
    let precision = whole.trim_start_matches('0').len() + fraction.len();
    let as_double = text.parse::<f64>().map(|double| double.to_string().replace('.', ""));
    if as_double.is_ok_and(|kept| kept.trim_matches('0') != digits.trim_matches('0'))
        && precision <= DECIMAL_DIGITS
        && digits.bytes().all(|byte| byte.is_ascii_digit())
        && text.parse::<u64>().is_err()
    {
        *expr = Expr::Cast {
            kind: CastKind::Cast,
            data_type: DataType::Decimal(ExactNumberInfo::PrecisionAndScale(
                precision as u64,
                fraction.len() as i64,
            )),
            expr: Box::new(Expr::value(Value::SingleQuotedString(text.clone()))),
            array: false,
            format: None,
        };
    }
}

/// The parser gives `IS DISTINCT FROM` all that follows as its right side, even an AND or an OR.
/// This lifts those back above it, and above the NOT or AND that it may itself be under.
fn reassociate(expr: Expr) -> Expr {
    use BinaryOperator::{And, Or};
    fn wrap_first(
        right: Expr,
        looser: &[BinaryOperator],
        wrap: impl FnOnce(Box<Expr>) -> Expr,
    ) -> Expr {
        match right {
            Expr::BinaryOp { left, op, right } if looser.contains(&op) => {
                Expr::BinaryOp { left: Box::new(wrap_first(*left, looser, wrap)), op, right }
            }
            operand => wrap(Box::new(operand)),
        }
    }
    match expr {
        Expr::IsDistinctFrom(left, right) => {
            wrap_first(*right, &[And, Or], |r| Expr::IsDistinctFrom(left, r))
        }
        Expr::IsNotDistinctFrom(left, right) => {
            wrap_first(*right, &[And, Or], |r| Expr::IsNotDistinctFrom(left, r))
        }
        Expr::UnaryOp { op: op @ UnaryOperator::Not, expr } => {
            wrap_first(*expr, &[And, Or], |expr| Expr::UnaryOp { op, expr })
        }
        Expr::BinaryOp { left, op: And, right } => {
            wrap_first(*right, &[Or], |right| Expr::BinaryOp { left, op: And, right })
        }
        other => other,
    }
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
