//! Parsing the statements that DataFusion's parser or planner does not take.

use datafusion::error::Result;
use datafusion::sql::parser::{DFParser, Statement as DataFusionStatement};
use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    Assignment, ColumnDef, Expr, Ident, ObjectName, Query, Statement as SqlStatement,
    TableConstraint, TableFactor, With,
};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{IsOptional, Parser};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::alter::AlterTable;
use super::parts::{Parsed, option, parenthesized, path, property};
use super::{alter, catalog};
use crate::delta::protocol::alter::FieldPath;
use crate::dml::When;
use crate::error::bail;
use crate::storage::StoreOptions;

/// A statement that may be about one of Weir's tables.
#[derive(Debug)]
pub(crate) struct Statement {
    pub explain: Option<Explain>,
    pub with: Option<With>,
    pub body: Body,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Explain {
    pub analyze: bool,
    pub verbose: bool,
}

#[derive(Debug)]
pub(crate) enum Body {
    Create(Box<CreateTable>),
    Alter(Box<AlterTable>),
    Catalog(Box<catalog::CatalogSyntax>),
    Insert(Box<InsertSyntax>),
    Merge(Box<MergeSyntax>),
    /// An UPDATE or a DELETE.
    Rows(Box<SqlStatement>),
}

#[derive(Debug)]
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

#[derive(Debug)]
pub(crate) struct InsertSyntax {
    pub target: ObjectName,
    pub overwrites: bool,
    pub columns: Vec<Ident>,
    pub by_name: bool,
    pub replace_where: Option<Expr>,
    pub query: Box<Query>,
}

#[derive(Debug)]
pub(crate) struct MergeSyntax {
    pub target: TableFactor,
    pub source: TableFactor,
    pub on: Expr,
    pub clauses: Vec<(When, Option<Expr>, ClauseAction)>,
}

#[derive(Debug)]
pub(crate) enum ClauseAction {
    Delete,
    Update(Vec<Assignment>),
    UpdateAll,
    Insert(Vec<ObjectName>, Vec<Expr>),
    InsertAll,
}

/// Parses a statement of Weir's, or returns `None` for one that is DataFusion's alone. So is an
/// INSERT that has nothing of Weir's in it, unless `every_insert` is wanted.
pub(crate) fn parse(parser: &mut Parser, every_insert: bool) -> Result<Option<Statement>> {
    let explain = parser.parse_keyword(Keyword::EXPLAIN).then(|| Explain {
        analyze: parser.parse_keyword(Keyword::ANALYZE),
        verbose: parser.parse_keyword(Keyword::VERBOSE),
    });
    let with = parser.parse_keyword(Keyword::WITH).then(|| -> Parsed<With> {
        let recursive = parser.parse_keyword(Keyword::RECURSIVE);
        let cte_tables = parser.parse_comma_separated(Parser::parse_cte)?;
        Ok(With { with_token: AttachedToken::empty(), recursive, cte_tables })
    });
    let with = with.transpose()?;
    let is_plain = explain.is_none() && with.is_none();
    let body = if is_plain && let Some(statement) = parser.maybe_parse(catalog::parse)? {
        Body::Catalog(Box::new(statement))
    } else if parser.parse_keyword(Keyword::MERGE) {
        Body::Merge(Box::new(merge(parser)?))
    } else if parser.peek_keyword(Keyword::UPDATE) || parser.peek_keyword(Keyword::DELETE) {
        Body::Rows(Box::new(parser.parse_statement()?))
    } else if parser.parse_keyword(Keyword::INSERT) {
        let Some(insert) = insert(parser, every_insert)? else { return Ok(None) };
        Body::Insert(Box::new(insert))
    } else if with.is_none() && parser.parse_keywords(&[Keyword::ALTER, Keyword::TABLE]) {
        Body::Alter(Box::new(alter::parse(parser)?))
    } else if parser.parse_keyword(Keyword::BEGIN)
        || parser.parse_keywords(&[Keyword::START, Keyword::TRANSACTION])
    {
        bail!(
            Unsupported,
            "each statement is a transaction of its own, and there is no BEGIN; to delete and \
             insert in one commit, use INSERT INTO t REPLACE WHERE … SELECT …"
        );
    } else if with.is_none() && parser.parse_keyword(Keyword::CREATE) {
        let or_replace = parser.parse_keywords(&[Keyword::OR, Keyword::REPLACE]);
        let is_temporary =
            parser.parse_one_of_keywords(&[Keyword::TEMP, Keyword::TEMPORARY]).is_some();
        if !parser.parse_keyword(Keyword::TABLE) {
            return Ok(None);
        }
        Body::Create(Box::new(create_table(parser, or_replace, is_temporary)?))
    } else {
        return Ok(None);
    };
    expect_end(parser)?;
    Ok(Some(Statement { explain, with, body }))
}

pub(crate) fn parse_with_datafusion(parser: &mut DFParser) -> Result<DataFusionStatement> {
    let statement = parser.parse_statement()?;
    expect_end(&mut parser.parser)?;
    Ok(statement)
}

fn expect_end(parser: &mut Parser) -> Parsed<()> {
    while parser.consume_token(&Token::SemiColon) {}
    match parser.peek_token() {
        end if end.token == Token::EOF => Ok(()),
        other => parser.expected("the end of the statement", other),
    }
}

fn create_table(parser: &mut Parser, or_replace: bool, is_temporary: bool) -> Result<CreateTable> {
    let if_not_exists = parser.parse_keywords(&[Keyword::IF, Keyword::NOT, Keyword::EXISTS]);
    let name = parser.parse_object_name(false)?;
    let (columns, constraints) = parser.parse_columns()?;
    let (mut format, mut location, mut partition_by, mut properties) = (None, None, vec![], vec![]);
    let (mut options, mut cluster_by, mut comment) = (vec![], vec![], None);
    loop {
        if format.is_none() && parser.parse_keyword(Keyword::USING) {
            format = Some(parser.parse_identifier()?.value);
        } else if location.is_none() && parser.parse_keyword(Keyword::LOCATION) {
            location = Some(parser.parse_literal_string()?);
        } else if partition_by.is_empty()
            && parser.parse_keywords(&[Keyword::PARTITIONED, Keyword::BY])
        {
            partition_by = parser.parse_parenthesized_column_list(IsOptional::Mandatory, false)?;
        } else if cluster_by.is_empty() && parser.parse_keywords(&[Keyword::CLUSTER, Keyword::BY]) {
            cluster_by = parenthesized(parser, path)?;
        } else if comment.is_none() && parser.parse_keyword(Keyword::COMMENT) {
            comment = Some(parser.parse_literal_string()?);
        } else if properties.is_empty() && parser.parse_keyword(Keyword::TBLPROPERTIES) {
            properties = parenthesized(parser, property)?;
        } else if options.is_empty() && parser.parse_keyword(Keyword::OPTIONS) {
            options = parenthesized(parser, option)?;
        } else {
            break;
        }
    }
    if let Some(format) = format.as_ref().filter(|format| !format.eq_ignore_ascii_case("delta")) {
        bail!(
            Unsupported,
            "CREATE TABLE makes Delta tables, not {format}; see CREATE EXTERNAL TABLE"
        );
    }
    let query = parser.parse_keyword(Keyword::AS).then(|| parser.parse_query()).transpose()?;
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
        query,
    })
}

