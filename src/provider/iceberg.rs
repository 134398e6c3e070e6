//! An Iceberg table as a [`TableProvider`].

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableSource, TableType};
use tokio::sync::OnceCell;

use super::scan::{budget, check_schema, filter_support, plan_scan};
use crate::engine::exec::Plan;
use crate::error::in_table;
use crate::iceberg::{AsOf, MetadataFile, TableFolder};

/// A metadata file that is chosen when it is first needed.
pub(super) type MetadataPin = Arc<OnceCell<MetadataFile>>;

/// An Iceberg table that was opened by its path. If that is its folder, each statement reads the
/// metadata file that is current when it runs.
#[derive(Debug, Clone)]
pub(crate) struct IcebergTable {
    pub(super) folder: TableFolder,
    as_of: AsOf,
    schema: SchemaRef,
    /// The only metadata file to read, if one was named or this provider belongs to one statement.
    pin: Option<MetadataPin>,
}

impl IcebergTable {
    pub(crate) async fn open(
        folder: TableFolder,
        as_of: AsOf,
        session: &dyn Session,
    ) -> Result<Self> {
        let named = |error| in_table(error, folder.store.name());
        let file = folder.load(&budget(session)).await.map_err(named)?;
        let schema = Arc::clone(&file.snapshot(&as_of).map_err(named)?.definition.schema().logical);
        let pin = folder.named_file.is_some().then(|| Arc::new(OnceCell::from(file)));
        Ok(Self { folder, as_of, schema, pin })
    }

    /// The table behind a plan's source, if it is an Iceberg table that has no pin yet.
    pub(super) fn unpinned(source: &Arc<dyn TableSource>) -> Option<Self> {
        source_as_provider(source)
            .ok()?
            .downcast_ref::<Self>()
            .filter(|own| own.pin.is_none())
            .cloned()
    }

    pub(super) fn pinned_to(self, pin: MetadataPin) -> Self {
        Self { pin: Some(pin), ..self }
    }
}

#[async_trait]
impl TableProvider for IcebergTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        filter_support(filters)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Plan> {
        let (pin, budget) = (self.pin.clone().unwrap_or_default(), budget(session));
        let snapshot = async {
            let snapshot =
                pin.get_or_try_init(|| self.folder.load(&budget)).await?.snapshot(&self.as_of)?;
            check_schema(&self.schema, &snapshot.definition.schema().logical).map(|()| snapshot)
        };
        let snapshot = snapshot.await.map_err(|error| in_table(error, self.folder.store.name()))?;
        plan_scan(snapshot, session, projection, filters, limit).await
    }
}
