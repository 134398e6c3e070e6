//! Running one statement of Weir's SQL, which is DataFusion's and a few statements more.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{ParamValues, internal_err};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan, LogicalPlanBuilder};
use datafusion::prelude::{DataFrame, SessionContext};
use futures::future::BoxFuture;

use super::files::{FileRelations, Restart, blame, calls_for_restart, with_retry};
use super::parse::{Explain, Statement, not_a_write};
use super::plan::{Planned, SqlPlanner, intercept_ddl, pipes};
use super::repair::analyze_statement;
use super::resolve::{Scope, explain_unknown_name};
use crate::catalog::{StoredViewContext, in_statement};
use crate::error::bail;
use crate::provider::StatementSnapshots;
use crate::settings::Settings;

/// A statement's text, and the session that it is planned in.
#[derive(Clone)]
struct SqlText {
    text: Arc<str>,
    parameters: Option<Arc<ParamValues>>,
    parse: Parse,
    state: SessionState,
}

type Parse = fn(&str, Option<&ParamValues>, &SessionState) -> Result<Statement>;

/// A planned statement, the `EXPLAIN` before it, and the relations that it reads.
type Prepared = (Planned, Option<Explain>, Arc<Scope>);

/// Plans a statement, and runs it if it defines something. See [`crate::sql()`].
pub(crate) async fn run(
    context: &SessionContext,
    text: &str,
    parameters: Option<ParamValues>,
) -> Result<DataFrame> {
    run_parsed_by(Statement::parse, context, text, parameters).await
}

/// Plans a write whose result has the columns of `report`. Any other statement is refused unrun.
pub(crate) async fn plan_write(
    context: &SessionContext,
    text: &str,
    parameters: Option<ParamValues>,
    report: &Schema,
) -> Result<DataFrame> {
    let frame = run_parsed_by(Statement::parse_write, context, text, parameters).await?;
    let names = frame.schema().fields().iter().map(|field| field.name());
    let is_write = names.eq(report.fields().iter().map(|field| field.name()));
    is_write.then_some(frame).ok_or_else(not_a_write)
}

async fn run_parsed_by(
    parse: Parse,
    context: &SessionContext,
    text: &str,
    parameters: Option<ParamValues>,
) -> Result<DataFrame> {
    let parameters = parameters.map(Arc::new);
    let sql = SqlText { parameters, ..SqlText::new(text, parse, context.state()) };
    match sql.run(FileRelations::new(), context).await {
        Err(error) => Err(explain_unknown_name(error, text, &context.state()).await),
        frame => frame,
    }
}

#[cfg(any(test, fuzzing))]
pub(crate) async fn plan_text(state: SessionState, text: &str) -> Result<Planned> {
    Ok(SqlText::new(text, Statement::parse, state).plan(FileRelations::new(), true).await?.0)
}

/// Plans the query of a view that is kept in a warehouse.
pub(crate) async fn plan_stored_query(state: &mut SessionState, text: &str) -> Result<LogicalPlan> {
    make_strict(state);
    let sql = SqlText::new(text, Statement::parse_query, state.clone());
    let (planned, _, scope) = sql.plan(FileRelations::new(), true).await?;
    match (planned, &scope.temporary) {
        (_, Some(name)) => Err(StoredViewContext::refuse_temporary(name)),
        (Planned::Logical(query), _)
            if !matches!(query, LogicalPlan::Ddl(_) | LogicalPlan::Dml(_)) =>
        {
            Ok(query)
        }
        _ => bail!(InvalidInput, "a view must be a query"),
    }
}

/// Gives the statement Weir's semantics, even if it names none of Weir's tables.
fn make_strict(state: &mut SessionState) {
    Settings::change(state.config_mut().options_mut(), |settings| {
        (settings.strict_all_queries, settings.is_parsed_by_weir.0) = (true, true);
    });
}

impl SqlText {
    fn new(text: &str, parse: Parse, mut state: SessionState) -> Self {
        state.config_mut().set_extension(Arc::new(StatementSnapshots::default()));
        make_strict(&mut state);
        Self { text: text.into(), parameters: None, parse, state }
    }

