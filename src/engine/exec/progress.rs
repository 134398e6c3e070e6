//! Telling the application, and `tracing`, how far a step has got.

use std::fmt;
use std::sync::Arc;

use datafusion::execution::config::SessionConfig;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::Span;

use super::tasks::Batches;

/// How far one step has got. See [`Options::with_progress`](crate::Options::with_progress) and
/// [`Options::with_statement_progress`](crate::Options::with_statement_progress).
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The path or URL of the table, or of the files being loaded.
    pub table: String,
    /// In maintenance, `rewrite`, `compact`, `checkpoint`, `clean_log` or `vacuum`. In other
    /// statements, `survey`, `load`, `replay`, `scan`, `write`, `commit`, `checkpoint` or `drop`.
    pub step: &'static str,
    /// Whether the step is one of maintenance.
    pub is_maintenance: bool,
    /// The files that it has read, written or deleted.
    pub files_done: u64,
    /// How many that will come to: 0 unless it is known. Other writers can change it.
    pub files_total: u64,
    /// The size of the files that are done, and the part of any others that is, if it counts that.
    pub bytes_done: u64,
    /// What that will come to.
    pub bytes_total: u64,
    /// The rows that `load` or `scan` has given, or that `write` has taken.
    pub rows_done: u64,
    /// Whether the step has ended, well or not. Each step reports that once.
    pub is_finished: bool,
}

type Subscriber = Arc<dyn Fn(&Progress) + Send + Sync>;

/// A session extension: the functions to call with progress.
#[derive(Clone, Default)]
pub(crate) struct Subscribers(Vec<Subscriber>);

impl Subscribers {
    pub(crate) fn add(&mut self, subscriber: impl Fn(&Progress) + Send + Sync + 'static) {
        self.0.push(Arc::new(subscriber));
    }

    /// Adds the subscribers of `others` that are not here already.
    pub(crate) fn extend(&mut self, mut others: Self) {
        others.0.retain(|other| !self.0.iter().any(|own| Arc::ptr_eq(own, other)));
        self.0.extend(others.0);
    }
}

impl fmt::Debug for Subscribers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Subscribers").field(&self.0.len()).finish()
    }
}

/// A session extension that silences the steps of the operators below a step of maintenance.
pub(crate) struct InMaintenance;

/// Reports the progress of one step. The step ends when the last clone is dropped, if not before.
/// The default meter reports nothing.
#[derive(Clone, Default)]
pub(crate) struct Meter(Option<Arc<Reporter>>);

struct Reporter {
    progress: Mutex<Progress>,
    subscribers: Arc<Subscribers>,
    span: Span,
    started: Instant,
}

impl Meter {
    /// Starts a step of a statement.
    pub(crate) fn start(config: &SessionConfig, step: &'static str, table: &str) -> Self {
        if config.get_extension::<InMaintenance>().is_some() {
            return Self::default();
        }
        let progress = Progress { table: table.to_owned(), step, ..Progress::default() };
        Self::new(config, tracing::info_span!("statement", table, step), progress)
    }

    /// Starts a step of maintenance.
    pub(crate) fn of_maintenance(config: &SessionConfig, step: &'static str, table: &str) -> Self {
        let progress =
            Progress { table: table.to_owned(), step, is_maintenance: true, ..Progress::default() };
        Self::new(config, tracing::info_span!("maintenance", table, step), progress)
    }

    fn new(config: &SessionConfig, span: Span, progress: Progress) -> Self {
        let subscribers = config.get_extension::<Subscribers>().unwrap_or_default();
        if subscribers.0.is_empty() && span.is_disabled() {
            return Self::default();
        }
        tracing::info!(parent: &span, "started");
        let progress = Mutex::new(progress);
        let reporter = Reporter { progress, subscribers, span, started: Instant::now() };
        reporter.update(|_| {});
        Self(Some(Arc::new(reporter)))
    }

    pub(crate) fn span(&self) -> Span {
        self.0.as_ref().map_or_else(Span::none, |reporter| reporter.span.clone())
    }

    /// Says how many files and bytes are done for good, and how many are left.
    pub(crate) fn plan(&self, done: (u64, u64), left: (u64, u64)) {
        self.update(|progress| {
            (progress.files_done, progress.bytes_done) = done;
            (progress.files_total, progress.bytes_total) =
                (done.0 + left.0, done.1.saturating_add(left.1));
        });
    }

    pub(crate) fn advance(&self, files: u64, bytes: u64) {
        self.update(|progress| {
            progress.files_done += files;
            progress.bytes_done = progress.bytes_done.saturating_add(bytes);
        });
    }

    pub(crate) fn add_rows(&self, rows: usize) {
        self.update(|progress| progress.rows_done += rows as u64);
    }

    /// Counts files as done, without their bytes.
    pub(crate) fn add_files(&self, files: usize) {
        self.advance(files as u64, 0);
    }

    /// Calls `count` with the rows of each batch, and keeps the step going until the last.
    pub(crate) fn counting(&self, batches: Batches, count: fn(&Self, usize)) -> Batches {
        if self.0.is_none() {
            return batches;
        }
        let next = move |(mut batches, meter): (Batches, Self)| async move {
            let Some(batch) = batches.try_next().await? else { return Ok(None) };
            count(&meter, batch.num_rows());
            Ok(Some((batch, (batches, meter))))
        };
        stream::try_unfold((batches, self.clone()), next).fuse().boxed()
    }

    /// Ends the step, and logs `outcome`.
    pub(crate) fn end(&self, outcome: &str) {
        self.0.iter().for_each(|reporter| reporter.end(outcome));
    }

    fn update(&self, change: impl FnOnce(&mut Progress)) {
        if let Some(reporter) = &self.0 {
            reporter.update(change);
        }
    }
}

impl Reporter {
    fn update(&self, change: impl FnOnce(&mut Progress)) {
        let mut progress = self.progress.lock();
        // A task of a cancelled step may run on for a moment.
        if !progress.is_finished {
            change(&mut progress);
            self.subscribers.0.iter().for_each(|subscriber| subscriber(&progress));
        }
    }

    fn end(&self, outcome: &str) {
        self.update(|progress| {
            progress.is_finished = true;
            let counts = [progress.files_done, progress.bytes_done, progress.rows_done];
            let [files, bytes, rows] = counts.map(|count| (count > 0).then_some(count));
            let seconds = self.started.elapsed().as_millis() as f64 / 1e3;
            tracing::info!(parent: &self.span, files, bytes, rows, seconds, "{outcome}");
        });
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.end("ended");
    }
}
