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
use datafusion::sql::sqlparser::ast::{self, ObjectName, TableObject};
use datafusion::sql::sqlparser::dialect::{Dialect, dialect_from_str};
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use tokio::runtime::Handle;

use super::create::Create;
use super::functions::{HostRuntime, is_lake_function};
use super::names::Names;
use super::parser::{self, Body, Explain};
use super::table::budget;
use super::{Table, statements, syntax};
use crate::exec::joined;

/// A statement, ready to run.
enum Planned {
    Logical(LogicalPlan),
    Create(Create),
}

/// Plans a statement, and runs it if it defines something. See [`crate::sql()`].
pub(crate) async fn run(context: &SessionContext, text: &str) -> Result<DataFrame> {
    let state = context.state();
    let tokens = Tokenizer::new(&*dialect(&state)?, text).tokenize_with_location();
    let planner = SqlPlanner::try_new(state.clone(), tokens.map_err(ParserError::from)?)?;
    let mut tokens = planner.names.tokens();
    // Planning shows how the tables spell their columns. If the statement differs, it is respelt.
    let (planned, explain) = loop {
        let planned = plan(&planner, &tokens).await;
        match planner.names.tokens() {
            respelt if respelt == tokens => break planned?,
            respelt => tokens = respelt,
        }
    };
    match (planned, explain) {
        (Planned::Logical(plan), None) => context.execute_logical_plan(plan).await,
        (Planned::Logical(plan), Some(Explain { verbose, analyze })) => {
            DataFrame::new(state, plan).explain(verbose, analyze)
        }
        (Planned::Create(create), explain) => create.run(context, explain).await,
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
    parse(&mut builder.with_recursion_limit(depth.into()).build()?)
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
    let statement = parse(state, tokens, parser::parse_with_datafusion)?;
    Ok((Planned::Logical(planner.plan(statement).await?), None))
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
        let (tokens, first_use) = syntax::prepare(tokens);
        let calls_function = tokens.iter().any(|token| {
            matches!(&token.token, Token::Word(word) if is_lake_function(&word.value.to_ascii_lowercase()))
        });
        let tables =
            state.schema_for_ref("").map(|schema| schema.table_names()).unwrap_or_default();
        let lowers = std::mem::take(
            &mut state.config_mut().options_mut().sql_parser.enable_ident_normalization,
        );
        let names = Arc::new(Names::new(tokens, first_use, &tables, lowers));
        state.register_relation_planner(Arc::clone(&names) as _)?;
        state.config_mut().set_extension(Arc::new(HostRuntime(Handle::current())));
        Ok(Self { state, names, calls_function })
    }

    /// The table of Weir's that has this name, brought up to date with its log.
    pub(super) async fn table(&self, name: TableReference) -> Result<Option<Table>> {
        let provider = match self.state.schema_for_ref(name.clone()) {
            Ok(schema) if schema.table_exist(name.table()) => schema.table(name.table()).await?,
            _ => None,
        };
        let table = provider.and_then(|provider| provider.downcast_ref::<Table>().cloned());
        if let Some(table) = &table {
            // A statement that needs a table that cannot be read will say so. DROP does not.
            let _ = table.log.latest(&budget(&self.state)).await;
        }
        Ok(table)
    }

    /// Like [`Self::table`], for the table that the statement writes to.
    pub(super) async fn target(&self, name: &ObjectName) -> Result<Option<Table>> {
        let table = self.table(object_name_to_table_reference(name.clone(), false)?).await?;
        table.iter().for_each(|table| self.names.insist_on(table.schema().fields()));
        Ok(table)
    }

    pub(super) async fn plan(&self, mut statement: Statement) -> Result<LogicalPlan> {
        syntax::repair(&mut statement);
        if let Statement::Statement(statement) = &statement
            && let ast::Statement::Insert(ast::Insert {
                table: TableObject::TableName(name), ..
            }) = &**statement
        {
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
