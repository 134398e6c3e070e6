//! Running one statement of Weir's SQL, which is DataFusion's and a few statements more.

use std::sync::Arc;

use datafusion::common::plan_datafusion_err;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::{DFParser, DFParserBuilder, Statement};
use datafusion::sql::sqlparser::dialect::{Dialect, dialect_from_str};
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use tokio::runtime::Handle;

use super::create::Create;
use super::functions::{HostRuntime, is_lake_function};
use super::names::Spelling;
use super::parser::{self, Body, Explain};
use super::table::budget;
use super::{Table, statements};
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
    let mut spelling = Spelling::new(tokens.map_err(ParserError::from)?);
    let (planned, explain) = loop {
        match plan(&state, &spelling.tokens).await {
            Err(error) if spelling.correct(&error, &state) => {}
            planned => break planned?,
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
    state: &SessionState,
    tokens: &[TokenWithSpan],
) -> Result<(Planned, Option<Explain>)> {
    let calls_function = tokens.iter().any(|token| {
        matches!(&token.token, Token::Word(word) if is_lake_function(&word.value.to_ascii_lowercase()))
    });
    let planner = SqlPlanner { state, calls_function };
    if let Some(parser::Statement { explain, body }) =
        parse(state, tokens, |p| parser::parse(&mut p.parser))?
    {
        let planned = match body {
            Body::Create(create) => Some(Planned::Create(Create::plan(*create, &planner).await?)),
            Body::Merge(merge) => statements::merge(*merge, &planner).await?.map(Planned::Logical),
            Body::Rows(statement) => {
                statements::update_or_delete(*statement, &planner).await?.map(Planned::Logical)
            }
        };
        if let Some(planned) = planned {
            return Ok((planned, explain));
        }
    }
    let statement = parse(state, tokens, parser::parse_with_datafusion)?;
    Ok((Planned::Logical(planner.plan(statement).await?), None))
}

/// Gives statements to DataFusion's SQL planner.
pub(super) struct SqlPlanner<'a> {
    pub state: &'a SessionState,
    /// Whether planning may have to wait for a table function to open its table.
    calls_function: bool,
}

impl SqlPlanner<'_> {
    pub(crate) async fn plan(&self, statement: Statement) -> Result<LogicalPlan> {
        // Plan against each table's present schema, rather than the one that was last seen.
        for name in self.state.resolve_table_references(&statement)? {
            if let Ok(schema) = self.state.schema_for_ref(name.clone())
                && schema.table_exist(name.table())
                && let Some(provider) = schema.table(name.table()).await?
                && let Some(table) = provider.downcast_ref::<Table>()
            {
                // The statement itself reports a table that cannot be read, unless it is a DROP.
                let _ = table.log.latest(&budget(self.state)).await;
            }
        }
        if !self.calls_function {
            return self.state.statement_to_plan(statement).await;
        }
        let (mut state, runtime) = (self.state.clone(), Handle::current());
        state.config_mut().set_extension(Arc::new(HostRuntime(runtime.clone())));
        let plan = move || runtime.block_on(state.statement_to_plan(statement));
        joined(SpawnedTask::spawn_blocking(plan).await)
    }

    /// An identifier as the session reads it.
    pub(crate) fn name(&self, ident: datafusion::sql::sqlparser::ast::Ident) -> String {
        let lowers = self.state.config_options().sql_parser.enable_ident_normalization;
        datafusion::sql::planner::IdentNormalizer::new(lowers).normalize(ident)
    }
}
