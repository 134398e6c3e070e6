//! The threads that drive a session's connections to object stores.

use std::io;
use std::sync::{Arc, OnceLock};

use datafusion::execution::config::SessionConfig;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

/// A session extension, which the session's cloud clients share. Its threads start with the first
/// request, and end when the session and those clients are gone.
///
/// On the host's threads, connections would time out behind a long computation, and stall when a
/// table function blocks the thread that drives them.
#[derive(Debug, Default)]
pub(crate) struct Network(OnceLock<io::Result<Runtime>>);

impl Network {
    /// The session's `Network`. A session without Weir registered gets a new one on each call.
    pub(super) fn of(config: &SessionConfig) -> Arc<Self> {
        config.get_extension().unwrap_or_default()
    }

    /// Runs `work` on the network threads. Dropping the future cancels the work.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> io::Result<T> {
        let start = || {
            let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get());
            let mut builder = Builder::new_multi_thread();
            builder.worker_threads(cores.div_ceil(8)).thread_name("weir-net").enable_all().build()
        };
        let runtime = (self.0.get_or_init(start).as_ref())
            .map_err(|cause| io::Error::other(format!("cannot start threads: {cause}")))?;
        let mut task = JoinSet::new();
        task.spawn_on(work, runtime.handle());
        let outcome = task.join_next().await.and_then(Result::ok);
        outcome.ok_or_else(|| io::Error::other("the request's task ended early"))
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        // Dropping a runtime blocks until its threads end, which an async task must not do.
        if let Some(Ok(runtime)) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
