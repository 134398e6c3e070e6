//! `CREATE TABLE` in an Iceberg catalog.

use datafusion::arrow::datatypes::Fields;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::collect;
use itertools::Itertools;

use super::columns::to_field;
use crate::catalog::AttachedCatalog;
use crate::error::{ErrorKind, bail, error, in_table};
use crate::iceberg::{AsOf, CatalogTable, NewTable, TableName, Transform};
use crate::provider::plan_iceberg_creation;
use crate::settings::Settings;
use crate::sql::parse::{CreateTable, PartitionTerm};
use crate::sql::plan::create::{Defined, assign_columns, define};
use crate::sql::plan::planner::SqlPlanner;

/// A CREATE TABLE whose columns and query have been planned.
pub(crate) struct CreateIceberg {
    catalog: AttachedCatalog,
    name: TableName,
    table: NewTable,
    query: Option<LogicalPlan>,
    if_not_exists: bool,
}

/// Refuses the clauses that only a Delta table takes.
fn check_clauses(create: &CreateTable) -> Result<()> {
    let clauses = [
        (create.or_replace, "OR REPLACE; use INSERT OVERWRITE, or DROP it first"),
        (create.is_temporary, "TEMP"),
        (create.origin.is_some(), "LIKE or CLONE; copy a table with AS SELECT"),
        (!create.cluster_by.is_empty(), "CLUSTER BY; call lake_compact with sort_by or zorder_by"),
        (!create.options.0.is_empty(), "OPTIONS; give a store's options to ATTACH"),
        (
            create.format.as_ref().is_some_and(|own| own != "iceberg"),
            "another format; leave out USING",
        ),
    ];
    match clauses.iter().find(|(is_given, _)| *is_given) {
        Some((_, clause)) => {
            bail!(Unsupported, "a table of an Iceberg catalog does not take {clause}")
        }
        None => Ok(()),
    }
}

/// Spark's names are taken too, which are plurals.
fn to_transform(
    PartitionTerm { transform, column }: PartitionTerm,
) -> Result<(Transform, Vec<String>)> {
    let Some((name, number)) = transform else { return Ok((Transform::Identity, column)) };
    let spelt = match number {
        Some(number) => format!("{name}[{number}]"),
        None => name.trim_end_matches('s').to_owned(),
    };
    match Transform::from(spelt) {
        Transform::Other(_) | Transform::Void => Err(error!(
            InvalidInput,
            "PARTITIONED BY takes a column, its year, month, day or hour, bucket(16, column) or \
             truncate(4, column), whose numbers are above 0, and not this {name}"
        )),
        transform => Ok((transform, column)),
    }
}

impl CreateIceberg {
    pub(crate) async fn plan(
        mut create: CreateTable,
        (catalog, name): (AttachedCatalog, TableName),
        planner: &SqlPlanner,
    ) -> Result<Self> {
        let shown = name.to_string();
        let name_table = |error| in_table(error, &shown);
        check_clauses(&create).map_err(name_table)?;
        let (partitioning, mut properties) =
            (std::mem::take(&mut create.partition_by), std::mem::take(&mut create.properties));
        properties.extend(create.comment.take().map(|text| ("comment".to_owned(), text)));
        let (location, if_not_exists) = (create.location.take(), create.if_not_exists);
        let Defined { table, query, .. } = define(create, &shown, planner).await?;
        let convert = || {
            if table.columns.is_empty() {
                bail!(InvalidInput, "it needs columns, or AS SELECT");
            } else if !table.checks.is_empty() {
                bail!(Unsupported, "Iceberg has no CHECK constraints; leave them out");
            }
            let columns: Fields = table.columns.iter().map(to_field).try_collect()?;
            NewTable::try_new(
                &columns,
                partitioning.into_iter().map(to_transform).try_collect()?,
                properties,
                location,
            )
        };
        Ok(Self { table: convert().map_err(name_table)?, catalog, name, query, if_not_exists })
    }

    pub(crate) async fn run(self, state: &SessionState) -> Result<()> {
        Settings::of(state.config_options()).check_writes()?;
        let (catalog, name, if_not_exists) =
            (self.catalog.clone(), self.name.clone(), self.if_not_exists);
        match self.create(state).await {
            // The name may also be that of a view.
            Err(error)
                if if_not_exists
                    && ErrorKind::of(&error) == Some(ErrorKind::AlreadyExists)
                    && catalog.refresh(&name).await?.is_some() =>
            {
                Ok(())
            }
            created => created.map_err(|error| in_table(error, &name.to_string())),
        }
    }

    async fn create(self, state: &SessionState) -> Result<()> {
        let Self { catalog, name, table, query, .. } = self;
        if catalog.refresh(&name).await?.is_some() {
            bail!(AlreadyExists, "it exists; add IF NOT EXISTS, DROP it, or choose another name");
        }
        let staged = catalog.catalog.stage(&name, &table, query.is_some()).await?;
        let schema = &staged.snapshot(&AsOf::Current, None)?.definition.schema().logical.clone();
        let rows = query.map(|query| assign_columns(query, schema)).transpose()?;
        let table = CatalogTable::new(&catalog.catalog, name, staged);
        collect(plan_iceberg_creation(&table, rows, state.clone()).await?, state.task_ctx())
            .await
            .map(drop)
    }
}
