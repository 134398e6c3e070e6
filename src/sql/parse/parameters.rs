//! Binding values to a statement's placeholders.
//!
//! A placeholder becomes the tokens of a literal, after the text has been cut into tokens. So a value
//! can stand wherever a literal can, in every kind of statement, and can never be read as SQL.

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::ParamValues;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use itertools::Itertools;

use super::catalog::text_from;
use super::tokens::{keyword, locate, tokenize};
use crate::error::{bail, error};
use crate::sql::syntax::token_text;

/// Replaces each `?`, `$1` and `$name` among tokens that have no spaces between them.
pub(super) fn bind(tokens: Vec<TokenWithSpan>, values: &ParamValues) -> Result<Vec<TokenWithSpan>> {
    let mut literals = literals(&tokens, values)?.into_iter().peekable();
    if literals.peek().is_none() {
        return Ok(tokens);
    }
    let mut bound = vec![];
    for (at, token) in tokens.into_iter().enumerate() {
        match literals.next_if(|(own, _)| *own == at) {
            Some((_, literal)) => {
                bound.extend(literal.into_iter().map(|own| TokenWithSpan::new(own, token.span)))
            }
            None => bound.push(token),
        }
    }
    Ok(bound)
}

/// A view's query with its values in the places of its placeholders, since a view is kept as text.
/// That text must give the very tokens that [`bind`] does.
pub(super) fn bind_in_text(
    text: &str,
    values: &ParamValues,
    state: &SessionState,
) -> Result<String> {
    let (tokens, mut bound) = (tokenize(text, state)?, text.to_owned());
    let offset = |place| text.len() - text_from(text, place).len();
    for (at, literal) in literals(&tokens, values)?.into_iter().rev() {
        let (span, literal) = (tokens[at].span, literal.iter().map(token_text).join(" "));
        bound.replace_range(offset(span.start)..offset(span.end), &format!(" {literal} "));
    }
    let texts = |tokens: Vec<TokenWithSpan>| {
        Vec::from_iter(tokens.iter().map(|own| token_text(&own.token)))
    };
    if tokenize(&bound, state).ok().map(texts) != Some(texts(bind(tokens, values)?)) {
        bail!(
            Unsupported,
            "a view is kept as text, and this dialect cannot spell one of its parameters"
        );
    }
    Ok(bound)
}

/// The position of each placeholder, and the tokens of its value. In a `PREPARE` or an `EXPLAIN`, those
/// that no name fills are left as they are.
fn literals(tokens: &[TokenWithSpan], values: &ParamValues) -> Result<Vec<(usize, Vec<Token>)>> {
    let (mut literals, mut question_marks, mut highest) = (vec![], 0, 0);
    let may_leave_some = matches!(values, ParamValues::Map(_))
        && tokens
            .first()
            .is_some_and(|first| matches!(keyword(first), Keyword::PREPARE | Keyword::EXPLAIN));
    for (at, token) in tokens.iter().enumerate() {
        let name = match &token.token {
            Token::Placeholder(name) if name != "?" => name[1..].to_owned(),
            Token::Placeholder(_) | Token::Question => {
                question_marks += 1;
                question_marks.to_string()
            }
            _ => continue,
        };
        let position = name.parse::<usize>().ok();
        highest = highest.max(position.unwrap_or(0));
        let value = match values {
            ParamValues::List(list) => position.and_then(|own| list.get(own.checked_sub(1)?)),
            ParamValues::Map(map) => map.get(&name),
        };
        if value.is_none() && may_leave_some {
            continue;
        }
        let missing = || error!(InvalidInput, "no value was given for the parameter ${name}");
        let value = value.ok_or_else(|| locate(missing(), token.span.start))?.value();
        let literal = match value {
            ScalarValue::List(list) if is_whole_in_list(tokens, at) && list.is_valid(0) => {
                match list.value(0) {
                    items if items.is_empty() => fill("SELECT NULL WHERE false", vec![])?,
                    items => item_literals(&items)?,
                }
            }
            other => literal(other)?,
        };
        literals.push((at, literal));
    }
    match values {
        ParamValues::List(list) if list.len() > highest => {
            bail!(InvalidInput, "{} values were given for {highest} parameters", list.len())
        }
        _ => Ok(literals),
    }
}

