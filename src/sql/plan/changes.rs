//! MERGE, UPDATE and DELETE as Weir's SQL has them.
//!
//! DataFusion plans their expressions, as the list of a SELECT over the tables in scope. So they
//! may be anything that a query's may, including subqueries that refer to those tables.

use std::sync::Arc;

use datafusion::common::{Column, DFSchema, DFSchemaRef, TableReference, internal_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::UpdateTableFromKind::{AfterSet, BeforeSet};
use datafusion::sql::sqlparser::ast::{
    Assignment, AssignmentTarget, FromTable, Ident, MergeClause, MergeClauseKind, MergeInsertKind,
    ObjectName, SelectItem, TableFactor, TableWithJoins, With,
};
use itertools::Itertools;

use super::columns::field_names;
use super::planner::SqlPlanner;
use super::set_field::set_field;
use crate::dml::{COUNT, Change, ChangeKind, Clause, MergeAction, When};
use crate::error::{bail, error, in_table, nearest};
use crate::provider::{Target, Write};
use crate::sql::files::Uses;
use crate::sql::parse::ChangeSyntax;
use crate::sql::repair::{is_default, mark_default};
use crate::sql::syntax;
use crate::sql::syntax::{last_part, name_parts, table_reference, without_joins};
use crate::table::CommitOptions;

pub(super) const NO_LIMIT: &str =
    "DELETE and UPDATE take no LIMIT, since a table's rows have no order; choose them with WHERE";

/// Plans a MERGE, an UPDATE or a DELETE of `table`.
pub(super) async fn plan(
    syntax: ChangeSyntax,
    table: Target,
    planner: &SqlPlanner,
) -> Result<LogicalPlan> {
    let ChangeSyntax { with, statement, .. } = syntax;
    let ast::Statement::Merge(merge) = statement else {
        return update_or_delete(statement, table, with, planner).await;
    };
    let scope =
        TargetScope::open(table, merge.table, vec![without_joins(merge.source)], with, planner)
            .await?;
    let mut clauses = vec![];
    for MergeClause { clause_kind, predicate, action, .. } in merge.clauses {
        let when = match clause_kind {
            MergeClauseKind::Matched => When::Matched,
            MergeClauseKind::NotMatched | MergeClauseKind::NotMatchedByTarget => When::NotMatched,
            MergeClauseKind::NotMatchedBySource => When::NotMatchedBySource,
        };
        let condition = scope.exprs(when, Vec::from_iter(predicate)).await?.pop();
        let action = match action {
            ast::MergeAction::Delete { .. } => MergeAction::Delete,
            ast::MergeAction::Update(own) if own.assignments.is_empty() => MergeAction::UpdateAll,
            ast::MergeAction::Update(own) => {
                scope.update(when, own.assignments, planner.merges_schema()).await?
            }
            ast::MergeAction::Insert(own) => match own.kind {
                MergeInsertKind::Row => MergeAction::InsertAll,
                MergeInsertKind::Values(mut list) => {
                    scope.insert(own.columns, list.rows.remove(0).content).await?
                }
            },
        };
        clauses.push(Clause { when, condition, action });
    }
    let on = scope.exprs(When::Matched, vec![*merge.on]).await?.remove(0);
    let (target, source) = (scope.name.clone(), scope.source().await?);
    scope.plan(Change { kind: ChangeKind::Merge, target, source, on, clauses })
}

async fn update_or_delete(
    statement: ast::Statement,
    table: Target,
    with: Option<With>,
    planner: &SqlPlanner,
) -> Result<LogicalPlan> {
    let (target, sources, filter, assignments, has_limit, has_more) = match statement {
        ast::Statement::Update(update) => {
            let sources = update.from.map(|(BeforeSet(tables) | AfterSet(tables))| tables);
            let has_more =
                update.returning.is_some() || update.output.is_some() || update.or.is_some();
            let has_limit = update.limit.is_some() || !update.order_by.is_empty();
            (update.table, sources, update.selection, Some(update.assignments), has_limit, has_more)
        }
        ast::Statement::Delete(delete) => {
            let (FromTable::WithFromKeyword(mut from) | FromTable::WithoutKeyword(mut from)) =
                delete.from;
            let has_more =
                delete.returning.is_some() || delete.output.is_some() || !delete.tables.is_empty();
            let has_limit = delete.limit.is_some() || !delete.order_by.is_empty();
            (from.remove(0), delete.using, delete.selection, None, has_limit, has_more)
        }
        other => return internal_err!("{other} changes no rows"),
    };
    let has_join = !target.joins.is_empty();
    let sources = sources.unwrap_or_default();
    let scope = TargetScope::open(table, target.relation, sources, with, planner).await?;
    if has_limit {
        return Err(scope.in_table(error!(Unsupported, "{NO_LIMIT}")));
    }
    if has_more || has_join {
        let forms = "UPDATE t SET … [FROM s] [WHERE …] and DELETE FROM t [USING s] [WHERE …]";
        return Err(scope.in_table(error!(Unsupported, "Weir implements only the forms {forms}")));
    }
    let action = match assignments {
        Some(assignments) => scope.update(When::Matched, assignments, false).await?,
        None => MergeAction::Delete,
    };
    let filter = scope.exprs(When::Matched, Vec::from_iter(filter)).await?.pop();
    let change = Change::of_rows(scope.name.clone(), scope.source().await?, filter, action);
    scope.plan(change)
}

/// Plans the condition of a `REPLACE WHERE`. Also returns the qualifier of the table's columns.
pub(super) async fn condition(
    table: Target,
    (relation, condition): (TableFactor, ast::Expr),
    with: Option<With>,
    planner: &SqlPlanner,
) -> Result<(TableReference, Expr)> {
    let scope = TargetScope::open(table, relation, vec![], with, planner).await?;
    Ok((scope.name.clone(), scope.exprs(When::Matched, vec![condition]).await?.remove(0)))
}

/// Plans `SELECT exprs FROM tables`, and returns the expressions and the plan that they are over.
async fn select(
    exprs: Vec<ast::Expr>,
    tables: Vec<TableWithJoins>,
    with: Option<With>,
    planner: &SqlPlanner,
) -> Result<(Vec<Expr>, LogicalPlan)> {
    let count = exprs.len();
    let item =
        |(at, expr)| SelectItem::ExprWithAlias { expr, alias: Ident::new(format!("__weir_{at}")) };
    let mut query = syntax::select("SELECT 1", |select| {
        select.projection.splice(..0, exprs.into_iter().enumerate().map(item));
        select.from = tables;
    })?;
    query.with = with;
    match planner.query(query).await? {
        LogicalPlan::Projection(projection)
            if !matches!(
                *projection.input,
                LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) | LogicalPlan::Unnest(_)
            ) =>
        {
            let exprs = projection.expr.into_iter().take(count).map(Expr::unalias).collect();
            Ok((exprs, Arc::unwrap_or_clone(projection.input)))
        }
        _ => {
            bail!(InvalidInput, "aggregates, window functions and unnest belong in a subquery here")
        }
    }
}