    /// Parses, resolves and plans the statement. It starts again if it cannot run from samples of
    /// its files, or if row ids may have made it fail.
    fn plan(
        &self,
        files: FileRelations,
        may_show_row_ids: bool,
    ) -> BoxFuture<'_, Result<Prepared>> {
        Box::pin(in_statement(async move {
            let mut statement = (self.parse)(&self.text, self.parameters.as_deref(), &self.state)?;
            // Views are planned inside one another, so each level must take little of the stack.
            let planner =
                SqlPlanner::try_new(&mut statement, files, may_show_row_ids, self.state.clone());
            let (planner, explain) = (Box::pin(planner).await?, statement.explain);
            let Scope { files, row_ids, .. } = &*planner.scope;
            let allows_samples = |planned: &Planned| match (explain, planned) {
                (Some(explain), _) => !explain.analyze,
                (_, Planned::Logical(query)) => files.allow_samples(Some(query), &planner.state),
                _ => files.allow_samples(None, &planner.state),
            };
            match planner.statement(statement).await.map_err(|error| row_ids.explain(error)) {
                planned if files.is_sampled() && !planned.as_ref().is_ok_and(allows_samples) => {
                    self.plan(files.again(false), may_show_row_ids).await
                }
                Err(error) if row_ids.may_be_ambiguous() => {
                    self.plan(files.again(true), false).await.map_err(|_| error)
                }
                planned => Ok((planned?, explain, Arc::clone(&planner.scope))),
            }
        }))
    }

    async fn run(&self, files: FileRelations, context: &SessionContext) -> Result<DataFrame> {
        let (planned, explain, scope) = self.plan(files, true).await?;
        let frame = |plan| DataFrame::new(self.state.clone(), plan);
        match (planned, explain) {
            (Planned::Logical(plan), None) => return self.execute(plan, scope, context).await,
            (Planned::Logical(plan), Some(Explain { verbose, analyze })) => {
                return frame(plan).explain(verbose, analyze);
            }
            (Planned::Create(create), _) => {
                return match (create.run(context, explain).await, scope.files.uses()) {
                    (Err(error), Some(_))
                        if scope.files.is_sampled() && calls_for_restart(&error) =>
                    {
                        Box::pin(self.run(scope.files.again(false), context)).await
                    }
                    (Err(error), Some(uses)) => Err(blame(error, &uses, &self.state).await),
                    (created, _) => created,
                };
            }
            (Planned::Catalog(statement), _) => statement.run(context, &self.state).await?,
            (Planned::Commands(plans), None) => {
                for plan in plans {
                    frame(plan).collect().await?;
                }
            }
            (Planned::Commands(plans), Some(Explain { verbose, analyze })) => {
                let Ok([plan]) = <[_; 1]>::try_from(plans) else {
                    bail!(Unsupported, "EXPLAIN shows one plan, and this statement runs several");
                };
                return frame(plan).explain(verbose, analyze);
            }
        }
        Ok(frame(LogicalPlanBuilder::empty(false).build()?))
    }

    /// Hands a plan to the session, which runs it at once if it defines something.
    async fn execute(
        &self,
        mut plan: LogicalPlan,
        scope: Arc<Scope>,
        context: &SessionContext,
    ) -> Result<DataFrame> {
        if let LogicalPlan::Ddl(DdlStatement::CreateExternalTable(table)) = &plan {
            pipes::check_definition(table)?;
        }
        if let LogicalPlan::Ddl(statement) = &plan
            && intercept_ddl(statement, &self.state).await?
        {
            plan = LogicalPlanBuilder::empty(false).build()?;
        }
        let plan = self.analyze(plan, scope)?;
        let (mut state, plan) = context.execute_logical_plan(plan).await?.into_parts();
        make_strict(&mut state);
        if let Some(snapshots) = self.state.config().get_extension::<StatementSnapshots>() {
            state.config_mut().set_extension(snapshots);
        }
        Ok(DataFrame::new(state, plan))
    }

    /// Analyzes a plan. One that may fail on a value of its files is wrapped by [`with_retry`].
    fn analyze(&self, plan: LogicalPlan, scope: Arc<Scope>) -> Result<LogicalPlan> {
        let (write, query) = (scope.files.uses(), scope.files.uses_of_query(&plan)?);
        let restart = (write.is_some() && scope.files.is_sampled()).then(|| self.restart(scope));
        let plan = analyze_statement(plan, &self.state)?;
        match write.or(query) {
            Some(uses) => with_retry(plan, uses, restart),
            None => Ok(plan),
        }
    }

    /// Plans a write again, with the types of its files taken from every value, not a sample.
    fn restart(&self, scope: Arc<Scope>) -> Restart {
        let sql = Arc::new(self.clone());
        Arc::new(move || {
            let (sql, files) = (Arc::clone(&sql), scope.files.again(false));
            Box::pin(async move {
                match sql.plan(files, true).await? {
                    (Planned::Logical(write), _, scope) => sql.analyze(write, scope),
                    _ => internal_err!("a write was planned again as another statement"),
                }
            })
        })
    }
}
