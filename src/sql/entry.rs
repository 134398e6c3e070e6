//! Running one statement of Weir's SQL, which is DataFusion's and a few statements more.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{TableReference, plan_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::{DFParser, DFParserBuilder, Statement};
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::ObjectName;
use datafusion::sql::sqlparser::dialect::{Dialect, dialect_from_str};
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use tokio::runtime::Handle;

use super::analyzer::check_insert;
use super::create::Create;
use super::functions::{HostRuntime, is_lake_function};
use super::names::Names;
use super::parser::{self, Body, Explain};
use super::table::budget;
use super::{Table, size, statements, stores, syntax};
use crate::exec::joined;

/// A statement, ready to run.
pub(crate) enum Planned {
    Logical(LogicalPlan),
    Create(Create),
}

/// Plans a statement, and runs it if it defines something. See [`crate::sql()`].
pub(crate) async fn run(context: &SessionContext, text: &str) -> Result<DataFrame> {
    let state = context.state();
    match plan_text(&state, text).await? {
        (Planned::Logical(plan), None) => context.execute_logical_plan(plan).await,
        (Planned::Logical(plan), Some(Explain { verbose, analyze })) => {
            DataFrame::new(state, plan).explain(verbose, analyze)
        }
        (Planned::Create(create), explain) => create.run(context, explain).await,
    }
}

pub(crate) async fn plan_text(
    state: &SessionState,
    text: &str,
) -> Result<(Planned, Option<Explain>)> {
    size::admit(text, &budget(state))?;
    let tokens = Tokenizer::new(&*dialect(state)?, text).tokenize_with_location();
    let planner = SqlPlanner::try_new(state.clone(), tokens.map_err(ParserError::from)?)?;
    let mut tokens = planner.names.tokens();
    // Planning shows how the tables spell their columns. If the statement differs, it is respelt.
    loop {
        let planned = plan(&planner, &tokens).await;
        match planner.names.tokens() {
            respelt if respelt == tokens => return planned,
            respelt => tokens = respelt,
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
    let state = &planner.state;
    if let Some(parser::Statement { explain, with, body }) =
        parse(state, tokens, |p| parser::parse(&mut p.parser))?
    {
        let planned = match body {
            Body::Create(create) => Create::plan(*create, planner).await?.map(Planned::Create),
            Body::Merge(merge) => {
                statements::merge(*merge, with, planner).await?.map(Planned::Logical)
            }
            Body::Rows(statement) => {
                statements::update_or_delete(*statement, with, planner).await?.map(Planned::Logical)
            }
        };
        if let Some(planned) = planned {
            return Ok((planned, explain));
        }
    }
    let mut statement = parse(state, tokens, parser::parse_with_datafusion)?;
    stores::connect(&mut statement, state.runtime_env())?;
    let plan =
        planner.plan(statement).await.map_err(|error| stores::hide_options(error, tokens))?;
    check_insert(&plan)?;
    Ok((Planned::Logical(plan), None))
}

/// Gives the parts of one statement to DataFusion's SQL planner.
pub(super) struct SqlPlanner {
    pub state: SessionState,
    names: Arc<Names>,
    /// Whether planning may have to wait for a table function to open its table.
    calls_function: bool,
}

impl SqlPlanner {
    fn try_new(mut state: SessionState, tokens: Vec<TokenWithSpan>) -> Result<Self> {
        let (tokens, defining) = syntax::prepare(tokens);
        let calls_function = tokens.iter().any(|token| {
            matches!(&token.token, Token::Word(word) if is_lake_function(&word.value.to_ascii_lowercase()))
        });
        let mut tables =
            state.schema_for_ref("").map(|schema| schema.table_names()).unwrap_or_default();
        let catalog = state.catalog_list().catalog(&state.config_options().catalog.default_catalog);
        tables.extend(catalog.iter().flat_map(|catalog| catalog.schema_names()));
        tables.extend(["information_schema", "tables", "columns", "views"].map(str::to_owned));
        let lowers = std::mem::take(
            &mut state.config_mut().options_mut().sql_parser.enable_ident_normalization,
        );
        let names = Arc::new(Names::new(tokens, defining, &tables, lowers));
        state.register_relation_planner(Arc::clone(&names) as _)?;
        state.config_mut().set_extension(Arc::new(HostRuntime(Handle::current())));
        Ok(Self { state, names, calls_function })
    }

    async fn provider(&self, name: TableReference) -> Result<Option<Arc<dyn TableProvider>>> {
        match self.state.schema_for_ref(name.clone()) {
            Ok(schema) if schema.table_exist(name.table()) => schema.table(name.table()).await,
            _ => Ok(None),
        }
    }

    /// The table of Weir's that has this name, brought up to date with its log.
    pub(super) async fn table(&self, name: TableReference) -> Result<Option<Table>> {
        let table = self
            .provider(name)
            .await?
            .and_then(|provider| provider.downcast_ref::<Table>().cloned());
        if let Some(table) = &table {
            // A statement that needs a table that cannot be read will say so. DROP does not.
            let _ = table.log.latest(&budget(&self.state)).await;
        }
        Ok(table)
    }

    /// Like [`Self::table`], for a table that is named outside any FROM clause.
    pub(super) async fn target(&self, name: &ObjectName) -> Result<Option<Table>> {
        let name = object_name_to_table_reference(name.clone(), false)?;
        let table = self.table(name.clone()).await?;
        if let Some(provider) = self.provider(name).await? {
            self.names.insist_on(provider.schema().fields());
        }
        Ok(table)
    }

    pub(super) async fn plan(&self, mut statement: Statement) -> Result<LogicalPlan> {
        syntax::repair(&mut statement);
        if let Some(name) = syntax::target(&statement) {
            self.target(name).await?;
        }
        for name in self.state.resolve_table_references(&statement)? {
            self.table(name).await?;
        }
        if !self.calls_function {
            return self.state.statement_to_plan(statement).await;
        }
        let (state, runtime) = (self.state.clone(), Handle::current());
        let plan = move || runtime.block_on(state.statement_to_plan(statement));
        joined(SpawnedTask::spawn_blocking(plan).await)
    }
}
