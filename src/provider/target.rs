//! A table whose rows a statement can change, of either format.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, TableSource};

use super::iceberg::IcebergProvider;
use super::scan::budget;
use super::table::Table;
use super::write::Write;
use crate::iceberg::{AsOf, CatalogTable};
use crate::maintain::Housekeeper;
use crate::table::{CommitOptions, Report, TableDefinition, TableSnapshot};

#[derive(Debug, Clone)]
pub(crate) enum Target {
    Delta(Table),
    Iceberg(IcebergProvider, Arc<CatalogTable>),
}

impl Target {
    pub(crate) fn of(provider: &dyn TableProvider) -> Option<Self> {
        let iceberg = || {
            let table = provider.downcast_ref::<IcebergProvider>()?;
            Some(Self::Iceberg(table.clone(), Arc::clone(table.in_catalog()?)))
        };
        provider.downcast_ref().cloned().map(Self::Delta).or_else(iceberg)
    }

    pub(crate) fn behind(source: &Arc<dyn TableSource>) -> Option<Self> {
        Self::of(&*source_as_provider(source).ok()?)
    }

    /// The table's location, which errors name it by.
    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Delta(table) => table.log.name(),
            Self::Iceberg(table, _) => table.store().name(),
        }
    }

    pub(crate) fn schema(&self) -> SchemaRef {
        match self {
            Self::Delta(table) => table.schema(),
            Self::Iceberg(table, _) => table.schema(),
        }
    }

    /// The definition that was last seen.
    pub(crate) fn definition(&self) -> Arc<dyn TableDefinition> {
        match self {
            Self::Delta(table) => Arc::clone(&table.last_seen().definition) as _,
            Self::Iceberg(table, _) => Arc::clone(&table.planned.definition),
        }
    }

    /// The snapshot that was last seen, as a session reads it.
    pub(crate) fn snapshot(&self, state: &SessionState) -> Result<Arc<TableSnapshot>> {
        match self {
            Self::Delta(table) => Ok(table.last_seen().in_zone(state.config_options())?.to_table()),
            Self::Iceberg(table, _) => Ok(Arc::clone(&table.planned)),
        }
    }

    /// This table, for a statement that must start from the snapshot that was last seen.
    pub(crate) fn fixed(self) -> Self {
        match self {
            Self::Delta(table) => Self::Delta(table.fixed_at(table.last_seen())),
            Self::Iceberg(table, entry) => Self::Iceberg(table.fixed(), entry),
        }
    }

    pub(crate) fn keeper(&self) -> Arc<dyn Housekeeper> {
        match self {
            Self::Delta(table) => Arc::clone(&table.log) as _,
            Self::Iceberg(_, entry) => Arc::clone(entry) as _,
        }
    }

    /// This table with its newest snapshot and columns.
    pub(crate) async fn newest(self, state: &SessionState) -> Result<Self> {
        Ok(match self {
            Self::Delta(table) => Self::Delta(Table::of_log(table.log, &budget(state)).await?),
            Self::Iceberg(_, entry) => {
                entry.latest().await?;
                Self::Iceberg(IcebergProvider::of_catalog(&entry, AsOf::Current)?, entry)
            }
        })
    }

    /// The logical plan of a change of its rows, which returns one row of `report`.
    pub(crate) fn plan(&self, write: Write, report: Report) -> Result<LogicalPlan> {
        self.plan_with(write, report, None)
    }

    /// Like [`Self::plan`]. Any `options` take the place of the statement's.
    pub(crate) fn plan_with(
        &self,
        write: Write,
        report: Report,
        options: Option<CommitOptions>,
    ) -> Result<LogicalPlan> {
        match self {
            Self::Delta(table) => write.into_plan_with(table, report, options),
            Self::Iceberg(table, _) => table.clone().plan_write(write, report, options),
        }
    }
}
