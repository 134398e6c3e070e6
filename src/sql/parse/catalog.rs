//! Parsing the statements that make and drop schemas and views, and that drop and undrop tables.

use datafusion::logical_expr::TableType;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{ObjectName, ObjectType, Query};
use datafusion::sql::sqlparser::keywords::Keyword::{
    AS, CREATE, DROP, EXISTS, IF, NOT, OR, REPLACE, SCHEMA, TABLE, TEMP, TEMPORARY, VIEW,
};
use datafusion::sql::sqlparser::parser::{IsOptional, Parser};
use datafusion::sql::sqlparser::tokenizer::Location;

use super::parts::Parsed;

/// One of these statements, as it was parsed.
#[derive(Debug)]
pub(crate) enum CatalogSyntax {
    /// With its query, and where the text of that starts.
    CreateView(NewView, Box<Query>, Location),
    Other(CatalogAction),
}

#[derive(Debug)]
pub(crate) struct NewView {
    pub name: ObjectName,
    pub columns: Vec<String>,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub is_temporary: bool,
}

#[derive(Debug)]
pub(crate) enum CatalogAction {
    CreateSchema { name: ObjectName, if_not_exists: bool },
    DropSchema { name: ObjectName, if_exists: bool, cascade: bool },
    Drop { name: ObjectName, kind: TableType, if_exists: bool, purge: bool, is_temporary: bool },
    Undrop(ObjectName),
}

/// Parses one of these statements. It fails on any other, for the caller to go back.
pub(in crate::sql) fn parse(parser: &mut Parser) -> Parsed<CatalogSyntax> {
    if parser.peek_token().to_string().eq_ignore_ascii_case("undrop") {
        parser.advance_token();
        parser.expect_keyword_is(TABLE)?;
        return Ok(CatalogSyntax::Other(CatalogAction::Undrop(parser.parse_object_name(false)?)));
    } else if parser.peek_keyword(DROP) {
        return parse_drop(parser).map(CatalogSyntax::Other);
    }
    parser.expect_keyword_is(CREATE)?;
    let if_not_exists = |parser: &mut Parser| parser.parse_keywords(&[IF, NOT, EXISTS]);
    if parser.parse_keyword(SCHEMA) {
        let (if_not_exists, name) = (if_not_exists(parser), parser.parse_object_name(false)?);
        return Ok(CatalogSyntax::Other(CatalogAction::CreateSchema { name, if_not_exists }));
    }
    let or_replace = parser.parse_keywords(&[OR, REPLACE]);
    let is_temporary = parser.parse_one_of_keywords(&[TEMP, TEMPORARY]).is_some();
    parser.expect_keyword_is(VIEW)?;
    let (if_not_exists, name) = (if_not_exists(parser), parser.parse_object_name(false)?);
    let columns = parser.parse_parenthesized_column_list(IsOptional::Optional, false)?;
    let columns = columns.into_iter().map(|column| column.value).collect();
    let start = parser.expect_keyword(AS)?.span.end;
    let view = NewView { name, columns, or_replace, if_not_exists, is_temporary };
    Ok(CatalogSyntax::CreateView(view, parser.parse_query()?, start))
}

fn parse_drop(parser: &mut Parser) -> Parsed<CatalogAction> {
    let first = parser.peek_token();
    let ast::Statement::Drop { object_type, if_exists, names, cascade, purge, temporary, .. } =
        parser.parse_statement()?
    else {
        return parser.expected("DROP TABLE, VIEW or SCHEMA", first);
    };
    let Ok([name]) = <[_; 1]>::try_from(names) else { return parser.expected("one name", first) };
    let kind = match object_type {
        ObjectType::Schema if !purge => {
            return Ok(CatalogAction::DropSchema { name, if_exists, cascade });
        }
        ObjectType::Table => TableType::Base,
        ObjectType::View => TableType::View,
        _ => return parser.expected("DROP TABLE, VIEW or SCHEMA", first),
    };
    Ok(CatalogAction::Drop { name, kind, if_exists, purge, is_temporary: temporary })
}
