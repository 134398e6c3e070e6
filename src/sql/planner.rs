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
use datafusion::sql::sqlparser::ast::{self, ObjectName};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use tokio::runtime::Handle;

use super::files::FileRelations;
use super::functions::{HostRuntime, is_lake_function};
use super::looks::Looks;
use super::names::Names;
use super::roles::{Role, roles};
use super::suggest::table_names;
use super::table::budget;
use super::{Table, Warehouse, syntax};
use crate::dml::default_function;
use crate::exec::joined;
use crate::protocol::types::is_same_name;
use crate::settings::Settings;

/// A copy of the session, and what planning one statement has found so far.
pub(super) struct SqlPlanner {
    pub state: SessionState,
    pub names: Arc<Names>,
    pub files: Arc<FileRelations>,
    /// Whether planning may have to wait for a table function to open its table.
    calls_function: bool,
}

impl SqlPlanner {
    pub(super) async fn try_new(
        mut state: SessionState,
        tokens: Vec<TokenWithSpan>,
    ) -> Result<Self> {
        let (tokens, defining) = syntax::prepare(tokens)?;
        let calls_function = tokens.iter().any(|token| {
            matches!(&token.token, Token::Word(word) if is_lake_function(&word.value.to_ascii_lowercase()))
        });
        if let Some(warehouse) = Warehouse::of(&state, &"".into()) {
            look_in(&warehouse, &tokens, defining).await?;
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
        let files = Arc::new(FileRelations::new(&state));
        state.register_relation_planner(Arc::clone(&files) as _)?;
        state.register_relation_planner(Arc::clone(&names) as _)?;
        state.config_mut().set_extension(Arc::new(HostRuntime(Handle::current())));
        Ok(Self { state, names, files, calls_function })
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

    pub(super) async fn plan(&self, mut statement: Statement) -> Result<LogicalPlan> {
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

/// Finds the tables of a warehouse that a statement may mean.
async fn look_in(warehouse: &Warehouse, tokens: &[TokenWithSpan], defining: usize) -> Result<()> {
    let (mut words, mut tables) = (vec![], vec![]);
    for (token, role) in tokens.iter().zip(roles(tokens, defining)) {
        if let Token::Word(word) = &token.token {
            words.push(&*word.value);
            tables.extend(
                (role == Role::Table && !is_lake_function(&word.value)).then_some(&*word.value),
            );
        }
    }
    let has = |words: &[&str], wanted: &str| words.iter().any(|own| is_same_name(own, wanted));
    match &*words.first().map(|word| word.to_ascii_lowercase()).unwrap_or_default() {
        first if first == "show" || has(&words, "information_schema") => {
            warehouse.refresh(|_| true).await
        }
        "create" | "drop" | "merge" if !has(&words[..words.len().min(2)], "into") => {
            warehouse.refresh(|name| has(&words, name)).await
        }
        _ => warehouse.look_for(&tables).await,
    }
}
