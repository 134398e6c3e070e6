//! Parsing `ATTACH` and `DETACH`.

use std::fmt;

use datafusion::error::Result;
use datafusion::sql::sqlparser::keywords::Keyword::{AS, DATABASE, EXISTS, IF, NOT};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::parts::{Parsed, option, parenthesized};
use crate::error::error;

#[derive(Clone)]
pub(crate) struct Attach {
    pub url: String,
    pub name: String,
    pub options: Vec<(String, String)>,
    pub if_not_exists: bool,
}

/// Parses what follows `ATTACH`. The parser's own message could quote a secret.
pub(super) fn parse(parser: &mut Parser) -> Result<Attach> {
    let mut parse = || -> Parsed<_> {
        let _ = parser.parse_keyword(DATABASE);
        let if_not_exists = parser.parse_keywords(&[IF, NOT, EXISTS]);
        let url = parser.parse_literal_string()?;
        parser.expect_keyword_is(AS)?;
        let (name, options) = (catalog_name(parser)?, parenthesized(parser, option)?);
        let is_end = matches!(parser.peek_token_ref().token, Token::EOF | Token::SemiColon);
        Ok(is_end.then_some(Attach { url, name, options, if_not_exists }))
    };
    parse().ok().flatten().ok_or_else(|| {
        error!(InvalidInput, "write ATTACH 'url' AS name (TYPE iceberg, OPTION 'value', …), with each value in quotes")
    })
}

/// A catalog's name matches in any letter case, so it is kept in lower case.
pub(super) fn catalog_name(parser: &mut Parser) -> Parsed<String> {
    Ok(parser.parse_identifier()?.value.to_lowercase())
}

impl fmt::Debug for Attach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attach").field("name", &self.name).finish_non_exhaustive()
    }
}
