//! Workers on loopback, in the test's own process.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion_weir::{Options, Worker, Workers};

use super::Lake;
use super::servers::Server;

pub const TOKEN: &str = "a-token-for-tests";

#[derive(Clone, Default)]
pub struct Pool {
    pub addresses: Vec<String>,
    /// How many steps of tasks have finished on them.
    steps: Arc<AtomicUsize>,
}

impl Pool {
    /// So many workers, each with a session of its own that can reach the server.
    pub async fn of(count: usize, budget: usize, server: Option<&Server>) -> Self {
        let mut pool = Self::default();
        for _ in 0..count {
            pool.add(&Lake::with_budget(budget).on(server).await, |worker| worker);
        }
        pool
    }

    /// Starts a worker with the session of `lake`.
    pub fn add(&mut self, lake: &Lake, configure: impl FnOnce(Worker) -> Worker) {
        let steps = Arc::clone(&self.steps);
        let options = Options::new().with_statement_progress(move |step| {
            steps.fetch_add(step.is_finished.into(), Ordering::Relaxed);
        });
        datafusion_weir::register_with(&lake.context, options).unwrap();
        let worker = configure(Worker::new(&lake.context, TOKEN).unwrap());
        let (address, server) = worker.serve(([127, 0, 0, 1], 0).into()).unwrap();
        tokio::spawn(server);
        self.addresses.push(address.to_string());
    }

    pub fn steps(&self) -> usize {
        self.steps.load(Ordering::Relaxed)
    }

    pub fn workers(&self) -> Workers {
        Workers::new(&self.addresses, TOKEN).unwrap()
    }
}

impl Lake {
    /// This, sending even the smallest jobs to workers.
    pub fn using(self, workers: Workers) -> Self {
        datafusion_weir::register_with(&self.context, Options::new().with_workers(workers))
            .unwrap();
        self.with_setting("lake.min_distributed_bytes", "0")
    }

    /// This, cutting a job into as many tasks as it can.
    pub fn in_small_tasks(self) -> Self {
        self.with_setting("lake.min_task_bytes", "0")
    }

    pub fn with_setting(self, name: &str, value: &str) -> Self {
        self.context.state_ref().write().config_mut().options_mut().set(name, value).unwrap();
        self
    }
}
