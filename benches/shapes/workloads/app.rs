//! An application that embeds Weir, with DataFusion's default settings and the system allocator.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::execution::memory_pool::{
    FairSpillPool, GreedyMemoryPool, MemoryPool, UnboundedMemoryPool,
};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::collect;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_weir::Options;
use futures::TryStreamExt;
use tokio::runtime::Builder;
use tokio::task::JoinSet;

use super::digest::for_each_line;
use super::{Shape, attach, run, stream};

#[derive(Clone, Copy)]
pub enum Pool {
    Greedy,
    Fair,
    Unbounded,
}

#[derive(Clone, Copy)]
pub struct App {
    pub pool: Pool,
    /// Both its threads and its partitions, if they are not one for each core.
    pub threads: Option<usize>,
    /// How long it takes over each batch of results.
    pub delay: Duration,
    pub runs_all_at_once: bool,
    /// Whether the last statement is planned before the others run, and so loses a race to them.
    pub plans_last_first: bool,
    pub bounds_all_queries: bool,
}

impl App {
    pub const PLAIN: Self = Self {
        pool: Pool::Greedy,
        threads: None,
        delay: Duration::ZERO,
        runs_all_at_once: false,
        plans_last_first: false,
        bounds_all_queries: false,
    };
    pub const LIKE_THE_SHELL: Self = Self { bounds_all_queries: true, ..Self::PLAIN };

    /// Runs statements, and asserts that they leave nothing reserved and nothing spilled.
    pub fn run(
        self,
        folder: &Path,
        statements: &[String],
        limit: usize,
        mut timed: impl FnMut(Duration),
    ) {
        let mut runtime = match self.threads {
            Some(1) => Builder::new_current_thread(),
            _ => Builder::new_multi_thread(),
        };
        if let Some(threads) = self.threads {
            runtime.worker_threads(threads);
        }
        let context = self.session(limit, Shape::warehouse(folder));
        runtime.enable_all().build().unwrap().block_on(async {
            attach(&context, folder).await;
            if self.bounds_all_queries {
                run(&context, "SET lake.bound_all_queries = true").await;
            }
            let mut printed = BufWriter::new(File::create(Shape::printed(folder)).unwrap());
            let mut running = JoinSet::new();
            let (statements, loser) = match statements.split_last() {
                Some((last, others)) if self.plans_last_first => {
                    let frame = datafusion_weir::sql(&context, last).await.unwrap();
                    (others, Some(frame.create_physical_plan().await.unwrap()))
                }
                _ => (statements, None),
            };
            for sql in statements {
                if self.runs_all_at_once {
                    let (context, sql) = (context.clone(), sql.clone());
                    running.spawn(async move { run(&context, &sql).await });
                } else {
                    let start = Instant::now();
                    self.print(&context, sql, &mut printed).await;
                    timed(start.elapsed());
                }
            }
            running.join_all().await;
            if let Some(loser) = loser {
                collect(loser, context.task_ctx()).await.unwrap();
            }
            printed.flush().unwrap();
            datafusion_weir::wait_for_checkpoints(&context).await;
        });
        // Its tables' caches go with it.
        let environment = context.runtime_env();
        drop(context);
        assert_eq!(
            (environment.memory_pool.reserved(), environment.disk_manager.used_disk_space()),
            (0, 0)
        );
    }

    fn session(self, limit: usize, warehouse: Option<String>) -> SessionContext {
        let pool: Arc<dyn MemoryPool> = match self.pool {
            Pool::Greedy => Arc::new(GreedyMemoryPool::new(limit)),
            Pool::Fair => Arc::new(FairSpillPool::new(limit)),
            Pool::Unbounded => Arc::new(UnboundedMemoryPool::default()),
        };
        let config = self
            .threads
            .into_iter()
            .fold(SessionConfig::new(), SessionConfig::with_target_partitions);
        let environment = RuntimeEnvBuilder::new().with_memory_pool(pool).build_arc().unwrap();
        let context = SessionContext::new_with_config_rt(config, environment);
        let options = Options::new().with_memory_budget(limit);
        let options = warehouse.into_iter().fold(options, Options::with_warehouse);
        datafusion_weir::register_with(&context, options).unwrap();
        context
    }

    async fn print(self, context: &SessionContext, sql: &str, to: &mut impl Write) {
        let mut batches = stream(context, sql).await;
        writeln!(to, "{}", batches.schema()).unwrap();
        while let Some(batch) = batches.try_next().await.unwrap() {
            for_each_line(&batch, |line| writeln!(to, "{line}").unwrap());
            if !self.delay.is_zero() {
                tokio::time::sleep(self.delay).await;
            }
        }
    }
}
