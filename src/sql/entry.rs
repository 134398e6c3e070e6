//! Running one statement of Weir's SQL, which is DataFusion's and a few statements more.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{ParamValues, internal_err};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan, LogicalPlanBuilder};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, Query};
use futures::future::{BoxFuture, OptionFuture};

use super::arguments::{put_values, take_subqueries};
use super::files::{FileRelations, Restart, blame, calls_for_restart, with_retry};
use super::functions::open_target;
use super::messages::reword;
use super::parse::{Body, Explain, Statement, not_a_write, table_argument};
use super::plan::{Planned, SqlPlanner, intercept_ddl, pipes};
use super::repair::analyze_statement;
use super::resolve::{Scope, explain_unknown_name};
use super::syntax::target;
use crate::catalog::{StoredViewContext, in_statement};
use crate::error::bail;
use crate::provider::{StatementSnapshots, Target};
use crate::settings::Settings;

/// A statement's text, and the session that it is planned in.
#[derive(Clone)]
struct SqlText {
    /// Gives a new syntax tree for each attempt at planning.
    parse: Arc<ParseAgain>,
    state: SessionState,
}

type ParseAgain = dyn Fn(&SessionState) -> Result<Statement> + Send + Sync;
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
    let sql = SqlText::new(text, parameters, parse, context.state());
    match sql.run(FileRelations::new(), context).await {
        Err(mut error) => {
            reword(&mut error, &sql.state);
            Err(explain_unknown_name(error, text, &context.state()).await)
        }
        frame => frame,
    }
}

/// Parses a statement, and nothing more. If it changes how SQL is parsed, it is run in `context`.
pub(crate) async fn check_syntax(
    context: &SessionContext,
    text: &str,
    parameters: Option<ParamValues>,
) -> Result<()> {
    let state = context.state();
    match Statement::parse(text, parameters.as_ref(), &state) {
        Ok(statement) if statement.changes_parser() => {
            run(context, text, parameters).await.map(drop)
        }
        Ok(_) => Ok(()),
        Err(mut error) => {
            reword(&mut error, &state);
            Err(explain_unknown_name(error, text, &state).await)
        }
    }
}

#[cfg(any(test, fuzzing))]
pub(crate) async fn plan_text(state: SessionState, text: &str) -> Result<Planned> {
    Ok(SqlText::new(text, None, Statement::parse, state).plan(FileRelations::new(), true).await?.0)
}

