//! `CREATE TABLE`.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::SchemaProvider;
use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::sqlparser::ast::TableConstraint;
use itertools::Itertools;

use super::columns::{field_names, to_check, to_column};
use super::planner::SqlPlanner;
use crate::catalog::SchemaFolder;
use crate::delta::commands::cast_generated_columns;
use crate::delta::log::{Log, Snapshot};
use crate::delta::protocol::draft::NewTable;
use crate::delta::protocol::types::DeltaField;
use crate::delta::transaction::skip_creation;
use crate::error::{Error, ErrorKind, bail, in_table};
use crate::provider::{Table, budget, plan_cloning, plan_creation};
use crate::semantics::assign;
use crate::settings::Settings;
use crate::sql::files::{Uses, check_header};
use crate::sql::functions::{open_table, open_version};
use crate::sql::parse::{CreateTable, Explain, Origin, PartitionTerm};
use crate::sql::syntax::table_reference;
use crate::storage::Store;

/// A CREATE TABLE whose columns and query have been planned.
pub(crate) struct Create {
    name: TableReference,
    log: Arc<Log>,
    home: Home,
    or_replace: bool,
    if_not_exists: bool,
    /// With no columns, it attaches the table that is at the location.
    table: NewTable,
    query: Option<LogicalPlan>,
    /// The version that it is a clone of, and whether it is a deep one.
    clone: Option<(Arc<Snapshot>, bool)>,
}

/// Where a table's name is kept.
enum Home {
    /// Nowhere, for a table that the statement gives by its path.
    Unnamed,
    /// The session's catalog, for a table with a `LOCATION` or a temporary one.
    Session,
    /// Both, for a table whose `LOCATION` is the warehouse's own folder of that name.
    Both(Arc<SchemaFolder>),
    /// The warehouse, for a table with no `LOCATION`.
    Warehouse(Arc<SchemaFolder>),
}

/// The log that a statement is to create or replace.
async fn locate(
    create: &CreateTable,
    name: &TableReference,
    planner: &SqlPlanner,
) -> Result<(Arc<Log>, Home)> {
    let (state, runtime) = (&planner.state, planner.state.runtime_env());
    if create.location.is_none() && !create.options.0.is_empty() {
        bail!(InvalidInput, "OPTIONS say how to reach a LOCATION, and {name} is given none");
    } else if state.schema_for_ref(name.clone()).is_err() {
        bail!(NotFound, "the schema of {name} does not exist; make it with CREATE SCHEMA");
    } else if create.is_temporary && create.location.is_some() {
        bail!(InvalidInput, "a TEMP table has no LOCATION, since it ends with the session");
    } else if let Some(path) = create.location.as_ref().filter(|_| create.is_unnamed) {
        return Ok((Log::new(Store::try_new(path, &create.options, state)?), Home::Unnamed));
    } else if create.is_temporary {
        let store = Store::temporary(runtime, state.config().get_extension().unwrap_or_default())?;
        return Ok((Log::new(store), Home::Session));
    }
    let folder = SchemaFolder::of(state, name);
    let is_stored = folder.as_ref().is_some_and(|folder| folder.table_exist(name.table()));
    if let Some(folder) = &folder
        && folder.table_type(name.table()).await? == Some(TableType::View)
    {
        return Err(SchemaFolder::taken(name));
    }
    Ok(match (&create.location, planner.table(&create.name).await?, folder) {
        (_, Some(table), _) if table.log.store.is_temporary() => {
            bail!(AlreadyExists, "{name} is a TEMP table; DROP it first, or add TEMP")
        }
        (Some(location), _, folder) => {
            let store = Store::try_new(location, &create.options, state)?;
            match folder.filter(|folder| folder.owns(name.table(), &store)) {
                Some(folder) => (Log::new(store), Home::Both(folder)),
                None if is_stored => return Err(SchemaFolder::taken(name)),
                None => (Log::new(store), Home::Session),
            }
        }
        (None, Some(table), folder) => (table.log, folder.map_or(Home::Session, Home::Warehouse)),
        (None, None, Some(folder)) => {
            (Log::new(folder.store(name.table())?), Home::Warehouse(folder))
        }
        (None, None, None) if state.schema_for_ref(name.clone())?.table_exist(name.table()) => {
            bail!(
                AlreadyExists,
                "the name {name} is taken, and not by a Delta table; DROP it first"
            )
        }
        (None, None, None) => bail!(
            InvalidInput,
            "the table {name} has nowhere to keep its rows; give it a LOCATION 'path or URL', give \
             the session a warehouse (--warehouse), or write CREATE TEMP TABLE for scratch space"
        ),
    })
}

