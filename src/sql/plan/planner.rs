//! Giving the parts of one statement to DataFusion's SQL planner.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::ObjectName;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::catalog::{SchemaFolder, Warehouse, in_statement};
use crate::dml::default_function;
use crate::engine::exec::joined;
use crate::provider::{StatementSnapshots, Table, budget};
use crate::semantics::{DEFAULT_ZONE, Semantics, register_sql_functions};
use crate::settings::Settings;
use crate::sql::files::FileRelations;
use crate::sql::functions::{HostRuntime, is_lake_function};
use crate::sql::parse::syntax;
use crate::sql::repair::{
    FindCast, FindNegation, IgnoredClauses, LabelCasts, Repairs, SignOperands, UsingJoins,
    ValuesLists, is_name_clash, is_unsigned_negation,
};
use crate::sql::resolve::{Names, look_up_names, table_names};

/// A copy of the session, and what planning one statement has found so far.
pub(crate) struct SqlPlanner {
    pub state: SessionState,
    pub names: Arc<Names>,
    pub files: Arc<FileRelations>,
    pub joins: Arc<UsingJoins>,
    pub semantics: Semantics,
    /// The session's zone, if it has set one. The copy always has one.
    pub session_zone: Option<String>,
    /// Whether planning may have to wait for a table function to open its table.
    calls_function: bool,
    text: String,
    /// A `TEMP` table or view that the statement reads.
    temporary: Mutex<Option<TableReference>>,
}

impl SqlPlanner {
    pub(crate) async fn try_new(
        mut state: SessionState,
        text: &str,
        tokens: Vec<TokenWithSpan>,
    ) -> Result<Self> {
        let (tokens, defining) = syntax::prepare(tokens)?;
        let calls_function = tokens.iter().any(|token| {
            matches!(&token.token, Token::Word(word) if is_lake_function(&word.value.to_ascii_lowercase()))
        });
        let is_setting = tokens.first().is_some_and(|first| {
            matches!(&first.token, Token::Word(word) if [Keyword::SET, Keyword::RESET].contains(&word.keyword))
        });
        if let Some(warehouse) = Warehouse::of(&state) {
            let default_schema = &state.config_options().catalog.default_schema;
            look_up_names(&warehouse, &tokens, defining, default_schema).await?;
        }
        let mut tables = table_names(&state);
        let catalog = state.catalog_list().catalog(&state.config_options().catalog.default_catalog);
        tables.extend(catalog.iter().flat_map(|catalog| catalog.schema_names()));
        tables.extend(["information_schema", "tables", "columns", "views"].map(str::to_owned));
        let lowers = std::mem::take(
            &mut state.config_mut().options_mut().sql_parser.enable_ident_normalization,
        );
        let names = Arc::new(Names::new(tokens, defining, &tables, lowers));
        state.register_udf(default_function())?;
        let session_zone = state.config_options().execution.time_zone.clone();
        prepare_for_sql(&mut state)?;
        let joins = Arc::new(UsingJoins::default());
        state.register_relation_planner(Arc::clone(&joins) as _)?;
        state.register_relation_planner(Arc::new(ValuesLists))?;
        let files = Arc::new(FileRelations::new(&state));
        state.register_relation_planner(Arc::clone(&files) as _)?;
        state.register_relation_planner(Arc::clone(&names) as _)?;
        state.config_mut().set_extension(Arc::new(HostRuntime(Handle::current())));
        // A zone that does not exist must not stop the statement that sets another.
        let semantics = Semantics::of(state.config_options());
        let semantics =
            if is_setting { semantics.unwrap_or_else(|_| Semantics::utc()) } else { semantics? };
        let (text, temporary) = (text.to_owned(), Mutex::default());
        Ok(Self {
            state,
            names,
            files,
            joins,
            semantics,
            session_zone,
            calls_function,
            text,
            temporary,
        })
    }

    /// The statement as it was written, from the place of one of its tokens on.
    pub(super) fn text_from(&self, start: Location) -> &str {
        let lines = self.text.split_inclusive('\n').take((start.line as usize).saturating_sub(1));
        let line = &self.text[lines.map(str::len).sum()..];
        let column = line.char_indices().nth((start.column as usize).saturating_sub(1));
        column.map_or("", |(at, _)| &line[at..])
    }

    pub(crate) fn temporary_name(&self) -> Option<TableReference> {
        self.temporary.lock().clone()
    }

