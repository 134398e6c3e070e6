//! The line at the foot of a terminal that shows the progress of a long statement.

use std::collections::BTreeSet;
use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::Progress;
use datafusion::execution::runtime_env::RuntimeEnv;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;

use super::units::{bytes, count};

/// Work that is quicker than this shows nothing.
const SHOW_AFTER: Duration = Duration::from_millis(400);
const REDRAW: Duration = Duration::from_millis(100);
/// The line for a step that knows its end, and for one that does not.
const WITH_BAR: &str = "{prefix} [{bar:10}] {percent}% {wide_msg}";
const WITHOUT_BAR: &str = "{prefix} {wide_msg}";

/// The line, while it is on the screen. Whatever prints holds this lock.
static LINE: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Clears the progress line, and keeps it from being redrawn while `print` runs.
pub(super) fn without_progress<T>(print: impl FnOnce() -> T) -> T {
    let mut line = LINE.lock();
    *line = None;
    print()
}

/// Prints a line to standard error. If that fails, there is nobody to tell.
pub(super) fn say(line: impl fmt::Display) {
    let _ = without_progress(|| writeln!(io::stderr(), "{line}"));
}

/// The progress of the running statement, if there is one.
#[derive(Default)]
pub(super) struct Status(Mutex<Option<RunningStatement>>);

struct RunningStatement {
    started: Instant,
    /// The steps that have not ended, oldest first.
    steps: Vec<Progress>,
    /// The folders of the tables that the statement has dropped, or tried to.
    dropped: BTreeSet<String>,
}

impl Status {
    /// Draws the line from now on, whenever a statement has run for a while.
    pub(super) fn show(self: Arc<Self>, runtime: &Arc<RuntimeEnv>) -> io::Result<()> {
        // The runtime removes its spill folder when it is dropped.
        let runtime = Arc::downgrade(runtime);
        let redraw = move || {
            loop {
                std::thread::sleep(REDRAW);
                let mut line = LINE.lock();
                let work = self.0.lock();
                let Some(long) = work.as_ref().filter(|work| work.started.elapsed() > SHOW_AFTER)
                else {
                    continue;
                };
                let Some(runtime) = runtime.upgrade() else { return };
                let (steps, elapsed) = (long.steps.clone(), long.started.elapsed());
                // The statement's own threads wait for this lock, and the terminal may be slow.
                drop(work);
                let new = || ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
                draw(line.get_or_insert_with(new), &steps, elapsed, &runtime);
            }
        };
        std::thread::Builder::new().spawn(redraw).map(drop)
    }

    pub(super) fn begin(&self) {
        *self.0.lock() = Some(RunningStatement {
            started: Instant::now(),
            steps: vec![],
            dropped: BTreeSet::new(),
        });
    }

    /// Removes the line. Returns the folders of the tables that the statement dropped.
    pub(super) fn end(&self) -> BTreeSet<String> {
        without_progress(|| self.0.lock().take()).map(|work| work.dropped).unwrap_or_default()
    }

    pub(super) fn report(&self, progress: &Progress) {
        let Some(RunningStatement { steps, dropped, .. }) = &mut *self.0.lock() else { return };
        let is_same = |old: &Progress| old.step == progress.step && old.table == progress.table;
        match (steps.iter().position(is_same), progress.is_finished) {
            (Some(at), false) => steps[at].clone_from(progress),
            (Some(at), true) if steps[at].step == "drop" => {
                _ = dropped.insert(steps.remove(at).table)
            }
            (Some(at), true) => _ = steps.remove(at),
            (None, false) => steps.push(progress.clone()),
            (None, true) => {}
        }
    }
}

fn draw(line: &ProgressBar, steps: &[Progress], elapsed: Duration, runtime: &RuntimeEnv) {
    // The step that knows its end says the most, and then the one that is furthest on.
    let step = steps.iter().max_by_key(|s| (s.files_total > 0, s.rows_done, s.files_done));
    let (done, total) = step.map_or((0, 0), |step| match step.bytes_total {
        0 => (step.files_done, step.files_total),
        _ => (step.bytes_done, step.bytes_total),
    });
    let counted = step.map_or(String::new(), |step| match (step.rows_done, step.files_total) {
        (1.., _) => count(step.rows_done, "row") + " ",
        (0, 0) => count(step.files_done, "file") + " ",
        (0, files) => format!("{}/{files} files ", step.files_done),
    });
    let template = if total > 0 { WITH_BAR } else { WITHOUT_BAR };
    if let Ok(style) = ProgressStyle::with_template(template) {
        line.set_style(style.progress_chars("# "));
    }
    line.set_message(format!(
        "{counted}| memory {} | spilled {} | {} s",
        bytes(runtime.memory_pool.reserved() as u64),
        bytes(runtime.disk_manager.used_disk_space()),
        elapsed.as_secs()
    ));
    line.set_prefix(step.map_or("running", |step| step.step));
    line.update(|state| {
        state.set_len(total);
        state.set_pos(done);
    });
}