impl Create {
    pub(crate) async fn plan(create: CreateTable, planner: &SqlPlanner) -> Result<Self> {
        let name = table_reference(&create.name)?;
        let (log, home) = locate(&create, &name, planner).await?;
        let CreateTable { or_replace, if_not_exists, .. } = create;
        if or_replace && if_not_exists {
            bail!(InvalidInput, "CREATE TABLE takes OR REPLACE or IF NOT EXISTS, not both");
        }
        if let Some(format) = create.format.as_ref().filter(|own| *own != "delta") {
            bail!(
                Unsupported,
                "CREATE TABLE makes Delta tables, not {format}; see CREATE EXTERNAL TABLE, or ATTACH an Iceberg catalog"
            );
        }
        let Defined { table, query, clone } = define(create, log.name(), planner).await?;
        Ok(Self { name, log, home, or_replace, if_not_exists, table, query, clone })
    }

    pub(crate) async fn run(
        self,
        context: &SessionContext,
        explain: Option<Explain>,
    ) -> Result<DataFrame> {
        let (state, log) = (context.state(), Arc::clone(&self.log));
        let nothing = DataFrame::new(state.clone(), LogicalPlanBuilder::empty(false).build()?);
        let (name, is_temporary) = (self.name.clone(), log.store.is_temporary());
        let is_known = !matches!(self.home, Home::Unnamed) && context.table_exist(name.clone())?;
        let is_attached = is_known && SchemaFolder::of(&state, &name).is_none();
        // A temporary table hides one of the warehouse.
        let is_registered = is_attached || is_known && !is_temporary;
        if is_temporary
            && is_attached
            && self.if_not_exists
            && !Table::is_temporary(&*context.table_provider(name.clone()).await?)
        {
            bail!(
                AlreadyExists,
                "{name} is an attached table, and not a TEMP one; use another name"
            );
        }
        if is_registered && !self.or_replace && !self.if_not_exists {
            bail!(
                AlreadyExists,
                "the name {name} is taken; use another, DROP TABLE it, or add OR REPLACE"
            );
        }
        let is_done = is_registered && self.if_not_exists && !matches!(self.home, Home::Both(_));
        let (folder, attaches) = match &self.home {
            Home::Unnamed => (None, false),
            Home::Session => (None, true),
            Home::Both(folder) => (Some(Arc::clone(folder)), true),
            Home::Warehouse(folder) => (Some(Arc::clone(folder)), false),
        };
        let is_new = !is_registered && explain.as_ref().is_none_or(|explain| explain.analyze);
        if let Some(folder) = folder.as_ref().filter(|_| is_new) {
            folder.prepare_for(name.table(), &state).await?;
        }
        if let Some(Explain { verbose, analyze }) = explain {
            let write = if is_done { None } else { self.into_plan(&state).await? };
            return write.map_or(Ok(nothing), |write| write.explain(verbose, analyze));
        }
        let has_query = self.has_rows();
        if !is_done {
            let table = self.write_and_open(&state).await?;
            log.store.share();
            folder.iter().for_each(|folder| folder.keep(name.table(), &log));
            if attaches {
                if is_attached {
                    context.deregister_table(name.clone())?;
                }
                context.register_table(name, Arc::new(table))?;
            }
        }
        if has_query && !is_temporary {
            // `lake.app_version` is used up even by an attach: it was not meant for the next write.
            Settings::of(state.config_options()).app_version.0.lock().take();
        }
        Ok(nothing)
    }

    fn has_rows(&self) -> bool {
        self.query.is_some() || self.clone.is_some()
    }

