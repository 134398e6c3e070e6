//! What a statement mentions, from one walk of its syntax tree.

use std::collections::HashMap;

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, DataType, Expr, ObjectName, Spanned, Subscript, TableFactor, Value,
};
use datafusion::sql::sqlparser::tokenizer::Location;

use super::identifiers;
use crate::error::bail;
use crate::load::Expectations;
use crate::sql::parse::Statement;
use crate::sql::syntax::{Node, last_part, target};
use crate::types::is_same_name;

#[derive(Default)]
pub(super) struct Mentions {
    /// Every name of a table or view, including those that the statement creates or drops.
    pub tables: Vec<ObjectName>,
    /// The tables, files and functions in FROM clauses. Those in subqueries come last. Each has
    /// its number among all the relations of a walk.
    pub relations: Vec<(usize, TableFactor)>,
    /// The table whose rows the statement changes.
    pub target: Option<ObjectName>,
    /// How the statement spells each name, by the name in lower case.
    pub spellings: HashMap<String, String>,
    /// The fields and casts that the statement expects of any files.
    pub expected: Expectations,
    /// Whether the statement is a `SHOW`, which may list any table.
    is_show: bool,
}

impl Mentions {
    pub(super) fn of(statement: &mut Statement) -> Result<Self> {
        let (mut this, mut in_subqueries, mut depth, mut count) = (Self::default(), vec![], 0, 0);
        // Each common table expression that is in scope, and where in the text it becomes visible.
        let (mut ctes, mut outer_ctes) = (Vec::<(String, Location)>::new(), vec![]);
        statement.walk(&mut |node| {
            // The table that a statement changes is never a common table expression.
            let target = this.target.as_ref().map(Spanned::span);
            let is_cte = |name: &ObjectName| {
                let is_it = |(own, start): &(String, Location)| {
                    *start < name.span().start
                        && last_part(name).is_some_and(|name| is_same_name(own, name))
                };
                name.0.len() == 1 && Some(name.span()) != target && ctes.iter().any(is_it)
            };
            count += usize::from(matches!(node, Node::Relation(_)));
            match &node {
                // DataFusion's refusal would repeat its URL, which may hold a secret.
                Node::Statement(
                    ast::Statement::AttachDatabase { .. }
                    | ast::Statement::AttachDuckDBDatabase { .. },
                ) => {
                    bail!(Unsupported, "ATTACH cannot be explained")
                }
                Node::Statement(statement) => this.see_statement(statement),
                Node::Query(query) => {
                    outer_ctes.push(ctes.len());
                    if let ast::SetExpr::Values(list) = &*query.body {
                        let width = list.rows.first().map_or(0, |row| row.content.len());
                        let names = (1..=width).map(|at| format!("column{at}"));
                        this.spellings.extend(names.map(|name| (name.clone(), name)));
                    }
                }
                Node::QueryEnd(_) => ctes.truncate(outer_ctes.pop().unwrap_or(0)),
                Node::With(with) => ctes.extend(with.cte_tables.iter().map(|cte| {
                    let (name, end) = (&cte.alias.name, &cte.closing_paren_token.0);
                    let visible_from = if with.recursive { name.span } else { end.span };
                    (name.value.clone(), visible_from.start)
                })),
                Node::TableName(name) if !is_cte(name) => this.tables.push(ObjectName::clone(name)),
                Node::Relation(TableFactor::Table { name, args: None, .. }) if is_cte(name) => {}
                Node::Relation(
                    own @ (TableFactor::Table { .. } | TableFactor::Function { .. }),
                ) => {
                    let list = if depth > 0 { &mut in_subqueries } else { &mut this.relations };
                    list.push((count, TableFactor::clone(own)));
                }
                Node::Expr(_) => depth += 1,
                Node::ExprEnd(expr) => {
                    depth -= 1;
                    this.see_expr(expr);
                }
                _ => {}
            }
            identifiers::of_node(node, &mut |name, _| this.see_spelling(&name.value));
            Ok(())
        })?;
        this.relations.extend(in_subqueries);
        Ok(this)
    }

    /// Whether the statement may read the list of all tables.
    pub(super) fn lists_tables(&self) -> bool {
        self.is_show || self.spellings.contains_key("information_schema")
    }

    fn see_statement(&mut self, statement: &ast::Statement) {
        use ast::Statement::*;
        self.is_show |= matches!(
            statement,
            ShowTables { .. }
                | ShowColumns { .. }
                | ShowCreate { .. }
                | ShowVariable { .. }
                | ShowFunctions { .. }
        );
        self.target = self.target.take().or_else(|| target(statement).cloned());
    }

    /// Keeps the first spelling, unless that is all in capitals, as SQL often is by habit.
    fn see_spelling(&mut self, name: &str) {
        let known = self.spellings.entry(name.to_lowercase()).or_insert_with(|| name.to_owned());
        if !known.contains(char::is_lowercase) {
            name.clone_into(known);
        }
    }

    fn see_expr(&mut self, expr: &Expr) {
        match expr {
            Expr::Cast { expr, data_type: DataType::Struct(..) | DataType::Array(_), .. } => {
                self.expected.cast_names.extend(path_of(expr).pop())
            }
            Expr::CompoundIdentifier(_) | Expr::CompoundFieldAccess { .. } => {
                self.expected.paths.push(path_of(expr))
            }
            _ => {}
        }
    }
}

/// The leading names of an expression such as `s.after['id']`.
fn path_of(expr: &Expr) -> Vec<String> {
    let name = |step: &AccessExpr| match step {
        AccessExpr::Dot(Expr::Identifier(name)) => Some(name.value.clone()),
        AccessExpr::Subscript(Subscript::Index { index: Expr::Value(own) })
            if let Value::SingleQuotedString(name) = &own.value =>
        {
            Some(name.clone())
        }
        _ => None,
    };
    match expr {
        Expr::Identifier(name) => vec![name.value.clone()],
        Expr::CompoundIdentifier(path) => path.iter().map(|part| part.value.clone()).collect(),
        Expr::CompoundFieldAccess { root, access_chain } => {
            path_of(root).into_iter().chain(access_chain.iter().map_while(name)).collect()
        }
        _ => vec![],
    }
}
