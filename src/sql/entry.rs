//! Running one statement of Weir's SQL, which is DataFusion's and a few statements more.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{TableReference, plan_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::{DFParser, DFParserBuilder, Statement};
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{self, ObjectName};
use datafusion::sql::sqlparser::dialect::{Dialect, dialect_from_str};
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use tokio::runtime::Handle;

use super::analyzer::check_insert;
use super::create::Create;
use super::functions::{HostRuntime, is_lake_function};
use super::looks::Looks;
use super::names::Names;
use super::parser::{self, Body, Explain};
use super::table::budget;
use super::{Table, insert, size, statements, stores, syntax};
use crate::dml::default_function;
use crate::error::Error;
use crate::exec::joined;
use crate::settings::Settings;

/// A statement, ready to run.
pub(crate) enum Planned {
    Logical(LogicalPlan),
    Create(Box<Create>),
    /// A plan that defines something, and so runs at once.
    Command(LogicalPlan),
}

/// Plans a statement, and runs it if it defines something. See [`crate::sql()`].
pub(crate) async fn run(context: &SessionContext, text: &str) -> Result<DataFrame> {
    let (mut state, looks) = (context.state(), Arc::new(Looks::default()));
    state.config_mut().set_extension(Arc::clone(&looks));
    match plan_text(&state, text).await? {
        (Planned::Logical(plan), None) => {
            let (mut state, plan) = context.execute_logical_plan(plan).await?.into_parts();
            state.config_mut().set_extension(looks);
            Ok(DataFrame::new(state, plan))
        }
        (Planned::Command(plan), None) => {
            DataFrame::new(state.clone(), plan).collect().await?;
            Ok(DataFrame::new(state, LogicalPlanBuilder::empty(false).build()?))
        }
        (Planned::Logical(plan) | Planned::Command(plan), Some(Explain { verbose, analyze })) => {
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
    let row_ids = &planner.names.row_ids;
    match plan_until_settled(&planner).await.map_err(|error| row_ids.explain(error)) {
        Err(error) if row_ids.give_up() => plan_until_settled(&planner).await.map_err(|_| error),
        planned => planned,
    }
}

/// Planning shows how the tables spell their columns, and which have hidden ones. If that changes
/// the statement, it is planned again.
async fn plan_until_settled(planner: &SqlPlanner) -> Result<(Planned, Option<Explain>)> {
    let known = || (planner.names.tokens(), planner.names.row_ids.count());
    let mut before = known();
    loop {
        let planned = plan(planner, &before.0).await;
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
    if let Some(planned) = plan_own(planner, tokens, planner.merges_schema()).await? {
        return Ok(planned);
    }
    let mut statement = parse(&planner.state, tokens, parser::parse_with_datafusion)?;
    stores::connect(&mut statement, planner.state.runtime_env())?;
    let is_insert = syntax::target(&statement).is_some();
    let error = match planner.plan(statement).await {
        Ok(plan) => return check_insert(&plan).map(|()| (Planned::Logical(plan), None)),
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
    let parsed = parse(&planner.state, tokens, |p| parser::parse(&mut p.parser, every_insert))?;
    let Some(parser::Statement { explain, with, body }) = parsed else { return Ok(None) };
    let planned = match body {
        Body::Create(create) => {
            Create::plan(*create, planner).await?.map(|create| Planned::Create(Box::new(create)))
        }
        Body::Alter(alter) => Some(Planned::Command(alter.plan(planner).await?)),
        Body::Insert(insert) => insert::plan(*insert, with, planner).await?.map(Planned::Logical),
        Body::Merge(merge) => statements::merge(*merge, with, planner).await?.map(Planned::Logical),
        Body::Rows(statement) => {
            statements::update_or_delete(*statement, with, planner).await?.map(Planned::Logical)
        }
    };
    Ok(planned.map(|planned| (planned, explain)))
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
        let (tokens, defining) = syntax::prepare(tokens)?;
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
        state.register_udf(default_function())?;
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
            let looks = self.state.config().get_extension::<Looks>().unwrap_or_default();
            let _ = looks.refresh(&table.log, &budget(&self.state)).await;
        }
        Ok(table)
    }

    /// Like [`Self::table`], for a table that is named outside any FROM clause.
    pub(super) async fn target(&self, name: &ObjectName) -> Result<Option<Table>> {
        let name = object_name_to_table_reference(name.clone(), false)?;
        let table = self.table(name.clone()).await?;
        table.iter().for_each(|table| self.names.row_ids.note_target(table));
        if let Some(provider) = self.provider(name).await? {
            self.names.insist_on(provider.schema().fields());
        }
        Ok(table)
    }

    pub(super) fn merges_schema(&self) -> bool {
        Settings::of(self.state.config_options()).merge_schema
    }

    pub(super) async fn query(&self, query: Box<ast::Query>) -> Result<LogicalPlan> {
        self.plan(Statement::Statement(Box::new(ast::Statement::Query(query)))).await
    }

    async fn plan(&self, mut statement: Statement) -> Result<LogicalPlan> {
        syntax::repair(&mut statement);
        self.names.row_ids.hide(&mut statement)?;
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
