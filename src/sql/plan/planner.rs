//! Giving the parts of one statement to DataFusion's SQL planner.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement as DataFusionStatement;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::ObjectName;

use crate::dml::default_function;
use crate::provider::Table;
use crate::semantics::Semantics;
use crate::settings::Settings;
use crate::sql::files::FileRelations;
use crate::sql::parse::Statement;
use crate::sql::repair::{
    ON_FAILURE, Remedy, ShadowedColumns, UsingJoins, ValuesLists, WrittenNames, mark_shadowed,
    prepare_for_sql, qualify_sort_keys, refuse_ignored, refuse_set_field, repair,
};
use crate::sql::resolve::{Scope, open_table};
use crate::sql::syntax::{Node, table_reference, walk_datafusion};

/// A copy of the session, with the relations of one statement.
pub(crate) struct SqlPlanner {
    pub state: SessionState,
    pub scope: Arc<Scope>,
    pub semantics: Semantics,
    /// The session's zone, if it has set one. The copy always has one.
    pub session_zone: Option<String>,
    joins: Arc<UsingJoins>,
}

impl SqlPlanner {
    /// Repairs a statement, and [resolves](Scope::resolve) it.
    pub(crate) async fn try_new(
        statement: &mut Statement,
        files: FileRelations,
        may_show_row_ids: bool,
        mut state: SessionState,
    ) -> Result<Self> {
        let session_zone = state.config_options().execution.time_zone.clone();
        let options = &mut state.config_mut().options_mut().sql_parser;
        (options.enable_ident_normalization, options.collect_spans) = (false, true);
        state.register_udf(default_function())?;
        prepare_for_sql(&mut state)?;
        statement
            .walk(&mut |node| refuse_ignored(&node, &state).and_then(|()| repair(node, &state)))?;
        let scope = Arc::new(Scope::resolve(statement, files, may_show_row_ids, &state).await?);
        let joins = Arc::new(UsingJoins::default());
        state.register_relation_planner(Arc::clone(&joins) as _)?;
        state.register_relation_planner(Arc::new(ValuesLists))?;
        state.register_relation_planner(Arc::clone(&scope) as _)?;
        state.register_relation_planner(Arc::new(ShadowedColumns))?;
        let semantics = match Semantics::of(state.config_options()) {
            // A zone that does not exist must not stop the statement that sets another.
            Err(_) if statement.is_setting() => Semantics::utc(),
            semantics => semantics?,
        };
        Ok(Self { state, scope, semantics, session_zone, joins })
    }

    /// The table of Weir's that has this name.
    pub(crate) async fn table(&self, name: &ObjectName) -> Result<Option<Table>> {
        let provider = open_table(table_reference(name)?, &self.state).await?;
        Ok(provider.and_then(|provider| provider.downcast_ref().cloned()))
    }

    pub(crate) fn merges_schema(&self) -> bool {
        Settings::of(self.state.config_options()).merge_schema
    }

    pub(crate) async fn query(&self, query: Box<ast::Query>) -> Result<LogicalPlan> {
        self.plan(DataFusionStatement::Statement(Box::new(ast::Statement::Query(query)))).await
    }

    /// Plans a statement with DataFusion's planner, and checks what it has taken each name for.
    pub(crate) async fn plan(&self, mut statement: DataFusionStatement) -> Result<LogicalPlan> {
        let mut names = WrittenNames::new(&statement);
        walk_datafusion(&mut statement, &mut |node| {
            names.see(&node);
            match node {
                Node::Query(query) => qualify_sort_keys(query),
                Node::Select(select) => mark_shadowed(select)?,
                _ => {}
            }
            Ok(())
        })?;
        let plan = self.plan_with_remedies(statement).await?;
        names.check(&plan).map(|()| plan)
    }

    /// Runs DataFusion's planner, and again only if it shows the columns of a
    /// [join that merges some](UsingJoins), or fails in a way that has a [`Remedy`].
    async fn plan_with_remedies(&self, mut statement: DataFusionStatement) -> Result<LogicalPlan> {
        let (mut has_using, mut remedies) = (false, ON_FAILURE.each_ref().map(|own| (own, false)));
        walk_datafusion(&mut statement, &mut |node| {
            has_using |= UsingJoins::is_in(&node);
            match node {
                Node::Statement(statement) => refuse_set_field(statement)?,
                Node::Select(select) => self.scope.row_ids.hide(select)?,
                Node::Expr(expr) => remedies
                    .iter_mut()
                    .for_each(|(own, may_help)| *may_help |= (own.is_suspect)(expr)),
                _ => {}
            }
            Ok(())
        })?;
        let mut remedies: Vec<&Remedy> =
            remedies.into_iter().filter(|own| own.1).map(|own| own.0).collect();
        if !has_using && remedies.is_empty() {
            return self.state.statement_to_plan(statement).await;
        }
        let mut cause = None;
        loop {
            let (known, mut attempt) = (self.joins.revision(), statement.clone());
            self.joins.respell(&mut attempt)?;
            match self.state.statement_to_plan(attempt).await {
                _ if self.joins.revision() > known => {}
                Err(error)
                    if let Some(at) = remedies.iter().position(|own| (own.is_needed)(&error)) =>
                {
                    let remedy = remedies.remove(at);
                    remedy.apply_to(&mut statement)?;
                    cause = cause.or(remedy.obscures_errors.then_some(error));
                }
                planned => return planned.map_err(|error| cause.unwrap_or(error)),
            }
        }
    }
}
