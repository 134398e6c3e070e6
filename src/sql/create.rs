//! `CREATE TABLE … LOCATION`.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::common::{Column, TableReference};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{
    self, ArrayElemTypeDef, ColumnDef, ColumnOption, TimezoneInfo,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use super::deferred::Deferred;
use super::entry::SqlPlanner;
use super::inputs::Inputs;
use super::parser::{CreateTable, Explain};
use super::table::budget;
use super::{Table, Write};
use crate::dml::{COUNT, Insert, assign};
use crate::error::{Error, ErrorKind, bail, error, in_table};
use crate::log::{Log, Snapshot};
use crate::protocol::definition::Definition;
use crate::settings::Settings;
use crate::storage::Store;
use crate::txn::{report_schema, skip_creation};

/// A CREATE TABLE whose columns and query have been planned.
pub(crate) struct Create {
    name: TableReference,
    log: Arc<Log>,
    or_replace: bool,
    if_not_exists: bool,
    /// None attaches the table that is at the location.
    columns: Option<Schema>,
    partition_by: Vec<String>,
    properties: Vec<(String, String)>,
    query: Option<LogicalPlan>,
}

impl Create {
    /// A table with no location is one of DataFusion's, in memory, unless it replaces a Delta table.
    pub(super) async fn plan(create: CreateTable, planner: &SqlPlanner) -> Result<Option<Self>> {
        let name = object_name_to_table_reference(create.name, false)?;
        let log = match (&create.location, planner.table(name.clone()).await?) {
            (Some(location), _) => {
                Log::new(Store::try_new(location, &create.options, planner.state.runtime_env())?)
            }
            (None, _) if !create.options.0.is_empty() => {
                bail!(InvalidInput, "OPTIONS say how to reach a LOCATION, and {name} is given none")
            }
            (None, Some(replaced)) => replaced.log,
            (None, None) if create.is_delta => {
                bail!(InvalidInput, "the Delta table {name} needs a LOCATION 'path or URL'")
            }
            (None, None) => return Ok(None),
        };
        if let Some(constraint) = create.constraints.first() {
            bail!(Unsupported, "Weir does not implement the table constraint {constraint}");
        }
        if create.or_replace && create.if_not_exists {
            bail!(InvalidInput, "CREATE TABLE takes OR REPLACE or IF NOT EXISTS, not both");
        }
        let query = match create.query {
            Some(query) => Some(
                planner.plan(Statement::Statement(Box::new(ast::Statement::Query(query)))).await?,
            ),
            None => None,
        };
        let columns = create.columns.into_iter().map(|column| to_field(column, planner));
        let mut columns = columns.collect::<Result<Vec<_>>>()?;
        if let Some(query) = query.as_ref().filter(|_| columns.is_empty()) {
            // That a query's column has no nulls is no reason to forbid them from now on.
            columns = query.schema().fields().iter().map(|field| relaxed(field)).collect();
        }
        Ok(Some(Self {
            name,
            log,
            or_replace: create.or_replace,
            if_not_exists: create.if_not_exists,
            columns: (!columns.is_empty()).then(|| Schema::new(columns)),
            partition_by: create.partition_by.into_iter().map(|name| name.value).collect(),
            properties: create.properties,
            query,
        }))
    }

    pub(crate) async fn run(
        self,
        context: &SessionContext,
        explain: Option<Explain>,
    ) -> Result<DataFrame> {
        let (state, log) = (context.state(), Arc::clone(&self.log));
        let nothing = DataFrame::new(state.clone(), LogicalPlanBuilder::empty(false).build()?);
        let (name, is_registered) = (self.name.clone(), context.table_exist(self.name.clone())?);
        if is_registered && !self.or_replace && !self.if_not_exists {
            bail!(
                AlreadyExists,
                "the name {name} is taken; use another, DROP TABLE it, or add OR REPLACE"
            );
        }
        let is_done = is_registered && self.if_not_exists;
        if let Some(Explain { verbose, analyze }) = explain {
            let write = if is_done { None } else { self.into_plan(&state).await? };
            return write.map_or(Ok(nothing), |write| write.explain(verbose, analyze));
        }
        let has_query = self.query.is_some();
        if !is_done {
            let table = self.write_and_open(&state).await?;
            log.store.share();
            if is_registered {
                context.deregister_table(name.clone())?;
            }
            context.register_table(name, Arc::new(table))?;
        }
        if has_query {
            // Even if it only attached the table, the version was not meant for the next write.
            Settings::of(state.config_options()).app_version.0.lock().take();
        }
        Ok(nothing)
    }

