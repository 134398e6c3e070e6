//! Telling the application, and `tracing`, how far maintenance has got.

use std::fmt;
use std::sync::Arc;

use datafusion::error::Result;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::Instrument;

use crate::exec::Run;

/// How far one step of maintenance has got. See [`Options::with_progress`](crate::Options::with_progress).
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The table's path or URL.
    pub table: String,
    /// `rewrite`, `compact`, `checkpoint`, `clean_log` or `vacuum`.
    pub step: &'static str,
    /// The files that have been rewritten or deleted.
    pub files_done: u64,
    /// How many that will come to: 0 until it is known. Other writers can change it.
    pub files_total: u64,
    /// The size of the files that are done, and the part of any others that is.
    pub bytes_done: u64,
    /// What that will come to.
    pub bytes_total: u64,
    /// Whether the step has ended, well or not. Each step reports that once.
    pub is_finished: bool,
}

/// A session extension.
#[derive(Clone)]
pub(crate) struct Subscriber(pub Arc<dyn Fn(&Progress) + Send + Sync>);

impl fmt::Debug for Subscriber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Subscriber")
    }
}

/// A kind of maintenance. They run in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Step {
    Rewrite,
    Compact,
    Checkpoint,
    CleanLog,
    Vacuum,
}

impl Step {
    pub(crate) const ALL: [Self; 5] =
        [Self::Rewrite, Self::Compact, Self::Checkpoint, Self::CleanLog, Self::Vacuum];

    pub(crate) fn name(self) -> &'static str {
        ["rewrite", "compact", "checkpoint", "clean_log", "vacuum"][self as usize]
    }

    /// Does this step's work in a span, between a first and a last report.
    pub(super) async fn observe<T, F>(
        self,
        table: &str,
        run: &Run,
        work: impl FnOnce(Meter) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let progress =
            Progress { table: table.to_owned(), step: self.name(), ..Progress::default() };
        let meter = Meter { progress: Arc::new(Mutex::new(progress)), subscriber: run.extension() };
        let observed = async {
            tracing::info!("started");
            meter.update(|_| {});
            let mut ending =
                Ending { meter: meter.clone(), started: Instant::now(), outcome: "cancelled" };
            let result = work(meter).await;
            ending.outcome = if result.is_ok() { "finished" } else { "failed" };
            drop(ending);
            result
        };
        observed.instrument(tracing::info_span!("maintenance", table, step = self.name())).await
    }
}

/// What the work of a step reports through.
#[derive(Clone)]
pub(super) struct Meter {
    progress: Arc<Mutex<Progress>>,
    subscriber: Option<Arc<Subscriber>>,
}

impl Meter {
    /// Says how many files and bytes are done for good, and how many are left.
    pub(super) fn plan(&self, done: (u64, u64), left: (u64, u64)) {
        self.update(|progress| {
            (progress.files_done, progress.bytes_done) = done;
            (progress.files_total, progress.bytes_total) =
                (done.0 + left.0, done.1.saturating_add(left.1));
        });
    }

    pub(super) fn advance(&self, files: u64, bytes: u64) {
        self.update(|progress| {
            progress.files_done += files;
            progress.bytes_done = progress.bytes_done.saturating_add(bytes);
        });
    }

    fn update(&self, change: impl FnOnce(&mut Progress)) {
        let mut progress = self.progress.lock();
        // A task of a cancelled step may run on for a moment.
        if !progress.is_finished {
            change(&mut progress);
            self.subscriber.iter().for_each(|subscriber| subscriber.0(&progress));
        }
    }
}

/// Reports the end of a step, even of one that is dropped.
struct Ending {
    meter: Meter,
    started: Instant,
    outcome: &'static str,
}

impl Drop for Ending {
    fn drop(&mut self) {
        self.meter.update(|progress| {
            progress.is_finished = true;
            let (files, bytes) = (progress.files_done, progress.bytes_done);
            tracing::info!(
                files,
                bytes,
                seconds = self.started.elapsed().as_secs_f64(),
                "{}",
                self.outcome
            );
        });
    }
}