fn insert(parser: &mut Parser, is_wanted: bool) -> Parsed<Option<InsertSyntax>> {
    let Some(verb) = parser.parse_one_of_keywords(&[Keyword::INTO, Keyword::OVERWRITE]) else {
        return Ok(None);
    };
    let _ = (parser.parse_keyword(Keyword::INTO), parser.parse_keyword(Keyword::TABLE));
    let target = parser.parse_object_name(false)?;
    let columns = parser.maybe_parse(|parser| parenthesized(parser, Parser::parse_identifier))?;
    let mut by_name = parser.parse_keywords(&[Keyword::BY, Keyword::NAME]);
    let replaces =
        verb == Keyword::INTO && parser.parse_keywords(&[Keyword::REPLACE, Keyword::WHERE]);
    let replace_where = replaces.then(|| parser.parse_expr()).transpose()?;
    by_name |= parser.parse_keywords(&[Keyword::BY, Keyword::NAME]);
    if !(is_wanted || by_name || replaces) {
        return Ok(None);
    }
    let (overwrites, columns) = (verb == Keyword::OVERWRITE, columns.unwrap_or_default());
    let is_datafusions = !(by_name || replaces);
    match parser.parse_query().and_then(|query| expect_end(parser).map(|()| query)) {
        // DataFusion's planner names the clause that it does not implement.
        Err(_) if is_datafusions => Ok(None),
        query => Ok(Some(InsertSyntax {
            target,
            overwrites,
            columns,
            by_name,
            replace_where,
            query: query?,
        })),
    }
}

fn merge(parser: &mut Parser) -> Parsed<MergeSyntax> {
    let _ = parser.parse_keyword(Keyword::INTO);
    let target = parser.parse_table_factor()?;
    parser.expect_keyword_is(Keyword::USING)?;
    let source = parser.parse_table_factor()?;
    parser.expect_keyword_is(Keyword::ON)?;
    let on = parser.parse_expr()?;
    parser.expect_keyword_is(Keyword::WHEN)?;
    let mut clauses = vec![merge_clause(parser)?];
    while parser.parse_keyword(Keyword::WHEN) {
        clauses.push(merge_clause(parser)?);
    }
    Ok(MergeSyntax { target, source, on, clauses })
}

fn merge_clause(parser: &mut Parser) -> Parsed<(When, Option<Expr>, ClauseAction)> {
    let is_negated = parser.parse_keyword(Keyword::NOT);
    parser.expect_keyword_is(Keyword::MATCHED)?;
    let when = if !is_negated {
        When::Matched
    } else if parser.parse_keywords(&[Keyword::BY, Keyword::SOURCE]) {
        When::NotMatchedBySource
    } else {
        let _ = parser.parse_keywords(&[Keyword::BY, Keyword::TARGET]);
        When::NotMatched
    };
    let condition = parser.parse_keyword(Keyword::AND).then(|| parser.parse_expr()).transpose()?;
    parser.expect_keyword_is(Keyword::THEN)?;
    let action = match parser.expect_one_of_keywords(&[
        Keyword::UPDATE,
        Keyword::INSERT,
        Keyword::DELETE,
    ])? {
        Keyword::UPDATE => {
            parser.expect_keyword_is(Keyword::SET)?;
            match parser.consume_token(&Token::Mul) {
                true => ClauseAction::UpdateAll,
                false => {
                    ClauseAction::Update(parser.parse_comma_separated(Parser::parse_assignment)?)
                }
            }
        }
        Keyword::INSERT if parser.consume_token(&Token::Mul) => ClauseAction::InsertAll,
        Keyword::INSERT => {
            let columns =
                parser.parse_parenthesized_qualified_column_list(IsOptional::Optional, false)?;
            parser.expect_keyword_is(Keyword::VALUES)?;
            ClauseAction::Insert(columns, parenthesized(parser, Parser::parse_expr)?)
        }
        _ => ClauseAction::Delete,
    };
    Ok((when, condition, action))
}