    async fn provider(&self, name: TableReference) -> Result<Option<Arc<dyn TableProvider>>> {
        match self.state.schema_for_ref(name.clone()) {
            Ok(schema) if schema.table_exist(name.table()) => schema.table(name.table()).await,
            _ => Ok(None),
        }
    }

    /// The table of Weir's that has this name, brought up to date with its log.
    pub(crate) async fn table(&self, name: TableReference) -> Result<Option<Table>> {
        let provider = self.provider(name.clone()).await?;
        let is_sessions = SchemaFolder::of(&self.state, &name).is_none();
        if is_sessions
            && name.schema() != Some("information_schema")
            && provider.as_deref().is_some_and(Table::is_temporary)
        {
            *self.temporary.lock() = Some(name);
        }
        let table = provider.and_then(|provider| provider.downcast_ref::<Table>().cloned());
        if let Some(table) = &table {
            // A statement that needs a table that cannot be read will say so. DROP does not.
            let looks =
                self.state.config().get_extension::<StatementSnapshots>().unwrap_or_default();
            let _ = looks.refresh(&table.log, &budget(&self.state)).await;
        }
        Ok(table)
    }

    /// Like [`Self::table`], for a table that is named outside any FROM clause.
    pub(crate) async fn target(&self, name: &ObjectName) -> Result<Option<Table>> {
        let name = object_name_to_table_reference(name.clone(), false)?;
        let table = self.table(name.clone()).await?;
        if let Some(table) = &table {
            self.names.row_ids.note_target(table);
            self.files.note_target(table.schema().fields());
        }
        if let Some(provider) = self.provider(name).await? {
            self.names.insist_on(provider.schema().fields());
        }
        Ok(table)
    }

    pub(crate) fn merges_schema(&self) -> bool {
        Settings::of(self.state.config_options()).merge_schema
    }

    pub(crate) async fn query(&self, query: Box<ast::Query>) -> Result<LogicalPlan> {
        self.plan(Statement::Statement(Box::new(ast::Statement::Query(query)))).await
    }

    pub(crate) async fn plan(&self, mut statement: Statement) -> Result<LogicalPlan> {
        syntax::repair(&mut statement);
        syntax::visit(&mut statement, &mut IgnoredClauses(&self.state))
            .break_value()
            .map_or(Ok(()), Err)?;
        let _ = syntax::visit(&mut statement, &mut Repairs);
        self.names.row_ids.hide(&mut statement)?;
        let _ = syntax::visit(&mut statement, &mut self.joins.respeller());
        if let Some(name) = syntax::target(&statement) {
            self.target(name).await?;
        }
        for name in self.state.resolve_table_references(&statement)? {
            self.table(name).await?;
        }
        let may_need_retry = syntax::visit(&mut statement, &mut FindCast::default()).is_break()
            || syntax::visit(&mut statement, &mut FindNegation).is_break();
        let spare = may_need_retry.then(|| statement.clone());
        let mut planned = self.plan_repaired(statement).await;
        let Some(mut statement) = spare else { return planned };
        // These two repairs would change the names of columns, so they wait until they are needed.
        let (mut is_signed, mut clash) = (false, None);
        loop {
            match planned {
                Err(error) if !is_signed && is_unsigned_negation(&error) => {
                    is_signed = true;
                    let _ = syntax::visit(&mut statement, &mut SignOperands);
                }
                Err(error) if clash.is_none() && is_name_clash(&error) => {
                    clash = Some(error);
                    let _ = syntax::visit(&mut statement, &mut LabelCasts);
                }
                other => return other.map_err(|error| clash.unwrap_or(error)),
            }
            planned = self.plan_repaired(statement.clone()).await;
        }
    }

    async fn plan_repaired(&self, statement: Statement) -> Result<LogicalPlan> {
        if !self.calls_function {
            return self.state.statement_to_plan(statement).await;
        }
        let (state, runtime) = (self.state.clone(), Handle::current());
        let plan = in_statement(async move { state.statement_to_plan(statement).await });
        joined(SpawnedTask::spawn_blocking(move || runtime.block_on(plan)).await)
    }
}

/// Gives a copy of a session what it needs to plan a repaired syntax tree.
pub(crate) fn prepare_for_sql(state: &mut SessionState) -> Result<()> {
    // With no zone, DataFusion would plan TIMESTAMPTZ as TIMESTAMP.
    let zone = &mut state.config_mut().options_mut().execution.time_zone;
    zone.get_or_insert_with(|| DEFAULT_ZONE.to_owned());
    register_sql_functions(state)
}