    async fn write_and_open(self, state: &SessionState) -> Result<Table> {
        let (log, budget) = (Arc::clone(&self.log), budget(state));
        let (may_attach, has_query) = (self.if_not_exists, self.has_rows());
        let write = async {
            let Some(write) = self.into_plan(state).await? else { return Ok(false) };
            write.collect().await.map(|_| true)
        };
        let is_repeat = async || -> Result<bool> {
            let settings = Settings::of(state.config_options());
            let skipped = skip_creation(&*log.latest(&budget).await?, &settings, &budget).await;
            skipped.map_err(|error| in_table(error, log.name()))
        };
        let has_committed = match write.await {
            Err(error)
                if Error::find(&error).is_some_and(|e| e.kind() == ErrorKind::AlreadyExists) =>
            {
                if !(may_attach || has_query && is_repeat().await?) {
                    return Err(error);
                }
                false
            }
            written => written?,
        };
        Table::of_log(Arc::clone(&log), &budget).await.map_err(|cause| match has_committed {
            true => {
                let consequence = "it was written, but has yet to be attached";
                in_table(Error::after_commit(&cause, consequence).into(), log.name())
            }
            false => cause,
        })
    }

    async fn into_plan(self, state: &SessionState) -> Result<Option<DataFrame>> {
        let log = Arc::clone(&self.log);
        let existing = log.try_latest(&budget(state)).await?;
        let write = self.plan_over(existing).map_err(|error| in_table(error, log.name()))?;
        Ok(write.map(|write| DataFrame::new(state.clone(), write)))
    }

    /// The plan that writes the table, unless there is only an existing one to attach.
    fn plan_over(self, existing: Option<Arc<Snapshot>>) -> Result<Option<LogicalPlan>> {
        let NewTable { columns, partition_by, cluster_by, checks, properties, .. } = &self.table;
        let has_clauses =
            partition_by.len() + cluster_by.len() + checks.len() + properties.len() > 0;
        match (columns.is_empty() && self.clone.is_none(), &existing) {
            (true, _) if has_clauses => {
                bail!(InvalidInput, "PARTITIONED BY and TBLPROPERTIES need columns or AS SELECT")
            }
            (true, _) => return Ok(None),
            (false, Some(_)) if self.if_not_exists => return Ok(None),
            (false, Some(_)) if !self.or_replace => {
                bail!(
                    AlreadyExists,
                    "it exists; add IF NOT EXISTS to attach it, or OR REPLACE to replace it"
                )
            }
            (false, Some(_)) if self.clone.is_some() => {
                bail!(Unsupported, "a clone does not replace a table; DROP this one first")
            }
            (false, _) => {}
        }
        if let Some((source, is_deep)) = self.clone {
            let definition = source.definition.cloned(self.table.properties, self.table.comment)?;
            return plan_cloning(source, is_deep, Arc::new(definition), self.log).map(Some);
        }
        let definition =
            Arc::new(self.table.define(existing.as_ref().map(|old| &*old.definition))?);
        let schema = &definition.schema.logical;
        let query = self.query.map(|query| assign_columns(query, schema)).transpose()?;
        plan_creation(self.log, existing, definition, query, None).map(Some)
    }
}

/// What a CREATE TABLE says of its table and its rows.
pub(super) struct Defined {
    pub table: NewTable,
    /// It has been analyzed.
    pub query: Option<LogicalPlan>,
    clone: Option<(Arc<Snapshot>, bool)>,
}

