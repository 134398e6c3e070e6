//! `t VERSION AS OF 3` and its like, which become calls of `lake_scan`.
//!
//! This is done on tokens, since sqlparser has no hook in a FROM clause, and takes these words only
//! in dialects that lack much of DataFusion's.

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword::{
    AS, FOR, FROM, INTO, JOIN, OF, SELECT, UPDATE, USING,
};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::parts::{Parsed, parse_word, table_argument};
use super::tokens::keyword;
use crate::sql::syntax::name_of_path;

/// The words before a time or a version, and the option that each stands for.
const AS_OF: [(&str, &str); 4] = [
    ("version", "version"),
    ("system_version", "version"),
    ("timestamp", "timestamp"),
    ("system_time", "timestamp"),
];

/// Parses `[FOR] VERSION AS OF` or its like, and returns the option that it stands for.
pub(super) fn as_of(parser: &mut Parser) -> Parsed<&'static str> {
    let _ = parser.parse_keyword(FOR);
    match AS_OF.iter().find(|(word, _)| parse_word(parser, word)) {
        Some((_, option)) => parser.expect_keywords(&[AS, OF]).map(|()| *option),
        None => parser.expected("VERSION or TIMESTAMP", parser.peek_token()),
    }
}

/// Replaces each table that is `AS OF` some time with a call, whose alias is the table's name.
pub(super) fn as_calls(tokens: Vec<TokenWithSpan>) -> Parsed<Vec<TokenWithSpan>> {
    if !tokens.iter().any(|token| keyword(token) == OF) {
        return Ok(tokens);
    }
    let mut parser = Parser::new(&GenericDialect).with_tokens_with_locations(tokens.clone());
    let (mut rewritten, mut copied) = (vec![], 0);
    while let before = parser.next_token()
        && before != Token::EOF
    {
        let precedes_table = [FROM, JOIN, USING, INTO, UPDATE].contains(&keyword(&before))
            || [Token::Comma, Token::LParen].contains(&before.token);
        let start = parser.index();
        let table = |parser: &mut Parser| {
            Ok((parser.parse_object_name(false)?, parser.index(), as_of(parser)?))
        };
        // In `SELECT version AS of FROM t`, those words give an alias.
        if precedes_table
            && !parser.peek_keyword(SELECT)
            && let Some((name, name_end, option)) = parser.maybe_parse(table)?
            && parser.peek_token() != Token::Comma
            && !parser.peek_keyword(FROM)
        {
            let value_start = parser.index();
            let value_end = parser.parse_expr().map(|_| parser.index().min(tokens.len()))?;
            let (last, word) = (&tokens[name_end - 1], |text| Token::make_word(text, None));
            let placed = |token| TokenWithSpan::new(token, tokens[start].span);
            let name = Token::SingleQuotedString(table_argument(&name));
            rewritten.extend_from_slice(&tokens[copied..start]);
            rewritten.extend(
                [word("lake_scan"), Token::LParen, name, Token::Comma, word(option), Token::RArrow]
                    .map(placed),
            );
            rewritten.extend_from_slice(&tokens[value_start..value_end]);
            rewritten.push(placed(Token::RParen));
            if parser.maybe_parse_table_alias()?.is_none() {
                let alias = match &last.token {
                    Token::SingleQuotedString(path) => {
                        placed(Token::make_word(name_of_path(path), Some('"')))
                    }
                    _ => last.clone(),
                };
                rewritten.extend([placed(word("AS")), alias]);
            }
            copied = value_end;
        }
    }
    rewritten.extend_from_slice(&tokens[copied..]);
    Ok(rewritten)
}
