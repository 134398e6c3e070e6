//! Parsing `CREATE TABLE`, and columns and their types as Spark writes them.

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    ArrayElemTypeDef, ColumnDef, ColumnOption, ColumnOptionDef, DataType, GeneratedAs, Ident,
    ObjectName, Query, SequenceOptions, StructBracketKind, StructField, TableConstraint,
};
use datafusion::sql::sqlparser::keywords::Keyword::{
    ALWAYS, ARRAY, AS, BY, CLUSTER, COMMENT, CONSTRAINT, DEFAULT, EXISTS, GENERATED, IDENTITY, IF,
    INCREMENT, LOCATION, MAP, NOT, OPTIONS, PARTITIONED, START, STRUCT, TBLPROPERTIES, USING, WITH,
};
use datafusion::sql::sqlparser::parser::{IsOptional, Parser};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::parts::{Parsed, option, parenthesized, path, property};
use crate::delta::protocol::alter::FieldPath;
use crate::error::bail;
use crate::storage::StoreOptions;

#[derive(Debug, Clone)]
pub(crate) struct CreateTable {
    pub or_replace: bool,
    pub is_temporary: bool,
    pub if_not_exists: bool,
    pub name: ObjectName,
    pub columns: Vec<ColumnDef>,
    pub constraints: Vec<TableConstraint>,
    pub partition_by: Vec<Ident>,
    pub cluster_by: Vec<FieldPath>,
    pub comment: Option<String>,
    pub location: Option<String>,
    pub properties: Vec<(String, String)>,
    pub options: StoreOptions,
    pub query: Option<Box<Query>>,
}

/// Parses what follows `CREATE TABLE`.
pub(super) fn parse(
    parser: &mut Parser,
    or_replace: bool,
    is_temporary: bool,
) -> Result<CreateTable> {
    let if_not_exists = parser.parse_keywords(&[IF, NOT, EXISTS]);
    let (name, mut columns, mut constraints) = (parser.parse_object_name(false)?, vec![], vec![]);
    let mut has_more = parser.consume_token(&Token::LParen);
    while has_more && !parser.consume_token(&Token::RParen) {
        match parser.parse_optional_table_constraint()? {
            Some(constraint) => constraints.push(constraint),
            None => columns.push(parser.parse_identifier().and_then(|name| column(parser, name))?),
        }
        has_more = parser.consume_token(&Token::Comma);
        if !has_more && !parser.consume_token(&Token::RParen) {
            return Ok(parser.expected("',' or ')' after column definition", parser.peek_token())?);
        }
    }
    let (mut format, mut location, mut partition_by, mut properties) = (None, None, vec![], vec![]);
    let (mut options, mut cluster_by, mut comment) = (vec![], vec![], None);
    loop {
        if format.is_none() && parser.parse_keyword(USING) {
            format = Some(parser.parse_identifier()?.value);
        } else if location.is_none() && parser.parse_keyword(LOCATION) {
            location = Some(parser.parse_literal_string()?);
        } else if partition_by.is_empty() && parser.parse_keywords(&[PARTITIONED, BY]) {
            partition_by = parser.parse_parenthesized_column_list(IsOptional::Mandatory, false)?;
        } else if cluster_by.is_empty() && parser.parse_keywords(&[CLUSTER, BY]) {
            cluster_by = parenthesized(parser, path)?;
        } else if comment.is_none() && parser.parse_keyword(COMMENT) {
            comment = Some(parser.parse_literal_string()?);
        } else if properties.is_empty() && parser.parse_keyword(TBLPROPERTIES) {
            properties = parenthesized(parser, property)?;
        } else if options.is_empty() && parser.parse_keyword(OPTIONS) {
            options = parenthesized(parser, option)?;
        } else {
            break;
        }
    }
    if let Some(format) = format.filter(|format| !format.eq_ignore_ascii_case("delta")) {
        bail!(
            Unsupported,
            "CREATE TABLE makes Delta tables, not {format}; see CREATE EXTERNAL TABLE"
        );
    }
    Ok(CreateTable {
        or_replace,
        if_not_exists,
        name,
        columns,
        constraints,
        partition_by,
        cluster_by,
        comment,
        location,
        is_temporary,
        properties,
        options: StoreOptions(options),
        query: parser.parse_keyword(AS).then(|| parser.parse_query()).transpose()?,
    })
}

