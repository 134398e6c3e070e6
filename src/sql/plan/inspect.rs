//! `DESCRIBE`, `SHOW CREATE TABLE`, `SHOW PARTITIONS` and `SHOW TBLPROPERTIES`.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::SchemaProvider;
use datafusion::common::Column;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableSource, lit};
use datafusion::sql::sqlparser::ast::ObjectName;
use futures::StreamExt;

use super::planner::SqlPlanner;
use super::show_create::create_statement;
use crate::catalog::SchemaFolder;
use crate::engine::exec::{Batches, Operator, Run};
use crate::error::{bail, error, in_table, nearest};
use crate::provider::{Deferred, IcebergProvider, Table};
use crate::sql::parse::Aspect;
use crate::sql::syntax::table_reference;
use crate::sql::types::type_name;
use crate::table::{ReplayExec, TableDefinition, partition_batch};
use crate::types::is_same_name;

/// The columns of a query. Those of a whole table say whether they partition it.
pub(super) fn describe(query: LogicalPlan, planner: &SqlPlanner) -> Result<LogicalPlan> {
    let partitions = match whole_table(&query) {
        Some(source) if let Some(table) = Table::behind(source) => {
            table.last_seen().definition.metadata.partition_columns.clone()
        }
        Some(source) if let Some(table) = IcebergProvider::behind(source) => {
            table.known.partition_sources()?
        }
        _ => vec![],
    };
    let answer = |is_so| if is_so { "YES" } else { "NO" }.to_owned();
    let query = planner.semantics.analyze(query)?;
    let rows = query.schema().fields().iter().map(|field| {
        let is_partition = partitions.iter().any(|own| is_same_name(own, field.name()));
        [
            field.name().clone(),
            type_name(field.data_type()),
            answer(field.is_nullable()),
            answer(is_partition),
        ]
    });
    texts(["column_name", "data_type", "is_nullable", "is_partition"], rows)
}

/// The table of which a plan selects columns, and does nothing else.
fn whole_table(plan: &LogicalPlan) -> Option<&Arc<dyn TableSource>> {
    match plan {
        LogicalPlan::TableScan(scan) => Some(&scan.source),
        LogicalPlan::SubqueryAlias(alias) => whole_table(&alias.input),
        LogicalPlan::Projection(list) if list.expr.iter().all(|own| own.try_as_col().is_some()) => {
            whole_table(&list.input)
        }
        _ => None,
    }
}

pub(super) fn show(
    name: &ObjectName,
    aspect: Aspect,
    table: Table,
    state: &SessionState,
) -> Result<LogicalPlan> {
    let (location, snapshot) = (table.log.name().to_owned(), table.last_seen());
    let shown = match aspect {
        Aspect::Definition => definition(name, &table, state),
        Aspect::Partitions => partitions(table),
        Aspect::Properties(wanted) => {
            let all = snapshot.definition.metadata.configuration.iter();
            properties(
                all.map(|(key, value)| [key.clone(), value.clone().unwrap_or_default()]).collect(),
                wanted,
            )
        }
    };
    shown.map_err(|error| in_table(error, &location))
}

pub(super) fn show_iceberg(aspect: Aspect, table: &IcebergProvider) -> Result<LogicalPlan> {
    let shown = match aspect {
        Aspect::Properties(wanted) => properties(
            table.known.properties().map(|(key, value)| [key.clone(), value.clone()]).collect(),
            wanted,
        ),
        _ => Err(error!(
            Unsupported,
            "Weir does not implement SHOW CREATE TABLE or SHOW PARTITIONS for Iceberg tables; use DESCRIBE"
        )),
    };
    shown.map_err(|error| in_table(error, table.store().name()))
}

/// All of some keys and values, or only the `wanted` key's.
fn properties(all: Vec<[String; 2]>, wanted: Option<String>) -> Result<LogicalPlan> {
    let is_wanted = |key: &str| wanted.as_ref().is_none_or(|own| own.eq_ignore_ascii_case(key));
    if let Some(key) = wanted.as_ref().filter(|_| !all.iter().any(|[key, _]| is_wanted(key))) {
        bail!(
            NotFound,
            "it has no property '{key}'{}",
            nearest(key, all.iter().map(|[key, _]| key))
        );
    }
    texts(["key", "value"], all.into_iter().filter(|[key, _]| is_wanted(key)))
}

/// It has the columns that DataFusion gives for a view.
fn definition(name: &ObjectName, table: &Table, state: &SessionState) -> Result<LogicalPlan> {
    let (name, names) = (table_reference(name)?, &state.config_options().catalog);
    let is_stored = SchemaFolder::of(state, &name).is_some_and(|own| own.table_exist(name.table()));
    let statement = create_statement(&name, table, is_stored)?;
    let name = name.resolve(&names.default_catalog, &names.default_schema);
    let row =
        [name.catalog.to_string(), name.schema.to_string(), name.table.to_string(), statement];
    texts(["table_catalog", "table_schema", "table_name", "definition"], [row].into_iter())
}

/// The distinct partition values of the live files, in order. It reads only the log.
fn partitions(table: Table) -> Result<LogicalPlan> {
    let schema = Arc::new(table.last_seen().definition.schema.partition_schema());
    if schema.fields().is_empty() {
        bail!(InvalidInput, "it is not partitioned; lake_files lists its files");
    }
    let columns =
        Vec::from_iter(schema.fields().iter().map(|own| Column::new_unqualified(own.name())));
    let values = Deferred::new(schema, |state: SessionState| async move {
        let snapshot = table.snapshot(&state).await?;
        let files = ReplayExec { stats: false, ..snapshot.replay() }.over(vec![]);
        Ok(PartitionValuesExec(Arc::clone(&snapshot.definition) as _).over(vec![files]))
    });
    let order = Vec::from_iter(columns.iter().map(|own| Expr::from(own.clone()).sort(true, false)));
    let values = LogicalPlanBuilder::from(values.into_plan("weir_partitions", columns.clone())?);
    values.aggregate(columns.into_iter().map(Expr::from), Vec::<Expr>::new())?.sort(order)?.build()
}

/// A plan of some rows of text.
fn texts<const N: usize>(
    names: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Result<LogicalPlan> {
    let mut rows = Vec::from_iter(rows.map(|row| row.map(lit).to_vec()));
    // VALUES needs a row, from which to take its types.
    let count = rows.len();
    rows.push(vec![lit(""); N]);
    let values = LogicalPlanBuilder::values(rows)?.limit(0, Some(count))?;
    let columns = values.schema().columns().into_iter().zip(names);
    values.project(columns.map(|(column, name)| Expr::from(column).alias(name)))?.build()
}

/// Gives the partition values of each file row of its input.
struct PartitionValuesExec(Arc<dyn TableDefinition>);

impl Operator for PartitionValuesExec {
    const NAME: &'static str = "WeirPartitionValuesExec";

    fn schema(&self) -> SchemaRef {
        Arc::new(self.0.schema().partition_schema())
    }

    fn start(self: Arc<Self>, run: Run) -> Result<Vec<Batches>> {
        Ok(vec![run.input(0)?.map(move |files| partition_batch(&files?, &*self.0)).boxed()])
    }

    fn details(&self) -> String {
        String::new()
    }
}
