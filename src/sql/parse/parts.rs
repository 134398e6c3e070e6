//! Parsing the parts that several statements have.

use datafusion::error::Result;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::delta::protocol::alter::FieldPath;

pub(crate) type Parsed<T> = Result<T, ParserError>;

/// Names joined by dots.
pub(crate) fn path(parser: &mut Parser) -> Parsed<FieldPath> {
    let mut path = vec![parser.parse_identifier()?.value];
    while parser.consume_token(&Token::Period) {
        path.push(parser.parse_identifier()?.value);
    }
    Ok(path)
}

/// `key = value`.
pub(crate) fn property(parser: &mut Parser) -> Parsed<(String, String)> {
    let key = text(parser)?;
    parser.expect_token(&Token::Eq)?;
    Ok((key, text(parser)?))
}

/// `key value`, as DataFusion has it, or `key = value`, as Spark does.
pub(super) fn option(parser: &mut Parser) -> Parsed<(String, String)> {
    let key = text(parser)?;
    let _ = parser.consume_token(&Token::Eq);
    Ok((key, text(parser)?))
}

/// A string, a number, or words joined by dots.
pub(crate) fn text(parser: &mut Parser) -> Parsed<String> {
    let mut parts = vec![];
    loop {
        let token = parser.next_token();
        parts.push(match token.token {
            Token::SingleQuotedString(text) | Token::Number(text, _) => text,
            Token::Word(word) => word.value,
            _ => return parser.expected("a string", token),
        });
        if !parser.consume_token(&Token::Period) {
            return Ok(parts.join("."));
        }
    }
}

pub(crate) fn parenthesized<'a, T>(
    parser: &mut Parser<'a>,
    item: impl FnMut(&mut Parser<'a>) -> Parsed<T>,
) -> Parsed<Vec<T>> {
    parser.expect_token(&Token::LParen)?;
    let items = parser.parse_comma_separated(item)?;
    parser.expect_token(&Token::RParen)?;
    Ok(items)
}
