//! A Delta table as a [`TableProvider`].

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::DFSchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::dml::{InsertOp, MergeIntoClause};
use datafusion::logical_expr::{
    CreateExternalTable, Expr, LogicalPlan, TableProviderFilterPushDown, TableSource, TableType,
};
use datafusion::physical_plan::ExecutionPlan;
use tokio::sync::OnceCell;

use super::deferred::Deferred;
use super::iceberg::IcebergProvider;
use super::scan::{budget, check_schema, filter_support, plan_scan};
use super::statement_snapshots::StatementSnapshots;
use crate::delta::log::{Log, Snapshot};
use crate::delta::protocol::properties::ROW_TRACKING;
use crate::dml::DEFAULT;
use crate::engine::memory::Budget;
use crate::error::{ErrorKind, bail, error, in_table};
use crate::iceberg::{TableFolder, read_only};
use crate::storage::{Store, StoreOptions};
use crate::table::TableRules;

/// A Delta table.
///
/// It is a [`TableProvider`]: register it with a session to query it and change it in SQL. Every
/// statement reads the newest version, so it never needs to be opened again. It is cheap to
/// clone. Its clones share a cache of its files, which the pool can take back.
#[derive(Debug, Clone)]
pub struct Table {
    pub(crate) log: Arc<Log>,
    /// The snapshot at which the table was opened, or against which its statement was planned.
    known: Arc<Snapshot>,
    /// The only snapshot to read, if this provider belongs to one statement or names a version.
    pin: Option<Pin>,
    /// Whether the schema ends with the row-tracking columns.
    shows_row_ids: bool,
}

/// A snapshot that is chosen when it is first needed.
pub(super) type Pin = Arc<OnceCell<Arc<Snapshot>>>;

impl Table {
    /// Opens the newest version of the table at a path or URL.
    pub(crate) async fn load(session: &dyn Session, location: &str) -> Result<Self> {
        Self::load_with(session, location, &StoreOptions::default()).await
    }

    pub(crate) async fn load_with(
        session: &dyn Session,
        location: &str,
        options: &StoreOptions,
    ) -> Result<Self> {
        let log = Log::new(Store::try_new(location, options, session)?);
        let table = match Self::of_log(Arc::clone(&log), &budget(session)).await {
            Err(error)
                if ErrorKind::of(&error) == Some(ErrorKind::NotFound)
                    && let Ok(Some(_)) = TableFolder::at(location, &log.store, session).await =>
            {
                return Err(in_table(read_only(), log.name()));
            }
            loaded => loaded?,
        };
        table.log.store.share();
        Ok(table)
    }

    pub(crate) async fn of_log(log: Arc<Log>, budget: &Budget) -> Result<Self> {
        log.latest(budget).await.map(|known| Self::new(log, known))
    }

    pub(crate) fn new(log: Arc<Log>, known: Arc<Snapshot>) -> Self {
        Self { log, known, pin: None, shows_row_ids: false }
    }

    /// The table behind a plan's source, if it is Weir's.
    pub(crate) fn behind(source: &Arc<dyn TableSource>) -> Option<Self> {
        source_as_provider(source).ok()?.downcast_ref::<Self>().cloned()
    }

    /// Whether a table that a session has registered is a `TEMP` table, or a view of its own.
    pub(crate) fn is_temporary(table: &dyn TableProvider) -> bool {
        table.table_type() == TableType::View
            || table.downcast_ref::<Self>().is_some_and(|own| own.log.store.is_temporary())
    }

    /// This table as it is in one snapshot.
    pub(crate) fn fixed_at(&self, snapshot: Arc<Snapshot>) -> Self {
        let pin = Some(Arc::new(OnceCell::from(Arc::clone(&snapshot))));
        Self { known: snapshot, pin, ..self.clone() }
    }

    /// This table with its present schema, reading the snapshot that `pin` comes to hold.
    pub(super) fn pinned_to(&self, pin: Pin) -> Self {
        let pin = Some(self.pin.clone().unwrap_or(pin));
        Self { known: self.last_seen(), pin, ..self.clone() }
    }

    /// This table with its rows' ids and versions as last columns, if it tracks rows.
    pub(crate) fn with_row_ids(&self) -> Option<Self> {
        let tracks_rows = self.last_seen().definition.tracks_rows();
        tracks_rows.then(|| Self { shows_row_ids: true, ..self.clone() })
    }

    pub(crate) fn not_tracked(&self) -> DataFusionError {
        let remedy = format!("ALTER TABLE … SET TBLPROPERTIES ('{ROW_TRACKING}' = 'true')");
        let cause =
            error!(InvalidInput, "it does not track rows, so they have no ids; run {remedy}");
        in_table(cause, self.log.name())
    }

    fn with_shown_columns(&self, snapshot: Arc<Snapshot>) -> Arc<Snapshot> {
        if self.shows_row_ids { snapshot.with_row_ids() } else { snapshot }
    }

