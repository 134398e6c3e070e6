//! Parsing the parts that several statements have.

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{Ident, ObjectName};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;
use itertools::Itertools;

use crate::delta::protocol::alter::FieldPath;
use crate::sql::syntax::{name_parts, unwrap_delta_path};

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
    mut item: impl FnMut(&mut Parser<'a>) -> Parsed<T>,
) -> Parsed<Vec<T>> {
    parser.parse_parenthesized(|parser| parser.parse_comma_separated(&mut item))
}

/// Items with commas between them, in brackets or not.
pub(super) fn list<'a, T>(
    parser: &mut Parser<'a>,
    item: impl FnMut(&mut Parser<'a>) -> Parsed<T>,
) -> Parsed<Vec<T>> {
    if parser.peek_token() == Token::LParen {
        parenthesized(parser, item)
    } else {
        parser.parse_comma_separated(item)
    }
}

/// Like `Parser::parse_keyword`, for a word that sqlparser may not know.
pub(super) fn parse_word(parser: &mut Parser, word: &str) -> bool {
    let is_next = matches!(&parser.peek_token_ref().token,
        Token::Word(own) if own.quote_style.is_none() && own.value.eq_ignore_ascii_case(word));
    is_next.then(|| parser.advance_token()).is_some()
}

pub(super) fn expect_end(parser: &mut Parser) -> Parsed<()> {
    while parser.consume_token(&Token::SemiColon) {}
    match parser.peek_token() {
        end if end.token == Token::EOF => Ok(()),
        other => parser.expected("the end of the statement", other),
    }
}

/// A table's name, `'path'` or ``delta.`path` ``, as the text that a table function takes.
pub(crate) fn table_argument(name: &ObjectName) -> String {
    let mut name = name.clone();
    unwrap_delta_path(&mut name);
    let parts = name_parts(&name).collect_vec();
    match parts[..] {
        [Ident { value, quote_style: None | Some('\''), .. }] => value.clone(),
        _ => parts.iter().map(|part| format!("\"{}\"", part.value.replace('"', "\"\""))).join("."),
    }
}
