//! Work that goes on after its statement has returned or been dropped.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::RwLock;

/// A session extension that tracks the session's background tasks: writing checkpoints, and
/// cleaning up after cancelled statements. Each task holds the lock for reading.
#[derive(Debug, Default)]
pub(crate) struct Background(Arc<RwLock<()>>);

impl Background {
    /// Starts a task, if there is still a runtime for it.
    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let Ok(runtime) = Handle::try_current() else { return };
        let (lock, running) = (Arc::clone(&self.0), Arc::clone(&self.0).try_read_owned());
        runtime.spawn(async move {
            let _running = match running {
                Ok(running) => running,
                Err(_) => lock.read_owned().await,
            };
            work.await;
        });
    }

    /// Waits until no task is running.
    pub(crate) async fn wait(&self) {
        drop(self.0.write().await);
    }
}