/// The target and the sources of one statement, over which its expressions are planned.
struct TargetScope<'a> {
    planner: &'a SqlPlanner,
    table: Target,
    /// What the statement calls the table.
    name: TableReference,
    schema: DFSchemaRef,
    target: TableWithJoins,
    sources: Vec<TableWithJoins>,
    with: Option<With>,
}

impl<'a> TargetScope<'a> {
    async fn open(
        table: Target,
        target: TableFactor,
        sources: Vec<TableWithJoins>,
        with: Option<With>,
        planner: &'a SqlPlanner,
    ) -> Result<Self> {
        let TableFactor::Table { name, alias, .. } = &target else {
            return internal_err!("{target} is not a table");
        };
        let name = match alias {
            Some(alias) => TableReference::bare(alias.name.value.clone()),
            None => table_reference(name)?,
        };
        if alias.as_ref().is_some_and(|alias| !alias.columns.is_empty()) {
            bail!(Unsupported, "the table to change cannot have its columns renamed");
        }
        let schema = Arc::new(DFSchema::try_from_qualified_schema(name.clone(), &table.schema())?);
        let scope =
            Self { planner, table, name, schema, target: without_joins(target), sources, with };
        // Planning the table refuses what cannot be honoured on it, such as a sample.
        scope.exprs(When::NotMatchedBySource, vec![ast::Expr::value(ast::Value::Null)]).await?;
        Ok(scope)
    }

    fn plan(&self, change: Change) -> Result<LogicalPlan> {
        let (files, merges_schema) = (&self.planner.scope.files, self.planner.merges_schema());
        if !files.is_empty() {
            files.fit(Uses::of_change(&change, &self.schema, merges_schema)?)?;
        }
        self.table.plan(Write::Change(change), CommitOptions::report_or(&self.planner.state, COUNT))
    }

    fn in_table(&self, error: DataFusionError) -> DataFusionError {
        in_table(error, self.table.name())
    }

    async fn source(&self) -> Result<Option<LogicalPlan>> {
        if self.sources.is_empty() {
            return Ok(None);
        }
        Ok(Some(select(vec![], self.sources.clone(), self.with.clone(), self.planner).await?.1))
    }

    /// Plans expressions over the tables that a kind of clause can see.
    async fn exprs(&self, when: When, exprs: Vec<ast::Expr>) -> Result<Vec<Expr>> {
        if exprs.is_empty() { Ok(vec![]) } else { Ok(self.select(when, exprs).await?.0) }
    }

