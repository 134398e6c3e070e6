//! Running one statement of Weir's SQL, which is DataFusion's and a few statements more.

use std::sync::Arc;

use datafusion::common::{internal_err, plan_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, LogicalPlan, LogicalPlanBuilder, Prepare, Statement};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::{DFParser, DFParserBuilder};
use datafusion::sql::sqlparser::dialect::{Dialect, dialect_from_str};
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::files;
use super::parse::{Body, Explain, size, statement, syntax};
use super::plan::{
    CatalogStatement, Create, SqlPlanner, changes, insert, pipes, stores, take_over,
};
use super::repair::statement_types;
use super::resolve::suggest;
use crate::catalog::{StoredViewContext, in_statement};
use crate::error::{Error, bail};
use crate::provider::{StatementSnapshots, budget};
use crate::settings::Settings;

/// A statement, ready to run.
pub(crate) enum Planned {
    Logical(LogicalPlan),
    Create(Box<Create>),
    Catalog(Box<CatalogStatement>),
    /// Plans that define something, and so run at once, one after another.
    Commands(Vec<LogicalPlan>),
}

/// Plans a statement, and runs it if it defines something. See [`crate::sql()`].
pub(crate) async fn run(context: &SessionContext, text: &str) -> Result<DataFrame> {
    match plan_and_define(context, text).await {
        Err(error) => Err(suggest(error, &context.state()).await),
        frame => frame,
    }
}

async fn plan_and_define(context: &SessionContext, text: &str) -> Result<DataFrame> {
    let (mut state, looks) = (context.state(), Arc::new(StatementSnapshots::default()));
    state.config_mut().set_extension(Arc::clone(&looks));
    make_strict(&mut state);
    let planner = planner_for(&state, text).await?;
    match in_statement(plan_statement(&planner)).await? {
        (Planned::Logical(mut plan), None) => {
            if planner.files.is_write() {
                plan = files::with_retry(plan, planner)?;
            }
            if let LogicalPlan::Ddl(DdlStatement::CreateExternalTable(table)) = &plan {
                pipes::check_definition(table)?;
            }
            if let LogicalPlan::Ddl(statement) = &plan
                && take_over(statement, &state).await?
            {
                plan = LogicalPlanBuilder::empty(false).build()?;
            }
            let plan = statement_types::settle(plan, &state)?;
            let (mut state, plan) = context.execute_logical_plan(plan).await?.into_parts();
            make_strict(&mut state);
            state.config_mut().set_extension(looks);
            Ok(DataFrame::new(state, plan))
        }
        (Planned::Catalog(statement), _) => {
            statement.run(context, &state).await?;
            Ok(DataFrame::new(state, LogicalPlanBuilder::empty(false).build()?))
        }
        (Planned::Commands(plans), None) => {
            for plan in plans {
                DataFrame::new(state.clone(), plan).collect().await?;
            }
            Ok(DataFrame::new(state, LogicalPlanBuilder::empty(false).build()?))
        }
        (Planned::Commands(plans), Some(Explain { verbose, analyze })) => {
            let Ok([plan]) = <[_; 1]>::try_from(plans) else {
                bail!(Unsupported, "EXPLAIN shows one plan, and this statement runs several");
            };
            DataFrame::new(state, plan).explain(verbose, analyze)
        }
        (Planned::Logical(plan), Some(Explain { verbose, analyze })) => {
            DataFrame::new(state, plan).explain(verbose, analyze)
        }
        (Planned::Create(create), None) if planner.files.is_write() => {
            let (mut planned, mut is_sampled) =
                (Planned::Create(create), planner.files.is_sampled());
            while let Planned::Create(create) = planned {
                planned = match create.run(context, None).await {
                    Err(error) => {
                        files::plan_again(&planner, std::mem::take(&mut is_sampled), error).await?
                    }
                    done => return done,
                };
            }
            internal_err!("CREATE TABLE was planned again as another statement")
        }
        (Planned::Create(create), explain) => create.run(context, explain).await,
    }
}

/// Every statement of Weir's SQL has Weir's meaning, whatever tables it names.
fn make_strict(state: &mut SessionState) {
    Settings::change(state.config_mut().options_mut(), |settings| {
        (settings.strict_all_queries, settings.is_parsed_by_weir.0) = (true, true);
    });
}

#[cfg(any(test, fuzzing))]
pub(crate) async fn plan_text(
    state: &SessionState,
    text: &str,
) -> Result<(Planned, Option<Explain>)> {
    in_statement(async { plan_statement(&planner_for(state, text).await?).await }).await
}

/// Plans the query of a view that is kept in a warehouse.
pub(crate) async fn plan_stored_query(state: &mut SessionState, text: &str) -> Result<LogicalPlan> {
    make_strict(state);
    state.config_mut().set_extension(Arc::new(StatementSnapshots::default()));
    let planner = planner_for(state, text).await?;
    parse(state, &planner.names.tokens(), |parser| Ok(parser.parser.parse_query()?))?;
    let (Planned::Logical(query), None) = plan_statement(&planner).await? else {
        bail!(InvalidInput, "a view must be a query");
    };
    if matches!(query, LogicalPlan::Ddl(_) | LogicalPlan::Dml(_)) {
        bail!(InvalidInput, "a view must be a query");
    } else if let Some(name) = planner.temporary_name() {
        return Err(StoredViewContext::refuse_temporary(name));
    }
    Ok(query)
}

