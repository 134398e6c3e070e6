//! Adding Weir to an application that has its own query planner, memory pool and object store.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionContext;
use datafusion_weir::{Options, Table};
use object_store::memory::InMemory;

/// The application's planner, which knows nothing of Weir.
#[derive(Debug)]
struct Auditor;

#[async_trait]
impl QueryPlanner for Auditor {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        println!("planning {}", plan.display());
        DefaultPhysicalPlanner::default().create_physical_plan(plan, session).await
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let runtime =
        RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(128 << 20)));
    let state = SessionStateBuilder::new_with_default_features()
        .with_runtime_env(runtime.build_arc()?)
        .with_query_planner(Arc::new(Auditor));
    let context = SessionContext::new_with_state(state.build());
    let bucket = ObjectStoreUrl::parse("app://data")?;
    context.register_object_store(bucket.as_ref(), Arc::new(InMemory::new()));

    // The session keeps all three, and Weir's operators keep to the pool's 128 MiB.
    let options = Options::new().with_progress(|progress| {
        if progress.is_finished {
            println!("{}: {} files", progress.step, progress.files_done);
        }
    });
    datafusion_weir::register_with(&context, options)?;

    let create =
        "CREATE TABLE events LOCATION 'app://data/events' AS SELECT value AS id FROM range(100000)";
    datafusion_weir::sql(&context, create).await?;
    context.sql("DELETE FROM events WHERE id % 4 = 0").await?.show().await?;

    let steps = Table::open(&context, "app://data/events").await?.maintain(&context).await?;
    assert_eq!((steps[0].deleted_rows_before, steps[0].deleted_rows_after), (25_000, 0));
    assert_eq!(context.table("events").await?.count().await?, 75_000);
    Ok(())
}
