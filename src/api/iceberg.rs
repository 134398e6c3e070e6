//! Writing to an Iceberg table, and maintaining it, without SQL.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::Expr;
use datafusion::prelude::{DataFrame, SessionContext};

use super::maintain::Maintain;
use super::writes::{Append, Merge};
use crate::iceberg::{AsOf, CatalogTable, app_versions};
use crate::provider::{IcebergProvider, Target};
use crate::sql::attached_table;

/// A table of an Iceberg catalog that the session has attached. Each call works on its current
/// snapshot, and does what the method of the same name does for a Delta [`Table`](crate::Table).
///
/// ```
/// use datafusion_weir::{IcebergTable, Options, SessionBuilder, sql};
///
/// # #[tokio::main]
/// # async fn main() -> datafusion_weir::datafusion::error::Result<()> {
/// # let scratch = tempfile::tempdir()?;
/// # let folder = scratch.path().display();
/// let context = SessionBuilder::new(Options::new()).build()?;
/// let attach = format!("ATTACH 'sqlite:///{folder}/c.db' AS ice (TYPE iceberg, WAREHOUSE '{folder}')");
/// for statement in [&attach, "CREATE SCHEMA ice.sales", "CREATE TABLE ice.sales.t (id BIGINT)"] {
///     sql(&context, statement).await?;
/// }
/// let table = IcebergTable::find(&context, "ice.sales.t").await?.unwrap();
/// let rows = context.sql("SELECT value AS id FROM range(10)").await?.execute_stream().await?;
/// let result = table.append(&context, rows).with_app_version("loader", 7).await?;
/// assert_eq!((result.version, result.rows_inserted), (1, 10));
/// assert_eq!(table.app_version("loader").await?, Some(7));
/// table.maintain(&context).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct IcebergTable {
    provider: IcebergProvider,
    entry: Arc<CatalogTable>,
}

impl IcebergTable {
    /// The table of a name such as `catalog.namespace.table`, if an attached catalog has it.
    pub async fn find(context: &SessionContext, name: &str) -> Result<Option<Self>> {
        let Some(entry) = attached_table(&context.state(), name).await? else { return Ok(None) };
        Ok(Some(Self { provider: IcebergProvider::of_catalog(&entry, AsOf::Current)?, entry }))
    }

    /// The path or URL of the table's folder.
    pub fn location(&self) -> &str {
        self.provider.store().name()
    }

    /// A provider with the columns that the table had when it was found.
    pub fn provider(&self) -> Arc<dyn TableProvider> {
        Arc::new(self.provider.clone())
    }

    /// The sequence number of the current snapshot, or 0 if there is none.
    pub async fn version(&self) -> Result<u64> {
        Ok(self.entry.latest().await?.snapshot(&AsOf::Current, None)?.version)
    }

    /// The version that an application last recorded with a write, from which it can resume.
    pub async fn app_version(&self, app_id: &str) -> Result<Option<i64>> {
        Ok(app_versions(&*self.entry.latest().await?).remove(app_id))
    }

    /// Appends a stream in one commit, when awaited.
    pub fn append(&self, context: &SessionContext, rows: SendableRecordBatchStream) -> Append {
        Append::new(self.target(), context, rows)
    }

    /// Starts a merge of `source` into the table. Add its clauses, and then await it.
    pub fn merge(&self, source: DataFrame, on: Expr) -> Merge {
        Merge::new(self.target(), source, on)
    }

    /// Runs maintenance when awaited, as `lake_maintain` does.
    pub fn maintain(&self, context: &SessionContext) -> Maintain {
        Maintain::new(self.target(), context)
    }

    fn target(&self) -> Target {
        Target::Iceberg(self.provider.clone(), Arc::clone(&self.entry))
    }
}