/// Plans the query of a view that is kept in a warehouse.
pub(crate) async fn plan_stored_query(state: &mut SessionState, text: &str) -> Result<LogicalPlan> {
    make_strict(state);
    let sql = SqlText::new(text, None, Statement::parse_query, state.clone());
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
    fn new(
        text: &str,
        parameters: Option<ParamValues>,
        parse: Parse,
        mut state: SessionState,
    ) -> Self {
        state.config_mut().set_extension(Arc::new(StatementSnapshots::default()));
        make_strict(&mut state);
        let text = text.to_owned();
        Self { parse: Arc::new(move |state| parse(&text, parameters.as_ref(), state)), state }
    }

    /// Runs the subqueries that stand for constants, and puts their values in their places.
    ///
    /// They may read the table that the statement changes, as for its application versions. So this
    /// returns that table as it was before they ran, and a commit since then is a race like any other.
    async fn run_subquery_arguments(
        &self,
        statement: &mut Statement,
    ) -> Result<Option<Result<Target>>> {
        let queries = take_subqueries(statement, &self.state)?;
        if queries.is_empty() {
            return Ok(None);
        }
        let target = match &statement.body {
            Body::Change(change) => target(&change.statement).map(table_argument),
            _ => None,
        };
        let target =
            OptionFuture::from(target.as_ref().map(|name| open_target(&self.state, name))).await;
        let target = target.map(|opened| opened.map(Target::fixed));
        let mut values = vec![];
        for query in queries {
            values.push(self.value_of(query).await?);
        }
        put_values(statement, values).map(|()| target)
    }

    async fn value_of(&self, query: Query) -> Result<ScalarValue> {
        let (body, mut state) =
            (Body::from(ast::Statement::Query(Box::new(query))), self.state.clone());
        Settings::change(state.config_mut().options_mut(), |settings| settings.read_only.0 = true);
        let sql = Self {
            parse: Arc::new(move |_| Ok(Statement { explain: None, body: body.clone() })),
            state,
        };
        let (Planned::Logical(query), _, scope) = sql.plan(FileRelations::new(), true).await?
        else {
            return internal_err!("a query was planned as another statement");
        };
        let rows =
            DataFrame::new(sql.state.clone(), sql.analyze(query, scope)?).limit(0, Some(2))?;
        let is_one_column = rows.schema().fields().len() == 1;
        let rows = rows.collect().await?;
        match Vec::from_iter(rows.iter().filter(|own| own.num_rows() > 0))[..] {
            [] if is_one_column => Ok(ScalarValue::Null),
            [only] if is_one_column && only.num_rows() == 1 => {
                ScalarValue::try_from_array(only.column(0), 0)
            }
            _ => bail!(
                InvalidInput,
                "a subquery that stands for a value must have one column, and at most one row"
            ),
        }
    }

    /// Parses, resolves and plans the statement. It starts again if it cannot run from samples of
    /// its files, or if row ids may have made it fail.
    fn plan(
        &self,
        files: FileRelations,
        may_show_row_ids: bool,
    ) -> BoxFuture<'_, Result<Prepared>> {
        Box::pin(in_statement(async move {
            let mut statement = (self.parse)(&self.state)?;
            let pinned_target = Box::pin(self.run_subquery_arguments(&mut statement)).await?;
            // Views are planned inside one another, so each level must take little of the stack.
            let planner =
                SqlPlanner::try_new(&mut statement, files, may_show_row_ids, self.state.clone());
            let (mut planner, explain) = (Box::pin(planner).await?, statement.explain);
            planner.pinned_target =
                pinned_target.filter(|_| planner.scope.target.is_some()).transpose()?;
            let Scope { files, row_ids, .. } = &*planner.scope;
            let allows_samples = |planned: &Planned| match (explain, planned) {
                (Some(explain), _) => !explain.analyze,
                (_, Planned::Description(_)) => true,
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
            (Planned::Description(rows), None) => return Ok(frame(rows)),
            (
                Planned::Logical(plan) | Planned::Description(plan),
                Some(Explain { verbose, analyze }),
            ) => {
                return frame(plan).explain(verbose, analyze);
            }
            (Planned::Create(create), _) => {
                return self
                    .after_creation(create.run(context, explain).await, &scope, context)
                    .await;
            }
            (Planned::CreateIceberg(_) | Planned::Iceberg(_), Some(_)) => {
                bail!(
                    Unsupported,
                    "Weir does not implement EXPLAIN of a statement that defines something in an Iceberg catalog"
                )
            }
            (Planned::CreateIceberg(create), None) => {
                let created = create.run(&context.state()).await;
                let nothing =
                    created.and_then(|()| LogicalPlanBuilder::empty(false).build()).map(frame);
                return self.after_creation(nothing, &scope, context).await;
            }
            (Planned::Iceberg(command), None) => command.run(&self.state).await?,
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

    /// Runs a `CREATE TABLE … AS` again if samples of its files misled it, or blames their line.
    async fn after_creation(
        &self,
        created: Result<DataFrame>,
        scope: &Scope,
        context: &SessionContext,
    ) -> Result<DataFrame> {
        match (created, scope.files.uses()) {
            (Err(error), Some(_)) if scope.files.is_sampled() && calls_for_restart(&error) => {
                Box::pin(self.run(scope.files.again(false), context)).await
            }
            (Err(error), Some(uses)) => Err(blame(error, &uses, &self.state).await),
            (created, _) => created,
        }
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
