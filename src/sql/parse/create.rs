//! Parsing `CREATE TABLE`, and columns and their types as Spark writes them.

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    ArrayElemTypeDef, ColumnDef, ColumnOption, ColumnOptionDef, CommentDef, DataType, Expr,
    GeneratedAs, Ident, ObjectName, Query, SequenceOptions, SqlOption, StructBracketKind,
    StructField, TableConstraint,
};
use datafusion::sql::sqlparser::keywords::Keyword::{
    ALWAYS, ARRAY, AS, BY, CLONE, CLUSTER, COMMENT, CONSTRAINT, DEFAULT, EXISTS, FULLTEXT,
    GENERATED, IDENTITY, IF, INCREMENT, INDEX, KEY, LIKE, LOCATION, MAP, NOT, NULL, OPTIONS,
    PARTITIONED, SPATIAL, START, STRUCT, TBLPROPERTIES, USING, WITH,
};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::parts::{Parsed, option, parenthesized, parse_word, path, property, table_argument};
use super::time_travel::as_of;
use crate::delta::protocol::alter::FieldPath;
use crate::error::bail;
use crate::sql::syntax::{default_parser, quoted_path, unwrap_delta_path};
use crate::storage::StoreOptions;
use crate::types::is_same_name;

#[derive(Debug, Clone)]
pub(crate) struct CreateTable {
    pub or_replace: bool,
    pub is_temporary: bool,
    pub if_not_exists: bool,
    pub name: ObjectName,
    pub columns: Vec<ColumnDef>,
    pub constraints: Vec<TableConstraint>,
    pub partition_by: Vec<PartitionTerm>,
    /// That of `USING`, in lower case.
    pub format: Option<String>,
    pub cluster_by: Vec<FieldPath>,
    pub comment: Option<String>,
    pub location: Option<String>,
    pub properties: Vec<(String, String)>,
    pub options: StoreOptions,
    pub query: Option<Box<Query>>,
    pub origin: Option<Origin>,
    /// Whether the statement gave a path in place of a name, so that it attaches nothing.
    pub is_unnamed: bool,
}

/// An item of `PARTITIONED BY`.
#[derive(Debug, Clone)]
pub(crate) struct PartitionTerm {
    /// A function's name in lower case, and its number if it has one, as in `bucket(16, id)`.
    pub transform: Option<(String, Option<u64>)>,
    pub column: FieldPath,
}

