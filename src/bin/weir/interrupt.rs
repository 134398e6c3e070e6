//! Ctrl-C, and the request to end that a scheduler sends.

use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::disk_manager::DiskManager;
use futures::future::{AbortHandle, abortable};
use parking_lot::Mutex;
use tokio::runtime::Runtime;

/// The status of a process that was told to stop.
pub(crate) const STATUS: u8 = 130;
/// How long a cancelled statement has to clean up after itself.
const GRACE: Duration = Duration::from_secs(1);

/// Cancels the statement that is running when a signal comes.
#[derive(Clone, Default)]
pub(crate) struct Interrupts(Arc<Mutex<Option<AbortHandle>>>);

impl Interrupts {
    /// Listens from now on. Unless it is Ctrl-C at a prompt, a signal also ends the process, even
    /// one that is waiting to read or to print.
    pub(crate) fn listen(
        runtime: &Runtime,
        disk: Arc<DiskManager>,
        is_prompt: bool,
    ) -> std::io::Result<Self> {
        let _context = runtime.enter();
        let (interrupts, mut signals) = (Self::default(), Signals::new()?);
        let running = interrupts.clone();
        runtime.spawn(async move {
            loop {
                let is_ctrl_c = signals.next().await;
                let cancelled = running.0.lock().as_ref().map(AbortHandle::abort);
                if is_prompt && is_ctrl_c {
                    continue;
                }
                if cancelled.is_some() {
                    tokio::time::sleep(GRACE).await;
                }
                for folder in disk.temp_dir_paths() {
                    // There is nobody left to tell of a failure.
                    let _ = std::fs::remove_dir_all(folder);
                }
                std::process::exit(STATUS.into());
            }
        });
        Ok(interrupts)
    }

    /// Runs `work`, unless a signal comes first.
    pub(crate) async fn allow<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let (work, handle) = abortable(work);
        *self.0.lock() = Some(handle);
        let outcome = work.await.ok();
        *self.0.lock() = None;
        outcome
    }
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn new() -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    /// Waits for a signal, and says whether it is Ctrl-C.
    async fn next(&mut self) -> bool {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => true,
            _ = terminate.recv() => false,
        }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn new() -> std::io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) -> bool {
        self.0.recv().await;
        true
    }
}