async fn planner_for(state: &SessionState, text: &str) -> Result<SqlPlanner> {
    size::admit(text, &budget(state))?;
    let tokens = Tokenizer::new(&*dialect(state)?, text).tokenize_with_location();
    SqlPlanner::try_new(state.clone(), text, tokens.map_err(ParserError::from)?).await
}

/// Plans from samples of the statement's files where those will do, or else from every value.
pub(super) async fn plan_statement(planner: &SqlPlanner) -> Result<(Planned, Option<Explain>)> {
    // Views are planned inside one another, so each level must take little of the stack.
    let planned = Box::pin(plan_with_row_ids(planner)).await;
    let is_settled = |(planned, explain): &(Planned, Option<Explain>)| match explain {
        Some(explain) => !explain.analyze,
        None => planner.files.allows_samples(planned, &planner.state),
    };
    if !planner.files.is_sampled() || planned.as_ref().is_ok_and(is_settled) {
        return planned;
    }
    Box::pin(planner.files.survey_all(planner)).await?;
    Box::pin(plan_with_row_ids(planner)).await
}

async fn plan_with_row_ids(planner: &SqlPlanner) -> Result<(Planned, Option<Explain>)> {
    let row_ids = &planner.names.row_ids;
    match plan_until_settled(planner).await.map_err(|error| row_ids.explain(error)) {
        Err(error) if row_ids.give_up() => plan_until_settled(planner).await.map_err(|_| error),
        planned => planned,
    }
}

/// Planning shows how the tables spell their columns, and which have hidden ones, and which files it
/// reads. If that changes the statement, it is planned again.
async fn plan_until_settled(planner: &SqlPlanner) -> Result<(Planned, Option<Explain>)> {
    let SqlPlanner { names, files, joins, .. } = planner;
    let known = || (names.tokens(), names.row_ids.count(), files.revision(), joins.revision());
    let mut before = known();
    loop {
        let planned = plan(planner, &before.0).await;
        if planned.is_err() {
            Box::pin(planner.files.find_wanted(planner)).await?;
        }
        match known() {
            after if after == before => return planned,
            after => before = after,
        }
    }
}

fn dialect(state: &SessionState) -> Result<Box<dyn Dialect>> {
    let name = &state.config_options().sql_parser.dialect;
    dialect_from_str(name).ok_or_else(|| plan_datafusion_err!("there is no SQL dialect '{name}'"))
}

fn parse<T>(
    state: &SessionState,
    tokens: &[TokenWithSpan],
    parse: impl FnOnce(&mut DFParser) -> Result<T>,
) -> Result<T> {
    let dialect = dialect(state)?;
    let builder = DFParserBuilder::new(tokens.to_vec()).with_dialect(&*dialect);
    let depth = state.config_options().sql_parser.recursion_limit;
    let parsed = parse(&mut builder.with_recursion_limit(depth.into()).build()?);
    parsed.map_err(|error| stores::hide_options(error, tokens))
}

async fn plan(
    planner: &SqlPlanner,
    tokens: &[TokenWithSpan],
) -> Result<(Planned, Option<Explain>)> {
    // DataFusion's own plan of an INSERT is needed only to take parameters.
    let has_parameters = tokens.iter().any(|token| matches!(token.token, Token::Placeholder(_)));
    let every_insert = !has_parameters || planner.merges_schema() || !planner.files.is_empty();
    if let Some(planned) = plan_own(planner, tokens, every_insert).await? {
        return Ok(planned);
    }
    let mut statement = parse(&planner.state, tokens, statement::parse_with_datafusion)?;
    stores::connect(&mut statement, &planner.state)?;
    let is_insert = syntax::target(&statement).is_some();
    let error = match planner.plan(statement).await {
        // Declared types have become casts. Cast to an inferred type, 1.5 would equal 1.
        Ok(LogicalPlan::Statement(Statement::Prepare(prepare))) => {
            let untyped = Statement::Prepare(Prepare { fields: vec![], ..prepare });
            return Ok((Planned::Logical(LogicalPlan::Statement(untyped)), None));
        }
        Ok(plan) => return Ok((Planned::Logical(plan), None)),
        Err(error) => stores::hide_options(error, tokens),
    };
    // If an INSERT's columns do not match the table's, Weir can say how.
    match is_insert {
        true => Err(plan_own(planner, tokens, true)
            .await
            .err()
            .filter(|own| Error::find(own).is_some())
            .unwrap_or(error)),
        false => Err(error),
    }
}

/// Plans a statement of Weir's, unless it turns out to be DataFusion's.
async fn plan_own(
    planner: &SqlPlanner,
    tokens: &[TokenWithSpan],
    every_insert: bool,
) -> Result<Option<(Planned, Option<Explain>)>> {
    let parsed = parse(&planner.state, tokens, |p| statement::parse(&mut p.parser, every_insert))?;
    let Some(statement::Statement { explain, with, body }) = parsed else { return Ok(None) };
    let planned = match body {
        Body::Create(create) => {
            Some(Planned::Create(Box::new(Create::plan(*create, planner).await?)))
        }
        Body::Catalog(statement) => {
            CatalogStatement::plan(*statement, planner).await?.map(Box::new).map(Planned::Catalog)
        }
        Body::Alter(alter) => Some(Planned::Commands(alter.plan(planner).await?)),
        Body::Insert(insert) => insert::plan(*insert, with, planner).await?.map(Planned::Logical),
        Body::Merge(merge) => changes::merge(*merge, with, planner).await?.map(Planned::Logical),
        Body::Rows(statement) => {
            changes::update_or_delete(*statement, with, planner).await?.map(Planned::Logical)
        }
    };
    Ok(planned.map(|planned| (planned, explain)))
}
