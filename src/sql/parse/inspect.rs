//! Parsing the statements that describe a table or a query.

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{ObjectName, Query, TableFactor};
use datafusion::sql::sqlparser::keywords::Keyword::{
    CREATE, DESC, DESCRIBE, FROM, QUERY, SELECT, SHOW, TABLE, TBLPROPERTIES, VALUES, WITH,
};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::parts::{expect_end, parse_word, text};
use super::tokens::keyword;
use crate::sql::syntax::select_all;

#[derive(Debug, Clone)]
pub(crate) enum Inspection {
    /// `DESCRIBE`, of a query or of all the columns of a relation.
    Columns(Box<Query>),
    Table(ObjectName, Aspect),
}

/// What a `SHOW` asks of a table.
#[derive(Debug, Clone)]
pub(crate) enum Aspect {
    Definition,
    Partitions,
    /// All of the properties, or the one of this name.
    Properties(Option<String>),
}

/// `None` for any other statement, and then the parser has not moved.
pub(super) fn parse(parser: &mut Parser) -> Result<Option<Inspection>> {
    let start = parser.index();
    let inspection = match parser.parse_one_of_keywords(&[DESCRIBE, DESC, SHOW]) {
        Some(SHOW) => show(parser)?,
        Some(_) => describe(parser)?,
        None => None,
    };
    if inspection.is_none() {
        (start..parser.index()).for_each(|_| parser.prev_token());
    }
    Ok(inspection)
}

fn describe(parser: &mut Parser) -> Result<Option<Inspection>> {
    let is_last = [Token::EOF, Token::SemiColon].contains(&parser.peek_nth_token_ref(1).token);
    if !is_last {
        let _ = parser.parse_one_of_keywords(&[TABLE, QUERY]);
    }
    let query = match [SELECT, WITH, FROM, VALUES].contains(&keyword(parser.peek_token_ref()))
        || parser.peek_token() == Token::LParen
    {
        true => parser.parse_query()?,
        false => match parser.parse_table_factor()? {
            // In `DESCRIBE HISTORY t`, the table would be an alias.
            TableFactor::Table { alias: Some(_), .. } => return Ok(None),
            relation => select_all(relation)?,
        },
    };
    Ok(expect_end(parser).ok().map(|()| Inspection::Columns(query)))
}

fn show(parser: &mut Parser) -> Result<Option<Inspection>> {
    let mut aspect = if parser.parse_keywords(&[CREATE, TABLE]) {
        Aspect::Definition
    } else if parse_word(parser, "partitions") {
        Aspect::Partitions
    } else if parser.parse_keyword(TBLPROPERTIES) {
        Aspect::Properties(None)
    } else {
        return Ok(None);
    };
    let name = parser.parse_object_name(false)?;
    if matches!(aspect, Aspect::Properties(_)) && parser.peek_token() == Token::LParen {
        aspect = Aspect::Properties(Some(parser.parse_parenthesized(text)?));
    }
    Ok(Some(Inspection::Table(name, aspect)))
}
