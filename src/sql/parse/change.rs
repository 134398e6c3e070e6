//! Parsing INSERT, UPDATE, DELETE and MERGE, with the clauses that sqlparser lacks.

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    Expr, Merge, MergeAction, MergeClause, MergeClauseKind, MergeInsertExpr, MergeInsertKind,
    MergeUpdateExpr, ObjectName, Parens, SetExpr, Statement, TableFactor, TableObject, Values,
    With,
};
use datafusion::sql::sqlparser::keywords::Keyword::{
    AND, BY, DELETE, INSERT, INTO, MATCHED, MERGE, NAME, NOT, ON, OVERWRITE, REPLACE, SET, SOURCE,
    TABLE, TARGET, THEN, UPDATE, USING, VALUES, WHEN, WHERE,
};
use datafusion::sql::sqlparser::parser::{IsOptional, Parser};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::parts::{Parsed, expect_end, parenthesized};
use crate::sql::syntax::{Node, Visitor, default_parser, table, walk};

/// A statement that changes rows. Its table decides whether Weir or DataFusion plans it.
#[derive(Debug, Clone)]
pub(crate) struct ChangeSyntax {
    /// The `WITH` before the statement. An INSERT's query has these expressions too.
    pub with: Option<With>,
    /// In a MERGE, `UPDATE SET *` has no assignments, and `INSERT *` is `INSERT ROW`.
    pub statement: Statement,
    pub by_name: bool,
    /// The condition of an INSERT's `REPLACE WHERE`, and the table that it is on.
    pub replace_where: Option<(TableFactor, Expr)>,
}

impl ChangeSyntax {
    pub(super) fn walk(&mut self, visitor: Visitor) -> Result<()> {
        self.with.iter_mut().try_for_each(|with| visitor(Node::With(with)))?;
        walk(&mut self.with, visitor)?;
        walk(&mut self.statement, visitor)?;
        let Some((table, condition)) = &mut self.replace_where else { return Ok(()) };
        walk(table, visitor)?;
        walk(condition, visitor)
    }

    /// The clause, if there is one, that DataFusion's planner would not understand.
    pub(crate) fn weir_clause(&self) -> Option<&'static str> {
        let is_wildcard = |clause: &MergeClause| match &clause.action {
            MergeAction::Update(update) => update.assignments.is_empty(),
            MergeAction::Insert(insert) => insert.kind == MergeInsertKind::Row,
            MergeAction::Delete { .. } => false,
        };
        match &self.statement {
            _ if self.by_name => Some("BY NAME"),
            _ if self.replace_where.is_some() => Some("REPLACE WHERE"),
            Statement::Insert(_) => None,
            Statement::Merge(merge) if merge.clauses.iter().any(is_wildcard) => Some("* in MERGE"),
            _ => self.with.as_ref().map(|_| "WITH"),
        }
    }
}

/// `None` for any other statement, and for an INSERT with a clause that only sqlparser knows.
pub(super) fn parse(parser: &mut Parser, with: Option<With>) -> Parsed<Option<ChangeSyntax>> {
    let statement = if parser.parse_keyword(INSERT) {
        return insert(parser, with);
    } else if parser.parse_keyword(MERGE) {
        Statement::Merge(merge(parser)?)
    } else if parser.peek_keyword(UPDATE) || parser.peek_keyword(DELETE) {
        parser.parse_statement()?
    } else {
        return Ok(None);
    };
    Ok(Some(ChangeSyntax { with, statement, by_name: false, replace_where: None }))
}

