//! A parsed statement: one of Weir's own forms, or one of DataFusion's.

use datafusion::error::Result;
use datafusion::sql::parser::{ResetStatement, Statement as DataFusionStatement};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{Expr, ObjectName, Query, Set};

use super::alter::AlterTable;
use super::attach::Attach;
use super::catalog::NewView;
use super::change::ChangeSyntax;
use super::create::{CreateTable, Origin};
use super::inspect::Inspection;
use crate::delta::protocol::alter::FieldPath;
use crate::sql::syntax::{Node, Visitor, name_parts, walk, walk_datafusion};

#[derive(Debug, Clone)]
pub(crate) struct Statement {
    /// The `EXPLAIN` before one of Weir's own forms. DataFusion's statements include theirs.
    pub explain: Option<Explain>,
    pub body: Body,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Explain {
    pub analyze: bool,
    pub verbose: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum Body {
    CreateTable(Box<CreateTable>),
    /// With the view's query.
    CreateView(NewView, Box<Query>),
    Alter(Box<AlterTable>),
    Undrop(ObjectName),
    Attach(Attach),
    Detach(String),
    /// `ALTER TABLE … RENAME TO`, with the old name and the new.
    Rename(ObjectName, ObjectName),
    Inspect(Inspection),
    Change(Box<ChangeSyntax>),
    Rewrite(Box<Rewrite>),
    DataFusion(Box<DataFusionStatement>),
}

/// `OPTIMIZE` or `REORG`.
#[derive(Debug, Clone)]
pub(crate) struct Rewrite {
    /// A name or a path, as a table function takes it.
    pub table: String,
    pub filter: Option<Expr>,
    pub kind: RewriteKind,
}

#[derive(Debug, Clone)]
pub(crate) enum RewriteKind {
    Compact { zorder_by: Vec<FieldPath> },
    Purge,
}

impl Statement {
    /// Visits the tables and queries of the statement. Expressions that a table is to store, such
    /// as constraints, are left as they were written.
    pub(crate) fn walk(&mut self, visitor: Visitor) -> Result<()> {
        match &mut self.body {
            Body::CreateTable(create) => {
                visitor(Node::TableName(&mut create.name))?;
                if let Some(Origin::Clone { as_of: Some((_, value)), .. }) = &mut create.origin {
                    walk(value, visitor)?;
                }
                walk(&mut create.query, visitor)
            }
            Body::CreateView(view, query) => {
                visitor(Node::TableName(&mut view.name))?;
                walk(query, visitor)
            }
            Body::Alter(alter) => visitor(Node::TableName(&mut alter.name)),
            Body::Undrop(name) | Body::Inspect(Inspection::Table(name, _)) => {
                visitor(Node::TableName(name))
            }
            Body::Rename(old, new) => {
                [old, new].into_iter().try_for_each(|name| visitor(Node::TableName(name)))
            }
            Body::Inspect(Inspection::Columns(query)) => walk(query, visitor),
            Body::Change(change) => change.walk(visitor),
            Body::Rewrite(_) | Body::Attach(_) | Body::Detach(_) => Ok(()),
            Body::DataFusion(statement) => walk_datafusion(statement, visitor),
        }
    }

    /// Whether the statement creates or drops a table or view, and so needs an up-to-date catalog.
    pub(crate) fn changes_names(&self) -> bool {
        match &self.body {
            Body::CreateTable(_) | Body::CreateView(..) | Body::Undrop(_) | Body::Rename(..) => {
                true
            }
            Body::DataFusion(own) if let DataFusionStatement::CreateExternalTable(_) = **own => {
                true
            }
            _ => matches!(self.as_plain(), Some(ast::Statement::Drop { .. })),
        }
    }

    /// Whether the statement is a `SET` or a `RESET`.
    pub(crate) fn is_setting(&self) -> bool {
        match &self.body {
            Body::DataFusion(own) if let DataFusionStatement::Reset(_) = **own => true,
            _ => matches!(self.as_plain(), Some(ast::Statement::Set(_))),
        }
    }

    /// Whether the statement sets or resets one of the parser's settings.
    pub(crate) fn changes_parser(&self) -> bool {
        let name = match (&self.body, self.as_plain()) {
            (_, Some(ast::Statement::Set(Set::SingleAssignment { variable, .. }))) => variable,
            (Body::DataFusion(own), _)
                if let DataFusionStatement::Reset(ResetStatement::Variable(name)) = &**own =>
            {
                name
            }
            _ => return false,
        };
        name_parts(name).any(|part| part.value.eq_ignore_ascii_case("sql_parser"))
    }

    /// The statement as sqlparser has it, if DataFusion's parser has added nothing.
    pub(crate) fn as_plain(&self) -> Option<&ast::Statement> {
        let Body::DataFusion(statement) = &self.body else { return None };
        let DataFusionStatement::Statement(statement) = &**statement else { return None };
        Some(statement)
    }
}

impl From<ast::Statement> for Body {
    fn from(statement: ast::Statement) -> Self {
        Self::DataFusion(Box::new(DataFusionStatement::Statement(Box::new(statement))))
    }
}