/// The table that a new one is a copy of, by its name or path as a table function takes it.
#[derive(Debug, Clone)]
pub(crate) enum Origin {
    Like(String),
    /// `as_of` is an option of `lake_scan`, and its value.
    Clone {
        table: String,
        is_deep: bool,
        as_of: Option<(&'static str, Box<Expr>)>,
    },
}

/// Parses what follows `CREATE TABLE`.
pub(super) fn parse(
    parser: &mut Parser,
    or_replace: bool,
    is_temporary: bool,
) -> Result<CreateTable> {
    let if_not_exists = parser.parse_keywords(&[IF, NOT, EXISTS]);
    let (mut name, mut columns, mut constraints) =
        (parser.parse_object_name(false)?, vec![], vec![]);
    unwrap_delta_path(&mut name);
    let own_path = quoted_path(&name).filter(|path| path.contains('/')).map(str::to_owned);
    let origin = origin(parser)?;
    let mut has_more = origin.is_none() && parser.consume_token(&Token::LParen);
    while has_more && !parser.consume_token(&Token::RParen) {
        // sqlparser would take these for the start of one of MySQL's indexes.
        let is_column = parser.peek_one_of_keywords(&[KEY, INDEX, SPATIAL, FULLTEXT]).is_some();
        match if is_column { None } else { parser.parse_optional_table_constraint()? } {
            Some(constraint) => constraints.push(constraint),
            None => columns.push(parser.parse_identifier().and_then(|name| column(parser, name))?),
        }
        has_more = parser.consume_token(&Token::Comma);
        if !has_more && !parser.consume_token(&Token::RParen) {
            return Ok(parser.expected("',' or ')' after column definition", parser.peek_token())?);
        }
    }
    let (mut format, mut location, mut partition_by, mut properties) =
        (None, own_path.clone(), vec![], vec![]);
    let (mut options, mut cluster_by, mut comment) = (vec![], vec![], None);
    loop {
        if format.is_none() && parser.parse_keyword(USING) {
            format = Some(parser.parse_identifier()?.value.to_lowercase());
        } else if location.is_none() && parser.parse_keyword(LOCATION) {
            location = Some(parser.parse_literal_string()?);
        } else if partition_by.is_empty() && parser.parse_keywords(&[PARTITIONED, BY]) {
            for (name, typed) in parenthesized(parser, partition_column)? {
                typed.into_iter().try_for_each(|own| add_partition_column(own, &mut columns))?;
                partition_by.push(name);
            }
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
    let query =
        (origin.is_none() && parser.parse_keyword(AS)).then(|| parser.parse_query()).transpose()?;
    Ok(CreateTable {
        or_replace,
        if_not_exists,
        name,
        columns,
        constraints,
        partition_by,
        format,
        cluster_by,
        comment,
        location,
        is_temporary,
        properties,
        options: StoreOptions(options),
        query,
        origin,
        is_unnamed: own_path.is_some(),
    })
}

/// Parses any `LIKE t`, or `[SHALLOW | DEEP] CLONE t [VERSION AS OF n]`. A bare `CLONE` is deep.
fn origin(parser: &mut Parser) -> Parsed<Option<Origin>> {
    let table =
        |parser: &mut Parser| parser.parse_object_name(false).map(|name| table_argument(&name));
    if parser.parse_keyword(LIKE) {
        return table(parser).map(Origin::Like).map(Some);
    }
    let bracketed = |parser: &mut Parser| {
        parser.parse_parenthesized(|own| own.expect_keyword_is(LIKE).and_then(|()| table(own)))
    };
    if let Some(table) = parser.maybe_parse(bracketed)? {
        return Ok(Some(Origin::Like(table)));
    }
    let is_shallow = parse_word(parser, "shallow");
    if !is_shallow && !parse_word(parser, "deep") && !parser.peek_keyword(CLONE) {
        return Ok(None);
    }
    parser.expect_keyword_is(CLONE)?;
    let (table, option) = (table(parser)?, parser.maybe_parse(as_of)?);
    let as_of = option
        .map(|option| parser.parse_expr().map(|value| (option, Box::new(value))))
        .transpose()?;
    Ok(Some(Origin::Clone { table, is_deep: !is_shallow, as_of }))
}

/// An item of `PARTITIONED BY`, and its column's definition if it has a type there, as in Hive.
fn partition_column(parser: &mut Parser) -> Parsed<(PartitionTerm, Option<ColumnDef>)> {
    let term = |transform, column| PartitionTerm { transform, column };
    match parser.peek_nth_token_ref(1).token {
        Token::Comma | Token::RParen | Token::Period => Ok((term(None, path(parser)?), None)),
        Token::LParen => {
            let name = parser.parse_identifier()?.value.to_lowercase();
            parser.parse_parenthesized(|parser| {
                let first = parser.maybe_parse(|parser| parser.parse_literal_uint())?;
                first.map(|_| parser.expect_token(&Token::Comma)).transpose()?;
                let column = path(parser)?;
                let has_last = first.is_none() && parser.consume_token(&Token::Comma);
                let last = has_last.then(|| parser.parse_literal_uint()).transpose()?;
                Ok((term(Some((name.clone(), first.or(last))), column), None))
            })
        }
        _ => {
            let name = parser.parse_identifier()?;
            Ok((term(None, vec![name.value.clone()]), Some(column(parser, name)?)))
        }
    }
}

fn add_partition_column(column: ColumnDef, columns: &mut Vec<ColumnDef>) -> Result<()> {
    let name = &column.name.value;
    match columns.iter().find(|own| is_same_name(&own.name.value, name)) {
        Some(own) if own.data_type == column.data_type && column.options.is_empty() => {}
        Some(_) => bail!(
            InvalidInput,
            "the column '{name}' is defined twice; in PARTITIONED BY, give only its name"
        ),
        None if columns.is_empty() => {
            bail!(
                InvalidInput,
                "the table lists no columns, so in PARTITIONED BY give only the name of '{name}'"
            )
        }
        None => columns.push(column),
    }
    Ok(())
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

/// Parses text such as `zip STRING, day DATE`.
pub(crate) fn column_types(text: &str) -> Option<Vec<(String, DataType)>> {
    let column = |parser: &mut Parser| {
        let name = parser.parse_identifier()?.value;
        let _ = parser.consume_token(&Token::Colon);
        Ok((name, data_type(parser)?))
    };
    let mut parser = default_parser(text).ok()?;
    parser.parse_comma_separated(column).ok().filter(|_| parser.peek_token() == Token::EOF)
}

/// Parses text that is one type.
pub(crate) fn whole_type(text: &str) -> Option<DataType> {
    let mut parser = default_parser(text).ok()?;
    data_type(&mut parser).ok().filter(|_| parser.peek_token() == Token::EOF)
}

/// A type, which may have Spark's `MAP<K, V>` and `STRUCT<a: T>` at any depth.
pub(super) fn data_type(parser: &mut Parser) -> Parsed<DataType> {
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
        let options = (word == STRUCT && !is_closed).then(|| field_options(parser)).transpose()?;
        parts.push(StructField {
            field_name,
            field_type,
            options: options.filter(|own| !own.is_empty()),
        });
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

/// Any `NOT NULL` and `COMMENT 'text'` of a struct's field. The first becomes a bare option.
fn field_options(parser: &mut Parser) -> Parsed<Vec<SqlOption>> {
    let mut options = Vec::from_iter(
        parser.parse_keywords(&[NOT, NULL]).then(|| SqlOption::Ident(Ident::new("NOT NULL"))),
    );
    if parser.parse_keyword(COMMENT) {
        options.push(SqlOption::Comment(CommentDef::WithoutEq(parser.parse_literal_string()?)));
    }
    Ok(options)
}
