//! The user's queries inside a statement that writes, planned so that it can run again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::catalog::{MemTable, Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::functions_table::generate_series::GenerateSeriesTable;
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;

use super::deferred::Deferred;
use super::iceberg::IcebergProvider;
use super::pins::Pins;
use super::table::{Table, any_node};
use crate::delta::log::Snapshot;
use crate::dml::{Planner, Queries};
use crate::engine::exec::{seal, spooled, without_gather};
use crate::iceberg::MetadataFile;
use crate::load::FileTable;
use crate::semantics::Semantics;
use crate::settings::Settings;
use crate::storage::Store;

/// Plans the queries of one statement, for each version of its table that it runs against.
///
/// A query that does not read the table runs once, and is spooled. One that does must see the same
/// version as the rest of the statement, so it is planned and run again. Of its own sources, only
/// those that may not give their rows twice are spooled. Other tables keep their version.
pub(crate) struct Inputs {
    state: SessionState,
    semantics: Semantics,
    target: Arc<Store>,
    /// Whether to spool the queries that do not read the table, since a replan may need them.
    spools: bool,
    pins: Pins,
    /// The queries in the order that the planner asks for them, which is the same on each replan.
    known: Mutex<Vec<PlannedInput>>,
    next: AtomicUsize,
    read_target: AtomicBool,
}

#[derive(Clone)]
enum PlannedInput {
    Once(Arc<dyn ExecutionPlan>),
    EachTime(Box<LogicalPlan>),
}

impl Inputs {
    pub(crate) fn try_new(
        mut state: SessionState,
        target: &Arc<Store>,
        spools: bool,
    ) -> Result<Self> {
        let semantics = Semantics::of(state.config_options())?;
        Settings::change(state.config_mut().options_mut(), |settings| {
            (settings.bound_all_queries, settings.strict_all_queries) = (true, true);
            settings.plans_for_workers.0 = false;
        });
        Ok(Self {
            state,
            semantics,
            target: Arc::clone(target),
            spools,
            pins: Pins::default(),
            known: Mutex::default(),
            next: AtomicUsize::default(),
            read_target: AtomicBool::default(),
        })
    }

    /// Starts to plan the statement against a version of its table, if that exists.
    pub(crate) fn planner(&self, base: Option<&Arc<Snapshot>>) -> Planner<'_> {
        base.into_iter().for_each(|base| self.pins.set(base));
        self.next.store(0, Ordering::Relaxed);
        Planner { state: &self.state, semantics: &self.semantics, queries: self }
    }

    /// Like [`Self::planner`], for a table of an Iceberg catalog.
    pub(crate) fn planner_at(&self, base: &Arc<MetadataFile>) -> Planner<'_> {
        self.pins.set_metadata(base);
        self.planner(None)
    }

    async fn to_physical(&self, query: LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        Box::pin(self.state.create_physical_plan(&self.pins.plan(query)?)).await.map(without_gather)
    }

    async fn first_plan(&self, query: LogicalPlan) -> Result<PlannedInput> {
        let scans_target = |node: &LogicalPlan| {
            let LogicalPlan::TableScan(scan) = node else { return false };
            let iceberg =
                || IcebergProvider::behind(&scan.source).map(|own| Arc::clone(own.store()));
            let store = Table::behind(&scan.source).map(|own| Arc::clone(&own.log.store));
            store.or_else(iceberg).is_some_and(|store| store.may_be_same(&self.target))
        };
        if any_node(&query, scans_target)? {
            self.read_target.store(true, Ordering::Relaxed);
            return Ok(PlannedInput::EachTime(Box::new(spool_streams(query)?)));
        }
        let plan = self.to_physical(query).await?;
        Ok(PlannedInput::Once(if self.spools { spooled(&plan) } else { plan }))
    }
}

#[async_trait]
impl Queries for Inputs {
    async fn plan(&self, query: LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        let known = self.known.lock().get(self.next.fetch_add(1, Ordering::Relaxed)).cloned();
        let input = match known {
            Some(input) => input,
            None => {
                let input = self.first_plan(query).await?;
                self.known.lock().push(input.clone());
                input
            }
        };
        match input {
            PlannedInput::Once(plan) => Ok(plan),
            PlannedInput::EachTime(query) => self.to_physical(*query).await,
        }
    }

    fn read_target(&self) -> bool {
        self.read_target.load(Ordering::Relaxed)
    }
}

/// Spools each table of a query that is not known to be scannable more than once.
fn spool_streams(query: LogicalPlan) -> Result<LogicalPlan> {
    let is_repeatable = |table: &dyn TableProvider| {
        table.is::<Table>()
            || table.is::<IcebergProvider>()
            || table.is::<Deferred>()
            || table.is::<FileTable>()
            || table.is::<ListingTable>()
            || table.is::<MemTable>()
            || table.is::<GenerateSeriesTable>()
            || table.is::<CteWorkTable>()
    };
    let spool = |plan| match plan {
        LogicalPlan::TableScan(mut scan)
            if let Ok(table) = source_as_provider(&scan.source)
                && !is_repeatable(&*table) =>
        {
            scan.source =
                provider_as_source(Arc::new(SpooledTable { table, scans: Mutex::default() }));
            Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
        }
        other => Ok(Transformed::no(other)),
    };
    query.transform_up_with_subqueries(spool).data()
}

/// A projection, filters and a limit.
type ScanArguments = (Option<Vec<usize>>, Vec<Expr>, Option<usize>);

/// Wraps a table so that scans with the same arguments share one spool.
#[derive(Debug)]
struct SpooledTable {
    table: Arc<dyn TableProvider>,
    scans: Mutex<Vec<(ScanArguments, Arc<dyn ExecutionPlan>)>>,
}

#[async_trait]
impl TableProvider for SpooledTable {
    fn schema(&self) -> SchemaRef {
        self.table.schema()
    }

    fn table_type(&self) -> TableType {
        self.table.table_type()
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        self.table.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let request = (projection.cloned(), filters.to_vec(), limit);
        if let Some((_, plan)) = self.scans.lock().iter().find(|(known, _)| *known == request) {
            return Ok(Arc::clone(plan));
        }
        // Sealed, so that nothing that depends on the table being written is pushed into it.
        let plan = seal(spooled(&self.table.scan(session, projection, filters, limit).await?));
        self.scans.lock().push((request, Arc::clone(&plan)));
        Ok(plan)
    }
}