/// Parses what follows a column's name.
pub(super) fn column(parser: &mut Parser, name: Ident) -> Parsed<ColumnDef> {
    let (data_type, mut options) = (data_type(parser)?, vec![]);
    loop {
        let label =
            parser.parse_keyword(CONSTRAINT).then(|| parser.parse_identifier()).transpose()?;
        let option = match parser.maybe_parse(identity)? {
            None => parser.parse_optional_column_option()?,
            identity => identity,
        };
        match option {
            Some(option) => options.push(ColumnOptionDef { name: label, option }),
            None if label.is_some() => return parser.expected("a constraint", parser.peek_token()),
            None => return Ok(ColumnDef { name, data_type, options }),
        }
    }
}

/// `GENERATED … AS IDENTITY (…)`, whose options sqlparser takes in only one order.
fn identity(parser: &mut Parser) -> Parsed<ColumnOption> {
    parser.expect_keyword_is(GENERATED)?;
    let generated_as = match parser.parse_keywords(&[BY, DEFAULT]) {
        true => GeneratedAs::ByDefault,
        false => parser.expect_keyword_is(ALWAYS).map(|()| GeneratedAs::Always)?,
    };
    parser.expect_keywords(&[AS, IDENTITY])?;
    parser.expect_token(&Token::LParen)?;
    let mut options = vec![];
    while !parser.consume_token(&Token::RParen) {
        let is_start = parser.expect_one_of_keywords(&[START, INCREMENT])? == START;
        let option =
            if is_start { SequenceOptions::StartWith } else { SequenceOptions::IncrementBy };
        let has_word = parser.parse_keyword(if is_start { WITH } else { BY });
        options.push(option(parser.parse_number()?, has_word));
    }
    Ok(ColumnOption::Generated {
        generated_as,
        sequence_options: Some(options),
        generation_expr: None,
        generation_expr_mode: None,
        generated_keyword: true,
    })
}

/// A type, which may have Spark's `MAP<K, V>` and `STRUCT<a: T>` at any depth.
pub(crate) fn data_type(parser: &mut Parser) -> Parsed<DataType> {
    let mut has_closed_outer = false;
    let kind = nested_type(parser, &mut has_closed_outer)?;
    if has_closed_outer { parser.expected_ref(">", parser.get_current_token()) } else { Ok(kind) }
}

/// Sets `has_closed_outer` if the type ends in `>>`, one token that also ends the type around it.
fn nested_type(parser: &mut Parser, has_closed_outer: &mut bool) -> Parsed<DataType> {
    let is_bracketed = *parser.peek_nth_token_ref(1) == Token::Lt;
    let Some(word) =
        is_bracketed.then(|| parser.parse_one_of_keywords(&[ARRAY, MAP, STRUCT])).flatten()
    else {
        return parser.parse_data_type();
    };
    let (mut parts, mut is_closed) = (vec![], false);
    parser.advance_token();
    while parts.is_empty() || !is_closed && parser.consume_token(&Token::Comma) {
        let field_name = (word == STRUCT).then(|| parser.parse_identifier()).transpose()?;
        let _ = parser.consume_token(&Token::Colon);
        let field_type = nested_type(parser, &mut is_closed)?;
        parts.push(StructField { field_name, field_type, options: None });
    }
    *has_closed_outer = !is_closed && parser.consume_token(&Token::ShiftRight);
    if !is_closed && !*has_closed_outer {
        parser.expect_token(&Token::Gt)?;
    }
    let part = |part: &StructField| Box::new(part.field_type.clone());
    let mut kind = match (word, &parts[..]) {
        (STRUCT, _) => DataType::Struct(parts, StructBracketKind::AngleBrackets),
        (ARRAY, [item]) => DataType::Array(ArrayElemTypeDef::AngleBracket(part(item))),
        (MAP, [key, value]) => DataType::Map(part(key), part(value)),
        _ => {
            return parser
                .expected_ref("ARRAY<item> or MAP<key, value>", parser.get_current_token());
        }
    };
    while !*has_closed_outer && parser.consume_tokens(&[Token::LBracket, Token::RBracket]) {
        kind = DataType::Array(ArrayElemTypeDef::SquareBracket(Box::new(kind), None));
    }
    Ok(kind)
}