/// Whether a token is all that is between the brackets of `IN (…)`.
fn is_whole_in_list(tokens: &[TokenWithSpan], at: usize) -> bool {
    matches!(tokens.get(at.saturating_sub(2)..at + 2), Some([before, open, _, close])
        if keyword(before) == Keyword::IN && *open == Token::LParen && *close == Token::RParen)
}

fn item_literals(items: &ArrayRef) -> Result<Vec<Token>> {
    let mut tokens = vec![];
    for at in 0..items.len() {
        tokens.extend((at > 0).then_some(Token::Comma));
        tokens.extend(literal(&ScalarValue::try_from_array(items, at)?)?);
    }
    Ok(tokens)
}

/// A value as a literal of a syntax tree.
pub(crate) fn literal_expr(value: &ScalarValue) -> Result<Expr> {
    Ok(Parser::new(&GenericDialect).with_tokens(literal(value)?).parse_expr()?)
}

fn literal(value: &ScalarValue) -> Result<Vec<Token>> {
    if value.is_null() {
        return Ok(vec![Token::make_keyword("NULL")]);
    }
    let text = || array_value_to_string(&value.to_array()?, 0).map_err(Into::into);
    let cast = |kind: &str| -> Result<_> {
        let text: Result<_> = text();
        fill(&format!("CAST($1 AS {kind})"), vec![Token::SingleQuotedString(text?)])
    };
    match (value, value.data_type()) {
        (ScalarValue::List(list), _) => fill("[$1]", item_literals(&list.value(0))?),
        (_, DataType::Boolean) => Ok(vec![Token::make_keyword(&text()?)]),
        (_, kind) if kind.is_string() => Ok(vec![Token::SingleQuotedString(text()?)]),
        (_, kind) if kind.is_binary() => Ok(vec![Token::HexStringLiteral(text()?)]),
        (_, kind) if kind.is_integer() => match text()? {
            number if number.starts_with('-') => fill(&format!("({number})"), vec![]),
            number => Ok(vec![Token::Number(number, false)]),
        },
        (_, DataType::Float32) => cast("FLOAT"),
        (_, DataType::Float64) => cast("DOUBLE"),
        (_, DataType::Decimal128(precision, scale)) => {
            cast(&format!("DECIMAL({precision}, {scale})"))
        }
        (_, DataType::Date32) => cast("DATE"),
        (_, DataType::Time32(_) | DataType::Time64(_)) => cast("TIME"),
        (_, DataType::Timestamp(_, None)) => cast("TIMESTAMP"),
        (_, DataType::Timestamp(_, Some(_))) => cast("TIMESTAMPTZ"),
        (ScalarValue::IntervalMonthDayNano(Some(span)), _) => {
            let (months, days, nanos) = (span.months, span.days, span.nanoseconds);
            fill(&format!("INTERVAL '{months} months {days} days {nanos} nanoseconds'"), vec![])
        }
        (_, kind) => bail!(Unsupported, "a parameter cannot be a {kind}; give its parts, or text"),
    }
}

/// The tokens of some SQL of our own, with `value` in place of its placeholder.
fn fill(template: &str, mut value: Vec<Token>) -> Result<Vec<Token>> {
    let tokens = Tokenizer::new(&GenericDialect, template).tokenize().map_err(ParserError::from)?;
    let replace = |token| match token {
        Token::Placeholder(_) => std::mem::take(&mut value),
        Token::Whitespace(_) => vec![],
        other => vec![other],
    };
    Ok(tokens.into_iter().flat_map(replace).collect())
}
