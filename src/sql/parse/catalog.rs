//! The statements that make views and schemas, and that drop them and tables.

use datafusion::logical_expr::TableType;
use datafusion::sql::sqlparser::ast::{ObjectName, ObjectType, Query, SchemaName, Statement};
use datafusion::sql::sqlparser::keywords::Keyword::{AS, EXISTS, IF, NOT, VIEW};
use datafusion::sql::sqlparser::parser::{IsOptional, Parser};
use datafusion::sql::sqlparser::tokenizer::Location;

use super::parts::Parsed;

#[derive(Debug, Clone)]
pub(crate) struct NewView {
    pub name: ObjectName,
    pub columns: Vec<String>,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub is_temporary: bool,
    /// The text of the view's query, as it was written.
    pub sql: String,
}

#[derive(Debug)]
pub(crate) enum CatalogAction {
    CreateSchema { name: ObjectName, if_not_exists: bool },
    DropSchema { name: ObjectName, if_exists: bool, cascade: bool },
    Drop { name: ObjectName, kind: TableType, if_exists: bool, purge: bool, is_temporary: bool },
}

/// Parses `VIEW name [(columns)] AS query`, out of the statement `text`.
pub(super) fn view(
    parser: &mut Parser,
    text: &str,
    or_replace: bool,
    is_temporary: bool,
) -> Parsed<(NewView, Box<Query>)> {
    parser.expect_keyword_is(VIEW)?;
    let if_not_exists = parser.parse_keywords(&[IF, NOT, EXISTS]);
    let name = parser.parse_object_name(false)?;
    let columns = parser.parse_parenthesized_column_list(IsOptional::Optional, false)?;
    let columns = columns.into_iter().map(|column| column.value).collect();
    let query_start = parser.expect_keyword(AS)?.span.end;
    let sql = text_from(text, query_start).trim().trim_end_matches(';').to_owned();
    let view = NewView { name, columns, or_replace, if_not_exists, is_temporary, sql };
    Ok((view, parser.parse_query()?))
}

pub(super) fn text_from(text: &str, start: Location) -> &str {
    let lines = text.split_inclusive('\n').take((start.line as usize).saturating_sub(1));
    let line = &text[lines.map(str::len).sum()..];
    let column = line.char_indices().nth((start.column as usize).saturating_sub(1));
    column.map_or("", |(at, _)| &line[at..])
}

impl CatalogAction {
    /// What a statement does, if it has one of the forms that a warehouse implements.
    pub(crate) fn of(statement: &Statement) -> Option<Self> {
        match *statement {
            Statement::CreateSchema {
                schema_name: SchemaName::Simple(ref name),
                if_not_exists,
                with: None,
                options: None,
                default_collate_spec: None,
                clone: None,
            } => Some(Self::CreateSchema { name: name.clone(), if_not_exists }),
            Statement::Drop {
                object_type,
                if_exists,
                ref names,
                cascade,
                purge,
                temporary,
                ..
            } => {
                let [name] = <[_; 1]>::try_from(names.clone()).ok()?;
                let kind = match object_type {
                    ObjectType::Schema if !purge => {
                        return Some(Self::DropSchema { name, if_exists, cascade });
                    }
                    ObjectType::Table => TableType::Base,
                    ObjectType::View => TableType::View,
                    _ => return None,
                };
                Some(Self::Drop { name, kind, if_exists, purge, is_temporary: temporary })
            }
            _ => None,
        }
    }
}