/// Plans the columns and the query of a statement. `name` is the table's, for errors.
pub(super) async fn define(
    create: CreateTable,
    name: &str,
    planner: &SqlPlanner,
) -> Result<Defined> {
    let planned = match create.query {
        Some(query) => Some(planner.query(query).await?),
        None => None,
    };
    let query = planned.clone().map(|query| planner.semantics.analyze(query)).transpose()?;
    let has_columns = !create.columns.is_empty();
    let to_table = || {
        let (mut columns, mut checks) = (vec![], vec![]);
        for column in create.columns {
            let (column, own) = to_column(column, planner)?;
            columns.push(column);
            checks.extend(own);
        }
        for constraint in create.constraints {
            match constraint {
                TableConstraint::Check(check) => checks.push(to_check(check, None)?),
                other => {
                    bail!(Unsupported, "Weir does not implement the table constraint {other}")
                }
            }
        }
        if let Some(query) = query.as_ref().filter(|_| columns.is_empty()) {
            let fields = query.schema().fields();
            columns = fields.iter().map(|field| DeltaField::nullable(field)).try_collect()?;
        }
        let named = |((name, condition), number): ((Option<_>, _), u32)| {
            (name.unwrap_or(format!("check_{number}")), condition)
        };
        Ok(NewTable {
            columns,
            partition_by: create.partition_by.into_iter().map(partition_column).try_collect()?,
            cluster_by: create.cluster_by,
            checks: checks.into_iter().zip(1..).map(named).collect(),
            properties: create.properties,
            comment: create.comment,
            ..NewTable::default()
        })
    };
    let name_table = |error| in_table(error, name);
    let mut table = to_table().and_then(cast_generated_columns).map_err(name_table)?;
    let clone = match create.origin {
        Some(origin) => Box::pin(copy(origin, &mut table, &planner.state)).await?,
        None => None,
    };
    if let Some(query) = planned.as_ref().filter(|_| !planner.scope.files.is_empty()) {
        fit_files(query, has_columns.then_some(&table), planner).map_err(name_table)?;
    }
    Ok(Defined { table, query, clone })
}

fn partition_column(term: PartitionTerm) -> Result<String> {
    match (term.transform, <[_; 1]>::try_from(term.column)) {
        (None, Ok([name])) => Ok(name),
        _ => bail!(
            InvalidInput,
            "a Delta table is partitioned by a column (one that is GENERATED ALWAYS AS an expression will do)"
        ),
    }
}

/// Opens the table of a `LIKE` or a `CLONE`. For the first, `table` becomes like it, but for the clauses
/// that the statement has. For the second, returns its version, and whether the clone is deep.
async fn copy(
    origin: Origin,
    table: &mut NewTable,
    state: &SessionState,
) -> Result<Option<(Arc<Snapshot>, bool)>> {
    let has_layout = !table.partition_by.is_empty() || !table.cluster_by.is_empty();
    match origin {
        Origin::Like(name) => {
            let given = std::mem::replace(
                table,
                NewTable::like(&open_table(state, &name).await?.last_seen().definition)?,
            );
            if has_layout {
                (table.partition_by, table.cluster_by) = (given.partition_by, given.cluster_by);
            }
            table.properties.retain(|(own, _)| {
                given.properties.iter().all(|(key, _)| !key.eq_ignore_ascii_case(own))
            });
            table.properties.extend(given.properties);
            table.comment = given.comment.or(table.comment.take());
            Ok(None)
        }
        Origin::Clone { .. } if has_layout => {
            bail!(
                InvalidInput,
                "a clone has the files of its source, and so its layout; use LIKE and INSERT"
            )
        }
        Origin::Clone { table, is_deep, as_of } => Ok(Some((
            open_version(&table, as_of.map(|(option, value)| (option, *value)), state).await?,
            is_deep,
        ))),
    }
}

/// Has the files that a query reads take their types from the columns that it fills, if the
/// statement lists them.
fn fit_files(query: &LogicalPlan, table: Option<&NewTable>, planner: &SqlPlanner) -> Result<()> {
    let Some(table) = table else {
        return planner.scope.files.fit(Uses::of_rows(query, [], true)?);
    };
    let columns = table.clone().define(None)?.schema.logical.fields().clone();
    if !planner.scope.files.has_view {
        check_header(query, &field_names(&columns), false)?;
    }
    planner.scope.files.fit(Uses::of_rows(query, columns.iter().map(Some), false)?)
}

/// Casts a query's columns, by position, to a new table's.
pub(super) fn assign_columns(query: LogicalPlan, table: &Schema) -> Result<LogicalPlan> {
    let (found, wanted) = (query.schema().fields().len(), table.fields().len());
    if found != wanted {
        bail!(InvalidInput, "it has {wanted} columns, but its query has {found}");
    }
    let values = query.schema().columns().into_iter().zip(table.fields());
    let values = values.map(|(value, column)| {
        Ok(assign(Expr::from(value), query.schema(), column)?.alias(column.name()))
    });
    let values = values.collect::<Result<Vec<_>>>()?;
    LogicalPlanBuilder::from(query).project(values)?.build()
}
