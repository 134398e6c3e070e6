//! Giving the parts of one statement to DataFusion's SQL planner.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement as DataFusionStatement;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::ObjectName;

use crate::dml::default_function;
use crate::provider::{Table, Target};
use crate::semantics::Semantics;
use crate::settings::Settings;
use crate::sql::files::FileRelations;
use crate::sql::parse::Statement;
use crate::sql::repair::{
    FieldProbe, FoundFields, ON_FAILURE, RelationNames, Remedy, ShadowedColumns, UnnestColumns,
    UsingJoins, ValuesLists, WrittenNames, has_struct_wildcard, is_about_outer_field,
    mark_shadowed, mark_unnest, name_items, name_sorted_items, prepare_for_sql, probe_fields,
    qualify_sort_keys, quote_outer_fields, refuse_ignored, refuse_misplaced_window,
    refuse_set_field, repair,
};
use crate::sql::resolve::{Scope, open_name_or_path, open_table};
use crate::sql::syntax::{Node, table_reference, walk_datafusion};

/// A copy of the session, with the relations of one statement.
pub(crate) struct SqlPlanner {
    pub state: SessionState,
    pub scope: Arc<Scope>,
    pub semantics: Semantics,
    /// The session's zone, if it has set one. The copy always has one.
    pub session_zone: Option<String>,
    /// The table to change, if the statement must start from one version of it.
    pub pinned_target: Option<Target>,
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
        state.register_udf(Arc::new(FieldProbe::default().into()))?;
        statement.walk(&mut |mut node| {
            refuse_ignored(&node, &state)?;
            if let Node::Select(select) = &mut node {
                refuse_misplaced_window(select)?;
            }
            repair(node, &state)
        })?;
        let scope = Arc::new(Scope::resolve(statement, files, may_show_row_ids, &state).await?);
        let joins = Arc::new(UsingJoins::default());
        state.register_relation_planner(Arc::clone(&joins) as _)?;
        state.register_relation_planner(Arc::new(ValuesLists))?;
        state.register_relation_planner(Arc::clone(&scope) as _)?;
        state.register_relation_planner(Arc::new(ShadowedColumns))?;
        state.register_relation_planner(Arc::new(UnnestColumns))?;
        let semantics = match Semantics::of(state.config_options()) {
            // A zone that does not exist must not stop the statement that sets another.
            Err(_) if statement.is_setting() => Semantics::utc(),
            semantics => semantics?,
        };
        Ok(Self { state, scope, semantics, session_zone, pinned_target: None, joins })
    }

    /// The table of Weir's that has this name.
    pub(crate) async fn table(&self, name: &ObjectName) -> Result<Option<Table>> {
        let provider = open_table(table_reference(name)?, &self.state).await?;
        Ok(provider.and_then(|provider| provider.downcast_ref().cloned()))
    }

    /// The table of Weir's that has this name, or else this `'path'`.
    pub(crate) async fn target(&self, name: &ObjectName) -> Result<Option<Target>> {
        let provider = open_name_or_path(table_reference(name)?, name, &self.state).await?;
        Ok(provider.and_then(|provider| Target::of(&*provider)))
    }

    pub(crate) fn merges_schema(&self) -> bool {
        Settings::of(self.state.config_options()).merge_schema
    }

    pub(crate) async fn query(&self, query: Box<ast::Query>) -> Result<LogicalPlan> {
        self.plan(DataFusionStatement::Statement(Box::new(ast::Statement::Query(query)))).await
    }

    /// Plans a statement with DataFusion's planner, after a trial for each wildcard of a struct.
    pub(crate) async fn plan(&self, mut statement: DataFusionStatement) -> Result<LogicalPlan> {
        let relations = RelationNames::of(&mut statement)?;
        while has_struct_wildcard(&mut statement, &relations)? {
            let mut trial = statement.clone();
            probe_fields(&mut trial, &relations)?;
            match Box::pin(self.plan_once(trial, &relations)).await {
                Err(error)
                    if let Some(found) = FoundFields::of(&error)
                        && found.expand(&mut statement, &relations)? => {}
                planned => return planned,
            }
        }
        self.plan_once(statement, &relations).await
    }

    /// Names a statement's items, plans it, and checks what DataFusion has taken each name for.
    async fn plan_once(
        &self,
        mut statement: DataFusionStatement,
        relations: &RelationNames,
    ) -> Result<LogicalPlan> {
        let (mut names, mut unnests, mut has_unnest) = (WrittenNames::new(&statement), 0, false);
        let is_column = |name: &str| self.scope.names.is_column(name);
        walk_datafusion(&mut statement, &mut |node| {
            match node {
                Node::Query(query) => name_sorted_items(query, relations, &is_column)?,
                Node::Select(select) => name_items(select, HashSet::new(), relations, &is_column),
                Node::Relation(relation) => {
                    has_unnest |= matches!(relation, ast::TableFactor::UNNEST { .. });
                    mark_unnest(relation, &mut unnests)
                }
                _ => {}
            }
            Ok(())
        })?;
        walk_datafusion(&mut statement, &mut |node| {
            names.see(&node);
            match node {
                Node::Query(query) => qualify_sort_keys(query),
                Node::Select(select) => mark_shadowed(select)?,
                _ => {}
            }
            Ok(())
        })?;
        let spare = (has_unnest || names.has_inner_path()).then(|| statement.clone());
        let plan = match (self.plan_with_remedies(statement).await, spare) {
            (Err(error), Some(mut statement)) if is_about_outer_field(&error) => {
                quote_outer_fields(&mut statement, relations)?;
                Box::pin(self.plan_with_remedies(statement)).await?
            }
            (planned, _) => planned?,
        };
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
                Err(error) if FoundFields::of(&error).is_some() => return Err(error),
                planned => return planned.map_err(|error| cause.unwrap_or(error)),
            }
        }
    }
}
