//! Ctrl-C, the request to end that a scheduler sends, and the loss of the terminal.

use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::disk_manager::DiskManager;
use futures::future::{AbortHandle, abortable};
use parking_lot::Mutex;
use tokio::runtime::Runtime;

/// The status of a process that was told to stop.
pub(super) const STATUS: u8 = 130;
/// How long a cancelled statement has to clean up after itself.
const GRACE: Duration = Duration::from_secs(1);

/// Cancels the statement that is running when a signal comes.
#[derive(Clone, Default)]
pub(super) struct Interrupts(Arc<Mutex<Option<AbortHandle>>>);

impl Interrupts {
    /// Listens from now on. Unless it is Ctrl-C at a prompt, a signal also ends the process, even
    /// one that is waiting to read or to print.
    pub(super) fn listen(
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
    pub(super) async fn allow<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let (work, handle) = abortable(work);
        *self.0.lock() = Some(handle);
        let outcome = work.await.ok();
        *self.0.lock() = None;
        outcome
    }
}

#[cfg(unix)]
struct Signals {
    interrupt: tokio::signal::unix::Signal,
    terminate: tokio::signal::unix::Signal,
    hangup: Option<tokio::signal::unix::Signal>,
}

#[cfg(unix)]
impl Signals {
    fn new() -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: (!is_hangup_ignored()).then(|| signal(SignalKind::hangup())).transpose()?,
        })
    }

    /// Waits for a signal, and says whether it is Ctrl-C.
    async fn next(&mut self) -> bool {
        tokio::select! {
            _ = self.interrupt.recv() => true,
            _ = self.terminate.recv() => false,
            Some(()) = async { self.hangup.as_mut()?.recv().await } => false,
        }
    }
}

/// Whether the process is meant to outlive its terminal, as under `nohup`.
#[cfg(unix)]
#[allow(unsafe_code)]
fn is_hangup_ignored() -> bool {
    let mut action = std::mem::MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action, the call only fills `action`, of which zeros are a valid value.
    unsafe {
        libc::sigaction(libc::SIGHUP, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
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
