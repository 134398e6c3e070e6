//! Walking syntax trees, and building their common parts.

use std::ops::ControlFlow;

use datafusion::common::TableReference;
use datafusion::error::{DataFusionError, Result};
use datafusion::sql::parser::{CopyToSource, Statement as DataFusionStatement};
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{
    CastKind, DataType, ExcludeSelectItem, Expr, FromTable, Function, FunctionArg, FunctionArgExpr,
    FunctionArgumentList, FunctionArguments, Ident, Insert, JoinConstraint, JoinOperator,
    ObjectName, ObjectType, Query, Select, SelectItem, SetExpr, Statement, TableAlias, TableFactor,
    TableFunctionArgs, TableObject, TableWithJoins, Value, VisitMut, VisitorMut,
    WildcardAdditionalOptions, With,
};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, Word};

use super::dialect::WeirDialect;
use crate::storage::file_name;

/// A node of a syntax tree, as [`walk`] reaches it. An `End` comes after the node's children.
pub(crate) enum Node<'a> {
    Statement(&'a mut Statement),
    Query(&'a mut Query),
    QueryEnd(&'a mut Query),
    With(&'a mut With),
    Select(&'a mut Select),
    Relation(&'a mut TableFactor),
    /// The name of a table, a view or a common table expression, but not of a table function.
    TableName(&'a mut ObjectName),
    Expr(&'a mut Expr),
    ExprEnd(&'a mut Expr),
}

/// A trait object, because each type of visitor would get its own copy of sqlparser's whole walk.
pub(crate) type Visitor<'v> = &'v mut dyn FnMut(Node) -> Result<()>;

/// Visits every node of a tree, and stops at the first error.
pub(crate) fn walk(tree: &mut impl VisitMut, visitor: Visitor) -> Result<()> {
    tree.visit(&mut Walker { visitor, is_in_call: false }).break_value().map_or(Ok(()), Err)
}

/// Like [`walk`], for a statement of DataFusion's parser.
pub(crate) fn walk_datafusion(statement: &mut DataFusionStatement, visitor: Visitor) -> Result<()> {
    match statement {
        DataFusionStatement::Statement(statement) => walk(statement, visitor),
        DataFusionStatement::Explain(explain) => walk_datafusion(&mut explain.statement, visitor),
        DataFusionStatement::CreateExternalTable(table) => {
            visitor(Node::TableName(&mut table.name))
        }
        DataFusionStatement::CopyTo(copy) => {
            // DataFusion lowers the name of a table that is copied whole, whatever the settings.
            if let CopyToSource::Relation(name) = &copy.source {
                copy.source = CopyToSource::Query(select_all(table(name.clone(), None))?);
            }
            for column in &mut copy.partitioned_by {
                let mut name = Expr::Identifier(Ident::new(&**column));
                visitor(Node::ExprEnd(&mut name))?;
                *column = name.to_string();
            }
            let CopyToSource::Query(query) = &mut copy.source else { return Ok(()) };
            walk(query, visitor)
        }
        DataFusionStatement::Reset(_) => Ok(()),
    }
}

struct Walker<'v> {
    visitor: Visitor<'v>,
    /// Whether the next name of a relation is that of a table function.
    is_in_call: bool,
}

type Flow = ControlFlow<DataFusionError>;

impl Walker<'_> {
    fn visit(&mut self, node: Node) -> Flow {
        (self.visitor)(node).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }
}

impl VisitorMut for Walker<'_> {
    type Break = DataFusionError;

    fn pre_visit_statement(&mut self, statement: &mut Statement) -> Flow {
        self.visit(Node::Statement(statement))?;
        // sqlparser does not count these as relations.
        let names = match statement {
            Statement::Drop {
                object_type: ObjectType::Table | ObjectType::View, names, ..
            } => names,
            Statement::ShowCreate { obj_name, .. } => std::slice::from_mut(obj_name),
            _ => &mut [],
        };
        names.iter_mut().try_for_each(|name| self.visit(Node::TableName(name)))
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        self.visit(Node::Query(query))?;
        query.with.iter_mut().try_for_each(|with| self.visit(Node::With(with)))
    }

    fn post_visit_query(&mut self, query: &mut Query) -> Flow {
        self.visit(Node::QueryEnd(query))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        self.visit(Node::Select(select))
    }

    fn pre_visit_table_factor(&mut self, relation: &mut TableFactor) -> Flow {
        self.is_in_call = matches!(relation, TableFactor::Table { args: Some(_), .. });
        self.visit(Node::Relation(relation))
    }

    fn pre_visit_relation(&mut self, name: &mut ObjectName) -> Flow {
        match std::mem::take(&mut self.is_in_call) {
            true => ControlFlow::Continue(()),
            false => self.visit(Node::TableName(name)),
        }
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        self.visit(Node::Expr(expr))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        self.visit(Node::ExprEnd(expr))
    }
}

/// The name of the table that an INSERT, UPDATE, DELETE or MERGE changes.
pub(crate) fn target(statement: &Statement) -> Option<&ObjectName> {
    match (statement, target_relation(statement)) {
        (Statement::Insert(Insert { table: TableObject::TableName(name), .. }), _)
        | (_, Some(TableFactor::Table { name, args: None, .. })) => Some(name),
        _ => None,
    }
}

/// The relation that an UPDATE, DELETE or MERGE changes.
pub(crate) fn target_relation(statement: &Statement) -> Option<&TableFactor> {
    match statement {
        Statement::Update(update) => Some(&update.table.relation),
        Statement::Merge(merge) => Some(&merge.table),
        Statement::Delete(delete) => {
            let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
            from.first().filter(|_| from.len() == 1).map(|only| &only.relation)
        }
        _ => None,
    }
}

pub(crate) fn join_constraint(operator: &mut JoinOperator) -> Option<&mut JoinConstraint> {
    use JoinOperator::*;
    match operator {
        Join(own) | Inner(own) | Left(own) | LeftOuter(own) | Right(own) | RightOuter(own)
        | FullOuter(own) | CrossJoin(own) | Semi(own) | LeftSemi(own) | RightSemi(own)
        | Anti(own) | LeftAnti(own) | RightAnti(own) => Some(own),
        _ => None,
    }
}

pub(crate) fn name_parts(name: &ObjectName) -> impl DoubleEndedIterator<Item = &Ident> {
    name.0.iter().filter_map(|part| part.as_ident())
}

/// A table's name exactly as it is spelt, with no change of letter case.
pub(crate) fn table_reference(name: &ObjectName) -> Result<TableReference> {
    object_name_to_table_reference(name.clone(), false)
}

pub(crate) fn last_part(name: &ObjectName) -> Option<&str> {
    Some(&name.0.last()?.as_ident()?.value)
}

/// The name that a path in a FROM clause goes by, which is the stem of its last part.
pub(crate) fn name_of_path(path: &str) -> &str {
    let stem = file_name(path.trim_end_matches('/')).split('.').find(|part| !part.is_empty());
    stem.unwrap_or("files")
}

pub(crate) fn quoted(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

pub(crate) fn string(text: String) -> Expr {
    Expr::value(Value::SingleQuotedString(text))
}

pub(crate) fn cast(value: Expr, data_type: DataType) -> Expr {
    let expr = Box::new(value);
    Expr::Cast { kind: CastKind::Cast, expr, data_type, array: false, format: None }
}

pub(crate) fn table_alias(name: Ident) -> TableAlias {
    TableAlias { explicit: true, name, columns: vec![], at: None }
}

/// A table, or a call of a table function if there are `arguments`.
pub(crate) fn table(name: ObjectName, arguments: Option<Vec<FunctionArg>>) -> TableFactor {
    TableFactor::Table {
        name,
        alias: None,
        args: arguments.map(|args| TableFunctionArgs { args, settings: None }),
        with_hints: vec![],
        version: None,
        with_ordinality: false,
        partitions: vec![],
        json_path: None,
        sample: None,
        index_hints: vec![],
    }
}

pub(crate) fn without_joins(relation: TableFactor) -> TableWithJoins {
    TableWithJoins { relation, joins: vec![] }
}

/// A parser of `text` in the default dialect, whatever the session's is.
pub(crate) fn default_parser(text: &str) -> Result<Parser<'static>, ParserError> {
    Parser::new(&WeirDialect).try_with_sql(text)
}

/// The query `template`, a SELECT with no FROM, after `edit` has changed that SELECT.
pub(crate) fn select(template: &str, edit: impl FnOnce(&mut Select)) -> Result<Box<Query>> {
    let mut query = default_parser(template)?.parse_query()?;
    if let SetExpr::Select(select) = &mut *query.body {
        edit(select);
    }
    Ok(query)
}

/// Gives the unnamed items that are about to be rewritten their present text for an alias.
pub(crate) fn name_by_text(select: &mut Select, is_rewritten: &dyn Fn(&Expr) -> bool) {
    for item in &mut select.projection {
        if let SelectItem::UnnamedExpr(expr) = item
            && is_rewritten(expr)
        {
            *item =
                SelectItem::ExprWithAlias { alias: quoted(&expr.to_string()), expr: expr.clone() };
        }
    }
}

pub(crate) fn select_all(relation: TableFactor) -> Result<Box<Query>> {
    select("SELECT *", |select| select.from.push(without_joins(relation)))
}

pub(crate) fn unnamed(argument: Expr) -> FunctionArg {
    FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))
}

pub(crate) fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let args = arguments.into_iter().map(unnamed).collect();
    let list = FunctionArgumentList { duplicate_treatment: None, args, clauses: vec![] };
    Expr::Function(Function {
        name: quoted(name).into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(list),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: vec![],
    })
}

/// A wildcard's options, with these columns left out too.
pub(crate) fn excluding(
    mut options: WildcardAdditionalOptions,
    columns: &[String],
) -> WildcardAdditionalOptions {
    let mut names = excluded(&mut options).to_vec();
    for column in columns {
        if !names.iter().any(|name| last_part(name) == Some(column)) {
            names.push(quoted(column).into());
        }
    }
    options.opt_exclude = (!names.is_empty()).then_some(ExcludeSelectItem::Multiple(names));
    options
}

/// The columns of a wildcard's `EXCLUDE`.
pub(crate) fn excluded(options: &mut WildcardAdditionalOptions) -> &mut [ObjectName] {
    match &mut options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => std::slice::from_mut(name),
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => &mut [],
    }
}

/// The path that a name stands for if it is `'path'`. Such a name may be a registered table's too.
pub(crate) fn quoted_path(name: &ObjectName) -> Option<&str> {
    let [only] = &name.0[..] else { return None };
    only.as_ident().filter(|own| own.quote_style == Some('\'')).map(|own| &*own.value)
}

/// Respells Spark's ``delta.`some/path` `` as `'some/path'`.
pub(crate) fn unwrap_delta_path(name: &mut ObjectName) {
    if let [format, path] = Vec::from_iter(name_parts(name))[..]
        && format.value.eq_ignore_ascii_case("delta")
        && path.value.contains('/')
    {
        *name = Ident { quote_style: Some('\''), ..path.clone() }.into();
    }
}

/// Text as a string literal. sqlparser would print some quotes as if they were already escaped.
pub(crate) fn string_text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// A name as SQL, in quotes unless it reads the same without them, even as a column's definition.
pub(crate) fn name_text(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| c.is_ascii_lowercase() || c == '_')
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
        && name != "like"
        && default_parser(name)
            .is_ok_and(|mut own| own.parse_optional_table_constraint() == Ok(None));
    if is_plain { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

/// A token as SQL, with the quotes inside it doubled.
pub(crate) fn token_text(token: &Token) -> String {
    match token {
        Token::SingleQuotedString(text) => string_text(text),
        Token::Word(Word { value, quote_style: Some(quote), .. }) => {
            format!("{quote}{}{quote}", value.replace(*quote, &format!("{quote}{quote}")))
        }
        other => other.to_string(),
    }
}