    async fn write_and_open(self, state: &SessionState) -> Result<Table> {
        let (log, budget) = (Arc::clone(&self.log), budget(state));
        let (may_attach, has_query) = (self.if_not_exists, self.query.is_some());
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
        let columns = match (&self.columns, &existing) {
            (None, _) if !self.partition_by.is_empty() || !self.properties.is_empty() => {
                bail!(InvalidInput, "PARTITIONED BY and TBLPROPERTIES need columns or AS SELECT")
            }
            (None, _) => return Ok(None),
            (Some(_), Some(_)) if self.if_not_exists => return Ok(None),
            (Some(_), Some(_)) if !self.or_replace => {
                bail!(
                    AlreadyExists,
                    "it exists; add IF NOT EXISTS to attach it, or OR REPLACE to replace it"
                )
            }
            (Some(columns), _) => columns,
        };
        let replaced = existing.as_ref().map(|snapshot| &*snapshot.definition);
        let definition =
            Arc::new(Definition::create(columns, &self.partition_by, self.properties, replaced)?);
        let query = self.query.map(|query| fit(query, &definition.schema.logical)).transpose()?;
        let log = self.log;
        let plan = move |state: SessionState| async move {
            if let Some(base) = existing {
                return Write::Replace(definition, query).plan(&log, &base, state, COUNT).await;
            }
            let inputs = Inputs::new(state, &log.store, false);
            let insert = Insert::create(&log, definition, None, query.is_some())?;
            Ok(insert.plan(query, inputs.planner(None)).await?.commit(COUNT, None))
        };
        Deferred::new(report_schema(COUNT), plan)
            .into_plan("weir_write", vec![Column::new_unqualified("count")])
            .map(Some)
    }
}

/// Casts a query's columns, by position, to a new table's.
fn fit(query: LogicalPlan, table: &Schema) -> Result<LogicalPlan> {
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

/// A field that allows nulls at every depth.
fn relaxed(field: &Field) -> Field {
    let kind = match field.data_type() {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|field| relaxed(field)).collect())
        }
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            DataType::List(Arc::new(relaxed(item)))
        }
        DataType::Map(entries, sorted) => DataType::Map(Arc::new(relaxed(entries)), *sorted),
        other => other.clone(),
    };
    Field::new(field.name(), kind, true)
}

fn to_field(column: ColumnDef, planner: &SqlPlanner) -> Result<Field> {
    let mut nullable = true;
    for option in &column.options {
        match option.option {
            ColumnOption::Null => nullable = true,
            ColumnOption::NotNull => nullable = false,
            _ => bail!(Unsupported, "Weir does not implement {option} on column {}", column.name),
        }
    }
    Ok(Field::new(column.name.value, to_type(&column.data_type, planner)?, nullable))
}

/// Reads a type as DataFusion does, with the additions that Delta's types call for.
fn to_type(kind: &ast::DataType, planner: &SqlPlanner) -> Result<DataType> {
    use ast::DataType as Sql;
    let field =
        |name: &str, kind: &Sql| to_type(kind, planner).map(|kind| Field::new(name, kind, true));
    let map = |key: &Sql, value: &Sql| {
        let entries =
            Field::new_struct("entries", vec![field("key", key)?, field("value", value)?], false);
        Ok(DataType::Map(Arc::new(entries), false))
    };
    match kind {
        Sql::Timestamp(_, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => {
            Ok(DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())))
        }
        Sql::TimestampNtz(_) => Ok(DataType::Timestamp(TimeUnit::Microsecond, None)),
        Sql::Binary(_) | Sql::Varbinary(_) | Sql::Blob(_) | Sql::Bytes(_) => Ok(DataType::Binary),
        Sql::Custom(name, _) if let Some(kind) = spark_integer(&name.to_string()) => Ok(kind),
        Sql::Map(key, value) => map(key, value),
        Sql::Array(
            ArrayElemTypeDef::AngleBracket(item)
            | ArrayElemTypeDef::SquareBracket(item, _)
            | ArrayElemTypeDef::Parenthesis(item),
        ) => Ok(DataType::List(Arc::new(field("item", item)?))),
        Sql::Struct(members, _) => {
            let member = |member: &ast::StructField| {
                let name = member.field_name.clone();
                let name =
                    name.ok_or_else(|| error!(InvalidInput, "each field of {kind} needs a name"))?;
                field(&name.value, &member.field_type)
            };
            Ok(DataType::Struct(members.iter().map(member).collect::<Result<_>>()?))
        }
        _ => {
            let cast = Parser::new(&GenericDialect)
                .try_with_sql(&format!("CAST(NULL AS {kind})"))?
                .parse_expr_with_alias()?;
            let scope = datafusion::common::DFSchema::empty();
            planner.state.create_logical_expr_from_sql_expr(cast, &scope)?.get_type(&scope)
        }
    }
}

fn spark_integer(name: &str) -> Option<DataType> {
    let types = [("byte", DataType::Int8), ("short", DataType::Int16), ("long", DataType::Int64)];
    types.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, kind)| kind)
}