    /// Plans the values of columns, any of which may be `DEFAULT` if no column has that name.
    async fn values(
        &self,
        when: When,
        mut values: Vec<ast::Expr>,
    ) -> Result<(Vec<Expr>, LogicalPlan)> {
        for value in values.iter_mut().filter(|value| is_default(value)) {
            if self.select(when, vec![value.clone()]).await.is_err() {
                mark_default(value);
            }
        }
        self.select(when, values).await
    }

    async fn select(&self, when: When, exprs: Vec<ast::Expr>) -> Result<(Vec<Expr>, LogicalPlan)> {
        let target = (when != When::NotMatched).then_some(&self.target);
        let sources = self.sources.iter().filter(|_| when != When::NotMatchedBySource);
        let tables = target.into_iter().chain(sources).cloned().collect();
        select(exprs, tables, self.with.clone(), self.planner).await
    }

    /// The column that an assignment is to, and the path of struct fields inside it.
    fn destination(&self, name: &ObjectName, may_be_new: bool) -> Result<(Column, Vec<String>)> {
        let parts = name_parts(name).map(|part| part.value.clone()).collect_vec();
        let fields = self.schema.fields();
        let column = |name: &String| {
            let at = fields.iter().position(|field| field.name().eq_ignore_ascii_case(name))?;
            Some(Column::from(self.schema.qualified_field(at)))
        };
        match &parts[..] {
            [table, name, path @ ..]
                if table.eq_ignore_ascii_case(self.name.table())
                    && let Some(column) = column(name) =>
            {
                Ok((column, path.to_vec()))
            }
            [name, path @ ..] if let Some(column) = column(name) => Ok((column, path.to_vec())),
            [new] if may_be_new => Ok((Column::new_unqualified(new), vec![])),
            [table, new] if may_be_new && table.eq_ignore_ascii_case(self.name.table()) => {
                Ok((Column::new_unqualified(new), vec![]))
            }
            _ => {
                let own = field_names(fields);
                let hint = parts.last().map(|last| nearest(last, &own)).unwrap_or_default();
                Err(self.in_table(error!(
                    InvalidInput,
                    unknown = last_part(name).unwrap_or_default(),
                    "it has no column {name}; its columns are {}{hint}",
                    own.join(", ")
                )))
            }
        }
    }

    async fn update(
        &self,
        when: When,
        assignments: Vec<Assignment>,
        may_add: bool,
    ) -> Result<MergeAction> {
        let (targets, values): (Vec<_>, Vec<_>) =
            assignments.into_iter().map(|a| (a.target, a.value)).unzip();
        let mut columns: Vec<(String, Expr)> = vec![];
        let mut assigned: Vec<Vec<String>> = vec![];
        let (values, input) = self.values(when, values).await?;
        for (target, value) in targets.iter().zip(values) {
            let AssignmentTarget::ColumnName(name) = target else {
                let cause = error!(Unsupported, "assign the columns of {target} one by one");
                return Err(self.in_table(cause));
            };
            let (column, path) = self.destination(name, may_add)?;
            let whole: Vec<_> =
                [&column.name].into_iter().chain(&path).map(|part| part.to_lowercase()).collect();
            if assigned.iter().any(|other| other.starts_with(&whole) || whole.starts_with(other)) {
                return Err(self.in_table(error!(InvalidInput, "{name} is given a value twice")));
            }
            assigned.push(whole);
            let earlier = columns.iter().position(|(name, _)| *name == column.name);
            let base = earlier.map_or_else(|| column.clone().into(), |at| columns.remove(at).1);
            let value = match path.is_empty() {
                true => value,
                false => set_field(base, &column.name, &path, value, input.schema(), may_add)
                    .map_err(|e| self.in_table(e))?,
            };
            columns.push((column.name, value));
        }
        Ok(MergeAction::Update(columns))
    }

    async fn insert(
        &self,
        columns: Vec<ObjectName>,
        values: Vec<ast::Expr>,
    ) -> Result<MergeAction> {
        let whole = |name: &ObjectName| {
            let (column, path) = self.destination(name, self.planner.merges_schema())?;
            let cause = || error!(Unsupported, "INSERT takes whole columns, not the field {name}");
            if path.is_empty() { Ok(column) } else { Err(self.in_table(cause())) }
        };
        let columns = match columns.is_empty() {
            true => self.schema.columns(),
            false => columns.iter().map(whole).try_collect()?,
        };
        if columns.len() != values.len() {
            let (columns, values) = (columns.len(), values.len());
            let cause = error!(InvalidInput, "INSERT has {columns} columns, but {values} values");
            return Err(self.in_table(cause));
        }
        let (values, _) = self.values(When::NotMatched, values).await?;
        Ok(MergeAction::Insert(columns.into_iter().map(|column| column.name).zip(values).collect()))
    }
}