fn insert(parser: &mut Parser, with: Option<With>) -> Parsed<Option<ChangeSyntax>> {
    let Some(verb) = parser.parse_one_of_keywords(&[INTO, OVERWRITE]) else { return Ok(None) };
    let _ = (parser.parse_keyword(INTO), parser.parse_keyword(TABLE));
    let target = parser.parse_object_name(false)?;
    let columns = parser.maybe_parse(|parser| parenthesized(parser, Parser::parse_identifier))?;
    let mut by_name = parser.parse_keywords(&[BY, NAME]);
    let replaces = verb == INTO && parser.parse_keywords(&[REPLACE, WHERE]);
    let condition = replaces.then(|| parser.parse_expr()).transpose()?;
    by_name |= parser.parse_keywords(&[BY, NAME]);
    let query = parser.parse_query().and_then(|query| expect_end(parser).map(|()| query));
    let mut query = match query {
        // DataFusion's planner names the clause that it does not implement.
        Err(_) if !by_name && !replaces => return Ok(None),
        query => query?,
    };
    if query.with.is_some() && with.is_some() {
        // The two are not joined into one list, since only one of them may be RECURSIVE.
        let inner = std::mem::replace(&mut query, default_parser("SELECT 1")?.parse_query()?);
        *query.body = SetExpr::Query(inner);
    }
    query.with = query.with.take().or_else(|| with.clone());
    let replace_where = condition.map(|condition| (table(target.clone(), None), condition));
    let mut statement = default_parser("INSERT INTO t SELECT 1")?.parse_statement()?;
    if let Statement::Insert(insert) = &mut statement {
        insert.columns = columns.into_iter().flatten().map(ObjectName::from).collect();
        (insert.table, insert.source) = (TableObject::TableName(target), Some(query));
        insert.overwrite = verb == OVERWRITE;
    }
    Ok(Some(ChangeSyntax { with: with.filter(|_| replaces), statement, by_name, replace_where }))
}

fn merge(parser: &mut Parser) -> Parsed<Merge> {
    let (into, table) = (parser.parse_keyword(INTO), parser.parse_table_factor()?);
    parser.expect_keyword_is(USING)?;
    let source = parser.parse_table_factor()?;
    parser.expect_keyword_is(ON)?;
    let on = Box::new(parser.parse_expr()?);
    let mut clauses = vec![merge_clause(parser)?];
    while parser.peek_keyword(WHEN) {
        clauses.push(merge_clause(parser)?);
    }
    let (merge_token, optimizer_hints) = (AttachedToken::empty(), vec![]);
    Ok(Merge { merge_token, optimizer_hints, into, table, source, on, clauses, output: None })
}

fn merge_clause(parser: &mut Parser) -> Parsed<MergeClause> {
    let when_token = AttachedToken(parser.expect_keyword(WHEN)?);
    let is_negated = parser.parse_keyword(NOT);
    parser.expect_keyword_is(MATCHED)?;
    let clause_kind = if !is_negated {
        MergeClauseKind::Matched
    } else if parser.parse_keywords(&[BY, SOURCE]) {
        MergeClauseKind::NotMatchedBySource
    } else {
        let _ = parser.parse_keywords(&[BY, TARGET]);
        MergeClauseKind::NotMatched
    };
    let predicate = parser.parse_keyword(AND).then(|| parser.parse_expr()).transpose()?;
    let token = AttachedToken(parser.expect_keyword(THEN)?);
    let action = match parser.expect_one_of_keywords(&[UPDATE, INSERT, DELETE])? {
        UPDATE => {
            parser.expect_keyword_is(SET)?;
            let assignments = match parser.consume_token(&Token::Mul) {
                true => vec![],
                false => parser.parse_comma_separated(Parser::parse_assignment)?,
            };
            MergeAction::Update(MergeUpdateExpr {
                update_token: token,
                assignments,
                update_predicate: None,
                delete_predicate: None,
            })
        }
        INSERT => {
            let (columns, kind) = merge_insert(parser)?;
            MergeAction::Insert(MergeInsertExpr {
                insert_token: token.clone(),
                columns,
                kind_token: token,
                kind,
                insert_predicate: None,
            })
        }
        _ => MergeAction::Delete { delete_token: token },
    };
    Ok(MergeClause { when_token, clause_kind, predicate, action })
}

/// Parses what follows a MERGE's `INSERT`: `*`, or `[(columns)] VALUES (…)`.
fn merge_insert(parser: &mut Parser) -> Parsed<(Vec<ObjectName>, MergeInsertKind)> {
    if parser.consume_token(&Token::Mul) {
        return Ok((vec![], MergeInsertKind::Row));
    }
    let columns = parser.parse_parenthesized_qualified_column_list(IsOptional::Optional, false)?;
    parser.expect_keyword_is(VALUES)?;
    let rows = vec![Parens::with_empty_span(parenthesized(parser, Parser::parse_expr)?)];
    let values = Values { explicit_row: false, value_keyword: false, rows };
    Ok((columns, MergeInsertKind::Values(values)))
}