    pub(crate) fn last_seen(&self) -> Arc<Snapshot> {
        let newest = self.log.last_seen().filter(|_| self.pin.is_none());
        newest.unwrap_or_else(|| Arc::clone(&self.known))
    }

    /// The snapshot to read, which must have the schema that the statement was planned against.
    pub(crate) async fn snapshot(&self, session: &dyn Session) -> Result<Arc<Snapshot>> {
        let (planned, budget) = (self.schema(), budget(session));
        let latest = || async {
            let found = session.config().get_extension::<StatementSnapshots>();
            match found.and_then(|found| found.take(&self.log)) {
                Some(snapshot) => Ok(snapshot),
                None => self.log.latest(&budget).await,
            }
        };
        let snapshot = match &self.pin {
            Some(pin) => Arc::clone(pin.get_or_try_init(latest).await?),
            None => latest().await?,
        };
        let snapshot = self.with_shown_columns(snapshot.in_zone(session.config_options())?);
        self.check_schema(&planned, &snapshot.definition.schema.logical)?;
        Ok(snapshot)
    }

    pub(crate) fn check_schema(&self, planned: &SchemaRef, present: &SchemaRef) -> Result<()> {
        check_schema(planned, present).map_err(|error| in_table(error, self.log.name()))
    }

    /// The error of DataFusion's DML hooks, which only an unregistered session calls. The analyzer
    /// rule plans every write, since to the hooks `WHERE false` looks like no WHERE at all.
    fn unregistered(&self) -> DataFusionError {
        let remedy = "call datafusion_weir::register on the session before writing to it";
        in_table(error!(InvalidInput, "{remedy}"), self.log.name())
    }
}

#[async_trait]
impl TableProvider for Table {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.with_shown_columns(self.last_seen()).definition.schema.logical)
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        let table = Arc::clone(&self.last_seen().definition);
        table.default(table.schema.logical.index_of(column).ok()?).map(|_| &*DEFAULT)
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
    ) -> Result<Arc<dyn ExecutionPlan>> {
        plan_scan(self.snapshot(session).await?.to_table(), session, projection, filters, limit)
            .await
    }

    async fn insert_into(
        &self,
        _: &dyn Session,
        _: Arc<dyn ExecutionPlan>,
        _: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Err(self.unregistered())
    }

    async fn delete_from(&self, _: &dyn Session, _: Vec<Expr>) -> Result<Arc<dyn ExecutionPlan>> {
        Err(self.unregistered())
    }

    async fn update(
        &self,
        _: &dyn Session,
        _: Vec<(String, Expr)>,
        _: Vec<Expr>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Err(self.unregistered())
    }

    async fn truncate(&self, _: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        Err(self.unregistered())
    }

    async fn merge_into(
        &self,
        _: &dyn Session,
        _: Arc<dyn ExecutionPlan>,
        _: DFSchemaRef,
        _: Expr,
        _: Vec<MergeIntoClause>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Err(self.unregistered())
    }
}

/// Attaches an existing table for `CREATE EXTERNAL TABLE … STORED AS DELTA`.
#[derive(Debug)]
pub(crate) struct TableFactory;

#[async_trait]
impl TableProviderFactory for TableFactory {
    async fn create(
        &self,
        session: &dyn Session,
        command: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        let [location] = &command.locations[..] else {
            bail!(InvalidInput, "a Delta table has exactly one LOCATION");
        };
        let defines = !command.schema.fields().is_empty()
            || !command.table_partition_cols.is_empty()
            || !command.order_exprs.is_empty();
        if defines {
            bail!(
                InvalidInput,
                "CREATE EXTERNAL TABLE attaches a Delta table as it is, and takes no columns, \
                 partitioning or order; to make one, use CREATE TABLE"
            );
        }
        let options = StoreOptions(command.options.clone().into_iter().collect());
        Ok(Arc::new(Table::load_with(session, location, &options).await?))
    }
}

/// Whether a statement reads or writes one of Weir's tables, or calls one of its functions.
pub(crate) fn names_weir_table(plan: &LogicalPlan) -> Result<bool> {
    any_node(plan, |node| match node {
        LogicalPlan::TableScan(scan) => source_as_provider(&scan.source).is_ok_and(|table| {
            table.is::<Table>() || table.is::<IcebergProvider>() || table.is::<Deferred>()
        }),
        other => writes_to_weir(other),
    })
}

/// Whether any node of a plan, or of its subqueries, passes `test`.
pub(crate) fn any_node(plan: &LogicalPlan, test: impl Fn(&LogicalPlan) -> bool) -> Result<bool> {
    let found = plan.apply_with_subqueries(|node| {
        Ok(if test(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    Ok(found == TreeNodeRecursion::Stop)
}

pub(crate) fn writes_to_weir(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Dml(dml) if Table::behind(&dml.target).is_some()
        || IcebergProvider::behind(&dml.target).is_some_and(|own| own.in_catalog().is_some()))
}
